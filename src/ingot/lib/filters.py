"""Reconstruction filters, and resampling an axis through one at any scale and offset."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.hlo import Value, f32, s32
from ingot.hlo.sizes import least
from ingot.lib.resampling import along

_LEAST_TOTAL = 1000 * np.finfo(np.float32).tiny
"""Weights that sum to less than this cannot be normalised, and count as zero."""


@dataclass(frozen=True)
class Filter:
    radius: float
    weight: Callable[[Value], Value]
    """The weight of a pixel, from its distance."""


def lanczos(radius: int) -> Filter:
    def weight(distance: Value) -> Value:
        angle = distance * math.pi
        lobes = radius * hlo.sin(angle) * hlo.sin(angle / radius) / (angle * angle)
        return hlo.select(distance > radius, 0, hlo.select(distance <= 1e-3, 1, lobes))

    return Filter(radius, weight)


def gaussian(deviation: float) -> Filter:
    radius, rate = 3 * deviation, -0.5 / deviation**2
    return Filter(radius, lambda d: hlo.select(d < radius, hlo.exp(d * d * rate), 0))


def cubic(b: float, c: float) -> Filter:
    """Mitchell and Netravali's family of cubics, in which `b` blurs and `c` sharpens."""

    def weight(d: Value) -> Value:
        near = ((2 - 1.5 * b - c) * d + (2 * b + c - 3)) * d * d + (1 - b / 3)
        far = (((-b / 6 - c) * d + (b + 5 * c)) * d - (2 * b + 8 * c)) * d + (4 * b / 3 + 4 * c)
        return hlo.select(d < 1, near, hlo.select(d < 2, far, 0))

    return Filter(2, weight)


BOX = Filter(1, lambda distance: (hlo.sign(0.5 - distance) + 1) * 0.5)
TRIANGLE = Filter(1, lambda distance: hlo.maximum(1 - distance, 0))


def scale_axis(
    x: Value,
    axis: int,
    size: int,
    scale: Value,
    offset: Value,
    filter: Filter,
    stretch: Value,
    reach: int,
) -> Value:
    """Resample so that position p moves to `p * scale + offset`. What is uncovered is zero.

    The filter is widened by `stretch`, and `reach` is at least its radius after that.
    """
    length, step = x.shape[axis], 1 / scale
    taps = least(2 * reach + 1, length)
    centres = (hlo.iota(f32, [size, 1]) + 0.5) * step - step * offset
    first = hlo.ceil(centres - filter.radius * stretch - 0.5)
    indices = hlo.clamp(0, first.astype(s32), length - taps) + hlo.iota(s32, [size, taps], 1)
    places = indices.astype(f32)
    weights = filter.weight(abs(places + 0.5 - centres) * (1 / stretch))
    total = hlo.reduce_sum(weights, 1, keepdims=True)
    is_covered = (centres >= 0) & (centres <= length) & (abs(total) >= _LEAST_TOTAL)
    # Taps are moved back from the far edge, and a zero weight would not keep an infinity out.
    is_read = is_covered & (places >= first)
    taken = hlo.take(x, indices, axis)
    taken = hlo.select(along(is_read, taken, axis), taken, 0)
    weights = hlo.select(is_covered, weights / total, 0)
    return hlo.reduce_sum(taken * along(weights, taken, axis), axis + 1)

"""Winograd's algorithm on arrays: F(m, r) gives m outputs of r taps from m + r - 1 products."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from ingot import hlo
from ingot.codegen.ops import Mix, Patches
from ingot.hlo import Shape, Value, Window
from ingot.passes.invariance import Stored

Matrix = tuple[tuple[float, ...], ...]

POINTS = {
    1: (),
    3: (0, 1),
    4: (0, 1, -1),
    5: (0, 1, -1, 2),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
}
"""Where polynomials are evaluated, besides infinity. Points near 1 keep the error low."""


class _Matrices(NamedTuple):
    image: Matrix
    kernel: Matrix
    result: Matrix


@functools.cache
def _cook_toom(outputs: int, taps: int) -> _Matrices:
    points = POINTS[outputs + taps - 1]
    others = [polynomial.polyfromroots([q for q in points if q != p]) for p in points]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1:]])

    to_points = [*(np.append(row, 0) for row in others), polynomial.polyfromroots(points)]
    scales = [*(polynomial.polyval(p, row) for p, row in zip(points, others)), 1]
    matrices = np.array(to_points), powers(taps) / np.array(scales)[:, None], powers(outputs).T
    return _Matrices(*(tuple(map(tuple, matrix.tolist())) for matrix in matrices))


def _mixed(x: Value, matrices: Iterable[Matrix], first_axis: int) -> Value:
    for axis, matrix in enumerate(matrices, first_axis):
        x = Mix(x, matrix, axis) if len(matrix) * len(matrix[0]) > 1 else x
    return x


def _transformed_tiles(image: Value, matrices: Sequence[Matrix], steps: Shape) -> Value:
    """Take tiles `steps` apart, to [batch and places, points, channels]."""
    sizes, rank = [len(matrix[0]) for matrix in matrices], len(steps)
    patches = Patches(image, Window.of([1, *sizes, 1], [1, *steps, 1]))
    grid, channels = patches.shape[: rank + 1], image.shape[-1]
    tiles = hlo.move_axis(patches.reshape((*grid, channels, *sizes)), rank + 1, -1)
    return Stored(_mixed(tiles, matrices, rank + 1)).reshape((math.prod(grid), -1, channels))


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [number for pair in zip(first, second) for number in pair]


def convolve(image: Value, kernel: Value, tile: Shape, dilations: Shape) -> Value:
    """A valid convolution, channels last, whose result is a whole number of tiles.

    A dilated window is a dense one, once each axis is cut into its phases.
    """
    (batch, *extents, channels), ones = image.shape, [1] * len(tile)
    image = image.reshape(
        (batch, *_interleaved(map(operator.floordiv, extents, dilations), dilations), channels)
    )
    kernel = kernel.reshape((*_interleaved(kernel.shape[:-2], ones), *kernel.shape[-2:]))
    result = _convolve_densely(image, kernel, tuple(_interleaved(tile, ones)))
    return result.reshape((batch, *map(operator.mul, result.shape[1:-1:2], dilations), -1))


def _convolve_densely(image: Value, kernel: Value, tile: Shape) -> Value:
    rank, (batch, *extents, _) = len(tile), image.shape
    to_points, to_weights, to_results = zip(*map(_cook_toom, tile, kernel.shape))
    grid = [(n - taps + 1) // m for n, taps, m in zip(extents, kernel.shape, tile)]
    weights = _mixed(kernel, to_weights, 0).reshape((-1, *kernel.shape[-2:]))
    products = hlo.dot(_transformed_tiles(image, to_points, tile), weights, ([2], [1]), ([1], [0]))
    by_tile = Stored(hlo.move_axis(products, 0, 1)).reshape(
        (batch, *grid, *map(len, to_points), -1)
    )
    order = [0, *_interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1)), -1]
    result = hlo.transpose(_mixed(by_tile, to_results, rank + 1), order)
    return result.reshape((batch, *map(operator.mul, grid, tile), -1))

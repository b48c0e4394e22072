"""Reading a batch of channels-last images at positions that are known only at run time."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from ingot import hlo
from ingot.hlo import Shape, Value, f32, s32
from ingot.hlo.sizes import greatest
from ingot.lib.indexing import index_type, scatter_nd
from ingot.lib.resize import interpolate

Boundary = Callable[[Value, int], Value]
"""Maps positions onto an axis of the given length."""


def _pixels(images: Value, image: Value, y: Value, x: Value) -> Value:
    """All the channels at whole positions. A position outside gives some arbitrary pixel."""
    batch, height, width, channels = images.shape
    dtype = index_type(batch * height * width)
    places = (image.astype(dtype) * height + y.astype(dtype)) * width + x.astype(dtype)
    return hlo.take(images.reshape([batch * height * width, channels]), places)


def _is_inside(images: Value, y: Value, x: Value) -> Value:
    _, height, width, _ = images.shape
    return ((y >= 0) & (y <= height - 1) & (x >= 0) & (x <= width - 1))[..., None]


def _spread(start: Value, end: Value, length: int, count: int) -> Value:
    """For each box, `count` even positions between two fractions of an axis."""
    start, end, last = start[:, None], end[:, None], length - 1
    if count == 1:
        return (start + end) * 0.5 * last
    step = (end - start) * last / (count - 1)
    return start * last + hlo.iota(f32, [count]) * step


def _samples(boxes: Value, shape: Shape, size: Shape) -> tuple[Value, Value]:
    """The y and the x of every pixel of every crop, which broadcast to [box, row, column]."""
    y = _spread(boxes[:, 0], boxes[:, 2], shape[1], size[0])
    x = _spread(boxes[:, 1], boxes[:, 3], shape[2], size[1])
    return y[:, :, None], x[:, None, :]


def crop_and_resize(
    images: Value, boxes: Value, sources: Value, size: Shape, is_linear: bool, fill: float
) -> Value:
    """Resample each box, given as (top, left, bottom, right), from the image that it names."""
    y, x = _samples(boxes, images.shape, size)

    def read(row: Value, column: Value) -> Value:
        return _pixels(images, sources[:, None, None], row, column).astype(f32)

    def between(position: Value, at: Callable[[Value], Value]) -> Value:
        if not is_linear:
            return at(hlo.round_nearest_away(position))
        below = hlo.floor(position)
        return interpolate(at(below), at(hlo.ceil(position)), (position - below)[..., None])

    crops = between(y, lambda row: between(x, lambda column: read(row, column)))
    return hlo.select(_is_inside(images, y, x), crops, fill)


def _neighbours(position: Value, is_linear: bool) -> list[tuple[Value, Value]]:
    """The whole positions that a sample is made from, each with its weight."""
    if not is_linear:
        return [(hlo.round_nearest_away(position), hlo.full_like(position, 1))]
    fraction = position - hlo.floor(position)
    return [(hlo.floor(position), 1 - fraction), (hlo.ceil(position), fraction)]


def crop_gradient_of_images(
    gradient: Value, shape: Shape, boxes: Value, sources: Value, is_linear: bool
) -> Value:
    totals = hlo.full(shape, 0, f32)
    y, x = _samples(boxes, shape, gradient.shape[1:3])
    image = hlo.select(_is_inside(totals, y, x)[..., 0], sources[:, None, None], -1)
    corners = itertools.product(_neighbours(y, is_linear), _neighbours(x, is_linear))
    for (row, tall), (column, wide) in corners:
        places = [hlo.broadcast_to(at.astype(s32), image.shape) for at in (image, row, column)]
        shares = gradient * (tall * wide)[..., None]
        totals = scatter_nd(totals, hlo.stack(places, -1), shares, hlo.add)
    return totals


def crop_gradient_of_boxes(gradient: Value, images: Value, boxes: Value, sources: Value) -> Value:
    """The images' slope at each sample, shared between the two edges that place the sample."""
    y, x = _samples(boxes, images.shape, gradient.shape[1:3])
    (top, _), (bottom, down) = _neighbours(y, is_linear=True)
    (left, _), (right, across) = _neighbours(x, is_linear=True)
    a, b, c, d = (
        _pixels(images, sources[:, None, None], row, column).astype(f32)
        for row, column in itertools.product((top, bottom), (left, right))
    )
    slopes = (
        interpolate(c - a, d - b, across[..., None]),
        interpolate(b - a, d - c, down[..., None]),
    )
    starts, ends = [], []
    for axis, slope in enumerate(slopes, 1):
        count, last = gradient.shape[axis], hlo.constant(images.shape[axis] - 1, f32)
        pulls = hlo.select(_is_inside(images, y, x), slope * gradient, 0)
        pulls = hlo.reduce_sum(pulls, (3 - axis, 3))
        offsets = hlo.iota(f32, [count]) * (last / (count - 1)) if count > 1 else last / 2
        starts.append(hlo.reduce_sum(pulls * (last - offsets), 1))
        ends.append(hlo.reduce_sum(pulls * offsets, 1))
    return hlo.stack(starts + ends, 1)


def unbounded(position: Value, length: int) -> Value:
    return position


def clamped(position: Value, length: int) -> Value:
    return hlo.clamp(0, position, length - 1)


def reflected(position: Value, length: int) -> Value:
    """Continue `abcd` as `dcba|abcd|dcba`."""
    period = 2 * length
    folded = abs(position) - period * hlo.floor(abs(position) / period)
    before = hlo.select(folded > length, period - folded, folded - 1)
    after = hlo.select(folded >= length, period - folded - 1, folded)
    return clamped(hlo.select(position < 0, before, after), length)


def wrapped(position: Value, length: int) -> Value:
    """Continue `abcd` as `abcd|abcd|abcd`. As in SciPy, periods are counted in `length - 1`."""
    periods = hlo.floor(abs(position) / greatest(length - 1, 1))
    after = hlo.select(position > length - 1, position - length * periods, position)
    return clamped(hlo.select(position < 0, position + length * (periods + 1), after), length)


def project(
    images: Value, transforms: Value, size: Shape, is_linear: bool, boundary: Boundary, fill: Value
) -> Value:
    """Warp by 3×3 matrices, from output to input, each given as all but its last entry of 1."""
    batch, height, width, channels = images.shape
    if hlo.is_empty(images):
        return hlo.full([batch, *size, channels], fill)
    image, row, column = (hlo.iota(f32, [batch, *size], axis) for axis in range(3))
    entries = [*(transforms[:, at, None, None] for at in range(8)), hlo.constant(1.0)]
    x, y, depth = (
        entries[at] * column + entries[at + 1] * row + entries[at + 2] for at in (0, 3, 6)
    )
    y, x = boundary(y / depth, height), boundary(x / depth, width)

    def read(y: Value, x: Value) -> Value:
        return hlo.select(_is_inside(images, y, x), _pixels(images, image, y, x), fill)

    def between(position: Value, at: Callable[[Value], Value]) -> Value:
        if not is_linear:
            return at(hlo.round_nearest_away(position))
        below = hlo.floor(position)
        low = at(below).astype(f32) * (below + 1 - position)[..., None]
        high = at(below + 1).astype(f32) * (position - below)[..., None]
        # Conversion to an integer truncates, which would magnify a difference in the last bit.
        return low + high

    warped = between(y, lambda y: between(x, lambda x: read(y, x))).astype(images.dtype)
    return hlo.select(hlo.equal(depth, 0)[..., None], fill, warped)

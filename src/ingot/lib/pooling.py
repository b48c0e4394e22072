"""Pooling and its gradients. A window here has an entry for every axis of the array."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ingot import hlo
from ingot.hlo import Operand, Shape, Size, Value, Window, s32
from ingot.hlo.sizes import ceil_divide, same
from ingot.lib.resampling import Taps, along, read, resample, tabulated

_Tables = Iterator[tuple[int, Taps]]


def _moving_axes(window: Window, shape: Shape) -> Iterator[tuple[int, Size]]:
    """Each axis that the window moves along, last first, and how many places it takes there."""
    for axis, count in reversed(list(enumerate(window.positions(shape)))):
        if (window.size[axis], window.stride[axis]) != (1, 1) or _is_padded(window, axis):
            yield axis, count


def _is_padded(window: Window, axis: int) -> bool:
    return not all(same(amount, 0) for amount in window.pad[axis])


def _seen(window: Window, shape: Shape) -> _Tables:
    """The elements that each place of the window sees."""
    for axis, count in _moving_axes(window, shape):
        place, tap = (hlo.iota(s32, [count, window.size[axis]], at) for at in (0, 1))
        indices = place * window.stride[axis] + tap * window.rhs_dilate[axis] - window.pad[axis][0]
        is_inside = (indices >= 0) & (indices < shape[axis]) if _is_padded(window, axis) else None
        yield axis, Taps.of(indices, None, is_inside)


def _seeing(window: Window, shape: Shape) -> _Tables:
    """The places of a dense window that see each element."""
    for axis, count in _moving_axes(window, shape):
        size, stride = window.size[axis], window.stride[axis]
        width = ceil_divide(size, stride)
        element, number = (hlo.iota(s32, [shape[axis], width], at) for at in (0, 1))
        padded = element + window.pad[axis][0]
        places = padded / stride + (number - (width - 1))
        is_seen = (places >= 0) & (places < count) & (padded < places * stride + size)
        yield axis, Taps.of(places, None, is_seen)


def _read_tables(x: Value, tables: list[tuple[int, Taps]], fill: Operand) -> Value:
    """Index several axes by two-dimensional tables, and put all the tables' columns first."""
    rank = x.rank
    for axis, taps in tables:
        x = read(x, axis, taps, fill)
    columns = [axis + 1 + earlier for earlier, (axis, _) in enumerate(reversed(tables))]
    x = hlo.transpose(x, (*columns, *hlo.other_axes(x.rank, columns)))
    return x.reshape((math.prod(x.shape[: x.rank - rank]), *x.shape[x.rank - rank :]))


def patches(x: Value, window: Window, fill: Operand) -> Value:
    """What each tap sees in each place of the window. The taps are on a new first axis."""
    return _read_tables(x, list(_seen(window, x.shape)), fill)


def maximum(x: Value, window: Window, floor: Value) -> Value:
    """The greatest of `floor` and each window's numbers. NaN is passed over."""
    numbers = _above(x, floor) if x.dtype.is_float else x
    return hlo.reduce_window(numbers, hlo.extreme(x.dtype, highest=False), hlo.maximum, window)


def _above(x: Value, floor: Value) -> Value:
    """A pad stays last, so that the layer before it can do this in its epilogue."""
    if isinstance(x, hlo.ops.Pad):
        return x.with_operands(_above(operand, floor) for operand in x.operands)
    return hlo.select(x > floor, x, floor)


def first_maximum(x: Value, window: Window, payload: Value) -> tuple[Value, Value]:
    """Where a scan of each window ends if it moves only to greater elements, and the payload there.

    So a NaN is the result only if it comes first.
    """
    maxima = maximum(x, window, hlo.extreme(x.dtype, highest=False))
    chosen = first_match(x, window, maxima, payload)
    for axis, taps in _seen(window, x.shape):
        leading = Taps.of(taps.indices[:, 0])  # Clamping passes over the padding.
        x, payload = read(x, axis, leading), read(payload, axis, leading)
    return hlo.select(hlo.is_nan(x), x, maxima), hlo.select(hlo.is_nan(x), payload, chosen)


def first_match(x: Value, window: Window, wanted: Value, payload: Value) -> Value:
    """In each window, the payload where `x` first equals that window's `wanted`, or else zero."""
    is_inside = patches(hlo.full(x.shape, True), window, False)
    matches = is_inside & hlo.equal(patches(x, window, 0), wanted)
    taps = hlo.iota(s32, matches.shape)
    first = hlo.reduce_min(hlo.select(matches, taps, matches.shape[0]), 0)
    return hlo.reduce_sum(hlo.select(hlo.equal(taps, first), patches(payload, window, 0), 0), 0)


def maximum_gradient(x: Value, window: Window, gradient: Value) -> Value:
    """Send each window's gradient to its first maximum."""
    return hlo.select_and_scatter(x, gradient, 0, window, lambda a, b: ~(a < b), hlo.add)


def shared_maximum_gradient(
    x: Value, window: Window, maxima: Value, gradient: Value, tolerance: float
) -> Value:
    """Send each window's gradient to every element within `tolerance` of its maximum."""
    tables = list(_seeing(window, x.shape))
    is_close = abs(_read_tables(maxima, tables, 0) - x) < tolerance
    return hlo.reduce_sum(hlo.select(is_close, _read_tables(gradient, tables, 0), 0), 0)


def _divide_by_counts(sums: Value, window: Window, shape: Shape) -> Value:
    """Padding does not count towards an average."""
    divisor, edges = 1, []
    for axis, taps in _seen(window, shape):
        if taps.is_read is None:
            divisor *= window.size[axis]
        else:
            counts = hlo.reduce_sum(taps.is_read.astype(s32), 1)
            edges.append(along(tabulated(counts.astype(sums.dtype)), sums, axis))
    return sums / math.prod(edges, start=hlo.full_like(sums, divisor))


def average(x: Value, window: Window) -> Value:
    return _divide_by_counts(hlo.reduce_window(x, 0, hlo.add, window), window, x.shape)


def average_gradient(shape: Shape, window: Window, gradient: Value) -> Value:
    gradient = _divide_by_counts(gradient, window, shape)
    for axis, taps in _seeing(window, shape):
        gradient = resample(gradient, axis, taps)
    return gradient

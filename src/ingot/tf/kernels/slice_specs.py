"""Turns the vectors and masks of a strided slice into the elements that it takes on each axis."""

from __future__ import annotations

from dataclasses import dataclass

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, s32, s64
from ingot.hlo.sizes import at_most, ceil_divide, is_static, least, presume_at_most, same
from ingot.tf.context import Context
from ingot.tf.kernels.offsets import Offset, components, distance
from ingot.tf.registry import Attributes


@dataclass(frozen=True)
class Masks(Attributes):
    """Bit i of each says how to read element i of `begin`, `end` and `strides`."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0


@dataclass(frozen=True)
class Span:
    """`count` elements, `stride` apart from `start`. A run-time count is at most `bound`."""

    start: Offset
    stride: int
    count: Offset
    bound: int


@dataclass(frozen=True)
class Selection:
    """A span for each axis of the input, and the axis, or None if new, of each of the result's."""

    spans: list[Span]
    axes: list[int | None]

    @property
    def bounds(self) -> hlo.Shape:
        return tuple(1 if axis is None else self.spans[axis].bound for axis in self.axes)


def select_spans(
    context: Context, shape: hlo.Shape, begin: Value, end: Value, strides: Value, masks: Masks
) -> Selection:
    if begin.rank != 1 or not begin.shape == end.shape == strides.shape or begin.size >= 32:
        raise Error(
            "begin, end and strides must be vectors of one length below 32, but have the shapes"
            f" {list(begin.shape)}, {list(end.shape)} and {list(strides.shape)}"
        )
    if masks.ellipsis_mask.bit_count() > 1:
        raise Error("a slice may have only one ellipsis")
    items = zip(components(context, begin), components(context, end), context.constant(strides))
    indexed = (~(masks.ellipsis_mask | masks.new_axis_mask) % (1 << begin.size)).bit_count()
    if indexed > len(shape):
        raise Error(f"the slice has {indexed} indices, but the shape is {list(shape)}")
    spans: list[Span] = []
    axes: list[int | None] = []

    def take_whole(count: int) -> None:
        for axis in range(len(spans), len(spans) + count):
            axes.append(axis)
            spans.append(Span(0, 1, shape[axis], shape[axis]))

    for position, (start, stop, stride) in enumerate(items):
        bit, axis = 1 << position, len(spans)
        if masks.ellipsis_mask & bit:
            take_whole(len(shape) - indexed)
        elif masks.new_axis_mask & bit:
            axes.append(None)
        elif stride == 0:
            raise Error(f"strides[{position}] must not be 0")
        elif masks.shrink_axis_mask & bit:
            spans.append(_index(context, axis, shape[axis], start, int(stride)))
        else:
            ends = None if masks.begin_mask & bit else start, None if masks.end_mask & bit else stop
            axes.append(axis)
            spans.append(_range(context, shape[axis], *ends, int(stride)))
    take_whole(len(shape) - len(spans))
    return Selection(spans, axes)


def _index(context: Context, axis: int, size: int, index: Offset, stride: int) -> Span:
    if stride < 0:
        raise Error(f"a single index needs a positive stride, but dimension {axis} has {stride}")
    complaint = f" is out of range for dimension {axis}, of size "
    if not isinstance(index, Value):
        if presume_at_most(-size, index) and presume_at_most(index + 1, size):
            return Span(index + size if index < 0 else index, 1, 1, 1)
        if is_static(index, size):
            raise Error(f"index {index}{complaint}{size}")
        index = hlo.constant(index, s64)
    if same(size, 0):
        raise Error(f"every index{complaint}0")
    context.check((index >= -size) & (index < size), "index ", index, complaint, size)
    return Span(hlo.select(index < 0, index + size, index), 1, 1, 1)


def _range(
    context: Context, size: int, start: Offset | None, stop: Offset | None, stride: int
) -> Span:
    if not isinstance(start, Value) and not isinstance(stop, Value):
        lowest, limit, _ = hlo.slice_bounds(slice(start, stop, stride), size)
        taken = ceil_divide(limit - lowest, abs(stride))
        if at_most(taken, 1) and is_static(taken):
            return Span(lowest if taken else 0, 1, taken, taken)
        return Span(lowest if stride > 0 else limit - 1, stride, taken, taken)
    low, high = (0, size) if stride > 0 else (-1, size - 1)
    direction, step = (
        (1 if stride > 0 else -1),
        min(abs(stride), max(size, 1) if is_static(size) else 2**31),
    )

    def clamped(end: Offset | None, default: int) -> Value:
        at = hlo.as_value(default if end is None else end, s64).astype(s64)
        return at if end is None else hlo.clamp(low, hlo.select(at < 0, at + size, at), high)

    first = clamped(start, low if stride > 0 else high)
    last = clamped(stop, high if stride > 0 else low)
    count = (hlo.maximum((last - first) * direction, 0) + (step - 1)) / step
    apart = None if start is None or stop is None else distance(context, start, stop)
    # Wrapping and clamping only shorten a window whose ends are in order.
    width = apart * direction if apart is not None and at_most(0, apart * direction) else None
    fits = width is not None and presume_at_most(width, size)
    bound = ceil_divide(size if width is None else width if fits else least(size, width), step)
    if same(bound, 0):
        return Span(0, 1, 0, 0)
    if fits:
        is_whole = hlo.equal(count, bound)
        if context.guess(is_whole, "a window runs off the end of a dimension"):
            return Span(first, step * direction, bound, bound)
    return Span(first, step * direction, count.astype(s32), bound)

"""Functions that rearrange, cut and join arrays. Negative axes count from the end."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ingot.errors import Error
from ingot.hlo import ops
from ingot.hlo.functions.arithmetic import select
from ingot.hlo.functions.values import as_value, as_values, same_shape, wrap_axes, wrap_axis
from ingot.hlo.sizes import (
    Size,
    as_size,
    ceil_divide,
    clamped,
    exact_quotient,
    least,
    same,
)
from ingot.hlo.types import as_shape, s32, s64
from ingot.hlo.value import Operand, Value, other_axes, pick, with_item


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One size may be -1, to be inferred."""
    shape = as_shape(shape)
    free = [axis for axis, size in enumerate(shape) if same(size, -1)]
    if len(free) == 1:
        rest = -math.prod(shape)
        size = exact_quotient(x.size, rest)
        if size is None and rest > 0 and x.size % rest == 0:
            size = x.size // rest
        shape = shape if size is None else with_item(shape, free[0], size)
    return x if same_shape(shape, x.shape) else ops.Reshape(x, shape)


def expand_dims(x: Value, axes: int | Sequence[int]) -> Value:
    """Add dimensions of size 1, at the given axes of the result."""
    rank = x.rank + (len(axes) if isinstance(axes, Sequence) else 1)
    sizes = dict(zip(other_axes(rank, wrap_axes(axes, rank)), x.shape))
    return reshape(x, [sizes.get(axis, 1) for axis in range(rank)])


def squeeze(x: Value, axes: int | Sequence[int]) -> Value:
    return reshape(x, pick(x.shape, other_axes(x.rank, wrap_axes(axes, x.rank))))


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = wrap_axes(order, x.rank)
    return x if order == tuple(range(x.rank)) else ops.Transpose(x, order)


def move_axis(x: Value, source: int, target: int) -> Value:
    source = wrap_axis(source, x.rank)
    order = list(other_axes(x.rank, [source]))
    order.insert(wrap_axis(target, x.rank), source)
    return transpose(x, order)


def reverse(x: Value, axes: int | Iterable[int]) -> Value:
    axes = wrap_axes(axes, x.rank)
    return ops.Reverse(x, axes) if axes else x


def slice(
    x: Value, starts: Sequence[int], limits: Sequence[int], strides: Sequence[int] | None = None
) -> Value:
    strides = (1,) * x.rank if strides is None else strides
    result = ops.Slice(x, as_shape(starts), as_shape(limits), as_shape(strides))
    return x if same_shape(result.shape, x.shape) else result


def slice_axis(x: Value, axis: int, start: int, limit: int, stride: int = 1) -> Value:
    starts, limits, strides = [0] * x.rank, list(x.shape), [1] * x.rank
    axis = wrap_axis(axis, x.rank)
    starts[axis], limits[axis], strides[axis] = start, limit, stride
    return slice(x, starts, limits, strides)


def concatenate(parts: Iterable[Operand], axis: int = 0) -> Value:
    values = as_values(*parts)
    result = ops.Concatenate(tuple(values), wrap_axis(axis, values[0].rank) if values else axis)
    return values[0] if len(values) == 1 else result


def stack(parts: Iterable[Operand], axis: int = 0) -> Value:
    return concatenate([expand_dims(part, axis) for part in as_values(*parts)], axis)


def pad(x: Value, fill: Operand, padding: Iterable[Sequence[int]]) -> Value:
    """Each dimension takes (before, after) or (before, after, between). Edges may be negative."""
    amounts = tuple((as_size(a), as_size(b), int(sum(between))) for a, b, *between in padding)
    result = ops.Pad(x, as_value(fill, x.dtype), amounts)
    return x if all(same(n, 0) for edges in amounts for n in edges) else result


def pad_axis(
    x: Value, fill: Operand, axis: int, before: int, after: int, between: int = 0
) -> Value:
    padding = [(0, 0, 0)] * x.rank
    padding[wrap_axis(axis, x.rank)] = before, after, between
    return pad(x, fill, padding)


def _starts(starts: Iterable[Operand]) -> tuple[Value, ...]:
    """XLA wants all the starts of a slice to have one type."""
    starts = list(starts)
    dtypes = {start.dtype for start in starts if isinstance(start, Value)} or {s32}
    dtype = dtypes.pop() if len(dtypes) == 1 else s64
    values = [as_value(start, dtype) for start in starts]
    return tuple(x.astype(dtype) if x.dtype.is_integer else x for x in values)


def dynamic_slice(x: Value, starts: Iterable[Operand], sizes: Sequence[int]) -> Value:
    return ops.DynamicSlice(x, _starts(starts), as_shape(sizes))


def dynamic_update_slice(x: Value, update: Value, starts: Iterable[Operand]) -> Value:
    return ops.DynamicUpdateSlice(x, update, _starts(starts))


def dynamic_slice_axis(x: Value, axis: int, start: Operand, size: int) -> Value:
    starts: list[Operand] = [0] * x.rank
    sizes, axis = list(x.shape), wrap_axis(axis, x.rank)
    starts[axis], sizes[axis] = start, size
    return dynamic_slice(x, starts, sizes)


def dynamic_update_axis(x: Value, update: Value, axis: int, start: Operand) -> Value:
    starts: list[Operand] = [0] * x.rank
    starts[wrap_axis(axis, x.rank)] = start
    return dynamic_update_slice(x, update, starts)


def slice_bounds(item: builtins.slice, size: Size) -> tuple[Size, Size, int]:
    """The first and one past the last element, in rising order, that a Python slice takes.

    Also returns its step.
    """
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise Error("a slice's step cannot be zero")

    def end(given: Size | None, default: Size) -> Size:
        if given is None:
            return default
        at = as_size(given) + (size if given < 0 else 0)
        return clamped(at + (step < 0), 0, size)

    if step > 0:
        start = end(item.start, 0)
        return start, clamped(end(item.stop, size), start, size), step
    limit = end(item.start, size)
    count = ceil_divide(limit - least(end(item.stop, 0), limit), -step)
    return least(limit - 1 + (count - 1) * step, limit), limit, step


def subscript(x: Value, index: Any) -> Value:
    """`x[index]`, with integers, scalar values, slices, None and an ellipsis."""
    items = list(index) if isinstance(index, tuple) else [index]
    missing = x.rank - sum(item is not None and item is not ... for item in items)
    if missing < 0:
        raise Error(f"{x.type} has too few dimensions for the index {index}")
    gap = next((at for at, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [builtins.slice(None)] * missing
    shape: list[int] = []
    axes = iter(range(x.rank))
    for item in items:
        if item is None:
            shape.append(1)
            continue
        axis = next(axes)
        size = x.shape[axis]
        if isinstance(item, builtins.slice):
            start, limit, step = slice_bounds(item, size)
            x = slice_axis(x, axis, start, limit, abs(step))
            x = reverse(x, axis) if step < 0 else x
            shape.append(x.shape[axis])
        elif isinstance(item, Value):
            x = dynamic_slice_axis(x, axis, select(item < 0, item + size, item), 1)
        elif -size <= as_size(item) < size:
            start = item + size if item < 0 else item
            x = slice_axis(x, axis, start, start + 1)
        else:
            raise Error(f"index {item} is out of range for a dimension of {size}")
    return reshape(x, shape)

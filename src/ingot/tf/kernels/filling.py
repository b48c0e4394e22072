"""Ops that make an array from a few numbers."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value
from ingot.hlo.sizes import Size, as_size, ceil_divide, greatest, is_static, presume_at_most
from ingot.lib.indexing import as_indices, positions
from ingot.tf.context import Context
from ingot.tf.kernels.offsets import distance
from ingot.tf.kernels.operands import as_count, as_integer, as_sizes, require_rank
from ingot.tf.kernels.size_arithmetic import whole_numbers
from ingot.tf.registry import Sizes, kernel


@kernel("Fill")
def fill(dims: Sizes, value: Value) -> Value:
    if value.shape != (1,):
        require_rank(value, 0, "value")
    return hlo.full(as_sizes(dims, "dims"), value.reshape([]))


@kernel("Empty")
def empty(shape: Sizes, *, dtype: DType) -> Value:
    return hlo.full(as_sizes(shape, "shape"), 0, dtype)


@kernel("ZerosLike")
def zeros_like(x: Value) -> Value:
    return hlo.full_like(x, 0)


@kernel("OnesLike")
def ones_like(x: Value) -> Value:
    return hlo.full_like(x, 1)


@kernel("Range")
def range_(context: Context, start: Value, limit: Value, delta: Value) -> Value:
    for name, x in {"start": start, "limit": limit, "delta": delta}.items():
        if x.shape != (1,):
            require_rank(x, 0, name)
    start, limit, delta = (x.reshape([]) for x in (start, limit, delta))
    step = context.constant(delta)[()]
    if step == 0:
        raise Error("delta must not be 0")
    span = _span(context, start, limit, step)
    direction = f"delta is {'positive' if step > 0 else 'negative'} ({step}), but limit - start is "
    if isinstance(span, Value):
        context.check(span >= 0 if step > 0 else span <= 0, direction, span)
        count = context.sizes(hlo.ceil(span / delta).astype(hlo.s64)).item()
    elif isinstance(span, np.ndarray):
        if span < 0 if step > 0 else span > 0:
            raise Error(f"{direction}{span}")
        count = np.ceil(span / step)
    else:
        length = span if step > 0 else -span
        context.require_at_most(0, length, direction, span)
        count = ceil_divide(
            length if presume_at_most(0, length) else greatest(length, 0), abs(int(step))
        )
    if is_static(count) and not count < 2**63:
        raise Error(f"a range cannot have {count} elements")
    counting = positions(int(count) if is_static(count) else count).astype(start.dtype)
    is_plain = step == 1 and context.maybe_constant(start) == 0
    return counting if is_plain else counting * delta + start


def _span(
    context: Context, start: Value, limit: Value, step: np.ndarray
) -> Size | np.ndarray | Value:
    """`limit - start`, which is all that the shape depends on. Only a float may be a value."""
    if not start.dtype.is_float:
        known = distance(context, start, limit)
        wide = limit.astype(hlo.s64) - start.astype(hlo.s64)
        return context.sizes(wide).item() if known is None else known
    if (constant := context.maybe_constant(limit - start)) is not None:
        return constant
    first, last = (whole_numbers(context, x) for x in (start, limit))
    if first is None or last is None or step.item() % 1:
        return limit - start
    return as_size(last.item() - first.item())


@kernel("LinSpace")
def lin_space(start: Value, stop: Value, num: Sizes) -> Value:
    require_rank(start, 0, "start")
    require_rank(stop, 0, "stop")
    count = as_integer(num, "num")
    if count <= 0:
        raise Error(f"num must be positive, but is {count}")
    if count == 1:
        return start[None]
    inner = start + (stop - start) / (count - 1) * positions(count - 1).astype(start.dtype)
    return hlo.concatenate([start[None], inner[1:], stop[None]])


@kernel("OneHot")
def one_hot(
    indices: Value, depth: Sizes, on_value: Value, off_value: Value, *, axis: int = -1
) -> Value:
    require_rank(on_value, 0, "on_value")
    require_rank(off_value, 0, "off_value")
    if not -1 <= axis <= indices.rank:
        raise Error(f"axis must be -1 or in [0, {indices.rank}], but is {axis}")
    count = as_count(depth, "depth")
    hot = hlo.expand_dims(as_indices(indices, count), axis)
    shape = list(hot.shape)
    shape[axis] = count
    return hlo.select(hlo.equal(hot, hlo.iota(hot.dtype, shape, axis)), on_value, off_value)

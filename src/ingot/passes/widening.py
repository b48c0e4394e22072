"""Makes one op stand for many runs of itself, which lie along a new last axis and so fill vectors.

An operand that differs between the runs has that axis too. One that does not keeps its shape.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.hlo import Value, ops

_ALWAYS = (
    *(ops.Broadcast, ops.Concatenate, ops.Elementwise, ops.Gather, ops.Reshape, ops.Reverse),
    *(ops.Slice, ops.Transpose),
)


def can_widen(op: Value, varies: Callable[[Value], bool]) -> bool:
    match op:
        case ops.BitcastConvert(operand):
            return operand.shape == op.shape
        case ops.Dot():  # Halves are summed in float32.
            return all(x.dtype is op.dtype for x in op.operands) and op.dtype.bits >= 32
        case ops.Pad(_, fill):
            return not varies(fill)
        case ops.Reduce(_, initial):
            return not any(map(varies, initial))
        case ops.DynamicUpdateSlice(starts=starts):
            return not any(map(varies, starts))
        case ops.DynamicSlice(_, starts):
            return len({x.dtype for x in starts}) <= 1
    return isinstance(op, _ALWAYS)


def with_lanes(x: Value, rank: int, count: int) -> Value:
    """An array whose own rank is `rank`, with the last axis that it may lack."""
    return x if x.rank > rank else hlo.broadcast(x, (*x.shape, count), range(rank))


def widened(op: Value, operands: Sequence[Value], count: int) -> Value:
    """`count` runs of an op that `can_widen`."""

    def wide(slot: int) -> Value:
        return with_lanes(operands[slot], op.operands[slot].rank, count)

    match op:
        case ops.Broadcast():
            return ops.Broadcast(wide(0), (*op.shape, count), (*op.dimensions, op.rank))
        case ops.Reshape():
            return wide(0).reshape((*op.shape, count))
        case ops.Transpose():
            return hlo.transpose(wide(0), (*op.dimensions, op.rank))
        case ops.Slice():
            return hlo.slice(wide(0), (*op.starts, 0), (*op.limits, count), (*op.strides, 1))
        case ops.Pad():
            return hlo.pad(wide(0), operands[1], (*op.padding, (0, 0, 0)))
        case ops.Reduce(inputs):
            return op.with_operands([*map(wide, range(len(inputs))), *operands[len(inputs) :]])
        case ops.Dot():
            return _dot(op, operands, count)
        case ops.Gather():
            return _gather(op, operands[0], wide(1))
        case ops.DynamicUpdateSlice():
            return hlo.dynamic_update_slice(wide(0), wide(1), [*operands[2:], 0])
        case ops.DynamicSlice() if not any(start.rank for start in operands[1:]):
            return hlo.dynamic_slice(wide(0), [*operands[1:], 0], (*op.shape, count))
        case ops.DynamicSlice(operand, starts):
            axes = tuple(range(op.rank))
            alike = ops.Gather(operand, hlo.stack(starts, 0), axes, (), axes, 0, op.shape)
            return _gather(alike, operands[0], hlo.stack([wide(1 + axis) for axis in axes], 0))
    return op.with_operands(map(wide, range(len(operands))))


def _dot(op: ops.Dot, operands: Sequence[Value], count: int) -> Value:
    """A sum of products, since a dot would put its batch first."""
    summed = hlo.pick(op.lhs.shape, op.lhs_contracting_dims)
    shape, batch = (*op.shape, *summed, count), len(op.lhs_batch_dims)
    sums = range(op.rank, op.rank + len(summed))

    def factor(x: Value, own: hlo.Shape, free: hlo.Shape, first: int, inner: hlo.Shape) -> Value:
        order = (*own, *free, *inner)
        places = [*range(batch), *range(first, first + len(free)), *sums, len(shape) - 1]
        return hlo.broadcast(
            hlo.transpose(x, (*order, len(order))[: x.rank]), shape, places[: x.rank]
        )

    middle = batch + len(op.lhs_free_dims)
    lhs = factor(operands[0], op.lhs_batch_dims, op.lhs_free_dims, batch, op.lhs_contracting_dims)
    rhs = factor(operands[1], op.rhs_batch_dims, op.rhs_free_dims, middle, op.rhs_contracting_dims)
    return hlo.reduce_sum(lhs * rhs, list(sums)) if summed else lhs * rhs


def _gather(op: ops.Gather, operand: Value, indices: Value) -> Value:
    is_implicit = op.index_vector_dim == op.indices.rank
    vector_axis = op.index_vector_dim + is_implicit
    if operand.rank == op.operand.rank:
        return op.with_operands([operand, indices], index_vector_dim=vector_axis)
    return op.with_operands(
        [operand, indices],
        index_vector_dim=vector_axis,
        slice_sizes=(*op.slice_sizes, 1),
        operand_batching_dims=(*op.operand_batching_dims, op.operand.rank),
        start_indices_batching_dims=(*op.start_indices_batching_dims, op.indices.rank),
    )

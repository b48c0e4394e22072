"""Lets a reduction write its result in the order in which it is wanted."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Computation, Value, ops
from ingot.passes.invariance import has_captures
from ingot.passes.rewriting import inherit_origin


def absorb_transposes(computation: Computation) -> Computation:
    """A contraction's parallel axes are only labels on its broadcasts, so their order is free."""

    def change(old: Value, op: Value) -> Value:
        if has_captures(op):
            return op.with_computations(absorb_transposes)
        if not isinstance(op, ops.Transpose):
            return op
        total, order, source = op.operand, op.dimensions, old.operands[0]
        long = [axis for axis, size in enumerate(total.shape) if size != 1]
        if isinstance(total, ops.Reshape) and total.operand.shape == hlo.pick(total.shape, long):
            if not isinstance(source, ops.Reshape) or len(computation.users[source]) > 1:
                return op
            total, source = total.operand, source.operand
            order = tuple(long.index(axis) for axis in order if axis in long)
        match total:
            case ops.Reduce((ops.Multiply(ops.Broadcast(), ops.Broadcast()) as product,)):
                keeps_vectors = order[-1] == total.rank - 1 and min(total.dimensions) == total.rank
                if keeps_vectors and len(computation.users[source]) == 1:
                    order += total.dimensions
                    factors = (_transposed(x, order) for x in product.operands)
                    result = total.replace(inputs=(product.with_operands(factors),))
                    return inherit_origin(result.reshape(op.shape), op)
        return op

    return computation.transform(change)


def _transposed(broadcast: Value, order: hlo.Shape) -> Value:
    assert isinstance(broadcast, ops.Broadcast)
    axes = [order.index(axis) for axis in broadcast.dimensions]
    return hlo.broadcast(broadcast.operand, hlo.pick(broadcast.shape, order), axes)

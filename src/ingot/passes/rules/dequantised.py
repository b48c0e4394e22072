"""Rewrites that let a product read the bytes of operands which a model has quantised itself."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import Value, f32, ops, s8, u8
from ingot.hlo.sizes import at_most
from ingot.passes.rewriting import rewrite

_LONGEST_SUM = 2**31 // (255 * 128) - 1


def _bytes_behind(x: Value) -> Value | None:
    return x.operand if isinstance(x, ops.Convert) and x.operand.dtype in (s8, u8) else None


def _places(op: ops.Dot | ops.Convolution, side: int) -> dict[int, int]:
    """For the axes of an operand that a scale may run along, the result's axis."""
    if isinstance(op, ops.Convolution):
        return {op.orders[1][-1]: op.orders[2][-1]} if side else {}
    batch = (op.lhs_batch_dims, op.rhs_batch_dims)[side]
    free = (op.lhs_free_dims, op.rhs_free_dims)[side]
    first = op.rank - len(free) if side else len(batch)
    return dict(zip(batch, range(len(batch)))) | dict(zip(free, range(first, op.rank)))


@rewrite(ops.Dot, ops.Convolution)
def scale_after_the_sum(op: ops.Dot | ops.Convolution) -> Value | None:
    """The scale of dequantised bytes applies to the result, if it is the same for a whole sum."""
    for side, operand in enumerate(op.operands):
        match operand:
            case ops.Multiply(levels, ops.Broadcast(scale, _, axes)) if (
                op.dtype is operand.dtype is f32 and _bytes_behind(levels) is not None
            ):
                places = _places(op, side)
                if places.keys() >= set(axes):
                    product = op.with_operands(hlo.with_item(op.operands, side, levels))
                    return product * hlo.broadcast(scale, op.shape, [places[x] for x in axes])
    return None


@rewrite(ops.Dot, ops.Convolution)
def sum_bytes_as_integers(op: ops.Dot | ops.Convolution) -> Value | None:
    lhs, rhs = map(_bytes_behind, op.operands)
    if lhs is None or rhs is None or op.dtype is not f32 or rhs.dtype is not s8:
        return None
    summed = op.rhs_contracting_dims if isinstance(op, ops.Dot) else op.orders[1][:-1]
    is_safe = at_most(math.prod(hlo.pick(rhs.shape, summed)), _LONGEST_SUM)
    if not is_safe or op.lhs.dtype is not f32 or op.rhs.dtype is not f32:
        return None
    return op.with_operands([lhs, rhs], result_dtype=hlo.s32).astype(f32)

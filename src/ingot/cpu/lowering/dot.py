"""Lowers a dot to a contraction, keeping narrow weights narrow."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingot import hlo
from ingot.cpu.lowering.contraction import before_widening, contract, working_dtype
from ingot.cpu.lowering.factor import Factor, Label
from ingot.cpu.lowering.words import WORTH_PAIRING, dot_instruction
from ingot.cpu.target import Target
from ingot.hlo import Value, ops
from ingot.lib.quantisation import SmallPairs

_WORTH_PACKING_BYTES = 16


def lower_dot(
    op: ops.Dot, is_fixed: Sequence[bool], is_compact: Sequence[bool], target: Target
) -> Value:
    """A fixed operand that is not compact, such as dequantised weights, is never kept whole."""
    sums = [f"sum{n}" for n in range(len(op.lhs_contracting_dims))]

    def factor(side: int, batch: hlo.Shape, contracted: hlo.Shape, free: hlo.Shape) -> Factor:
        value = op.operands[side]
        narrow = before_widening(value.astype(op.dtype))
        value = hlo.transpose(narrow, batch + contracted + free)
        labels = [f"batch{n}" for n in range(len(batch))] + sums
        if is_fixed[side]:  # One long dimension packs into wider panels than several short ones.
            own = math.prod(value.shape[len(labels) :])
            value = value.reshape((*value.shape[: len(labels)], own))
        labels += [f"free{side}.{n}" for n in range(value.rank - len(labels))]
        is_derived = is_fixed[side] and not is_compact[side]
        is_kept = is_fixed[side] and (not is_derived or narrow.dtype is not op.dtype)
        return Factor(value, tuple(labels), is_kept, is_derived)

    lhs = factor(0, op.lhs_batch_dims, op.lhs_contracting_dims, op.lhs_free_dims)
    rhs = factor(1, op.rhs_batch_dims, op.rhs_contracting_dims, op.rhs_free_dims)
    parallel = [label for label in dict.fromkeys(lhs.labels + rhs.labels) if label not in sums]
    inputs, weights = (rhs, lhs) if _are_weights(lhs, rhs) else (lhs, rhs)
    dtypes = inputs.value.dtype, weights.value.dtype, op.dtype
    instruction = dot_instruction(*dtypes, target, isinstance(op, SmallPairs))
    if instruction and sums and _repay_packing(inputs, weights, sums):
        result = instruction.contract(
            *instruction.pack(inputs, weights, sums[-1]), parallel, target
        )
    else:
        result = contract(lhs, rhs, parallel, working_dtype(op.dtype), target)
    return result.reshape(op.shape).astype(op.dtype)


def _are_weights(lhs: Factor, rhs: Factor) -> bool:
    """Whether it is the left bytes that should take the place of weights, which are signed."""
    is_lone_fixed = lhs.is_fixed and not rhs.is_fixed
    return lhs.value.dtype is hlo.s8 and (rhs.value.dtype is hlo.u8 or is_lone_fixed)


def _repay_packing(inputs: Factor, weights: Factor, sums: Sequence[Label]) -> bool:
    """Whether the sum is long enough, and for bf16 whether each element is used often enough."""
    depth = weights.typical_size(sums[-1:])
    if weights.value.dtype.is_integer:
        return depth >= _WORTH_PACKING_BYTES
    uses = (
        other.typical_size([label for label in other.labels if label not in own.labels])
        for own, other in ((inputs, weights), (weights, inputs))
        if not own.is_fixed
    )
    return min(depth, *uses, WORTH_PAIRING) == WORTH_PAIRING

"""Lowers a dot to a contraction, keeping narrow weights narrow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ingot import hlo
from ingot.cpu.lowering.contraction import contract, working_dtype
from ingot.cpu.lowering.factor import Factor, Label
from ingot.cpu.lowering.words import WORD, WORTH_PAIRING, in_words
from ingot.cpu.ops import ByteProducts, PairProducts
from ingot.cpu.target import Target
from ingot.hlo import Value, ops


def lower_dot(
    op: ops.Dot, is_fixed: Sequence[bool], is_compact: Sequence[bool], target: Target
) -> Value:
    """A fixed operand that is not compact, such as dequantised weights, is never kept whole."""
    sums = [f"sum{n}" for n in range(len(op.lhs_contracting_dims))]

    def factor(side: int, batch: hlo.Shape, summed: hlo.Shape, free: hlo.Shape) -> Factor:
        value = op.operands[side]
        narrow = _before_widening(value.astype(op.dtype))
        value = hlo.transpose(narrow, batch + summed + free)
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
    kept = [label for label in dict.fromkeys(lhs.labels + rhs.labels) if label not in sums]
    are_bytes = lhs.value.dtype is rhs.value.dtype is hlo.s8 and op.dtype is hlo.s32
    if are_bytes and target.byte_dot and sums and rhs.typical_size(sums[-1:]) >= 4 * WORD:
        return _contract_bytes(lhs, rhs, kept, sums, target).reshape(op.shape)
    if target.has_pair_dot and working_dtype(op.dtype) is hlo.f32 and _suit_pairs(lhs, rhs, sums):
        left, right = (in_words(factor, sums[-1], hlo.f32) for factor in (lhs, rhs))
        result = contract(left, right, kept, hlo.f32, target, PairProducts)
        return result.reshape(op.shape).astype(op.dtype)
    return (
        contract(lhs, rhs, kept, working_dtype(op.dtype), target).reshape(op.shape).astype(op.dtype)
    )


def _suit_pairs(lhs: Factor, rhs: Factor, sums: Sequence[Label]) -> bool:
    """Whether both sides are bf16, and each element is used often enough to repay pairing it."""
    if not (lhs.value.dtype is rhs.value.dtype is hlo.bf16 and sums):
        return False
    uses = (
        other.typical_size([label for label in other.labels if label not in own.labels])
        for own, other in ((lhs, rhs), (rhs, lhs))
        if not own.is_fixed
    )
    return min(rhs.typical_size(sums[-1:]), *uses, WORTH_PAIRING) == WORTH_PAIRING


def _before_widening(x: Value) -> Value:
    """What `x` was converted from, if the conversion lost nothing."""
    if isinstance(x, ops.Convert) and x.operand.dtype.bits <= 16 < x.dtype.bits:
        source = x.operand.dtype
        if x.dtype.is_float or (source.is_integer and x.dtype.is_signed):
            return x.operand
    return x


def _contract_bytes(
    lhs: Factor, rhs: Factor, kept: Sequence[Label], sums: Sequence[Label], target: Target
) -> Value:
    """Sum bytes four to a word. x86 takes the left ones as unsigned, so there they are offset."""
    is_offset = target.byte_dot == "unsigned"
    left = replace(lhs, value=lhs.value ^ -128) if is_offset else lhs
    left, right = (in_words(factor, sums[-1], hlo.s32) for factor in (left, rhs))
    result = contract(
        left, right, kept, hlo.s32, target, lambda a, b: ByteProducts(a, b, is_offset)
    )
    if not is_offset:
        return result
    excess = (
        hlo.reduce_sum(rhs.value.astype(hlo.s32), [rhs.labels.index(label) for label in sums]) * 128
    )
    return result - hlo.broadcast(
        excess, result.shape, [kept.index(x) for x in rhs.labels if x in kept]
    )

"""Weighs narrow products against float32, in which a target may have quicker algorithms."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.cpu.lowering.words import dot_instruction, instruction_for
from ingot.cpu.target import Target
from ingot.hlo import Computation, Value, ops
from ingot.hlo.sizes import at_most
from ingot.passes.invariance import has_captures
from ingot.passes.precision import Narrowing
from ingot.passes.rewriting import inherit_origin
from ingot.precision import Precision

_MOST_WINOGRAD_WEIGHTS = {1: 1 << 20, 2: 1 << 17, 4: 0}
"""By the speedup of narrow products, the largest kernel for which Winograd's float32 is quicker.

Larger kernels slide over smaller images, so more of the time goes on their transformed weights.
"""


def narrowing_for(precision: Precision, target: Target) -> Narrowing | None:
    if not precision.is_narrow:
        return None
    instruction = dot_instruction(hlo.u8, hlo.s8, hlo.s32, target, has_small_pairs=True)
    speedup = instruction.speedup if instruction and precision.name == "int8" else 1

    def is_worthwhile(op: Value) -> bool:
        """Judged by the kernel alone, so that the size of a batch makes no difference."""
        if not isinstance(op, ops.Convolution) or not _suits_winograd(op):
            return True
        return op.rhs.size > _MOST_WINOGRAD_WEIGHTS[speedup]

    return Narrowing(precision, is_worthwhile)


def widen_halves(computation: Computation, target: Target) -> Computation:
    """Offer Winograd's algorithm the convolutions of halves that no instruction would speed up."""

    def change(_: Value, op: Value) -> Value:
        if has_captures(op):
            return op.with_computations(lambda inner: widen_halves(inner, target))
        if not isinstance(op, ops.Convolution) or op.dtype not in (hlo.f16, hlo.bf16):
            return op
        is_small = at_most(op.rhs.size, _MOST_WINOGRAD_WEIGHTS[1])
        if not (is_small and _suits_winograd(op)) or instruction_for(op, target):
            return op
        wide = [x.astype(op.dtype).astype(hlo.f32) for x in op.operands]
        return inherit_origin(op.with_operands(wide, result_dtype=hlo.f32).astype(op.dtype), op)

    return computation.transform(change)


def _suits_winograd(op: ops.Convolution) -> bool:
    window = op.window
    is_plain = max(*window.stride, *window.lhs_dilate, op.feature_group_count) == 1
    return is_plain and math.prod(window.size) > 2

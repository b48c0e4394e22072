"""Says which layers gain from a narrow precision on a target."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.cpu.lowering.words import dot_instruction
from ingot.cpu.target import Target
from ingot.hlo import Value, ops
from ingot.passes.precision import Narrowing
from ingot.precision import Precision

_OPERANDS = {"int8": (hlo.u8, hlo.s8, hlo.s32), "bfloat16": (hlo.bf16, hlo.bf16, hlo.f32)}
_SMALL_KERNEL = 4096
_WINOGRAD_SPEEDUP = 2.5
_MOST_WINOGRAD_WEIGHTS = 1 << 20
"""Larger kernels slide over small images, so reading their transformed weights takes longest."""


def narrowing_for(precision: Precision, target: Target) -> Narrowing | None:
    if not precision.is_narrow:
        return None
    instruction = dot_instruction(*_OPERANDS[precision.name], target)
    speedup = instruction.parts if instruction else 1

    def is_worthwhile(op: Value) -> bool:
        if not isinstance(op, ops.Convolution):
            return True
        if op.rhs.size < _SMALL_KERNEL and speedup < 4:
            return False
        return speedup > _WINOGRAD_SPEEDUP or not _suits_winograd(op)

    return Narrowing(precision, is_worthwhile)


def _suits_winograd(op: ops.Convolution) -> bool:
    """Judged by the kernel alone, so that the size of a batch makes no difference."""
    window = op.window
    is_plain = max(*window.stride, *window.lhs_dilate, op.feature_group_count) == 1
    return is_plain and math.prod(window.size) > 2 and op.rhs.size <= _MOST_WINOGRAD_WEIGHTS

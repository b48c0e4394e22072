"""Finds the arrays of floats that can hold no number below zero, such as what a ReLU gives."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Computation, Value, ops

_MOVING = (ops.Broadcast, ops.DynamicSlice, ops.Reshape, ops.Reverse, ops.Slice, ops.Transpose)
_CLOSED = (ops.Add, ops.Concatenate, ops.Minimum, ops.Multiply, ops.Pad)
"""Ops that give no negative number unless some operand has one."""


def non_negative_ops(computation: Computation) -> set[Value]:
    """They may still hold NaN, or a zero whose sign is set."""
    found: set[Value] = set()
    for op in computation.ops:
        if _is_non_negative(op, found):
            found.add(op)
    return found


def _is_non_negative(op: Value, known: set[Value]) -> bool:
    match op:
        case ops.Constant() if op.size == 1 and op.dtype is hlo.f32:
            return bool(op.literal.item() >= 0)
        case ops.Abs() | ops.Exp() | ops.Logistic():
            return True
        case ops.Maximum(lhs, rhs):
            return lhs in known or rhs in known
        case ops.Clamp(low, _, high):
            return low in known and high in known
        case ops.Select(_, on_true, on_false):
            return on_true in known and on_false in known
        case ops.ReduceWindow((pooled,), (initial,)):
            is_max = isinstance(op.to_apply.root, ops.Maximum)
            is_sum = isinstance(op.to_apply.root, ops.Add) and initial in known
            return pooled in known and (is_sum or (is_max and _always_sees_input(op.window)))
    if isinstance(op, _MOVING):
        return op.operands[0] in known
    return isinstance(op, _CLOSED) and all(x in known for x in op.operands)


def _always_sees_input(window: hlo.Window) -> bool:
    """Whether no place of the window lies wholly on padding."""
    is_dense = max(*window.lhs_dilate, *window.rhs_dilate) == 1
    edges = ((amount, size) for pad, size in zip(window.pad, window.size) for amount in pad)
    return is_dense and all(hlo.sizes.at_most(amount + 1, size) for amount, size in edges)

"""Ops that choose each element from one of two arrays."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.kernels.operands import require_shape
from ingot.tf.registry import kernel


@kernel("Select")
def select(condition: Value, on_true: Value, on_false: Value) -> Value:
    require_shape(on_false, on_true.shape, "the second choice")
    if (
        condition.rank not in (0, 1, on_true.rank)
        or condition.shape != on_true.shape[: condition.rank]
    ):
        raise Error(
            f"the condition {condition.type} must be a scalar, or match the shape or the first"
            f" dimension of {on_true.type}"
        )
    chosen = hlo.broadcast(condition, on_true.shape, range(condition.rank))
    return hlo.select(chosen, on_true, on_false)


@kernel("SelectV2")
def select_broadcasting(condition: Value, on_true: Value, on_false: Value) -> Value:
    return hlo.select(condition, on_true, on_false)

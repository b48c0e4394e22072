"""Identities of arithmetic. Each holds for NaN and the infinities too."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingot import hlo
from ingot.hlo import Value, ops
from ingot.passes.rewriting import rewrite

_COMMUTATIVE = (ops.Add, ops.Multiply, ops.Maximum, ops.Minimum, ops.And, ops.Or, ops.Xor)
_IDENTITIES: dict[type[Value], int] = {
    ops.Add: 0,
    ops.Or: 0,
    ops.Xor: 0,
    ops.Multiply: 1,
    ops.And: -1,
}


def number_in(op: Value) -> Any:
    """The one number that fills `op`, or None."""
    literal = hlo.literal_of(op)
    return literal.item() if literal is not None and literal.size == 1 else None


@rewrite(*_COMMUTATIVE)
def constant_to_the_right(op: ops.Binary) -> Value | None:
    if number_in(op.lhs) is not None and number_in(op.rhs) is None:
        return op.with_operands([op.rhs, op.lhs])
    return None


@rewrite(ops.Binary)
def identity_element(op: ops.Binary) -> Value | None:
    number = number_in(op.rhs)
    match op, number:
        case (ops.Multiply() | ops.Divide() | ops.Power(), 1):
            return op.lhs
        case (ops.Or() | ops.Xor() | ops.ShiftLeft() | ops.ShiftRightLogical(), 0):
            return op.lhs
        case ops.Subtract(), 0 if math.copysign(1, number) > 0:
            return op.lhs
        case ops.Add(), 0 if not op.dtype.is_float:  # Adding 0 would change the sign of -0.
            return op.lhs
        case ops.Maximum(), float() if number == -math.inf:
            return op.lhs
        case ops.Minimum(), float() if number == math.inf:
            return op.lhs
        case ops.And(), 1 if op.dtype is hlo.pred:
            return op.lhs
    return None


@rewrite(ops.And, ops.Or, ops.Multiply)
def absorbing_element(op: ops.Binary) -> Value | None:
    if isinstance(op, ops.Or):
        return op.rhs if number_in(op.rhs) is True else None
    return op.rhs if not op.dtype.is_float and number_in(op.rhs) == 0 else None


@rewrite(ops.Add)
def merge_integer_offsets(op: ops.Add) -> Value | None:
    match op:
        case ops.Add(ops.Add(x, inner), outer) if op.dtype.is_integer:
            if number_in(inner) is not None and number_in(outer) is not None:
                return x + (inner + outer)
    return None


@rewrite(ops.Divide)
def divide_by_a_power_of_two(op: ops.Divide) -> Value | None:
    """Only these have exact reciprocals."""
    number = number_in(op.rhs)
    if (
        op.dtype.is_float
        and number
        and abs(math.frexp(number)[0]) == 0.5
        and 2**-14 <= abs(number) <= 2**14
    ):
        return op.lhs * (1 / number)
    return None


@rewrite(ops.Power)
def small_power(op: ops.Power) -> Value | None:
    x = op.lhs
    match number_in(op.rhs):
        case 2:
            return x * x
        case 3 if op.dtype.bits >= 32:
            return x * x * x
        case 4 if op.dtype.bits >= 32:
            return (x * x) * (x * x)
        case -1 if op.dtype.is_float:
            return 1 / x
    return None


@rewrite(ops.Negate, ops.Not)
def double_negation(op: ops.Unary) -> Value | None:
    return op.operand.operands[0] if type(op.operand) is type(op) else None


@rewrite(ops.Select)
def decided_select(op: ops.Select) -> Value | None:
    if op.on_true is op.on_false or number_in(op.condition) is True:
        return op.on_true
    return op.on_false if number_in(op.condition) is False else None


@rewrite(ops.Convert, ops.BitcastConvert)
def needless_conversion(op: ops.Convert | ops.BitcastConvert) -> Value | None:
    if op.operand.type == op.type:
        return op.operand
    match op:
        case ops.BitcastConvert(ops.BitcastConvert(x)) if x.type == op.type:
            return x
    return None


@rewrite(ops.Elementwise)
def compute_before_broadcasting(op: ops.Elementwise) -> Value | None:
    broadcasts = [x for x in op.operands if isinstance(x, ops.Broadcast)]
    if len(broadcasts) < len(op.operands):
        return None
    axes = sorted({axis for x in broadcasts for axis in x.dimensions})
    if len(axes) == op.rank:
        return None
    shape = hlo.pick(op.shape, axes)
    smaller = (
        hlo.broadcast(x.operand, shape, [*map(axes.index, x.dimensions)]) for x in broadcasts
    )
    return hlo.broadcast(op.with_operands(smaller), op.shape, axes)


@rewrite(ops.Reduce)
def reduce_a_single_element(op: ops.Reduce) -> Value | None:
    shape = op.reduced_shape(op.inputs[0].shape)
    if len(op.inputs) > 1 or op.inputs[0].size != math.prod(shape) or not starts_at_identity(op):
        return None
    return op.inputs[0].reshape(shape)


def identity_of(combiner: hlo.Computation) -> Any:
    """The identity of a combiner that is one well-known op on its two parameters, or None."""
    root = combiner.root
    if len(combiner.parameters) != 2 or set(root.operands) != set(combiner.parameters):
        return None
    if isinstance(root, ops.Maximum | ops.Minimum):
        return hlo.evaluate(hlo.extreme(root.dtype, highest=isinstance(root, ops.Minimum)))
    number = _IDENTITIES.get(type(root))
    return None if number is None else np.asarray(number).astype(root.dtype.numpy)


def starts_at_identity(op: ops.Reduction) -> bool:
    identity = identity_of(op.to_apply)
    return identity is not None and bool(number_in(op.initial[0]) == identity)

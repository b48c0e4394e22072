"""The code for each elementwise HLO op, and what it costs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.codegen.math import (
    conversion,
    exponential,
    integer,
    logarithm,
    power,
    rounding,
    sigmoid,
    trigonometry,
)
from ingot.codegen.math.primitives import absolute, fused_multiply_add, square_root, with_sign
from ingot.hlo import ops
from ingot.hlo.types import bf16, f16, pred, u8
from ingot.hlo.value import Value


@dataclass(frozen=True)
class _Rule:
    emit: Callable[..., Register]
    cost: float = 1
    """About how many instructions a vector of 32-bit elements takes."""


def _float_extreme(name: str, x: Register, y: Register) -> Register:
    """The `maximum` or the `minimum`, where NaN wins."""
    code = x.code
    if code.target.architecture != "x86_64":
        return code.intrinsic(name, x, y)
    favouring_second = code.maximum if name == "maximum" else code.minimum
    for known, other in ((x, y), (y, x)):
        if known.number is not None and not math.isnan(known.number):
            return favouring_second(known, other)
    return code.select(x.ne(x), x, favouring_second(x, y))


def maximum(x: Register, y: Register) -> Register:
    if x.dtype.is_float:
        return _float_extreme("maximum", x, y)
    return x | y if x.dtype is pred else x.code.maximum(x, y)


def minimum(x: Register, y: Register) -> Register:
    if x.dtype.is_float:
        return _float_extreme("minimum", x, y)
    return x & y if x.dtype is pred else x.code.minimum(x, y)


def total_order_key(x: Register) -> Register:
    """Integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN. It undoes itself."""
    if not x.dtype.is_float:
        return x
    bits, sign = x.code.bits(x), x.dtype.bits - 1
    return bits ^ (bits >> sign & ((1 << sign) - 1))


_ANY_TYPE: dict[type[Value], _Rule] = {
    ops.Maximum: _Rule(maximum),
    ops.Minimum: _Rule(minimum),
    ops.Clamp: _Rule(lambda low, x, high: minimum(maximum(x, low), high), 2),
    ops.Negate: _Rule(operator.neg),
}

_FLOATS: dict[type[Value], _Rule] = _ANY_TYPE | {
    ops.Add: _Rule(operator.add),
    ops.Subtract: _Rule(operator.sub),
    ops.Multiply: _Rule(operator.mul),
    ops.Fma: _Rule(fused_multiply_add),
    ops.Divide: _Rule(operator.truediv, 6),
    ops.Remainder: _Rule(rounding.remainder, 18),
    ops.Abs: _Rule(absolute),
    ops.Sign: _Rule(lambda x: x.code.select(absolute(x) > 0, with_sign(1, x), x), 3),
    ops.Real: _Rule(lambda x: x, 0),
    ops.Imag: _Rule(lambda x: x.code.constant(0, x.dtype, x.lanes), 0),
    ops.IsFinite: _Rule(lambda x: absolute(x) < math.inf, 2),
    ops.Floor: _Rule(rounding.floor),
    ops.Ceil: _Rule(rounding.ceil),
    ops.RoundNearestEven: _Rule(rounding.round_even),
    ops.RoundNearestAway: _Rule(rounding.round_away, 4),
    ops.Sqrt: _Rule(square_root, 9),
    ops.Rsqrt: _Rule(power.rsqrt, 6),
    ops.Cbrt: _Rule(power.cbrt, 36),
    ops.Power: _Rule(power.power, 70),
    ops.Exp: _Rule(exponential.exp, 10),
    ops.Expm1: _Rule(exponential.expm1, 19),
    ops.Logistic: _Rule(exponential.logistic, 14),
    ops.Sinh: _Rule(exponential.sinh, 23),
    ops.Cosh: _Rule(exponential.cosh, 16),
    ops.Tanh: _Rule(sigmoid.tanh, 14),
    ops.Erf: _Rule(sigmoid.erf, 14),
    ops.Erfc: _Rule(sigmoid.erfc, 28),
    ops.Log: _Rule(logarithm.log, 11),
    ops.Log1p: _Rule(logarithm.log1p, 22),
    ops.Asinh: _Rule(logarithm.asinh, 46),
    ops.Acosh: _Rule(logarithm.acosh, 42),
    ops.Atanh: _Rule(logarithm.atanh, 32),
    ops.Sin: _Rule(trigonometry.sin, 17),
    ops.Cos: _Rule(trigonometry.cos, 19),
    ops.Tan: _Rule(trigonometry.tan, 40),
    ops.Atan2: _Rule(trigonometry.atan2, 28),
    ops.Asin: _Rule(trigonometry.asin, 40),
    ops.Acos: _Rule(trigonometry.acos, 40),
}

_BITS: dict[type[Value], _Rule] = _ANY_TYPE | {
    ops.Add: _Rule(lambda x, y: x | y if x.dtype is pred else x + y),
    ops.Subtract: _Rule(operator.sub),
    ops.Multiply: _Rule(lambda x, y: x & y if x.dtype is pred else x * y),
    ops.Divide: _Rule(integer.divide, 24),
    ops.Remainder: _Rule(integer.remainder, 26),
    ops.Power: _Rule(integer.power, 30),
    ops.Abs: _Rule(integer.absolute),
    ops.Sign: _Rule(integer.sign, 2),
    ops.Not: _Rule(operator.invert),
    ops.And: _Rule(operator.and_),
    ops.Or: _Rule(operator.or_),
    ops.Xor: _Rule(operator.xor),
    ops.ShiftLeft: _Rule(integer.shift_left),
    ops.ShiftRightLogical: _Rule(integer.shift_right_logical),
    ops.ShiftRightArithmetic: _Rule(integer.shift_right_arithmetic),
    ops.CountLeadingZeros: _Rule(integer.leading_zeros, 2),
    ops.PopulationCount: _Rule(lambda x: x.code.intrinsic("ctpop", x), 2),
}

_HALF_COST = 3
"""Widening the operands and rounding the result."""


def _rule(op: Value) -> _Rule | None:
    return (_FLOATS if op.operands[0].dtype.is_float else _BITS).get(type(op))


def emit_elementwise(code: Code, op: Value, operands: Sequence[Register]) -> Register:
    """The op's result, as wide as its widest operand. No value of any lane can make it trap."""
    lanes = max(x.lanes for x in operands)
    operands = [code.splat(x, lanes) for x in operands]
    first = operands[0]
    match op:
        case ops.Select():
            return code.select(*operands)
        case ops.Compare():
            key = total_order_key if op.total_order else conversion.widen
            return code.compare(op.direction.lower(), *map(key, operands))
        case ops.Convert():
            return conversion.convert(first, op.to)
        case ops.BitcastConvert():
            bits = code.convert(first, u8) if first.dtype is pred else first
            return bits.ne(0) if op.to is pred else code.bitcast(bits, op.to)
        case ops.ReducePrecision():
            return conversion.reduce_precision(first, op.exponent_bits, op.mantissa_bits)
    rule = _rule(op)
    assert rule is not None, f"{op.name} is not an elementwise op on {first.dtype}"
    return conversion.convert(rule.emit(*map(conversion.widen, operands)), op.dtype)


def elementwise_cost(op: Value) -> float:
    """About how many instructions the op takes for each vector."""
    rule = _rule(op)
    if rule is None:
        return 0 if isinstance(op, ops.BitcastConvert) else 1
    is_long_and_wide = rule.cost > 2 and op.dtype.bits == 64
    return rule.cost * (2 if is_long_and_wide else 1) + _HALF_COST * (op.dtype in (f16, bf16))

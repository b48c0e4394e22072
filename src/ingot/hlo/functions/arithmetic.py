"""Elementwise functions. Shapes broadcast as in NumPy; element types are never promoted."""

from __future__ import annotations

import math
from collections.abc import Callable

from ingot.hlo import ops
from ingot.hlo.functions.values import as_value, as_values, broadcast_together
from ingot.hlo.types import DType, DTypeLike
from ingot.hlo.value import Operand, Value


def _unary(op: type[ops.Unary]) -> Callable[[Operand], Value]:
    return lambda x: op(as_value(x))


def _binary(op: type[ops.Binary]) -> Callable[[Operand, Operand], Value]:
    return lambda x, y: op(*broadcast_together(op.name, *as_values(x, y)))


abs = _unary(ops.Abs)
real = _unary(ops.Real)
imag = _unary(ops.Imag)
is_finite = _unary(ops.IsFinite)
negate = _unary(ops.Negate)
sign = _unary(ops.Sign)
not_ = _unary(ops.Not)
count_leading_zeros = _unary(ops.CountLeadingZeros)
population_count = _unary(ops.PopulationCount)
floor = _unary(ops.Floor)
ceil = _unary(ops.Ceil)
round_nearest_even = _unary(ops.RoundNearestEven)
round_nearest_away = _unary(ops.RoundNearestAway)
sqrt = _unary(ops.Sqrt)
rsqrt = _unary(ops.Rsqrt)
cbrt = _unary(ops.Cbrt)
exp = _unary(ops.Exp)
expm1 = _unary(ops.Expm1)
log = _unary(ops.Log)
log1p = _unary(ops.Log1p)
logistic = _unary(ops.Logistic)
erf = _unary(ops.Erf)
sin = _unary(ops.Sin)
cos = _unary(ops.Cos)
tan = _unary(ops.Tan)
asin = _unary(ops.Asin)
acos = _unary(ops.Acos)
sinh = _unary(ops.Sinh)
cosh = _unary(ops.Cosh)
tanh = _unary(ops.Tanh)
asinh = _unary(ops.Asinh)
acosh = _unary(ops.Acosh)
atanh = _unary(ops.Atanh)
add = _binary(ops.Add)
subtract = _binary(ops.Subtract)
multiply = _binary(ops.Multiply)
divide = _binary(ops.Divide)
remainder = _binary(ops.Remainder)
power = _binary(ops.Power)
atan2 = _binary(ops.Atan2)
maximum = _binary(ops.Maximum)
minimum = _binary(ops.Minimum)
and_ = _binary(ops.And)
or_ = _binary(ops.Or)
xor = _binary(ops.Xor)
shift_left = _binary(ops.ShiftLeft)
shift_right_arithmetic = _binary(ops.ShiftRightArithmetic)
shift_right_logical = _binary(ops.ShiftRightLogical)
complex = _binary(ops.Complex)


def shift_right(x: Operand, count: Operand) -> Value:
    """An arithmetic shift for signed types, and a logical one for unsigned."""
    x, count = as_values(x, count)
    return (shift_right_arithmetic if x.dtype.is_signed else shift_right_logical)(x, count)


def fma(x: Operand, y: Operand, addend: Operand) -> Value:
    """`x * y + addend` with one rounding. Written with operators, it rounds twice."""
    return ops.Fma(*broadcast_together("fma", *as_values(x, y, addend)))


def conjugate(x: Value) -> Value:
    return complex(real(x), -imag(x)) if x.dtype.is_complex else x


def compare(x: Operand, y: Operand, direction: str, total_order: bool = False) -> Value:
    """Compare by EQ, NE, LT, LE, GT or GE. In total order, -NaN < -inf < -0 < +0 < +inf < NaN."""
    lhs, rhs = broadcast_together("compare", *as_values(x, y))
    return ops.Compare(lhs, rhs, direction, total_order and lhs.dtype.is_float)


def equal(x: Operand, y: Operand) -> Value:
    return compare(x, y, "EQ")


def not_equal(x: Operand, y: Operand) -> Value:
    return compare(x, y, "NE")


def is_infinite(x: Value) -> Value:
    return equal(abs(x), math.inf)


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def select(condition: Operand, on_true: Operand, on_false: Operand) -> Value:
    choices = as_values(on_true, on_false)
    return ops.Select(*broadcast_together("select", as_value(condition), *choices))


def clamp(low: Operand, x: Operand, high: Operand) -> Value:
    return ops.Clamp(*broadcast_together("clamp", *as_values(low, x, high)))


def convert(x: Value, dtype: DTypeLike) -> Value:
    dtype = DType.of(dtype)
    return x if x.dtype is dtype else ops.Convert(x, dtype)


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    dtype = DType.of(dtype)
    return x if x.dtype is dtype else ops.BitcastConvert(x, dtype)


def reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    return ops.ReducePrecision(x, int(exponent_bits), int(mantissa_bits))

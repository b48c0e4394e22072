"""Elementwise ops of several operands: arithmetic, comparisons, logic and bits."""

import functools
import operator
from collections.abc import Callable

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Kind, Value
from ingot.lib import special
from ingot.lib.precision import halves_in_f32, widen
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_one_shape
from ingot.tf.kernels.size_arithmetic import floored
from ingot.tf.registry import kernel

_FUNCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": hlo.add,
    "AddV2": hlo.add,
    "Atan2": hlo.atan2,
    "BitwiseAnd": hlo.and_,
    "BitwiseOr": hlo.or_,
    "BitwiseXor": hlo.xor,
    "Complex": hlo.complex,
    "Greater": Value.__gt__,
    "GreaterEqual": Value.__ge__,
    "Igamma": special.igamma,
    "IgammaGradA": special.igamma_gradient,
    "Igammac": special.igammac,
    "Less": Value.__lt__,
    "LessEqual": Value.__le__,
    "LogicalAnd": hlo.and_,
    "LogicalOr": hlo.or_,
    "Maximum": hlo.maximum,
    "Minimum": hlo.minimum,
    "Mul": hlo.multiply,
    "Polygamma": special.polygamma,
    "RandomGammaGrad": special.gamma_sample_gradient,
    "Sub": hlo.subtract,
    "Zeta": special.zeta,
}


def _register(op: str, function: Callable[[Value, Value], Value]) -> None:
    @kernel(op)
    def binary(x: Value, y: Value) -> Value:
        return function(x, y)


for _op, _function in _FUNCTIONS.items():
    _register(_op, _function)


@kernel("AddN")
def add_n(inputs: list[Value]) -> Value:
    require_one_shape(*inputs)
    return functools.reduce(hlo.add, map(widen, inputs)).astype(inputs[0].dtype)


def _check_divisor(context: Context, x: Value, y: Value) -> None:
    if y.dtype.is_integer and not hlo.is_empty(x):
        context.check(hlo.reduce_all(hlo.not_equal(y, 0)), "integer division by zero")


@kernel("RealDiv", "Div")
def divide(context: Context, x: Value, y: Value) -> Value:
    _check_divisor(context, x, y)
    return x / y


@kernel("TruncateDiv")
def truncate_div(context: Context, x: Value, y: Value) -> Value:
    quotient = divide(context, x, y)
    if not x.dtype.is_float:
        return quotient
    return hlo.select(quotient < 0, hlo.ceil(quotient), hlo.floor(quotient))


@kernel("TruncateMod", "Mod")
def truncate_mod(context: Context, x: Value, y: Value) -> Value:
    _check_divisor(context, x, y)
    return x % y


def _was_rounded_up(remainder: Value, divisor: Value) -> Value:
    return hlo.not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


@kernel("FloorDiv")
def floor_div(context: Context, x: Value, y: Value) -> Value:
    if (sizes := floored(context, operator.floordiv, x, y)) is not None:
        return sizes
    quotient = divide(context, x, y)
    if x.dtype.is_signed:
        return quotient - _was_rounded_up(x - quotient * y, y).astype(x.dtype)
    return quotient if x.dtype.is_unsigned else hlo.floor(quotient)


@kernel("FloorMod")
def floor_mod(context: Context, x: Value, y: Value) -> Value:
    if (sizes := floored(context, operator.mod, x, y)) is not None:
        return sizes
    remainder = truncate_mod(context, x, y)
    if x.dtype.is_unsigned:
        return remainder
    return hlo.select(_was_rounded_up(remainder, y), remainder + y, remainder)


@kernel("DivNoNan")
def div_no_nan(x: Value, y: Value) -> Value:
    is_zero = hlo.equal(y, 0)
    if x.dtype.is_complex:
        is_zero |= hlo.equal(x * hlo.conjugate(y), 0)
    return hlo.select(is_zero, 0, x / y)


@kernel("MulNoNan")
def mul_no_nan(x: Value, y: Value) -> Value:
    return hlo.select(hlo.equal(y, 0), 0, x * y)


@kernel("Xdivy")
def xdivy(x: Value, y: Value) -> Value:
    return hlo.select(hlo.equal(x, 0), 0, x / y)


@kernel("Xlogy")
@halves_in_f32
def xlogy(x: Value, y: Value) -> Value:
    return mul_no_nan(hlo.log(y), x)


@kernel("Xlog1py")
@halves_in_f32
def xlog1py(x: Value, y: Value) -> Value:
    return mul_no_nan(hlo.log1p(y), x)


@kernel("Pow")
def power(context: Context, x: Value, y: Value) -> Value:
    if y.dtype.is_signed and not hlo.is_empty(x):
        least = hlo.reduce_min(y)
        context.check(least >= 0, "an integer cannot be raised to the negative power ", least)
    return x**y


@kernel("SquaredDifference")
def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return difference * hlo.conjugate(difference)


@kernel("NextAfter")
def next_after(start: Value, towards: Value) -> Value:
    # Floats of one sign are ordered as their bits are, so a step is an integer's increment.
    integer = DType.sized(Kind.SIGNED, start.dtype.bits)
    bits, goal = hlo.bitcast(start, integer), hlo.bitcast(towards, integer)
    sign = hlo.extreme(integer, highest=False)
    shrinks = ((bits ^ goal) < 0) | ((bits & ~sign) > (goal & ~sign))
    stepped = hlo.select(shrinks, bits - 1, bits + 1)
    stepped = hlo.select(hlo.equal(bits & ~sign, 0), (goal & sign) | 1, stepped)
    has_arrived = hlo.equal(bits, goal) | hlo.equal((bits | goal) & ~sign, 0)
    result = hlo.bitcast(hlo.select(has_arrived, goal, stepped), start.dtype)
    return hlo.select(hlo.is_nan(start) | hlo.is_nan(towards), start + towards, result)


@kernel("LeftShift")
def left_shift(x: Value, count: Value) -> Value:
    return x << hlo.clamp(0, count, x.dtype.bits - 1)


@kernel("RightShift")
def right_shift(x: Value, count: Value) -> Value:
    return x >> hlo.clamp(0, count, x.dtype.bits - 1)


def _can_broadcast(x: Value, y: Value) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1]))


@kernel("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    if incompatible_shape_error or _can_broadcast(x, y):
        return hlo.equal(x, y)
    return hlo.constant(False)


@kernel("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    if incompatible_shape_error or _can_broadcast(x, y):
        return hlo.not_equal(x, y)
    return hlo.constant(True)


@kernel("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    require_one_shape(x, y)
    return abs(x - y) <= tolerance


@kernel("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    require_one_shape(x, *(bound for bound in (low, high) if bound.rank))
    return hlo.maximum(hlo.minimum(x, high), low)


@kernel("Betainc")
def betainc(a: Value, b: Value, x: Value) -> Value:
    require_one_shape(*(operand for operand in (a, b, x) if operand.rank))
    return special.betainc(a, b, x)


@kernel("Cross")
@halves_in_f32
def cross(a: Value, b: Value) -> Value:
    require_one_shape(a, b)
    if a.shape[-1:] != (3,):
        raise Error(f"the last dimension of {a.type} must be 3")
    pairs = (1, 2), (2, 0), (0, 1)
    return hlo.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)

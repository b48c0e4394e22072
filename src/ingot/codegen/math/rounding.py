"""Rounding to whole numbers, and the exact remainder."""

from __future__ import annotations

import math

from ingot.codegen.llvm.register import Register
from ingot.codegen.math.outline import patched
from ingot.codegen.math.primitives import absolute, exponent_bias, scale, with_sign
from ingot.hlo.types import f64, pred, s64, u64

_SPARE_BITS = 63 - f64.mantissa_bits
"""How far the digits of an f64 can move left in a u64."""


def _can_round(x: Register) -> bool:
    """Elsewhere LLVM would call the C library."""
    return x.code.target.architecture != "x86_64" or "sse4.1" in x.code.target.features


def round_even(x: Register) -> Register:
    if _can_round(x):
        return x.code.intrinsic("roundeven", x)
    size, whole = absolute(x), 1 / x.dtype.epsilon
    return with_sign(x.code.select(size < whole, size + whole - whole, size), x)


def floor(x: Register) -> Register:
    if _can_round(x):
        return x.code.intrinsic("floor", x)
    nearest = round_even(x)
    return x.code.select(nearest > x, nearest - 1, nearest)


def ceil(x: Register) -> Register:
    return x.code.intrinsic("ceil", x) if _can_round(x) else -floor(-x)


def round_away(x: Register) -> Register:
    # Adding a full half would carry the float just below one half up to one.
    return with_sign(floor(absolute(x) + (0.5 - x.dtype.epsilon / 4)), x)


def integer_parts(x: Register) -> tuple[Register, Register]:
    """The u64 digits and s64 exponent of a normal f64, whose size is `digits * 2**exponent`."""
    bits, unit = x.code.bitcast(absolute(x), u64), 1 << f64.mantissa_bits
    field = x.code.bitcast(bits >> f64.mantissa_bits, s64)
    return bits & (unit - 1) | unit, field - (exponent_bias(f64) + f64.mantissa_bits)


def remainder(x: Register, y: Register) -> Register:
    """C's `fmod`."""
    code, dtype, dividend, divisor = x.code, x.dtype, absolute(x), absolute(y)
    if not code.target.has_fma:
        return with_sign(patched(x, code.constant(True, pred, x.lanes), _long_division, x, y), x)
    # A quotient that was rounded up to a whole number leaves a rest that is negative, but exact.
    quotient = floor(dividend / divisor)
    rest = code.fma(-quotient, divisor, dividend)
    rest = code.select(rest < 0, rest + divisor, rest)
    is_extreme = (divisor < dtype.tiny / dtype.epsilon) | divisor.eq(math.inf)
    is_rare = (quotient > 1 / dtype.epsilon) | is_extreme
    return with_sign(patched(rest, is_rare, _long_division, x, y), x)


def _long_division(x: Register, y: Register) -> Register:
    """The magnitude of the remainder of two scalars, however far apart they are."""
    code = x.code
    dividend, divisor = (absolute(code.convert(operand, f64)) for operand in (x, y))
    (digits, exponent), (modulus, unit) = integer_parts(dividend), integer_parts(divisor)
    with code.repeat([digits, code.maximum(exponent - unit, 0)]) as iteration:
        rest, distance = iteration
        step = code.minimum(distance, _SPARE_BITS)
        iteration.update([(rest << code.bitcast(step, u64)) % modulus, distance - step])
        iteration.repeat_if(distance > step)
    result = scale(code.convert(code.bitcast(iteration[0], s64), f64), code.convert(unit, f64))
    result = code.select(dividend < divisor, dividend, result)
    is_defined = (dividend < math.inf) & (divisor > 0)
    return code.convert(code.select(is_defined, result, math.nan), x.dtype)

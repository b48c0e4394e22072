"""The exponential, and the functions that are a step away from it."""

from __future__ import annotations

from ingot.codegen.llvm.register import Register
from ingot.codegen.math import coefficients
from ingot.codegen.math.coefficients import LN2
from ingot.codegen.math.primitives import (
    absolute,
    avx512,
    clamp,
    exponent_bias,
    horner,
    look_up,
    power_of_two,
    scale,
    shifter,
    split_constant,
    subtract_multiple,
    with_sign,
)

_LOG2_E = float(1 / LN2)
_LESSER_MAGNITUDE = 0b0010
"""Asks `vrange` for the lesser magnitude with the first operand's sign. A number beats NaN."""


def exp(x: Register, doublings: int = 0) -> Register:
    """`e**x * 2**doublings`. It overflows only if the product does."""
    if x.code.target.has_masks:
        return _exp_by_table(x, doublings)
    code, dtype, bias = x.code, x.dtype, exponent_bias(x.dtype)
    magic = shifter(dtype) + bias + doublings
    x = code.maximum(float(-(bias + doublings) * LN2), x)
    # The power of two stops at the greatest finite one, and the polynomial takes over from there.
    biased = code.minimum(code.fma(x, _LOG2_E, magic), shifter(dtype) + 2 * bias)
    factor = horner(_rest(x, biased - magic), (1, *coefficients.EXP_WIDE[dtype]))
    return factor * power_of_two(biased)


def precise_exp(x: Register, tail: Register) -> Register:
    """`e**(x + tail)` for a small `tail`, so closely that a result that is a float is exact."""
    code, dtype = x.code, x.dtype
    limit = float((exponent_bias(dtype) + dtype.mantissa_bits + 2) * LN2)
    x = clamp(x, -limit, limit)
    count = code.fma(x, _LOG2_E, shifter(dtype)) - shifter(dtype)
    leading, trailing = split_constant(x, LN2, steps=2)
    high, low = code.fma(count, -leading, x), code.fma(count, -trailing, tail)
    rest = high + low
    linear = 1 + rest
    lost = code.fma(high - rest + low, linear, 1 - linear + rest)
    return scale(
        linear + code.fma(rest * rest, horner(rest, coefficients.EXPM1[dtype]), lost), count
    )


def _rest(x: Register, count: Register) -> Register:
    return subtract_multiple(x, count, LN2, steps=2)


def _exp_by_table(x: Register, doublings: int) -> Register:
    code, dtype = x.code, x.dtype
    entries = 2 * code.target.lanes(dtype)
    magic = shifter(dtype, entries.bit_length() - 1)
    index = code.fma(x, _LOG2_E, magic)
    count = index - magic
    # A huge, infinite or NaN count decides the result alone, if what it scales is near one.
    bound = code.constant(0.5, dtype, x.lanes)
    rest = avx512("range", _rest(x, count), bound, control=_LESSER_MAGNITUDE)
    entry = look_up([2 ** (at / entries + doublings) for at in range(entries)], index)
    near_one = code.fma(horner(rest, coefficients.EXP_NEAR[dtype]), rest * entry, entry)
    return avx512("scalef", near_one, count)


def expm1(x: Register) -> Register:
    code, dtype = x.code, x.dtype
    bias = exponent_bias(dtype)
    bounded = clamp(x, -40, float((bias + 1.4) * LN2))
    # The greatest finite results need a power of two that is not finite, so work with its half.
    magic = shifter(dtype) + bias - 1
    biased = code.fma(bounded, _LOG2_E, magic)
    rest = _rest(bounded, biased - magic)
    small = code.fma(rest * rest, horner(rest, coefficients.EXPM1[dtype]), rest)
    half = power_of_two(biased)
    return code.select(absolute(x) < dtype.epsilon / 4, x, code.fma(half, small, half - 0.5) * 2)


def exp_factors(x: Register) -> tuple[Register, Register]:
    """A number near one and a power of two, whose product is `e**x`, for `x` within their range."""
    magic = shifter(x.dtype) + exponent_bias(x.dtype)
    biased = x.code.fma(x, _LOG2_E, magic)
    return horner(_rest(x, biased - magic), (1, *coefficients.EXP[x.dtype])), power_of_two(biased)


def logistic(x: Register) -> Register:
    if x.code.target.has_masks:
        return 1 / (1 + exp(-x))
    # At the upper bound the power of two is infinite, and so the result is zero.
    near_one, power = exp_factors(clamp(-x, -40, float((exponent_bias(x.dtype) + 1) * LN2)))
    return 1 / x.code.fma(near_one, power, 1)


def cosh(x: Register) -> Register:
    half = exp(absolute(x), doublings=-1)
    return x.code.maximum(1, half + 0.25 / half)


def sinh(x: Register) -> Register:
    code, size, square = x.code, absolute(x), x * x
    half = exp(size, doublings=-1)
    small = code.fma(size * square, horner(square, coefficients.SINH[x.dtype]), size)
    return with_sign(code.select(size < 1, small, half - 0.25 / half), x)

"""The logarithm, and the inverse hyperbolic functions."""

from __future__ import annotations

import math

from ingot.codegen.llvm.register import Register
from ingot.codegen.math import coefficients
from ingot.codegen.math.coefficients import LN2
from ingot.codegen.math.primitives import (
    absolute,
    avx512,
    exact_product,
    has_tables,
    horner,
    look_up,
    pieces,
    shifter,
    split_exponent,
    square_root,
    with_sign,
)

_POSITIVE_OR_NAN = 0b1100
"""Asks `vgetmant` for a mantissa from 1 to 2, and for NaN if the operand is below zero."""


def log(x: Register) -> Register:
    code, dtype = x.code, x.dtype
    if has_tables(x):
        mantissa = avx512("getmant", x, control=_POSITIVE_OR_NAN)
        index = code.fma(mantissa, 15, shifter(dtype) - 15)
        rest = code.fma(mantissa, look_up(coefficients.LOG_RECIPROCALS, index), -1)
        coarse = code.fma(avx512("getexp", x), float(LN2), look_up(coefficients.LOG_VALUES, index))
        return code.fma(rest, horner(rest, (1, *coefficients.LOG_NEAR[dtype])), coarse)
    exponent, mantissa = split_exponent(x)
    rest = mantissa - 1
    ratio = rest / (mantissa + 1)
    square = ratio * ratio
    # Since `2 * ratio = rest - ratio * rest`, the division's error touches only a small term.
    correction = code.fma(square, horner(square, coefficients.LOG[dtype]), -rest)
    return code.fma(exponent, float(LN2), code.fma(ratio, correction, rest))


def precise_log(x: Register) -> tuple[Register, Register]:
    """The logarithm as a sum of two floats. The second is NaN where the first is not finite."""
    code, dtype = x.code, x.dtype
    exponent, mantissa = split_exponent(x)
    rest, divisor = mantissa - 1, mantissa + 1
    ratio = rest / divisor
    product, error = exact_product(ratio, rest)
    ratio_error = (rest - 2 * ratio - product - error) / divisor
    square = ratio * ratio
    tail = code.fma(
        ratio * square, horner(square, coefficients.LOG[dtype]), ratio_error * (2 + 2 * square)
    )
    precision = dtype.mantissa_bits + 1
    leading, trailing = pieces(LN2, [precision - dtype.exponent_bits, precision])
    coarse = exponent * leading + 2 * ratio
    fine = exponent * leading - coarse + 2 * ratio + code.fma(exponent, trailing, tail)
    high = code.select(absolute(coarse) < math.inf, coarse + fine, coarse)
    return high, coarse - high + fine


def log1p(x: Register) -> Register:
    code, rounded = x.code, 1 + x
    lost = (x - (rounded - 1)) / rounded
    result = log(rounded) + code.minimum(lost, 1)  # Where `lost` is NaN the logarithm is infinite.
    return code.select(rounded.eq(1), x, result)


def _log1p_or_doubled(size: Register, argument: Register) -> Register:
    """`log1p(argument)`, unless `size` is so large that `log(2 * size)` is the same and safer."""
    code, is_large = size.code, size > 1 / size.dtype.epsilon
    result = log1p(code.select(is_large, size, argument))
    return code.select(is_large, result + float(LN2), result)


def asinh(x: Register) -> Register:
    size, square = absolute(x), x * x
    return with_sign(_log1p_or_doubled(size, size + square / (1 + square_root(1 + square))), x)


def acosh(x: Register) -> Register:
    excess = x - 1
    result = _log1p_or_doubled(x, excess + square_root(excess * (x + 1)))
    return x.code.select(x < 1, math.nan, result)


def atanh(x: Register) -> Register:
    size = absolute(x)
    return with_sign(0.5 * log1p(2 * size / (1 - size)), x)

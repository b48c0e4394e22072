"""The odd functions that level off at one: tanh, and erf with its complement."""

from __future__ import annotations

import math
import operator

from ingot.codegen.llvm.register import Register
from ingot.codegen.math import coefficients
from ingot.codegen.math.coefficients import LN2
from ingot.codegen.math.exponential import exp, exp_factors
from ingot.codegen.math.primitives import (
    absolute,
    exact_product,
    exponent_bias,
    has_tables,
    horner,
    look_up,
    nearest_entry,
    power_of_two,
    shifter,
    with_sign,
)
from ingot.hlo.types import f32, f64

_ERF_IS_ONE = {f32: 4.2, f64: 6.2}


def tanh(x: Register) -> Register:
    """By the addition formula, in which `tanh(rest) = rest / cotangent` shares the one division."""
    code, dtype = x.code, x.dtype
    series = (1, *coefficients.COTH[dtype])
    if has_tables(x):
        index, rest = nearest_entry(code.minimum(15, absolute(x)), fraction_bits=1)
        entry = look_up([math.tanh(at / 2) for at in range(32)], index)
        cotangent = horner(rest * rest, series)
        return with_sign(code.fma(entry, cotangent, rest) / code.fma(entry, rest, cotangent), x)
    # At a multiple of log(2) / 2, tanh is (2**n - 1) / (2**n + 1).
    size, magic = code.minimum(20, absolute(x)), shifter(dtype) + exponent_bias(dtype)
    biased = code.fma(size, float(2 / LN2), magic)
    rest, power = code.fma(biased - magic, float(-LN2 / 2), size), power_of_two(biased)
    cotangent = horner(rest * rest, series)
    numerator = code.fma(power - 1, cotangent, (power + 1) * rest)
    return with_sign(numerator / code.fma(2, cotangent - rest, numerator), x)


def erf(x: Register) -> Register:
    code, dtype, size = x.code, x.dtype, absolute(x)
    if has_tables(x):
        index, rest = nearest_entry(code.minimum(31 / 8, size), fraction_bits=3)
        return with_sign(horner(rest, [look_up(row, index) for row in coefficients.ERF_PIECES]), x)
    # Unlike erf, `v = 4 - 4 erfc**(1/4)` levels off gently. Two squarings lead back from it.
    size = code.minimum(_ERF_IS_ONE[dtype], size)
    excess = horner(size, coefficients.ERF[dtype])
    # For the least arguments, a product that is rounded on its own would be flushed to zero.
    v = code.fma(size, excess, size) if code.target.has_fma else size * (1 + excess)
    for factor in (-1 / 8, -1 / 4):
        v = code.fma(v * factor, v, v)
    return with_sign(v, x)


def erfc(x: Register) -> Register:
    code, dtype = x.code, x.dtype
    # At this bound the exponential is zero.
    size = code.minimum(math.sqrt(exponent_bias(dtype) * LN2), absolute(x))
    square, lost = exact_product(size, size)
    ratio = 2 / (size + 2)
    tail = code.fma(-lost, ratio, ratio) * horner(1 - ratio, (1, *coefficients.ERFC[dtype]))
    tail *= exp(-square) if code.target.has_masks else operator.mul(*exp_factors(-square))
    return code.select(code.bits(x) < 0, 2 - tail, tail)

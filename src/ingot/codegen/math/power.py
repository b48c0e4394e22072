"""Powers and roots."""

from __future__ import annotations

import math

from ingot.codegen.llvm.register import Register
from ingot.codegen.math.exponential import exp, precise_exp
from ingot.codegen.math.logarithm import log, precise_log
from ingot.codegen.math.outline import outlined
from ingot.codegen.math.primitives import (
    absolute,
    avx512,
    exact_product,
    square_root,
    with_sign,
)
from ingot.codegen.math.rounding import floor
from ingot.hlo.types import f32

_MULTIPLIED_OUT = range(-1, 5)
"""The exponents for which repeated products are accurate, and overflow only if the result does."""


def rsqrt(x: Register) -> Register:
    code = x.code
    if not (code.target.has_masks and x.dtype is f32):
        return 1 / square_root(x)
    estimate = avx512("rsqrt14", x)
    # At zero and infinity the estimate is exact and the error is NaN, which the minimum drops.
    error = code.minimum(code.fma(-(x * estimate), estimate, 1), 1)
    return code.fma(0.5 * estimate, error, estimate)


def cbrt(x: Register) -> Register:
    code, size = x.code, absolute(x)
    estimate = exp(log(size) * (1 / 3))
    root = code.fma(size / (estimate * estimate) - estimate, 1 / 3, estimate)
    return with_sign(code.select((estimate > 0) & (size < math.inf), root, estimate), x)


def whole_power(x: Register, exponent: int) -> Register:
    """A float or an integer to a power that is known and not negative."""
    if exponent <= 1:
        return x if exponent else x.code.constant(1, x.dtype, x.lanes)
    root = whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def power(x: Register, y: Register) -> Register:
    """C's `pow`."""
    if y.number is not None and y.number in _MULTIPLIED_OUT:
        return 1 / x if y.number == -1 else whole_power(x, int(y.number))
    if y.number in (0.5, -0.5):
        base = x.code.select(x.eq(-math.inf), math.inf, x + 0)
        return square_root(base) if y.number > 0 else rsqrt(base)
    return _power(x, y) if x.dtype is f32 else outlined(_power, x, y)


def _power(x: Register, y: Register) -> Register:
    code, size = x.code, absolute(x)
    high, low = precise_log(size)
    product, error = exact_product(y, high)
    result = precise_exp(product, code.select(absolute(product) < 1000, code.fma(y, low, error), 0))
    result = code.select(y.eq(0) | x.eq(1) | size.eq(1) & absolute(y).eq(math.inf), 1, result)
    is_whole, half = floor(y).eq(y), y * 0.5
    result = code.select(is_whole & floor(half).ne(half), with_sign(result, x), result)
    return code.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)

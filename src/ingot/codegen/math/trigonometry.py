"""The circular functions and their inverses."""

from __future__ import annotations

import math

from ingot.codegen.llvm.register import Register
from ingot.codegen.math import coefficients
from ingot.codegen.math.coefficients import PI
from ingot.codegen.math.outline import any_lane, either, patched
from ingot.codegen.math.primitives import (
    absolute,
    clamp,
    estrin,
    horner,
    shifter,
    square_root,
    subtract_multiple,
    with_sign,
)
from ingot.codegen.math.rounding import integer_parts
from ingot.hlo.types import f32, f64, s64, u64

_HUGE = {f32: 1e5, f64: 1e6}
"""Beyond this, three floats do not hold enough digits of pi."""
_TURN_BYTES = 160
"""The size of the table of 1 / (2 pi), whose last `_WHOLE_BYTES` are before the binary point."""
_WHOLE_BYTES = 8


def sin(x: Register) -> Register:
    def anywhere() -> Register:
        return _bounded_sine(_fold(x, is_cosine=False))

    if x.lanes >= x.code.target.lanes(x.dtype):
        return anywhere()
    # So few lanes are usually a recurrence, and folding would be over half of its latency.
    return either(any_lane(absolute(x) > 1.5), anywhere, lambda: _sine_near_zero(x), x)


def cos(x: Register) -> Register:
    return _bounded_sine(_fold(x, is_cosine=True))


def tan(x: Register) -> Register:
    return sin(x) / cos(x)


def _bounded_sine(angle: Register) -> Register:
    """Rounding must not carry it past one, where its user's `asin` or `sqrt` would fail."""
    return clamp(_sine_near_zero(angle), -1, 1)


def _sine_near_zero(angle: Register) -> Register:
    code, square = angle.code, angle * angle
    cube = code.fma(angle, square, 0)  # Never -0, so that the result has the sign of a zero angle.
    return code.fma(cube, estrin(square, coefficients.SIN[angle.dtype]), angle)


def _fold(x: Register, is_cosine: bool) -> Register:
    """The angle within a quarter turn of zero whose sine is the sine, or the cosine, of `x`."""
    code, dtype, magic = x.code, x.dtype, shifter(x.dtype)
    if is_cosine:
        shifted = code.fma(absolute(x), 1 / math.pi, 0.5) + magic
        start, half_turns = absolute(x), shifted - magic - 0.5
    else:
        shifted = code.fma(x, 1 / math.pi, magic)
        start, half_turns = x, shifted - magic
    if code.target.has_fma or dtype is f64:
        rest = subtract_multiple(start, half_turns, PI, steps=3)
    else:
        wide = subtract_multiple(code.convert(start, f64), code.convert(half_turns, f64), PI, 2)
        rest = code.convert(wide, dtype)
    angle = code.bitcast(code.bits(rest) ^ code.bits(shifted) << (dtype.bits - 1), dtype)
    return patched(angle, absolute(x) > _HUGE[dtype], _fold_cosine if is_cosine else _fold_sine, x)


def _fold_sine(x: Register) -> Register:
    return _fold_huge(x, quarter_turns=0) * with_sign(1, x)


def _fold_cosine(x: Register) -> Register:
    return _fold_huge(x, quarter_turns=1)


def _fold_huge(x: Register, quarter_turns: int) -> Register:
    """Fold a scalar's magnitude by Payne and Hanek's method: multiply it by just those digits
    of 1 / (2 pi) that bear on the fraction of a turn, which is kept in 128 bits.
    """
    code = x.code
    digits, exponent = integer_parts(code.convert(x, f64))
    fraction_bytes = _TURN_BYTES - _WHOLE_BYTES
    table = int(256**fraction_bytes / (2 * PI)).to_bytes(_TURN_BYTES, "little")
    end = code.offset(code.literal(code.module.data(table), None), fraction_bytes - (exponent >> 3))
    digits <<= code.bitcast(exponent & 7, u64)
    first, second, third = (code.load(code.offset(end, -8 * at), u64) for at in (1, 2, 3))
    low = digits * second + _high_product(digits, third)
    high = digits * first + _high_product(digits, second) + code.convert(low < digits * second, u64)
    high += (low >> 63) + (quarter_turns << 62)  # From here on, `low` is signed.
    half_turn = (high + (1 << 62)) & (1 << 63)
    whole, part = (code.convert(code.bitcast(word, s64), f64) for word in (high - half_turn, low))
    angle = (whole + part * 2.0**-64) * (2 * math.pi * 2.0**-64)
    return code.convert(code.select(half_turn.eq(0), angle, -angle), x.dtype) + (x - x)


def _high_product(x: Register, y: Register) -> Register:
    """The upper half of a product of two u64."""
    mask = (1 << 32) - 1
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    other = (x & mask) * (y >> 32) + (middle & mask)
    return (x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32)


def atan2(y: Register, x: Register) -> Register:
    code, across, up = x.code, absolute(x), absolute(y)
    is_steep = up > across
    slope = code.select(is_steep, across, up) / code.select(is_steep, up, across)
    # Two zeros or two infinities have no quotient, but they do have an angle.
    slope = code.select(up.eq(across), code.convert(up > 0, x.dtype), slope)
    square = slope * slope
    angle = code.fma(slope * square, horner(square, coefficients.ATAN[x.dtype]), slope)
    angle = code.select(is_steep, math.pi / 2 - angle, angle)
    return with_sign(code.select(code.bits(x) < 0, math.pi - angle, angle), y)


def asin(x: Register) -> Register:
    return atan2(x, square_root((1 - x) * (1 + x)))


def acos(x: Register) -> Register:
    return atan2(square_root((1 - x) * (1 + x)), x)

"""XLA's elementwise ops that a few of ours express."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo.types import DType, Kind, f32
from ingot.hlo.value import Value, require


def exp2(x: Value) -> Value:
    """Exact for whole numbers."""
    if not x.dtype.is_float:
        return hlo.exp(x * math.log(2))
    if x.dtype.bits < 32:
        return exp2(x.astype(f32)).astype(x.dtype)
    bias = _bias(x.dtype)
    x = hlo.clamp(2 - 2 * bias, x, 2 * bias - 2)
    whole = hlo.round_nearest_even(x)
    exponent = whole.astype(hlo.s32).astype(_integer_like(x))
    result = hlo.exp((x - whole) * math.log(2))
    for half in (exponent >> 1, exponent - (exponent >> 1)):  # Each is a normal float's exponent.
        result *= hlo.bitcast((half + bias) << x.dtype.mantissa_bits, x.dtype)
    return result


def log2(x: Value) -> Value:
    """Exact for powers of two."""
    if not x.dtype.is_float:
        return hlo.log(x) * math.log2(math.e)
    if x.dtype.bits < 32:
        return log2(x.astype(f32)).astype(x.dtype)
    bits, shift = hlo.bitcast(x, _integer_like(x)), x.dtype.mantissa_bits
    least = hlo.bitcast(hlo.constant(math.sqrt(0.5), x.dtype), bits.dtype)
    is_normal = (x >= x.dtype.tiny) & (x < math.inf)
    exponent = hlo.select(is_normal, (bits - least) >> shift, 0)
    fraction = hlo.bitcast(bits - (exponent << shift), x.dtype)
    return exponent.astype(hlo.s32).astype(x.dtype) + hlo.log(fraction) * math.log2(math.e)


def multiply_high(x: Value, y: Value) -> Value:
    """The upper half of the whole product of two integers."""
    dtype = x.dtype
    require(dtype.is_integer and x.type == y.type, "the operands must be integers of one type")
    if dtype.bits < 64:
        wide = DType.sized(dtype.kind, 2 * dtype.bits)
        return ((x.astype(wide) * y.astype(wide)) >> dtype.bits).astype(dtype)
    mask = (1 << 32) - 1
    lowest = hlo.shift_right_logical((x & mask) * (y & mask), 32)
    middle = (x >> 32) * (y & mask) + lowest
    other = (x & mask) * (y >> 32) + (middle & mask)
    return (x >> 32) * (y >> 32) + (middle >> 32) + (other >> 32)


def _bias(dtype: DType) -> int:
    return (1 << (dtype.exponent_bits - 1)) - 1


def _integer_like(x: Value) -> DType:
    return DType.sized(Kind.SIGNED, x.dtype.bits)

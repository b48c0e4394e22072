"""Conversions between element types, among them the halves, which registers hold as bits."""

from __future__ import annotations

import math

import numpy as np

from ingot.codegen.llvm.register import Register, type_text
from ingot.codegen.math.primitives import absolute, clamp, with_sign
from ingot.hlo.types import DType, Kind, bf16, f16, f32, f64, s32, u16, u32

_DROPPED = f32.mantissa_bits - f16.mantissa_bits
_REBIAS = (127 - 15) << f32.mantissa_bits
"""The difference between the exponent fields of one number as an f32 and as an f16."""


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def widen(x: Register) -> Register:
    """A half as an f32, and anything else as it is."""
    code = x.code
    if x.dtype not in (f16, bf16):
        return x
    if x.number is not None:
        return code.constant(float(x.dtype.numpy.type(x.number)), f32, x.lanes)
    if x.dtype is f16 and code.target.converts_f16:
        half = code.pure(f"bitcast {x} to {_half_type(x.lanes)}", f16, x.lanes, x)
        text = f"fpext {_half_type(x.lanes)} {half.text} to {type_text(f32, x.lanes)}"
        return code.pure(text, f32, x.lanes, half)
    bits = code.convert(code.bitcast(x, u16), s32)
    if x.dtype is bf16:
        return code.bitcast(bits << 16, f32)
    size = bits & 0x7FFF
    normal = (size << _DROPPED) + _REBIAS
    normal = code.bitcast(code.select(size >= 0x7C00, normal + _REBIAS, normal), f32)
    denormal = code.convert(size, f32) * (f16.tiny * f16.epsilon)
    return with_sign(code.select(size < 0x400, denormal, normal), code.bitcast(bits << 16, f32))


def _round_off(bits: Register, dropped: int) -> Register:
    """Add what carries into the kept bits just when rounding to nearest even goes up."""
    return bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)


def narrow(x: Register, dtype: DType) -> Register:
    """Round an f32 to a half."""
    code = x.code
    if dtype is f16 and code.target.converts_f16:
        half = code.pure(f"fptrunc {x} to {_half_type(x.lanes)}", f16, x.lanes, x)
        text = f"bitcast {_half_type(x.lanes)} {half.text} to {type_text(f16, x.lanes)}"
        return code.pure(text, f16, x.lanes, half)
    upper = code.bitcast(x, u32) >> 16
    if dtype is bf16:
        bits = code.select(x.ne(x), upper | 0x40, _round_off(code.bitcast(x, u32), 16) >> 16)
    else:
        size = code.minimum(absolute(x), 65536)
        normal = _round_off(code.bitcast(size, u32) - _REBIAS, _DROPPED) >> _DROPPED
        # The gap between the floats above one half is the gap between denormal halves.
        denormal = code.bitcast(size + 0.5, u32) & 0x7FF
        bits = code.select(x.ne(x), 0x7E00, code.select(size < f16.tiny, denormal, normal))
        bits |= upper & 0x8000
    return code.bitcast(code.convert(bits, u16), dtype)


def _round_to_odd(x: Register) -> Register:
    """An f64 as an f32 from which a second rounding gives what a single one would."""
    code, dropped = x.code, (1 << (f64.mantissa_bits - f32.mantissa_bits)) - 1
    bits = code.bits(x)
    return code.convert(code.bitcast((bits | (bits & dropped) + dropped) & ~dropped, f64), f32)


def _saturate(x: Register, dtype: DType) -> Register:
    code, limits = x.code, np.iinfo(dtype.numpy)
    x = code.select(x.ne(x), 0, x)
    if dtype.bits <= x.dtype.mantissa_bits:
        x = clamp(x, limits.min, limits.max)
        return code.convert(code.convert(x, s32) if dtype.bits < 32 else x, dtype)
    return code.select(
        x >= limits.max + 1, limits.max, code.convert(code.maximum(x, limits.min), dtype)
    )


def convert(x: Register, dtype: DType) -> Register:
    """HLO's `convert`: floats saturate into integers, with NaN as zero."""
    if x.dtype is dtype:
        return x
    x = widen(x)
    if dtype in (f16, bf16):
        return narrow(_round_to_odd(x) if x.dtype is f64 else x.code.convert(x, f32), dtype)
    if x.dtype.is_float and dtype.is_integer:
        return _saturate(x, dtype)
    return x.code.convert(x, dtype)


def reduce_precision(x: Register, exponent_bits: int, mantissa_bits: int) -> Register:
    code, dtype, wide = x.code, x.dtype, widen(x)
    result, dropped = x, dtype.mantissa_bits - mantissa_bits
    if dropped > 0:
        rounded = _round_off(code.bits(x, Kind.UNSIGNED), dropped) & (-1 << dropped)
        result = code.bitcast(rounded, dtype)
    if exponent_bits < dtype.exponent_bits:
        bias, size = 2 ** (exponent_bits - 1) - 1, absolute(widen(result))
        size = code.select(size >= 2.0 ** (bias + 1), math.inf, size)
        size = code.select(size < 2.0 ** (1 - bias), 0, size)
        result = convert(with_sign(size, wide), dtype)
    return code.select(wide.ne(wide), x, result)

"""Adds a product to a running sum in as few instructions as the target allows."""

from __future__ import annotations

from ingot.codegen.llvm.register import Register
from ingot.codegen.math.conversion import convert
from ingot.codegen.ops import (
    ByteProducts,
    PairProducts,
    ShortProducts,
    SmallByteProducts,
    WordProducts,
)
from ingot.hlo import Value, f32, s8, s16, s32, u16

_FEWEST_LANES = 4
_X86_BYTE_PAIRS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_X86_SHORT_DOTS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}


def add_product(product: Value, a: Register, b: Register, total: Register) -> Register:
    code = total.code
    if not isinstance(product, WordProducts):
        return code.fma(a, convert(b, a.dtype), total)
    lanes = max(a.lanes, b.lanes, total.lanes)
    a, b, total = (
        code.resize(code.splat(x, lanes), max(lanes, _FEWEST_LANES)) for x in (a, b, total)
    )
    match product:
        case SmallByteProducts():
            pairs = _byte_pair_sums(a, b)
            total += _short_products(pairs, code.constant(1, s16, pairs.lanes))
        case ByteProducts():
            total = _add_bytes(a, b, total, product.is_left_unsigned)
        case PairProducts():
            total = _add_pairs(a, b, total)
        case ShortProducts():
            weights = code.convert(code.bitcast(b, s8, 2 * b.lanes), s16)
            total += _short_products(code.bitcast(a, s16, weights.lanes), weights)
    return code.resize(total, lanes)


def _add_bytes(a: Register, b: Register, total: Register, is_left_unsigned: bool) -> Register:
    code, lanes = total.code, total.lanes
    if code.target.architecture == "x86_64":
        name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
    else:
        name = f"llvm.aarch64.neon.{'usdot' if is_left_unsigned else 'sdot'}.v4i32.v16i8"
    return code.pure_call(
        name, s32, lanes, total, *(code.bitcast(x, s8, 4 * lanes) for x in (a, b))
    )


def _byte_pair_sums(a: Register, b: Register) -> Register:
    """As s16, the sums of the products of neighbouring pairs of unsigned and signed bytes."""
    code, lanes = a.code, a.lanes
    if "ssse3" in code.target.features and (
        lanes == _FEWEST_LANES or "avx2" in code.target.features
    ):
        left, right = (code.bitcast(x, s8, 4 * lanes) for x in (a, b))
        return code.pure_call(f"llvm.x86.{_X86_BYTE_PAIRS[lanes]}", s16, 2 * lanes, left, right)
    left, right = code.bitcast(a, u16, 2 * lanes), code.bitcast(b, s16, 2 * lanes)
    low, high = (code.bitcast(x, s16) for x in (left & 255, left >> 8))
    return low * (right << 8 >> 8) + high * (right >> 8)


def _short_products(a: Register, b: Register) -> Register:
    """The sums of the products of neighbouring pairs of s16."""
    code, lanes = a.code, a.lanes // 2
    if code.target.architecture == "wasm32":
        return code.pure_call("llvm.wasm.dot", s32, lanes, a, b)
    if lanes > _FEWEST_LANES and "avx2" not in code.target.features:
        halves = range(lanes), range(lanes, 2 * lanes)
        return code.concatenate(
            [_short_products(code.shuffle(a, half), code.shuffle(b, half)) for half in halves]
        )
    return code.pure_call(f"llvm.x86.{_X86_SHORT_DOTS[lanes]}", s32, lanes, a, b)


def _add_pairs(a: Register, b: Register, total: Register) -> Register:
    """Registers hold bf16 as i16, so only this instruction's text ever says `bfloat`."""
    code, lanes = total.code, total.lanes
    halves = f"<{2 * lanes} x bfloat>"
    left, right = (code.pure(f"bitcast {x} to {halves}", f32, lanes, x) for x in (a, b))
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
    symbol = code.module.declare(name, total.type, [total.type, halves, halves])
    call = f"call {total.type} {symbol}({total}, {halves} {left.text}, {halves} {right.text})"
    return code.pure(call, f32, lanes, total, left, right)

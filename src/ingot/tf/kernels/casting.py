"""Ops that change the element type."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import DType, Kind, Value, pred
from ingot.tf.context import Context
from ingot.tf.kernels import size_arithmetic
from ingot.tf.registry import kernel


@kernel("Cast")
def cast(context: Context, x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    if x.dtype.is_complex and DstT is pred:
        x = hlo.real(x)
    if Truncate and x.dtype.kind in Kind.INEXACT and DstT.kind in Kind.INEXACT:
        x = _truncated(x, DstT.mantissa_bits)
    if x.dtype.is_float and (sizes := size_arithmetic.truncated(context, x, DstT)) is not None:
        return sizes
    is_on_x86 = context.translator.store.architecture == "x86_64"
    if is_on_x86 and x.dtype.kind in Kind.INEXACT and DstT.is_integer:
        return _as_on_x86(hlo.real(x) if x.dtype.is_complex else x, DstT)
    return x.astype(DstT)


def _as_on_x86(x: Value, dtype: DType) -> Value:
    """NaN, and what is too large for 32 or 64 bits, becomes the least signed number of that width.

    Narrower types then saturate. Other architectures saturate throughout, as `convert` does.
    """
    signed = DType.sized(Kind.SIGNED, max(dtype.bits, 32))
    limit = 2.0 ** (signed.bits - 1)
    x = x.astype(hlo.f32) if x.dtype.bits < 32 else x
    fitted = hlo.select(x < limit, x, -limit)
    if dtype.is_signed or dtype.bits < 32:
        return fitted.astype(dtype)
    is_upper_half = (x >= limit) & (x < 2 * limit)
    return hlo.select(is_upper_half, x.astype(dtype), fitted.astype(signed).astype(dtype))


def _truncated(x: Value, mantissa_bits: int) -> Value:
    """Clear the bits that a narrower mantissa lacks, so that converting rounds towards zero."""
    if x.dtype.is_complex:
        return hlo.complex(
            *(_truncated(part, mantissa_bits) for part in (hlo.real(x), hlo.imag(x)))
        )
    dropped = x.dtype.mantissa_bits - mantissa_bits
    if dropped <= 0 or x.dtype.bits == 16:  # TensorFlow rounds between its two 16-bit types.
        return x
    bits = hlo.bitcast(x, DType.sized(Kind.SIGNED, x.dtype.bits))
    return hlo.select(hlo.is_nan(x), x, hlo.bitcast(bits & -(1 << dropped), x.dtype))


@kernel("Bitcast")
def bitcast(x: Value, *, type: DType) -> Value:
    if not x.dtype.is_complex and not type.is_complex:
        return hlo.bitcast(x, type)
    # HLO reinterprets only real numbers, so complex ones pass through pairs of their parts.
    shape = hlo.bitcast(x, type).shape
    if x.dtype.is_complex:
        x = hlo.stack([hlo.real(x), hlo.imag(x)], -1)
    grouped = [-1, type.real.bits // x.dtype.bits] if type.real.bits > x.dtype.bits else [-1]
    reals = hlo.bitcast(x.reshape(grouped), type.real)
    if not type.is_complex:
        return reals.reshape(shape)
    pairs = reals.reshape([*shape, 2])
    return hlo.complex(pairs[..., 0], pairs[..., 1])

"""Fourier transforms of the last one, two or three axes."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, c64, f32
from ingot.tf.context import Context
from ingot.tf.registry import Const, kernel


def _axis_count(context: Context, x: Value) -> int:
    count = {"2D": 2, "3D": 3}.get(context.op[-2:], 1)
    if x.rank < count:
        raise Error(f"the input must have {count} dimensions at least, but is {x.type}")
    return count


def _lengths(context: Context, x: Value, fft_length: Const) -> Shape:
    count = _axis_count(context, x)
    if fft_length.shape != (count,) or (fft_length < 0).any():
        raise Error(f"fft_length must be {count} sizes, not {fft_length.tolist()}")
    return tuple(fft_length.tolist())


def _halved(lengths: Shape) -> Shape:
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def _real_transform(x: Value, fft_type: str, lengths: Shape, needed: Shape) -> Value:
    """Transform the first `needed` elements of the last axes. An empty input gives zeros."""
    batch, given = x.shape[: -len(needed)], x.shape[-len(needed) :]
    if any(0 < have < need for have, need in zip(given, needed)):
        raise Error(f"fft_length {list(lengths)} needs the input {x.type} to end in {list(needed)}")
    x = (
        hlo.full(batch + needed, 0, x.dtype)
        if 0 in given
        else hlo.slice(x, [0] * x.rank, batch + needed)
    )
    return hlo.fft(x, fft_type, lengths)


@kernel("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def complex_fft(context: Context, x: Value) -> Value:
    lengths = [*map(int, x.shape[-_axis_count(context, x) :])]
    return hlo.fft(
        x.reshape([*x.shape[: -len(lengths)], *lengths]), context.op.rstrip("23D"), lengths
    )


@kernel("RFFT", "RFFT2D", "RFFT3D")
def real_fft(context: Context, x: Value, fft_length: Const, *, Tcomplex: DType = c64) -> Value:
    if x.dtype is not Tcomplex.real:
        raise Error(f"the spectrum of {x.type} cannot be {Tcomplex}")
    lengths = _lengths(context, x, fft_length)
    return _real_transform(x, "RFFT", lengths, lengths)


@kernel("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_fft(context: Context, x: Value, fft_length: Const, *, Treal: DType = f32) -> Value:
    if x.dtype.real is not Treal:
        raise Error(f"the signal of {x.type} cannot be {Treal}")
    lengths = _lengths(context, x, fft_length)
    return _real_transform(x, "IRFFT", lengths, _halved(lengths))

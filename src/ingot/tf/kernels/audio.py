"""Spectrograms and mel-frequency cepstra. Like TensorFlow's, they are worked out in float64."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, f32, f64, s32
from ingot.tf.kernels.operands import as_integer, require_rank
from ingot.tf.registry import Const, kernel

_LEAST_ENERGY = 1e-12


@kernel("AudioSpectrogram")
def spectrogram(
    audio: Value, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Value:
    """From [samples, channels] to [channels, frames, bins], under a periodic Hann window."""
    require_rank(audio, 2, "the audio")
    if window_size < 2 or stride < 1:
        raise Error(f"windows of {window_size} samples cannot be taken every {stride}")
    (samples, channels), length = audio.shape, 1 << (window_size - 1).bit_length()
    if samples < window_size:
        return hlo.full([channels, 0, length // 2 + 1], 0, f32)
    starts = hlo.iota(s32, [(samples - window_size) // stride + 1]) * stride
    frames = hlo.gather(
        hlo.transpose(audio, [1, 0]),
        starts[:, None],
        offset_dims=[0, 2],
        collapsed_slice_dims=[],
        start_index_map=[1],
        index_vector_dim=1,
        slice_sizes=(channels, window_size),
    )
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    padded = hlo.pad_axis(frames.astype(f64) * hlo.constant(window), 0, 2, 0, length - window_size)
    spectrum = hlo.fft(padded, "RFFT", [length])
    real, imaginary = hlo.real(spectrum), hlo.imag(spectrum)
    power = (real * real + imaginary * imaginary).astype(f32)
    return power if magnitude_squared else hlo.sqrt(power)


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.divide(hertz, 700))


def _mel_filters(bins: int, rate: int, low: float, high: float, count: int) -> np.ndarray:
    """Triangles, evenly spaced in mels, as [bins, count]."""
    if bins < 2 or rate < 1 or count < 1 or not 0 <= low < high:
        raise Error(f"{bins} bins at {rate} Hz give no {count} bands from {low} to {high} Hz")
    spacing, places = rate / 2 / (bins - 1), np.arange(bins)[:, None]
    if int(high / spacing) >= bins:
        raise Error(f"the upper frequency, {high} Hz, is above half the sample rate of {rate} Hz")
    centres, width = np.linspace(_mel(low), _mel(high), count + 2, retstep=True)
    is_used = (places >= int(1.5 + low / spacing)) & (places <= int(high / spacing))
    return is_used * np.maximum(1 - abs(_mel(places * spacing) - centres[1:-1]) / width, 0)


@kernel("Mfcc")
def mfcc(
    power: Value,
    sample_rate: Const,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    require_rank(power, 3, "the spectrogram")
    bands, rate = filterbank_channel_count, as_integer(sample_rate, "sample_rate")
    if not 0 < dct_coefficient_count <= bands:
        raise Error(f"{bands} bands cannot give {dct_coefficient_count} coefficients")
    filters = _mel_filters(
        power.shape[2], rate, lower_frequency_limit, upper_frequency_limit, bands
    )
    angles = np.outer(np.arange(bands) + 0.5, np.arange(dct_coefficient_count)) * np.pi / bands
    energies = hlo.matmul(hlo.sqrt(power.astype(f64)), hlo.constant(filters))
    cosines = hlo.constant(np.sqrt(2 / bands) * np.cos(angles))
    return hlo.matmul(hlo.log(hlo.maximum(energies, _LEAST_ENERGY)), cosines).astype(f32)

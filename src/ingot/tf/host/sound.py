"""Reads and writes WAV files of 16-bit samples, the one kind that TensorFlow has."""

from __future__ import annotations

import io
import wave

import numpy as np

from ingot.errors import Error

_FULL_SCALE = 2**15


def decode_wav(data: bytes) -> tuple[np.ndarray, int]:
    """The samples as float32 [frames, channels] in [-1, 1), and the frames in a second."""
    try:
        with wave.open(io.BytesIO(data)) as file:
            channels, width, rate, frames, *_ = file.getparams()
            samples = file.readframes(frames)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise Error(f"the WAV file cannot be decoded: {str(error) or 'it ends early'}") from None
    if width != 2:
        raise Error(f"a WAV file must have samples of 16 bits, not {8 * width}")
    if len(samples) < frames * channels * width:
        raise Error(f"the WAV file ends before its {frames} frames do")
    integers = np.frombuffer(samples, np.int16).reshape(frames, channels)
    return integers / np.float32(_FULL_SCALE), rate


def encode_wav(audio: np.ndarray, rate: int) -> bytes:
    if audio.ndim != 2 or not audio.shape[1] or rate < 1:
        raise Error(f"it needs [frames, channels] and a rate, not {list(audio.shape)} and {rate}")
    scaled = audio.astype(np.float64) * _FULL_SCALE
    rounded = np.nan_to_num(np.trunc(scaled + np.copysign(0.5, scaled)))
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((audio.shape[1], 2, rate, len(audio), "NONE", ""))
        file.writeframes(rounded.clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16).tobytes())
    return buffer.getvalue()

"""Ops that decode pictures, sound and bytes."""

from __future__ import annotations

import base64
import re
import zlib
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host import pictures, sound
from ingot.tf.host.declaring import Gives, boxed, defer, elements, host_kernel
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS
from ingot.tf.kernels.host.text import map_strings
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

MOST_DECODED_BYTES = 1 << 30
"""For one op, from padding or decompression."""

_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def _file(contents: np.ndarray, *formats: str) -> bytes:
    if contents.ndim:
        raise Error(f"the contents must be a scalar, but their shape is {list(contents.shape)}")
    data: bytes = contents.item()
    if formats and (found := pictures.format_of(data)) not in formats:
        raise Error(f"it decodes {', '.join(formats)}, but the file is a {found}")
    return data


def _still(contents: np.ndarray, channels: int, **options: Any) -> np.ndarray:
    """The ops for JPEG and PNG read each other's files, and GIFs of one frame."""
    data = _file(contents, "JPEG", "PNG", "GIF", "WebP")
    pixels = pictures.decode_picture(data, channels, is_animated=True, **options)
    if pictures.format_of(data) != "GIF":
        return pixels
    if len(pixels) > 1:
        raise Error(f"the GIF has {len(pixels)} frames, so it needs DecodeGif or DecodeImage")
    return pixels[0, ...]


@host_kernel("DecodeJpeg", "DecodeAndCropJpeg", gives=[RAGGED_NUMBERS])
def decode_jpeg(
    contents: np.ndarray,
    window: np.ndarray | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    dct_method: str = "",
) -> np.ndarray:
    if ratio not in (1, 2, 4, 8):
        raise Error(f"ratio must be 1, 2, 4 or 8, not {ratio}")
    is_accurate = dct_method == "INTEGER_ACCURATE"
    options = pictures.JpegOptions(ratio, fancy_upscaling, is_accurate)
    if window is None:
        return _still(contents, channels, jpeg=options)
    pixels = pictures.decode_picture(_file(contents, "JPEG"), channels, jpeg=options)
    top, left, height, width = elements(window)
    cropped = pixels[top : top + height, left : left + width]
    if min(top, left, height - 1, width - 1) < 0 or cropped.shape[:2] != (height, width):
        raise Error(f"the window {elements(window)} is not inside {list(pixels.shape)}")
    return cropped


@host_kernel("DecodePng", gives=[RAGGED_NUMBERS])
def decode_png(contents: np.ndarray, *, channels: int = 0, dtype: np.dtype = _UINT8) -> np.ndarray:
    return _still(contents, channels, dtype=dtype)


@host_kernel("DecodeGif", gives=[RAGGED_NUMBERS])
def decode_gif(contents: np.ndarray) -> np.ndarray:
    data = _file(contents, "GIF", "JPEG", "PNG", "WebP")
    pixels = pictures.decode_picture(data, 3, is_animated=True)
    return pixels.reshape(-1, *pixels.shape[-3:])


@host_kernel("DecodeBmp", gives=[RAGGED_NUMBERS])
def decode_bmp(contents: np.ndarray, *, channels: int = 0) -> np.ndarray:
    return pictures.decode_picture(_file(contents, "BMP"), channels)


@host_kernel("DecodeImage", "DecodeWebP", gives=[RAGGED_NUMBERS])
def decode_image(
    contents: np.ndarray,
    *,
    channels: int = 0,
    dtype: np.dtype = _UINT8,
    expand_animations: bool = True,
) -> np.ndarray:
    return pictures.decode_picture(_file(contents), channels, dtype, expand_animations)


@host_kernel("ExtractJpegShape", gives=[Gives.NUMBERS | Gives.RAGGED])
def extract_jpeg_shape(contents: np.ndarray, *, output_type: np.dtype = _INT32) -> np.ndarray:
    return np.array(pictures.jpeg_shape(_file(contents, "JPEG")), output_type)


@kernel("DecodeWav", outputs=("audio", "sample_rate"))
def decode_wav(
    context: Context, contents: Unread, *, desired_channels: int = -1, desired_samples: int = -1
) -> list[EdgeValue]:
    """Silence makes up for missing samples, and the last channel for missing channels."""

    def decode(contents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        audio, rate = sound.decode_wav(_file(contents))
        frames = len(audio) if desired_samples == -1 else desired_samples
        channels = audio.shape[1] if desired_channels == -1 else desired_channels
        _require_small(frames * channels * audio.itemsize)
        result = np.zeros((frames, channels), np.float32)
        result[: len(audio)] = audio[:frames].take(range(channels), 1, mode="clip")
        return result, np.array(rate).astype(np.int32)

    steady = Gives.NUMBERS | Gives.DENSE
    audio = RAGGED_NUMBERS if desired_samples == -1 else steady
    return defer(context.translator, decode, [contents], audio, steady)


@host_kernel("EncodeWav", gives=[Gives.STRINGS | Gives.DENSE])
def encode_wav(audio: np.ndarray, sample_rate: np.ndarray) -> np.ndarray:
    return boxed(sound.encode_wav(audio, sample_rate.item()))


def _require_small(size: int) -> None:
    if size > MOST_DECODED_BYTES:
        raise Error(f"the result may take {MOST_DECODED_BYTES:,} bytes at most")


def _numbers(
    texts: list[bytes], shape: tuple[int, ...], size: int, dtype: np.dtype, is_little: bool
) -> np.ndarray:
    if size % dtype.itemsize:
        raise Error(f"{size} bytes are not a whole number of {dtype}")
    numbers = np.frombuffer(b"".join(texts), dtype).reshape(*shape, size // dtype.itemsize)
    return numbers.copy() if is_little else numbers.byteswap()


@host_kernel("DecodeRaw", gives=[RAGGED_NUMBERS])
def decode_raw(
    strings: np.ndarray, *, out_type: np.dtype, little_endian: bool = True
) -> np.ndarray:
    texts = elements(strings)
    if len(sizes := set(map(len, texts))) > 1:
        raise Error(f"the strings must have one length, but have from {min(sizes)} to {max(sizes)}")
    return _numbers(texts, strings.shape, max(sizes, default=0), out_type, little_endian)


@host_kernel("DecodePaddedRaw", gives=[Gives.NUMBERS])
def decode_padded_raw(
    strings: np.ndarray, length: np.ndarray, *, out_type: np.dtype, little_endian: bool = True
) -> np.ndarray:
    if (size := length.item()) < 1:
        raise Error(f"fixed_length must be positive, but it is {size}")
    _require_small(size * strings.size)
    texts = [text[:size].ljust(size, b"\0") for text in elements(strings)]
    return _numbers(texts, strings.shape, size, out_type, little_endian)


@host_kernel("DecodeBase64", gives=[Gives.STRINGS])
def decode_base64(strings: np.ndarray) -> np.ndarray:
    """The alphabet is the web-safe one, and padding is optional."""

    def decode(text: bytes) -> bytes:
        digits = text.removesuffix(b"=").removesuffix(b"=") if len(text) % 4 == 0 else text
        if len(digits) % 4 == 1 or not re.fullmatch(rb"[\w-]*", digits):
            raise Error(f"{text[:40]!r} is not web-safe base64")
        return base64.urlsafe_b64decode(digits + b"==")

    return map_strings(decode, strings)


@host_kernel("EncodeBase64", gives=[Gives.STRINGS])
def encode_base64(strings: np.ndarray, *, pad: bool = False) -> np.ndarray:
    return map_strings(lambda x: base64.urlsafe_b64encode(x).rstrip(b"" if pad else b"="), strings)


@host_kernel("DecodeCompressed", gives=[Gives.STRINGS])
def decode_compressed(strings: np.ndarray, *, compression_type: str = "") -> np.ndarray:
    if not compression_type:
        return strings
    window_bits, total = {"ZLIB": 15, "GZIP": 31}[compression_type], 0

    def inflate(data: bytes) -> bytes:
        nonlocal total
        parts = []
        while data:
            stream = zlib.decompressobj(window_bits)
            try:
                parts.append(stream.decompress(data, MOST_DECODED_BYTES - total + 1))
            except zlib.error as error:
                raise Error(f"the {compression_type} data is damaged: {error}") from None
            _require_small(total := total + len(parts[-1]))
            data = stream.unused_data if compression_type == "GZIP" else b""
        return b"".join(parts)

    return map_strings(inflate, strings)

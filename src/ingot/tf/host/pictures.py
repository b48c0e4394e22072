"""Decodes image files to the very pixels that TensorFlow gives.

Pillow reads every format but JPEG, for which it cannot choose TensorFlow's inverse DCT.
"""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import optional_module

MOST_PIXELS = 1 << 27
"""In all the frames of one file. It is checked before anything is decoded."""

_SIGNATURES = {b"\xff\xd8\xff": "JPEG", b"\x89PNG\r\n\x1a\n": "PNG", b"GIF8": "GIF", b"BM": "BMP"}
_UINT8 = np.dtype(np.uint8)
_GREY_WEIGHTS = np.array([9797, 19234, 3737])  # libpng's for 0.299 and 0.587, out of 2**15
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error)


@dataclass(frozen=True)
class JpegOptions:
    ratio: int = 1
    fancy_upscaling: bool = True
    is_accurate: bool = False


_USUAL_JPEG = JpegOptions()


def format_of(data: bytes) -> str:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "WebP"
    for signature, name in _SIGNATURES.items():
        if data.startswith(signature):
            return name
    raise Error(
        "the file is not a JPEG, PNG, GIF, BMP or WebP image" if data else "the file is empty"
    )


def decode_picture(
    data: bytes,
    channels: int = 0,
    dtype: np.dtype = _UINT8,
    is_animated: bool = False,
    jpeg: JpegOptions = _USUAL_JPEG,
) -> np.ndarray:
    """Pixels as [height, width, channels]. No `channels` means those that the file has.

    With `is_animated`, a GIF or a WebP gives all its frames, along a new first axis. The type is
    uint8, uint16 or float32, and floats lie in [0, 1].
    """
    if channels not in (0, 1, 3, 4):
        raise Error(f"channels must be 0, 1, 3 or 4, not {channels}")
    with _reading(kind := format_of(data)):
        if kind == "PNG":
            pixels = _decode_png(data, channels, is_deep=dtype != _UINT8)
        elif kind == "JPEG":
            pixels = _decode_jpeg(data, channels, jpeg)
        elif kind == "BMP":
            pixels = _decode_bmp(data, channels)
        else:
            frames = (_decode_gif if kind == "GIF" else _decode_webp)(data, channels, is_animated)
            pixels = frames if is_animated else frames[0]
    if dtype.kind == "f":
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels.astype(dtype) << 8


def jpeg_shape(data: bytes) -> tuple[int, int, int]:
    with _reading("JPEG"):
        height, width, colours, _ = _simplejpeg().decode_jpeg_header(data, strict=False)
    return height, width, {"Gray": 1, "CMYK": 4, "YCCK": 4}.get(colours, 3)


@contextlib.contextmanager
def _reading(kind: str) -> Iterator[None]:
    too_large = optional_module("PIL.Image", "images").DecompressionBombError
    try:
        yield
    except (*_DAMAGE, too_large) as error:
        raise Error(f"the {kind} file cannot be decoded: {error}") from None


def _simplejpeg() -> Any:
    return optional_module("simplejpeg", "images")


def _open(plugin: str, data: bytes) -> Any:
    """Read a header with one of Pillow's parsers, so that no other sees the file."""
    module = optional_module(f"PIL.{plugin}ImagePlugin", "images")
    image = getattr(module, f"{plugin}ImageFile")(io.BytesIO(data))
    _require_small(image.height, image.width)
    return image


def _require_small(height: int, width: int, frames: int = 1) -> None:
    if height * width * frames > MOST_PIXELS:
        size = f"{width} by {height}" + f" in {frames} frames" * (frames > 1)
        raise Error(f"the image is {size}, but may have {MOST_PIXELS:,} pixels at most")


def _require_channels(kind: str, channels: int, *allowed: int) -> None:
    if channels and channels not in allowed:
        raise Error(f"this {kind} gives {' or '.join(map(str, allowed))} channels, not {channels}")


def _planes(image: Any) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _with_channels(colour: np.ndarray, alpha: np.ndarray | int, channels: int) -> np.ndarray:
    if channels > 2 and colour.shape[2] == 1:
        colour = colour.repeat(3, 2)
    if channels % 2:
        return colour
    return np.dstack([colour, np.broadcast_to(alpha, colour.shape[:2]).astype(colour.dtype)])


def _decode_jpeg(data: bytes, channels: int, options: JpegOptions) -> np.ndarray:
    height, width, components = jpeg_shape(data)
    _require_channels("JPEG", channels, *([3] if components == 4 else [1, 3]))
    _require_small(height, width)
    colours = "GRAY" if (channels or components) == 1 else "CMYK" if components == 4 else "RGB"
    least = [-(-size // options.ratio) * (options.ratio > 1) for size in (height, width)]

    def decode(strict: bool) -> np.ndarray:
        pixels: np.ndarray = _simplejpeg().decode_jpeg(
            data,
            colours,
            fastdct=not options.is_accurate,
            fastupsample=not options.fancy_upscaling,
            min_height=least[0],
            min_width=least[1],
            min_factor=options.ratio,
            strict=strict,
        )
        return pixels

    try:
        pixels = decode(strict=True)
    except ValueError as warning:
        # TensorFlow overlooks all that libjpeg can recover from, unless the data runs out.
        if "Premature end of JPEG file" in str(warning):
            raise
        pixels = decode(strict=False)
    if colours != "CMYK":
        return pixels
    inks = (pixels if "adobe" in _open("Jpeg", data).info else ~pixels).astype(np.uint16)
    return (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)


def _decode_png(data: bytes, channels: int, is_deep: bool) -> np.ndarray:
    image, depth = _open("Png", data), data[24]
    transparent = image.info.get("transparency")
    if image.mode == "P":
        pixels = _planes(image.convert("RGB" if transparent is None else "RGBA"))
    else:
        pixels = _png_samples(image, data)
    channels = channels or pixels.shape[2]
    alpha: Any = 2**depth - 1  # TensorFlow's value for opaque, even below 8 bits.
    if pixels.shape[2] % 2 == 0:
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
    elif transparent is not None:
        key = transparent * (255 // alpha) if depth in (2, 4) else transparent
        alpha = np.where((pixels == key).all(2), 0, np.iinfo(pixels.dtype).max)
    if channels < 3 and pixels.shape[2] == 3:
        pixels = _to_grey(pixels, 1 / 2.2 if "srgb" in image.info else image.info.get("gamma"))
    pixels = _with_channels(pixels, alpha, channels)
    if depth == 16:
        return pixels if is_deep else (pixels >> 8).astype(np.uint8)
    return pixels * np.uint16(257) if is_deep else pixels


def _png_samples(image: Any, data: bytes) -> np.ndarray:
    """Pillow keeps one byte of a 16-bit colour sample, so such a file is read once for each."""
    layout = image.tile[0].args
    if not layout.endswith(";16B") or image.mode == "I;16":
        return _planes(image.convert("L") if image.mode == "1" else image)

    def read(layout: str) -> np.ndarray:
        again = _open("Png", data)
        again.tile = [again.tile[0]._replace(args=layout)]
        return _planes(again).astype(np.uint16)

    if layout == "LA;16B":
        halves = read("RGBA")
        return halves[..., ::2] << 8 | halves[..., 1::2]
    return read(layout) << 8 | read(layout.replace("16B", "16L"))


def _to_grey(colour: np.ndarray, gamma: float | None) -> np.ndarray:
    """As libpng does, which weighs linear light if the file gives its gamma."""
    most = np.iinfo(colour.dtype).max
    if not gamma or abs(gamma - 1) <= 0.05:
        grey = (colour @ _GREY_WEIGHTS + (most > 255) * 2**14) >> 15
    else:
        levels = np.arange(most + 1) / most
        to_linear, back = (np.rint(most * levels**x).astype(int) for x in (1 / gamma, gamma))
        grey = back[(to_linear[colour] @ _GREY_WEIGHTS + 2**14) >> 15]
        grey = np.where((colour == colour[..., :1]).all(2), colour[..., 0], grey)
    return grey.astype(colour.dtype)[..., None]


def _decode_bmp(data: bytes, channels: int) -> np.ndarray:
    """TensorFlow takes the bytes of the rows as they are, and ignores palettes and masks."""
    _require_channels("BMP", channels, 3, 4)
    start, width, height, bits = struct.unpack_from("<10xi4xii2xh", data)
    if bits not in (8, 24, 32) or width < 1 or not height or start < 0:
        raise Error(f"a BMP needs pixels of 8, 24 or 32 bits, not {width} by {height} of {bits}")
    _require_small(abs(height), width)
    depth = bits // 8
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(
        abs(height), -(-width * depth // 4) * 4
    )
    pixels = rows[:: -np.sign(height), : width * depth].reshape(abs(height), width, depth)
    alpha = pixels[..., 3] if depth == 4 else 255
    return _with_channels(pixels[..., :3][..., ::-1], alpha, channels or depth)


def _frames(image: Any, wants_all: bool) -> Iterator[Any]:
    count = image.n_frames if wants_all else 1
    for number in range(count):
        image.seek(number)
        _require_small(image.height, image.width, count)
        yield image


def _decode_gif(data: bytes, channels: int, wants_all: bool) -> np.ndarray:
    """TensorFlow draws each frame over the one before, on black, and disposes of none."""
    _require_channels("GIF", channels, 3)
    frames = []
    for frame in _frames(_open("Gif", data), wants_all):
        pixels = np.asarray(frame.convert("RGBA"))
        frames.append(pixels[..., :3] * (pixels[..., 3:] > 0))
        frame.dispose = None
    return np.stack(frames)


def _decode_webp(data: bytes, channels: int, wants_all: bool) -> np.ndarray:
    image = _open("WebP", data)
    mode = "RGBA" if image.is_animated else image.mode
    _require_channels("WebP", channels, len(mode))
    return np.stack([np.asarray(frame.convert(mode)) for frame in _frames(image, wants_all)])

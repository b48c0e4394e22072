"""Decodes a picture or a recording to the layout, the size and the type that an input has."""

from __future__ import annotations

import numpy as np

from ingot.cli import output
from ingot.cli.files.sources import Source
from ingot.errors import Error
from ingot.runtime.inputs import Input
from ingot.tf.host.declaring import optional_module
from ingot.tf.host.pictures import decode_picture
from ingot.tf.host.sound import decode_wav

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_CHANNELS_OF_SOUND = 8


def read_picture(
    source: Source, port: Input, pixel_range: tuple[float, float] | None
) -> np.ndarray:
    """One example. The input's last sizes say whether channels come last, first or not at all."""
    shape = (None, None, None) if port.shape is None else port.shape
    if (len(shape) >= 3 and shape[-1] in _MODES) or shape[-3:] == (None, None, None):
        axes = "hwc"
    elif (len(shape) == 4 and shape[1] in _MODES) or (len(shape) == 3 and shape[0] in (3, 4)):
        axes = "chw"
    elif (len(shape) == 4 and shape[-1] is None) or len(shape) in (2, 3):
        axes = "hwc" if len(shape) == 4 else "hw"
    else:
        raise _unsuited(source, "a picture", port)
    sizes = dict(zip(axes, shape[-len(axes) :]))
    if axes == "hw" and len(shape) == 2 and sizes["h"] is None and sizes["w"] is not None:
        raise _unsuited(source, "a picture", port)  # It takes a batch of vectors.
    pixels = _resized(source, _decoded(source, sizes.get("c", 1)), sizes["h"], sizes["w"])
    pixels = {"hwc": pixels, "chw": pixels.transpose(2, 0, 1), "hw": pixels[..., 0]}[axes]
    if pixel_range is not None:
        low, high = pixel_range
        return pixels * ((high - low) / 255) + low
    if port.numpy_dtype is None or port.numpy_dtype.kind not in "iu":
        output.show_note("pixels run from 0 to 255; give --pixel-range if the model wants others")
    return pixels


def _decoded(source: Source, channels: int | None) -> np.ndarray:
    try:
        pixels = decode_picture(source.read())
    except Error as error:
        raise type(error)(f"{source.name}: {error}") from None
    if channels in (None, pixels.shape[2]):
        return pixels
    image = optional_module("PIL.Image", "images").fromarray(_squeezed(pixels))
    return np.atleast_3d(np.asarray(image.convert(_MODES[channels or 3])))


def _resized(
    source: Source, pixels: np.ndarray, height: int | None, width: int | None
) -> np.ndarray:
    old = pixels.shape[1], pixels.shape[0]
    new = width or old[0], height or old[1]
    if new == old:
        return pixels
    output.show_note("resizing {} from {}×{} to {}×{}".format(source.name, *old, *new))
    pillow = optional_module("PIL.Image", "images")
    image = pillow.fromarray(_squeezed(pixels)).resize(new, pillow.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image))


def _squeezed(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def read_sound(source: Source, port: Input) -> np.ndarray:
    """One example, of frames and perhaps channels. They are mixed if the input takes only one."""
    try:
        samples, rate = decode_wav(source.read())
    except Error as error:
        raise Error(f"{source.name}: {error}") from None
    shape = (None,) if port.shape is None else port.shape
    if len(shape) not in (1, 2, 3):
        raise _unsuited(source, "a recording", port)
    has_channels = len(shape) == 3 or (
        len(shape) == 2 and 0 < (shape[1] or 0) <= _MOST_CHANNELS_OF_SOUND
    )
    if not has_channels or shape[-1] == 1:
        samples = samples.mean(1, keepdims=has_channels)
    output.show_note(f"{source.name} has {len(samples):,} frames at {rate:,} Hz")
    is_whole = port.numpy_dtype is not None and port.numpy_dtype.kind == "i"
    return np.rint(samples * 2**15) if is_whole else samples


def _unsuited(source: Source, what: str, port: Input) -> Error:
    takes = output.tensor_type(port.numpy_dtype, port.shape)
    return Error(f"{source.name} is {what}, but the input {port.name!r} is {takes}")

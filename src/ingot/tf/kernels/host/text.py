"""Ops that make one string or number from each string."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import Gives, elements, host_kernel, string_array

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


def map_strings(function: Callable[..., bytes], *arrays: np.ndarray) -> np.ndarray:
    """Apply a function to the elements of arrays that broadcast together."""
    same = arrays if len(arrays) == 1 else np.broadcast_arrays(*arrays)
    return string_array(map(function, *map(elements, same)), same[0].shape)


def map_bytes(function: Callable[[bytes], bytes], strings: np.ndarray) -> np.ndarray:
    """Apply a function that treats each ASCII byte by itself, in one call if UTF-8 allows."""
    parts = function(b"\xff".join(elements(strings))).split(b"\xff")
    if len(parts) != strings.size:
        return map_strings(function, strings)
    return string_array(parts, strings.shape)


def _change_case(strings: np.ndarray, method: str, encoding: str) -> np.ndarray:
    if not encoding:
        return map_strings(getattr(bytes, method), strings)
    if encoding != "utf-8":
        raise Error(f"encoding must be '' or 'utf-8', but it is {encoding!r}")
    change = getattr(str, method)

    def changed(text: bytes) -> bytes:
        # TensorFlow hands ICU a C string, which ends at a zero byte.
        return str.encode(change(text.partition(b"\0")[0].decode(errors="replace")))

    return map_strings(changed, strings)


@host_kernel("StringLower", gives=[Gives.STRINGS])
def string_lower(strings: np.ndarray, *, encoding: str = "") -> np.ndarray:
    return _change_case(strings, "lower", encoding)


@host_kernel("StringUpper", gives=[Gives.STRINGS])
def string_upper(strings: np.ndarray, *, encoding: str = "") -> np.ndarray:
    return _change_case(strings, "upper", encoding)


@host_kernel("StringStrip", gives=[Gives.STRINGS])
def string_strip(strings: np.ndarray) -> np.ndarray:
    return map_strings(bytes.strip, strings)


@host_kernel("StringLength", gives=[Gives.NUMBERS])
def string_length(strings: np.ndarray, *, unit: str = "BYTE") -> np.ndarray:
    ignored = b"" if unit == "BYTE" else _CONTINUATION_BYTES
    lengths = [len(text.translate(None, ignored)) for text in elements(strings)]
    return np.array(lengths, np.int32).reshape(strings.shape)


@host_kernel("Substr", gives=[Gives.STRINGS])
def substring(
    strings: np.ndarray, starts: np.ndarray, lengths: np.ndarray, *, unit: str = "BYTE"
) -> np.ndarray:
    """A negative start counts from the end.

    A negative length takes the rest of the bytes. Of characters it takes none, and after a
    negative start it is an error.
    """

    def cut(text: bytes, start: int, length: int) -> bytes:
        units = text if unit == "BYTE" else CHARACTER.findall(text)
        if not -len(units) <= start <= len(units) or (unit != "BYTE" and max(start, length) < 0):
            raise Error(f"position {start} is out of range for {text!r}")
        if isinstance(units, bytes):
            return units[start:][: length if length >= 0 else None]
        return b"".join(units[start:][: max(length, 0)])

    if starts.shape != lengths.shape:
        raise Error(f"pos is {list(starts.shape)}, but len is {list(lengths.shape)}")
    return map_strings(cut, strings, starts, lengths)


@host_kernel("StringJoin", gives=[Gives.STRINGS])
def string_join(*parts: np.ndarray, separator: bytes = b"") -> np.ndarray:
    return map_strings(lambda *texts: separator.join(texts), *parts)


@host_kernel("ReduceJoin", gives=[Gives.STRINGS])
def reduce_join(
    strings: np.ndarray, axes: np.ndarray, *, keep_dims: bool = False, separator: bytes = b""
) -> np.ndarray:
    """The first of the axes varies fastest."""
    joined = np.lib.array_utils.normalize_axis_tuple(elements(axes), strings.ndim)
    moved = np.moveaxis(strings, joined[::-1], range(-len(joined), 0))
    shape = moved.shape[: strings.ndim - len(joined)]
    groups = (elements(moved[*index, ...]) for index in np.ndindex(shape))
    result = string_array(map(separator.join, groups), shape)
    return np.expand_dims(result, joined) if keep_dims else result

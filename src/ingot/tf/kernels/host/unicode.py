"""Ops between encoded text and Unicode's characters."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, string_array
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, rows_of, splits_of
from ingot.tf.kernels.host.text import map_strings
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_INT64 = np.dtype(np.int64)

# Those that Python and ICU read alike.
_ENCODINGS = ("utf-8", "utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le", "iso8859-1", "ascii")

# Decoding never gives a lone surrogate, so one can stand for malformed bytes, and count them.
_MARKS = 0xD800
_MALFORMED, _MALFORMED_OR_CONTROL = (
    re.compile("[\ud800-\ud8ff]"),
    re.compile("[\0-\x1f\ud800-\ud8ff]"),
)


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(_MARKS + error.end - error.start), error.end


codecs.register_error("ingot.mark", _mark)


def _codec(encoding: str) -> str:
    with contextlib.suppress(LookupError):
        if (name := codecs.lookup(encoding).name) in _ENCODINGS:
            return name
    raise UnsupportedError(f"ingot reads {', '.join(_ENCODINGS)}, but not {encoding}")


def _offsets(marked: str, codec: str, dropped: re.Pattern[str] | None) -> Iterator[int]:
    offset = 0
    for character in marked:
        if not (dropped and dropped.match(character)):
            yield offset
        offset += (
            ord(character) - _MARKS if _MALFORMED.match(character) else len(character.encode(codec))
        )


def _repaired(marked: str, faults: re.Pattern[str], errors: str, replacement: int) -> str:
    return faults.sub(lambda _: "" if errors == "ignore" else chr(replacement), marked)


@kernel("UnicodeDecode", outputs=("row_splits", "char_values"))
@kernel("UnicodeDecodeWithOffsets", outputs=("row_splits", "char_values", "char_to_byte_starts"))
def unicode_decode(
    context: Context,
    strings: Unread,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
    Tsplits: np.dtype = _INT64,
) -> list[EdgeValue]:
    codec, has_offsets = _codec(input_encoding), context.op != "UnicodeDecode"
    faults = _MALFORMED_OR_CONTROL if replace_control_characters else _MALFORMED

    def decode(strings: np.ndarray) -> Sequence[np.ndarray]:
        handler = "strict" if errors == "strict" else "ingot.mark"
        marked = [data.decode(codec, handler) for data in elements(strings)]
        texts = [_repaired(text, faults, errors, replacement_char) for text in marked]
        characters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
        results = [splits_of(list(map(len, texts)), Tsplits), characters]
        if has_offsets:
            dropped = faults if errors == "ignore" else None
            offsets = [offset for text in marked for offset in _offsets(text, codec, dropped)]
            results.append(np.array(offsets, np.int64))
        return results

    return defer(context.translator, decode, [strings], *[RAGGED_NUMBERS] * (2 + has_offsets))


@host_kernel("UnicodeTranscode", gives=[Gives.STRINGS])
def unicode_transcode(
    strings: np.ndarray,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    replace_control_characters: bool = False,
) -> np.ndarray:
    source, target = _codec(input_encoding), _codec(output_encoding)
    faults = _MALFORMED_OR_CONTROL if replace_control_characters else _MALFORMED

    def transcode(data: bytes) -> bytes:
        marked = data.decode(source, "ingot.mark")
        if errors == "strict" and faults.search(marked):
            raise Error(f"{data[:40]!r} is not valid {input_encoding}")
        return _repaired(marked, faults, errors, replacement_char).encode(target)

    return map_strings(transcode, strings)


@host_kernel("UnicodeEncode", gives=[Gives.STRINGS])
def unicode_encode(
    characters: np.ndarray,
    splits: np.ndarray,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
) -> np.ndarray:
    codec = _codec(output_encoding)
    is_surrogate = (characters >= 0xD800) & (characters <= 0xDFFF)
    is_invalid = (characters < 0) | (characters > 0x10FFFF) | is_surrogate
    if errors == "strict" and is_invalid.any():
        raise Error(f"{characters[is_invalid][0]} is not a Unicode character")
    rows = rows_of(
        np.where(is_invalid, -1 if errors == "ignore" else replacement_char, characters), splits
    )
    return string_array("".join([chr(x) for x in row if x >= 0]).encode(codec) for row in rows)

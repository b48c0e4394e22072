"""Reads the FlatBuffer in which TensorFlow Text keeps a WordPiece vocabulary."""

from __future__ import annotations

import struct
from dataclasses import dataclass

import numpy as np

from ingot.errors import Error

# The fields of FastWordpieceTokenizerConfig that are read, by their places.
_TRIE, _SUFFIX_ROOT, _MOST_BYTES, _SUFFIX, _UNKNOWN, _UNKNOWN_ID = 0, 3, 4, 5, 6, 7
_SUFFIX_ALONE, _SPLITS_WORDS, _VOCABULARY, _ARE_SUFFIXES = 8, 10, 12, 13


class _Table:
    """A FlatBuffer's root table. A field that is left out is zero, or empty."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        root = self._read("<I", 0)
        layout = root - self._read("<i", root)
        offsets = struct.unpack_from(f"<{self._read('<H', layout) // 2 - 2}H", data, layout + 4)
        self._places = {field: root + offset for field, offset in enumerate(offsets) if offset}

    def _read(self, code: str, place: int) -> int:
        return int(struct.unpack_from(code, self._data, place)[0])

    def _follow(self, place: int) -> tuple[int, int]:
        """Where the vector that `place` refers to has its elements, and how many."""
        start = place + self._read("<I", place)
        return start + 4, self._read("<I", start)

    def _span(self, field: int) -> tuple[int, int]:
        return self._follow(self._places[field]) if field in self._places else (0, 0)

    def scalar(self, field: int, code: str) -> int:
        return self._read(code, self._places[field]) if field in self._places else 0

    def vector(self, field: int, dtype: str) -> np.ndarray:
        start, count = self._span(field)
        return np.frombuffer(self._data, dtype, count, start)

    def strings(self, field: int) -> list[bytes]:
        first, count = self._span(field)
        spans = (self._follow(first + 4 * number) for number in range(count))
        return [self._data[start : start + size] for start, size in spans]


@dataclass(frozen=True, eq=False)
class WordpieceModel:
    trie: list[int]
    """The units of a double array, as the Darts-clone library lays them out."""
    suffix_root: int
    most_bytes: int
    suffix_indicator: bytes
    unknown: bytes
    unknown_id: int
    suffix_alone: list[tuple[int, int]]
    """The id and the length of each piece of the word that is just the suffix indicator."""
    splits_words: bool
    vocabulary: list[tuple[bytes, bool]]
    """Each piece, and whether it is a suffix. Only a model that can detokenise has these."""

    @staticmethod
    def parse(data: bytes) -> WordpieceModel:
        try:
            table = _Table(data)
            alone = table.vector(_SUFFIX_ALONE, "<u4").tolist()
            are_suffixes = table.vector(_ARE_SUFFIXES, "?").tolist()
            return WordpieceModel(
                table.vector(_TRIE, "<u4").tolist(),
                table.scalar(_SUFFIX_ROOT, "<I"),
                table.scalar(_MOST_BYTES, "<i"),
                table.vector(_SUFFIX, "B").tobytes(),
                table.vector(_UNKNOWN, "B").tobytes(),
                table.scalar(_UNKNOWN_ID, "<i"),
                [(_id_of(token), token % 256 + 1) for token in alone],
                bool(table.scalar(_SPLITS_WORDS, "?")),
                list(zip(table.strings(_VOCABULARY), are_suffixes, strict=True)),
            )
        except (struct.error, ValueError):
            raise Error("the WordPiece model is damaged") from None

    def longest_prefix(self, text: bytes, is_suffix: bool) -> tuple[int, int]:
        """The length and the id of the longest token that `text` starts with, or else zeros."""
        trie, found = self.trie, (0, 0)
        root = self.suffix_root if is_suffix else 0
        children = root ^ _offset(trie[root])
        for length, byte in enumerate(text, 1):
            node = children ^ byte
            unit = trie[node]
            if unit & 0x800000FF != byte:
                break
            children = node ^ _offset(unit)
            if unit & 0x100:
                found = length, _id_of(trie[children])
        return found


def _offset(unit: int) -> int:
    return unit >> 10 << (8 if unit & 0x200 else 0)


def _id_of(token: int) -> int:
    """Under the id is a byte for the length, and over it a bit that marks a suffix."""
    return token >> 8 & 0x3FFFFF

"""The contents of a lookup table, and how a text file gives them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.lazy import cached_property
from ingot.tf.host.declaring import elements
from ingot.tf.host.words import KEY_BYTES, WordIndex, Words

_WHOLE_LINE, _LINE_NUMBER = -2, -1


@dataclass(frozen=True, eq=False)
class Table:
    """Vectors of distinct keys, and of their values."""

    keys: np.ndarray
    values: np.ndarray

    @staticmethod
    def of(keys: np.ndarray, values: np.ndarray, is_mutable: bool) -> Table:
        """A key may repeat with its own value. In a mutable table, its last value holds."""
        if keys.shape != values.shape:
            raise Error(f"{list(keys.shape)} keys cannot take {list(values.shape)} values")
        keys, values = keys.flatten(), values.flatten()
        last = dict(zip(keys.tolist(), itertools.count()))
        if len(last) == len(keys):
            return Table(keys, values)
        for key, value in () if is_mutable else zip(keys.tolist(), values):
            if value != values[last[key]]:
                raise Error(f"the key {key!r} has two values, {value} and {values[last[key]]}")
        kept = list(last.values())
        return Table(keys[kept], values[kept])

    def equals(self, other: Table) -> bool:
        return np.array_equal(self.keys, other.keys) and np.array_equal(self.values, other.values)

    @cached_property
    def entries(self) -> dict[Any, Any]:
        return dict(zip(self.keys.tolist(), self.values.tolist()))

    @cached_property
    def _word_index(self) -> WordIndex | None:
        return WordIndex.of(self.keys.tolist())

    def _find_words(self, words: Words, default: np.ndarray) -> np.ndarray:
        if self._word_index is None or default.ndim:
            return self.find(words.strings(), default)
        positions = self._word_index.find(words)
        found = np.where(positions < 0, default, self.values.take(positions))
        long = np.flatnonzero(words.lengths > KEY_BYTES)
        found[long] = self.find(words.strings(long), default)
        return found

    def find(self, keys: np.ndarray | Words, default: np.ndarray) -> np.ndarray:
        if isinstance(keys, Words):
            return self._find_words(keys, default)
        if default.size == 1:
            defaults: Any = itertools.repeat(default.item())
        else:
            defaults = np.broadcast_to(default, keys.shape).flat
        found = map(self.entries.get, elements(keys), defaults)
        return np.fromiter(found, self.values.dtype, keys.size).reshape(keys.shape)


def read_lines(text: bytes, count: int) -> list[bytes]:
    """The first `count` lines of a vocabulary file, or all of them for -1."""
    lines = text.replace(b"\r", b"").split(b"\n")
    if not lines[-1]:
        lines.pop()
    if len(lines) < count:
        raise Error(f"the vocabulary should have {count} lines, but it has {len(lines)}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise Error(f"line {lines.index(b'') + 1} of the vocabulary is empty")
    return lines


def read_column(
    lines: list[bytes], column: int, dtype: np.dtype, delimiter: bytes, offset: int
) -> np.ndarray:
    """One field of each line, the whole of it, or its number."""
    if column == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=dtype)

    shift = offset if dtype == np.int32 else 0  # TensorFlow leaves 64-bit fields as they are.

    def fields() -> Iterator[Any]:
        for number, line in enumerate(lines, 1):
            try:
                field = line if column == _WHOLE_LINE else line.split(delimiter)[column]
                if dtype.kind == "O":
                    yield field
                else:
                    yield dtype.type(float(field) if dtype.kind == "f" else int(field) + shift)
            except (IndexError, OverflowError, ValueError):
                raise Error(
                    f"line {number} of the vocabulary, {line!r}, has no {dtype} where it should"
                ) from None

    return np.fromiter(fields(), dtype, len(lines))

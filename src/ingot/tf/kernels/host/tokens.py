"""Ops that split strings into words, and join words into n-grams."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, string_array
from ingot.tf.host.deferred import Deferred
from ingot.tf.host.words import Words
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, SPARSE, coordinates, rows_of
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

# Below this, the fixed cost of NumPy's calls is more than that of an object for each word.
_BYTES_WORTH_PACKING = 4096


def _texts_of_vector(strings: np.ndarray) -> list[bytes]:
    if strings.ndim != 1:
        raise Error(f"the input must be a vector, but its shape is {list(strings.shape)}")
    return elements(strings)


def _as_sparse(rows: list[list[bytes]]) -> Sequence[np.ndarray]:
    indices, shape = coordinates(list(map(len, rows)))
    return indices, np.fromiter(itertools.chain.from_iterable(rows), object, len(indices)), shape


@kernel("StringSplitV2", outputs=("indices", "values", "shape"))
def string_split(
    context: Context, strings: Unread, separator: Unread, *, maxsplit: int = -1
) -> list[EdgeValue]:
    """An empty separator stands for any run of white space."""

    def split(strings: np.ndarray, separator: np.ndarray) -> Sequence[Any]:
        texts, between = _texts_of_vector(strings), separator.item() or None
        if between is None and maxsplit < 0 and sum(map(len, texts)) > _BYTES_WORTH_PACKING:
            words, counts = Words.split(texts)
            indices, shape = coordinates(counts.tolist())
            return indices, words, shape
        rows = [text.split(between, maxsplit) if maxsplit else [text] for text in texts]
        if between is None and maxsplit > 0:
            # Once it has made its last split, TensorFlow keeps the rest even if that is empty.
            rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
        return _as_sparse(rows)

    indices, words, shape = defer(context.translator, split, [strings, separator], *SPARSE)
    return [indices, defer(context.translator, _unpack, [words], Gives.STRINGS), shape]


def _unpack(words: np.ndarray | Words) -> np.ndarray:
    return np.asarray(words)


def packed(strings: object) -> object:
    """The same strings, for a function that can also take them as `Words`."""
    if isinstance(strings, Deferred) and strings.step.function is _unpack:
        return strings.step.inputs[0]
    return strings


@host_kernel("StringSplit", gives=SPARSE, outputs=("indices", "values", "shape"))
def string_split_at_bytes(
    strings: np.ndarray, delimiters: np.ndarray, *, skip_empty: bool = True
) -> Sequence[np.ndarray]:
    """Each byte of `delimiters` is one. With none, every byte is a token."""
    texts = _texts_of_vector(strings)
    if not delimiters.item():
        return _as_sparse([[bytes([byte]) for byte in text] for text in texts])
    split = re.compile(b"[%s]" % re.escape(delimiters.item())).split
    rows = [split(text) if text else [] for text in texts]
    return _as_sparse([list(filter(None, row)) for row in rows] if skip_empty else rows)


@host_kernel("StringNGrams", gives=[SPARSE[1], RAGGED_NUMBERS], outputs=("ngrams", "ngrams_splits"))
def string_ngrams(
    words: np.ndarray,
    splits: np.ndarray,
    *,
    separator: bytes,
    ngram_widths: tuple[int, ...],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> Sequence[np.ndarray]:
    if min(ngram_widths, default=1) < 1:
        raise Error(f"ngram_widths must be positive, but they are {list(ngram_widths)}")
    if not words.size:
        return words, np.zeros_like(splits)
    ngrams: list[bytes] = []
    ends = [0]
    for row in rows_of(words, splits):
        for width in ngram_widths:
            padding = width - 1 if pad_width < 0 else min(pad_width, width - 1)
            padded = [left_pad] * padding + row + [right_pad] * padding if padding else row
            if width == 1:
                ngrams += row
            elif width <= len(padded):
                ngrams += map(separator.join, zip(*[padded[start:] for start in range(width)]))
        if preserve_short_sequences and row and len(ngrams) == ends[-1]:
            ngrams.append(separator.join([left_pad] * pad_width + row + [right_pad] * pad_width))
        ends.append(len(ngrams))
    return string_array(ngrams), np.array(ends, splits.dtype)

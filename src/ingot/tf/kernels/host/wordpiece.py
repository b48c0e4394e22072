"""TensorFlow Text's WordPiece tokenisers, which cut words into the longest known pieces."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.tf.context import Context
from ingot.tf.formats.wordpiece_model import WordpieceModel
from ingot.tf.host.declaring import Gives, defer, elements, string_array
from ingot.tf.host.table import Table
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, require_within, rows_of, splits_of
from ingot.tf.kernels.host.segmenting import WHITE_SPACE, byte_spans
from ingot.tf.kernels.host.tables import TableHandle
from ingot.tf.kernels.host.text import CHARACTER
from ingot.tf.registry import Const, Unread, kernel
from ingot.tf.values import EdgeValue

_REMEMBERED_WORDS = 1 << 16
_IDEOGRAPHS = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
)

_Piece = tuple[bytes, int, int, int]
"""Its text, its id, and the bytes at which it starts and ends."""


def _columns(rows: list[Sequence[_Piece]]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    texts, *numbers = list(zip(*itertools.chain.from_iterable(rows))) or [()] * 4
    ids, starts, ends = np.array(numbers, np.int64)
    return string_array(texts), ids, starts, ends


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    """BERT's words lie between spaces. Punctuation marks and ideographs are words by themselves."""
    characters = map(chr, range(128, 0x20000))
    marks = "".join(x for x in characters if unicodedata.category(x).startswith("P"))
    alone = f"!-/:-@\\[-`{{-~{marks}{_IDEOGRAPHS}"
    return re.compile(f"[{alone}]|[^{alone}{WHITE_SPACE}]+")


def _cut_by_model(model: WordpieceModel, word: bytes) -> list[_Piece]:
    unknown = [(model.unknown, model.unknown_id, 0, len(word))]
    if len(word) > model.most_bytes:
        return unknown
    pieces, start = [], 0
    given = iter(model.suffix_alone) if word == model.suffix_indicator else None
    while start < len(word):
        prefix = model.suffix_indicator if start else b""
        if given is None:
            length, number = model.longest_prefix(word[start:], is_suffix=start > 0)
        else:
            number, length = next(given, (0, 0))
        if length <= 0 or (given and number == model.unknown_id):
            return unknown
        text = (
            model.unknown if number == model.unknown_id else prefix + word[start : start + length]
        )
        pieces.append((text, number, start, start + length))
        start += length
    return pieces


@functools.lru_cache(maxsize=8)
def _load(data: bytes) -> tuple[WordpieceModel, Callable[[bytes], list[_Piece]]]:
    """A model, and a function that cuts a word by it. Most words come again and again."""
    model = WordpieceModel.parse(data)
    remembering = functools.lru_cache(_REMEMBERED_WORDS)(functools.partial(_cut_by_model, model))
    return (
        model,
        lambda word: (
            remembering(word) if len(word) <= model.most_bytes else _cut_by_model(model, word)
        ),
    )


@kernel(
    "FastWordpieceTokenizeWithOffsets",
    outputs=("output_subwords", "output_ids", "output_row_splits", "start_values", "end_values"),
)
def fast_tokenize(context: Context, strings: Unread, data: Const) -> list[EdgeValue]:
    model, cut_word = _load(data.tobytes())

    def cut_text(text: bytes) -> list[_Piece]:
        return [
            (piece, number, at + start, at + end)
            for at, stop in byte_spans(_word_pattern(), text)
            for piece, number, start, end in cut_word(text[at:stop])
        ]

    def tokenize(strings: np.ndarray) -> Sequence[np.ndarray]:
        rows: list[Sequence[_Piece]] = [
            *map(cut_text if model.splits_words else cut_word, elements(strings))
        ]
        pieces, ids, starts, ends = _columns(rows)
        return pieces, ids, splits_of(list(map(len, rows))), starts, ends

    return defer(
        context.translator, tokenize, [strings], Gives.STRINGS | Gives.RAGGED, *[RAGGED_NUMBERS] * 4
    )


@kernel("TFText>FastWordpieceDetokenize")
def fast_detokenize(context: Context, ids: Unread, splits: Unread, data: Const) -> list[EdgeValue]:
    model, _ = _load(data.tobytes())
    if not model.vocabulary:
        raise Error("the tokeniser was not built with support_detokenization")

    def parts(row: list[int]) -> Iterator[bytes]:
        for position, (piece, is_suffix) in enumerate(map(model.vocabulary.__getitem__, row)):
            if position:
                yield piece if is_suffix else b" " + piece
            else:
                yield model.suffix_indicator + piece if is_suffix else piece

    def detokenize(ids: np.ndarray, splits: np.ndarray) -> np.ndarray:
        require_within(ids, len(model.vocabulary), "the ids")
        return string_array(b"".join(parts(row)) for row in rows_of(ids, splits))

    return defer(context.translator, detokenize, [ids, splits], Gives.STRINGS)


@kernel(
    "WordpieceTokenizeWithOffsets",
    outputs=("output_values", "output_row_lengths", "start_values", "limit_values"),
)
def tokenize_by_table(
    context: Context,
    words: Unread,
    handle: TableHandle,
    *,
    suffix_indicator: bytes,
    max_bytes_per_word: int,
    use_unknown_token: bool,
    unknown_token: bytes,
    max_chars_per_token: int = 0,
    split_unknown_characters: bool = False,
    output_row_partition_type: str = "row_lengths",
) -> list[EdgeValue]:
    table = handle.contents(context)
    if not isinstance(table, Table):
        raise UnsupportedError("the vocabulary must be a table that the model does not change")
    vocabulary = table.entries

    def cut(word: bytes) -> Sequence[_Piece]:
        whole = unknown_token if use_unknown_token else word
        if len(word) > max_bytes_per_word:
            return [(whole, 0, 0, len(whole))]
        pieces, start = [], 0
        while start < len(word):
            prefix = suffix_indicator if start else b""
            ends = [x.end() for x in CHARACTER.finditer(word, start)][: max_chars_per_token or None]
            known = (
                end for end in reversed(ends) if vocabulary.get(prefix + word[start:end], -1) != -1
            )
            if end := next(known, 0):
                piece = word[start:end]
            elif split_unknown_characters:
                end = ends[0]
                piece = unknown_token if use_unknown_token else word[start:end]
            else:
                return [(whole, 0, 0, len(word))]
            pieces.append((prefix + piece, 0, start, end))
            start = end
        return pieces

    def tokenize(words: np.ndarray) -> Sequence[np.ndarray]:
        rows = list(map(functools.cache(cut), elements(words)))
        (pieces, _, starts, ends), splits = _columns(rows), splits_of(list(map(len, rows)))
        partition = splits if output_row_partition_type == "row_splits" else np.diff(splits)
        return pieces, partition, starts, ends

    return defer(
        context.translator, tokenize, [words], Gives.STRINGS | Gives.RAGGED, *[RAGGED_NUMBERS] * 3
    )

"""TensorFlow Text's ops that normalise text, split it, and trim the segments to a length."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, kind_of, string_array
from ingot.tf.kernels.host.patterns import compile_pattern
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, row_ids, splits_of
from ingot.tf.kernels.host.text import map_strings
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

# Two of Unicode's properties that Python does not offer: White_Space, and Default_Ignorable.
WHITE_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_IGNORABLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]"
)
_WORD = re.compile(f"[^{WHITE_SPACE}]+")
_RAGGED_STRINGS = Gives.STRINGS | Gives.RAGGED

_Span = tuple[int, int]


def _on_characters(function: Callable[[str], str], data: bytes) -> bytes:
    """Malformed bytes pass through."""
    return function(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


@host_kernel("NormalizeUTF8", gives=[Gives.STRINGS])
def normalize(strings: np.ndarray, *, normalization_form: str) -> np.ndarray:
    form: Any = normalization_form.upper()
    apply = functools.partial(unicodedata.normalize, form)
    return map_strings(
        lambda data: data if data.isascii() else _on_characters(apply, data), strings
    )


@functools.lru_cache(maxsize=1 << 16)
def _folded(text: str) -> str:
    following = _IGNORABLE.sub("", unicodedata.normalize("NFKC", text.casefold()))
    return text if following == text else _folded(following)


@host_kernel("CaseFoldUTF8", gives=[Gives.STRINGS])
def case_fold(strings: np.ndarray) -> np.ndarray:
    """Unicode's NFKC_Casefold."""

    def fold(text: str) -> str:
        return unicodedata.normalize("NFC", "".join(map(_folded, text)))

    return map_strings(lambda x: x.lower() if x.isascii() else _on_characters(fold, x), strings)


def byte_spans(pattern: re.Pattern[str], data: bytes) -> Iterator[_Span]:
    """Where a pattern over characters matches in UTF-8."""
    text, character, byte = data.decode(errors="surrogateescape"), 0, 0
    for match in pattern.finditer(text):
        start = byte + len(text[character : match.start()].encode(errors="surrogateescape"))
        character, byte = match.end(), start + len(match[0].encode(errors="surrogateescape"))
        yield start, byte


def _tokens(
    strings: np.ndarray, find: Callable[[bytes], Iterable[_Span]], offset_type: type
) -> Sequence[np.ndarray]:
    """The tokens, their starts and ends, and the splits between the strings."""
    texts = elements(strings)
    rows = [list(find(text)) for text in texts]
    tokens = (text[start:end] for text, row in zip(texts, rows) for start, end in row)
    spans: np.ndarray = np.array(list(itertools.chain.from_iterable(rows)), offset_type).reshape(
        -1, 2
    )
    return string_array(tokens), *spans.T, splits_of(list(map(len, rows)))


@host_kernel(
    "TFText>WhitespaceTokenizeWithOffsetsV2",
    gives=[_RAGGED_STRINGS, *[RAGGED_NUMBERS] * 3],
    outputs=("output_tokens", "output_row_splits", "output_start_offsets", "output_end_offsets"),
)
def split_at_spaces(strings: np.ndarray, spaces: np.ndarray) -> Sequence[np.ndarray]:
    """`spaces` is a bitmap that TensorFlow Text always builds from Unicode's White_Space."""

    def find(text: bytes) -> Iterator[_Span]:
        """Its words keep all but the last byte of a space that follows and takes several."""
        for start, end in byte_spans(_WORD, text):
            lead = text[end : end + 1]
            yield start, end + (lead >= b"\xc0") + (lead >= b"\xe0")

    tokens, starts, ends, splits = _tokens(strings, find, np.int32)
    return tokens, splits, starts, ends


@host_kernel(
    "RegexSplitWithOffsets",
    gives=[_RAGGED_STRINGS, *[RAGGED_NUMBERS] * 3],
    outputs=("tokens", "begin_offsets", "end_offsets", "row_splits"),
)
def split_at_pattern(
    strings: np.ndarray, delimiters: np.ndarray, kept: np.ndarray
) -> Sequence[np.ndarray]:
    """A delimiter is the pattern's first group, and is a token too if it matches `kept`."""
    search, keeper = compile_pattern(delimiters.item()).search, compile_pattern(kept.item())
    is_kept = functools.cache(lambda text: bool(kept.item() and keeper.fullmatch(text)))

    def find(text: bytes) -> Iterator[_Span]:
        # TensorFlow Text stops at a zero byte, and starts each search afresh, so `^` can match.
        text = text.partition(b"\0")[0]
        view, position = memoryview(text), 0
        while match := search(view[position:]):
            if not match.end():
                raise Error(f"the delimiter {delimiters.item()!r} matches the empty string")
            start, end = match.span(1)
            if start > 0:
                yield position, position + start
            if is_kept(text[position + start : position + end]):
                yield position + start, position + end
            position += match.end()
        if position < len(text):
            yield position, len(text)

    return _tokens(strings, find, np.int64)


def _round_robin(most: np.ndarray, *inputs: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Which values of each segment stay, and how many in each row, if the segments take turns."""
    values, splits = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    lengths = np.diff(np.stack(splits).astype(np.int64))
    budget = max(most.item(), 0)
    # Suppose that the shortest segments run out and the rest share alike. The best case is true.
    ordered = np.sort(lengths, 0)
    rounds = (
        (budget - (ordered.cumsum(0) - ordered)) // np.arange(len(lengths), 0, -1)[:, None]
    ).max(0)
    spare = budget - np.minimum(lengths, rounds).sum(0)
    is_longer = lengths > rounds
    kept = np.minimum(lengths, rounds) + (is_longer & (is_longer.cumsum(0) <= spare))
    masks = []
    for segment, bounds, counts in zip(values, splits, kept):
        rows = row_ids(bounds, len(segment))
        masks.append(np.arange(len(segment)) - bounds[rows] < counts[rows])
    return masks, kept


@kernel("TFText>RoundRobinTrim", outputs=("values[N]", "row_splits"))
def trim(context: Context, inputs: list[Unread], *, N: int, T: np.dtype) -> list[EdgeValue]:
    def apply(most: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        masks, kept = _round_robin(most, *arrays)
        splits = [splits_of(counts.tolist(), arrays[-1].dtype) for counts in kept]
        return [*(values[mask] for values, mask in zip(arrays, masks)), *splits]

    return defer(
        context.translator, apply, inputs, *[kind_of(T) | Gives.RAGGED] * N, *[RAGGED_NUMBERS] * N
    )


@kernel("TFText>RoundRobinGenerateMasks")
def trimming_masks(context: Context, inputs: list[Unread], *, N: int) -> list[EdgeValue]:
    def apply(*arrays: np.ndarray) -> Any:
        masks, _ = _round_robin(*arrays)
        return masks if N > 1 else masks[0]

    return defer(context.translator, apply, inputs, *[RAGGED_NUMBERS] * N)

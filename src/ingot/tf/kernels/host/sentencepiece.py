"""TensorFlow Text's SentencePiece ops, on the SentencePiece library."""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, kind_of, optional_module, string_array
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, require_within, rows_of, splits_of
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


@dataclass(frozen=True)
class Tokeniser:
    """A handle to a model, which the graph holds as an attribute."""

    model: bytes

    def __repr__(self) -> str:
        return f"Tokeniser({hashlib.blake2b(self.model, digest_size=16).hexdigest()})"

    @property
    def processor(self) -> Any:
        return _load(self.model)


@functools.lru_cache(maxsize=8)
def _load(model: bytes) -> Any:
    processor = optional_module("sentencepiece", "sentencepiece").SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, ValueError) as error:
        raise Error(f"the SentencePiece model is damaged: {error}") from None
    return processor


@kernel("SentencepieceOp")
def tokeniser(*, model: bytes = b"") -> Tokeniser:
    return Tokeniser(model)


@kernel("SentencepieceVocabSizeOp")
def vocabulary_size(handle: Tokeniser) -> Value:
    return hlo.constant(handle.processor.get_piece_size())


def _piece(processor: Any, number: int) -> bytes:
    return str(processor.id_to_piece(number)).encode()


@kernel("SentencepieceIdToStringOp")
def ids_to_pieces(context: Context, handle: Tokeniser, ids: Unread) -> list[EdgeValue]:
    processor = handle.processor

    def convert(ids: np.ndarray) -> np.ndarray:
        require_within(ids, processor.get_piece_size(), "the ids")
        return string_array((_piece(processor, number) for number in elements(ids)), ids.shape)

    return defer(context.translator, convert, [ids], Gives.STRINGS)


@kernel("SentencepieceStringToIdOp")
def pieces_to_ids(context: Context, handle: Tokeniser, pieces: Unread) -> list[EdgeValue]:
    processor = handle.processor

    def convert(pieces: np.ndarray) -> np.ndarray:
        return np.fromiter(map(processor.piece_to_id, elements(pieces)), np.int32).reshape(
            pieces.shape
        )

    return defer(context.translator, convert, [pieces], Gives.NUMBERS)


@kernel("SentencepieceTokenizeOp", outputs=("output_values", "output_splits"))
@kernel(
    "SentencepieceTokenizeWithOffsetsOp",
    outputs=("output_values", "output_splits", "output_offset_starts", "output_offset_limits"),
)
def tokenize(
    context: Context,
    handle: Tokeniser,
    inputs: list[Unread],
    *,
    out_type: np.dtype = _INT32,
    Tsplits: np.dtype = _INT64,
    return_nbest: bool = False,
) -> list[EdgeValue]:
    processor, count = handle.processor, 2 if context.op == "SentencepieceTokenizeOp" else 4
    messages = optional_module("sentencepiece.sentencepiece_pb2", "sentencepiece")

    def encode(text: bytes) -> list[tuple[int | bytes, int, int]]:
        """Each token, with its span. Only the library's message gives spans in bytes."""
        if count == 2 and not out_type.hasobject:
            return [(number, 0, 0) for number in processor.encode(text)]
        message = messages.SentencePieceText.FromString(processor.encode_as_serialized_proto(text))
        return [
            (x.piece.encode() if out_type.hasobject else x.id, x.begin, x.end)
            for x in message.pieces
        ]

    def mark(number: int) -> int | bytes:
        if number < 0:
            raise Error("the model has no piece for the start or the end of a sentence")
        return _piece(processor, number) if out_type.hasobject else number

    def apply(
        strings: np.ndarray,
        candidates: np.ndarray,
        alpha: np.ndarray,
        adds_start: np.ndarray,
        adds_end: np.ndarray,
        reverses: np.ndarray,
    ) -> Sequence[np.ndarray]:
        if return_nbest or not {*elements(candidates)} <= {0, 1}:
            raise UnsupportedError(
                "ingot gives the best segmentation only, so nbest_size must be 0 or 1"
            )
        rows = []
        for text in elements(strings):
            row = encode(text)
            row[:0] = [(mark(processor.bos_id()), 0, 0)] if adds_start else []
            row += [(mark(processor.eos_id()), 0, 0)] if adds_end else []
            rows.append(row[::-1] if reverses else row)
        tokens, *offsets = list(zip(*itertools.chain.from_iterable(rows))) or [()] * 3
        splits = splits_of(list(map(len, rows)), Tsplits)
        return (np.fromiter(tokens, out_type), splits, *np.array(offsets, np.int64))[:count]

    gives = kind_of(out_type) | Gives.RAGGED, *[RAGGED_NUMBERS] * (count - 1)
    return defer(context.translator, apply, inputs, *gives)


@kernel("SentencepieceDetokenizeOp")
def detokenize(context: Context, handle: Tokeniser, inputs: list[Unread]) -> list[EdgeValue]:
    processor = handle.processor

    def apply(
        tokens: np.ndarray,
        splits: np.ndarray,
        adds_start: np.ndarray,
        adds_end: np.ndarray,
        reverses: np.ndarray,
    ) -> np.ndarray:
        """The marks of the start and the end decode to nothing."""
        if tokens.dtype.hasobject:
            tokens = np.array([piece.decode(errors="replace") for piece in tokens], object)
        else:
            require_within(tokens, processor.get_piece_size(), "the ids")
        rows = (row[::-1] if reverses else row for row in rows_of(tokens, splits))
        return string_array(processor.decode(row).encode() if row else b"" for row in rows)

    return defer(context.translator, apply, inputs, Gives.STRINGS)

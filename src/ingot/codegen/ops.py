"""Ops that only this back end makes, when it lowers HLO."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ingot import hlo
from ingot.hlo import ArrayType, Computation, TupleType, Type, Value, Window, ops
from ingot.hlo.interpreter import value_of_size
from ingot.hlo.sizes import Size, ceil_divide, is_static

_COLUMNS_AT_ONCE = 4096
"""For more, BLAS would wake its threads, which then spin on the cores that LLVM needs."""


class Patches(Value):
    """What an unpadded window sees: its positions along each dimension, and then its taps."""

    name = "patches"
    operand: Value
    window: Window

    def infer(self) -> Type:
        shape = self.window.positions(self.operand.shape) + self.window.size
        return ArrayType(self.operand.dtype, shape)

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        seen = [tap for _, tap in self.window.taps(operands[0], 0)]
        return np.stack(seen, -1).reshape(self.shape)


class Words(Value):
    """The operand's own memory, read as wider elements. The last axis gets that much shorter."""

    name = "words"
    operand: Value
    to: hlo.DType

    def infer(self) -> Type:
        *rows, length = self.operand.shape
        return ArrayType(self.to, (*rows, length // (self.to.bits // self.operand.dtype.bits)))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(operands[0]).view(self.to.numpy)


class WordProducts(ops.Binary):
    """The sum of the products of the parts of two words. It has the type of the left word."""

    temporaries: ClassVar[int] = 0
    """The vector registers that adding it to a sum takes, beside those of its operands."""

    @property
    def part_dtypes(self) -> tuple[hlo.DType, hlo.DType]:
        raise NotImplementedError

    def infer(self) -> Type:
        return self.lhs.type

    def evaluate(self, *operands: np.ndarray) -> Any:
        left, right = (
            np.stack([words], -1).view(part.numpy)
            for words, part in zip(np.broadcast_arrays(*operands), self.part_dtypes)
        )
        return np.multiply(left, right, dtype=self.dtype.numpy).sum(-1, self.dtype.numpy)


class ByteProducts(WordProducts):
    """Each s32 holds four bytes."""

    name = "byte-products"
    is_left_unsigned: bool

    @property
    def part_dtypes(self) -> tuple[hlo.DType, hlo.DType]:
        return hlo.u8 if self.is_left_unsigned else hlo.s8, hlo.s8


class SmallByteProducts(ByteProducts):
    """Of unsigned bytes by signed ones, where each half of the words gives a sum that fits s16."""

    name, temporaries = "small-byte-products", 2


class ShortProducts(WordProducts):
    """The left s32 holds two s16, and the right s16 two bytes."""

    name, temporaries = "short-products", 1

    @property
    def part_dtypes(self) -> tuple[hlo.DType, hlo.DType]:
        return hlo.s16, hlo.s8


class PairProducts(WordProducts):
    """Each f32 holds two bf16."""

    name = "pair-products"

    @property
    def part_dtypes(self) -> tuple[hlo.DType, hlo.DType]:
        return hlo.bf16, hlo.bf16


class WideningProduct(ops.Binary):
    """Of the left operand by a narrower right one, which is converted in the sum's inner loop."""

    name = "widening-product"

    def infer(self) -> Type:
        return self.lhs.type

    def evaluate(self, *operands: np.ndarray) -> Any:
        return operands[0] * operands[1].astype(self.dtype.numpy)


class Blank(Value):
    """An array that holds nothing in particular, because it is overwritten before it is read."""

    name = "blank"
    result_type: ArrayType

    def infer(self) -> Type:
        return self.result_type

    def evaluate(self) -> np.ndarray:
        return np.zeros(self.shape)


class Mix(Value):
    """A small constant matrix applied along one axis. Emitters unroll it and skip its zeros."""

    name = "mix"
    operand: Value
    matrix: tuple[tuple[float, ...], ...]
    axis: int

    def infer(self) -> Type:
        before, after = self.operand.shape[: self.axis], self.operand.shape[self.axis + 1 :]
        return ArrayType(self.operand.dtype, (*before, len(self.matrix), *after))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        matrix, shape = np.array(self.matrix, self.dtype.numpy), self.operand.shape
        columns = operands[0].reshape(-1, shape[self.axis], int(np.prod(shape[self.axis + 1 :])))
        result = np.empty((len(columns), len(matrix), columns.shape[2]), matrix.dtype)
        for start in range(0, columns.shape[2], _COLUMNS_AT_ONCE):
            part = slice(start, start + _COLUMNS_AT_ONCE)
            np.matmul(matrix, columns[..., part], out=result[..., part])
        return result.reshape(self.shape)


class Cut(NamedTuple):
    """How an axis of `rows` rows is cut into bands of at most `height`."""

    axis: int
    rows: Size
    height: Size
    multiple: int = 1
    """Bands start at multiples of this."""

    @property
    def fewest_bands(self) -> Size:
        return ceil_divide(self.rows, self.height)


class Tiled(Value):
    """Results made a band at a time, so that what lies between the ops stays in the cache.

    For each cut, the body takes the s64 number of a band's first row and its count of rows. Then
    it takes the captures, and gives that band of each result. Where the body defines sizes, or the
    rows vary, it is *ragged*: it takes bands of any height up to the cut's. Otherwise there is one
    cut, and a last band that would overhang is moved back to end at the edge.
    """

    name, passes_on_sizes = "tiled", True
    captures: tuple[Value, ...]
    body: Computation
    cuts: tuple[Cut, ...]
    cycles: Size
    """An estimate of all the work, which decides whether threads share the bands."""

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.body,)

    @property
    def is_ragged(self) -> bool:
        return bool(self.body.defined_symbols) or not is_static(self.cuts[0].rows)

    def infer(self) -> Type:
        rows = {cut.axis: cut.rows for cut in self.cuts}
        return TupleType(
            tuple(
                ArrayType(x.dtype, tuple(rows.get(axis, n) for axis, n in enumerate(x.shape)))
                for x in self.body.root.operands
            )
        )

    def evaluate(self, *captures: np.ndarray) -> Any:
        results = [np.empty([*map(value_of_size, x.shape)], x.dtype.numpy) for x in self]
        for spans in itertools.product(*map(self._spans, self.cuts)):
            parts = {cut.axis: slice(at, at + n) for cut, (at, n) in zip(self.cuts, spans)}
            bands = hlo.interpret(self.body, *np.array(spans, np.int64).ravel(), *captures)
            for result, band in zip(results, bands):
                result[tuple(parts.get(axis, slice(None)) for axis in range(band.ndim))] = band
        return tuple(results)

    def _spans(self, cut: Cut) -> list[tuple[int, int]]:
        rows, height = value_of_size(cut.rows), value_of_size(cut.height)
        if self.is_ragged:
            return [(start, min(height, rows - start)) for start in range(0, rows, height)]
        return [(min(start, rows - height), height) for start in range(0, rows, height)]


PRODUCTS = (ops.Multiply, WideningProduct, WordProducts)
"""The ops that cost nothing more when they are summed."""

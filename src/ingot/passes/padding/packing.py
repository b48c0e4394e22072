"""Packs the real tokens of all sequences end to end, and writes ops for those rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingot import hlo
from ingot.hlo import Builder, Shape, Value, f32, ops, s32
from ingot.hlo.sizes import Size, hint, least, same, symbol
from ingot.lib.indexing import sums_before, true_positions
from ingot.passes.axis_labels import resized_attributes
from ingot.passes.invariance import Stored
from ingot.passes.padding.attention import Attention
from ingot.passes.padding.tokens import Tokens


class Packing:
    """A packed array keeps its rank. Of the axes that numbered the tokens, only the last is long."""

    def __init__(self, builder: Builder, tokens: Tokens, lengths: Value) -> None:
        self._builder, self._tokens, self._lengths = builder, tokens, lengths
        self._starts = sums_before(lengths)
        self._positions = hlo.iota(s32, (tokens.batch, tokens.length), 1)
        places, count = true_positions((self._positions < lengths[:, None]).reshape([tokens.count]))
        self._count = self._size("real_tokens", count, tokens.count)
        self._places = hlo.slice_axis(places, 0, 0, self._count)
        """The number of each real token among all."""

    def pack(self, x: Value) -> Value:
        if self._tokens.is_uniform(x):
            return x.replace(sizes=self._shape_of(x))
        rows = x.reshape((self._tokens.count, *self._tokens.features_of(x)))
        return hlo.take(rows, self._places).reshape(self._shape_of(x))

    def unpack(self, x: Value, like: Value) -> Value:
        """Padding repeats its sequence's last row, and so keeps within that array's bound."""
        rows = x.reshape((self._count, *self._tokens.features_of(like)))
        positions = hlo.minimum(self._positions, self._lengths[:, None] - 1)
        return hlo.take(rows, self._starts[:, None] + positions).reshape(like.shape)

    def row_wise(self, op: Value, operands: Sequence[Value]) -> Value:
        """`op` on packed rows."""
        shape, rank = self._shape_of(op), self._tokens.rank_in(op)
        if isinstance(op, ops.Slice):
            return op.with_operands(operands, limits=shape[:rank] + op.limits[rank:])
        return op.with_operands(operands, **resized_attributes(op, shape))

    def attend(self, op: Attention, operands: Sequence[Value], is_packed: bool) -> Value:
        """Keys and values are packed. The queries and the result are too, or else neither is."""
        queries, keys, values, *masks = operands
        batch, rows, heads, features = op.shape

        def one_head(number: Value, results: Value) -> Value:
            # Heads are outermost, so that equal runs of iterations hold equal work.
            head, sequence = number / batch, number % batch
            start, most = self._starts[sequence], least(self._tokens.length, self._count)
            length = self._size("real_length", self._lengths[sequence], most)

            def matrix(x: Value, corner: Sequence[hlo.Operand], count: Size) -> Value:
                part = hlo.dynamic_slice(x, [*corner, head, 0], (1, count, 1, x.shape[3]))
                return part.reshape((count, x.shape[3]))

            def mask(x: Value) -> Value:
                sizes = [1 if same(n, 1) else m for n, m in zip(x.shape[2:], (count, length))]
                return hlo.dynamic_slice(x, (sequence, head, 0, 0), (1, 1, *sizes)).reshape(sizes)

            count, corner = (length, (0, start)) if is_packed else (rows, (sequence, 0))
            real = (matrix(x, (0, start), length) for x in (keys, values))
            result = op.of_one_head(matrix(queries, corner, count), *real, map(mask, masks))
            result = hlo.pad_axis(result, 0, 0, 0, rows - count)
            return hlo.dynamic_update_axis(results, result[None], 0, number)

        blank = hlo.full((heads * batch, rows, features), 0, f32)
        (results,) = self._builder.for_loop(0, heads * batch, one_head, [blank])
        results = results.reshape((heads, batch * rows, features))
        results = hlo.take(results, self._places, 1) if is_packed else results
        # The layer that follows would otherwise look up each row again for every panel of weights.
        results = Stored(hlo.transpose(results, (1, 0, 2)))
        return results.reshape(self._shape_of(op) if is_packed else op.shape)

    def _size(self, name: str, count: Value, most: Size) -> Size:
        size = symbol(name, 1, most, math.ceil(hint(most) * 0.75))
        self._builder.keep(ops.DefineSize(count, size))
        return size

    def _shape_of(self, x: Value) -> Shape:
        return (*[1] * (self._tokens.rank_in(x) - 1), self._count, *self._tokens.features_of(x))

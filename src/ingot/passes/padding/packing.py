"""Packs the real tokens of all sequences end to end, and writes ops for those rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Builder, Shape, Value, f32, ops, s32, s64
from ingot.hlo.sizes import Size, hint, least, same, symbol
from ingot.lib.indexing import sums_before, true_positions
from ingot.passes.axis_labels import resized_attributes
from ingot.passes.invariance import Stored
from ingot.passes.padding.attention import Attention
from ingot.passes.padding.masks import worked_out
from ingot.passes.padding.scores import largest_norm
from ingot.passes.padding.tokens import Tokens


class Attended(NamedTuple):
    context: Value
    query_norms: Value
    """For each head, a bound on the 2-norms of its real queries."""
    key_norms: Value


class Packing:
    """A packed array keeps its rank. Its tokens all lie along the last of their axes."""

    def __init__(self, builder: Builder, tokens: Tokens, lengths: Value) -> None:
        self._builder, self._tokens, self._lengths = builder, tokens, lengths
        self._starts = sums_before(lengths)
        self._positions = hlo.iota(s32, (tokens.batch, tokens.length), 1)
        places, count = true_positions((self._positions < lengths[:, None]).reshape([tokens.total]))
        self._count = self._size("real_tokens", count, tokens.total)
        self._places = hlo.slice_axis(places, 0, 0, self._count)
        """The number of each real token among all."""

    def pack(self, x: Value) -> Value:
        if self._tokens.is_uniform(x):
            return x.replace(sizes=self._shape_of(x))
        rows = x.reshape((self._tokens.total, *self._tokens.features_of(x)))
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

    def attend(self, op: Attention, operands: Sequence[Value], is_packed: bool) -> Attended:
        """Keys and values are packed. The queries and the result are too, or else neither is."""
        queries, keys, values, *masks = operands
        batch, rows, heads, features = op.shape

        def one_head(number: Value, *results: Value) -> list[Value]:
            # Heads are outermost, so that equal runs of iterations hold equal work.
            head, sequence = number / batch, number % batch
            start, most = self._starts[sequence], least(self._tokens.length, self._count)
            length = self._size("real_length", self._lengths[sequence], most)

            def matrix(x: Value, corner: Sequence[hlo.Operand], count: Size) -> Value:
                part = hlo.dynamic_slice(x, [*corner, head, 0], (1, count, 1, x.shape[3]))
                return part.reshape((count, x.shape[3]))

            def part_of(mask: Value) -> Value:
                sizes = [1 if same(n, 1) else m for n, m in zip(mask.shape[2:], (count, length))]
                return hlo.dynamic_slice(mask, (sequence, head, 0, 0), (1, 1, *sizes)).reshape(
                    sizes
                )

            count, corner = (length, (0, start)) if is_packed else (rows, (sequence, 0))
            q = matrix(queries, corner, count)
            k, v = (matrix(x, (0, start), length) for x in (keys, values))
            parts = (worked_out(x, part_of) for x in masks)
            context = hlo.pad_axis(op.of_one_head(q, k, v, parts), 0, 0, 0, rows - count)
            made = context, largest_norm(q), largest_norm(k)
            return [hlo.dynamic_update_axis(x, y[None], 0, number) for x, y in zip(results, made)]

        blanks = [hlo.full((heads * batch, *x), 0, f32) for x in [(rows, features), (), ()]]
        context, *norms = self._builder.for_loop(
            hlo.constant(0, s64), heads * batch, one_head, blanks
        )
        context = context.reshape((heads, batch * rows, features))
        context = hlo.take(context, self._places, 1) if is_packed else context
        # The layer that follows would otherwise look up each row again for every panel of weights.
        context = Stored(hlo.transpose(context, (1, 0, 2)))
        return Attended(
            context.reshape(self._shape_of(op) if is_packed else op.shape),
            *(hlo.reduce_max(x.reshape((heads, batch)), 1) for x in norms),
        )

    def _size(self, name: str, count: Value, most: Size) -> Size:
        size = symbol(name, 1, most, math.ceil(hint(most) * 0.75))
        self._builder.keep(ops.DefineSize(count, size))
        return size

    def _shape_of(self, x: Value) -> Shape:
        return (*[1] * (self._tokens.rank_in(x) - 1), self._count, *self._tokens.features_of(x))

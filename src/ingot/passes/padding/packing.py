"""Packs the real tokens of all sequences end to end, and writes ops for those rows alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Builder, Shape, Value, f32, ops, s32
from ingot.hlo.sizes import Size, hint, least, symbol
from ingot.lib.indexing import sums_before, true_positions
from ingot.passes.axis_labels import resized_attributes
from ingot.passes.invariance import Stored
from ingot.passes.padding.attention import Attention
from ingot.passes.padding.named_axes import Named
from ingot.passes.padding.scores import largest_norm
from ingot.passes.padding.tokens import Tokens


_DEEPEST_MASK = 8


class Attended(NamedTuple):
    context: Value
    query_norms: Value
    """For each head, a bound on the 2-norms of its real queries."""
    key_norms: Value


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

            count, corner = (length, (0, start)) if is_packed else (rows, (sequence, 0))
            q = matrix(queries, corner, count)
            k, v = (matrix(x, (0, start), length) for x in (keys, values))
            named = (Named.of(x, dict(enumerate("bhqk"))).source() for x in masks)
            parts = (_part_of_mask(x, (sequence, head), (count, length)) for x in named)
            context = hlo.pad_axis(op.of_one_head(q, k, v, parts), 0, 0, 0, rows - count)
            made = context, largest_norm(q), largest_norm(k)
            return [hlo.dynamic_update_axis(x, y[None], 0, number) for x, y in zip(results, made)]

        blanks = [hlo.full((heads * batch, *x), 0, f32) for x in [(rows, features), (), ()]]
        context, *norms = self._builder.for_loop(0, heads * batch, one_head, blanks)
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


def _part_of_mask(
    mask: Named, corner: tuple[Value, Value], shape: Shape, depth: int = _DEEPEST_MASK
) -> Value:
    """For one sequence and head. A square is worked out anew, so that it need not be stored."""
    match op := mask.value if depth and {*"qk"} <= {*mask.names} else None:
        case ops.Elementwise():
            parts = (_part_of_mask(x, corner, shape, depth - 1) for x in mask.operands())
            return op.with_operands(parts)
        case ops.Iota() if (name := mask.axes.get(op.iota_dimension)) in ("q", "k"):
            return hlo.iota(op.dtype, shape, "qk".index(name))
    sizes = [size if name in mask.names else 1 for name, size in zip("qk", shape)]
    part = hlo.dynamic_slice(mask.arranged("bhqk"), (*corner, 0, 0), (1, 1, *sizes))
    return hlo.broadcast_to(part.reshape(sizes), shape)

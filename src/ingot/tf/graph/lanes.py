"""The body of a loop over a block's lanes, in which a value stands for one in each lane."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import MOST, Size, Symbol, bound_of, hint, same, substitute, symbols_in
from ingot.tf.graph.builder import NodeBuilder
from ingot.tf.graph.evaluator import LARGEST_BOUNDED_BYTES, decline_unless
from ingot.tf.graph.folding import LONGEST_SHAPE, Folder


class Lanes:
    """It is made first in the body's trace, whose one parameter is `lane`."""

    def __init__(self, builder: NodeBuilder, folder: Folder, lane: Value, count: int) -> None:
        self.builder, self.folder, self.lane, self.count = builder, folder, lane, count
        self.start = builder.traces[-1]
        self.number = builder.size_of(lane, count - 1)
        """The lane as a size."""
        self.of_data: set[Value | Symbol] = set()
        self.of_lane: set[Value | Symbol] = {lane}
        self.elements = 0
        """The most elements that a lane counts, sorts, or carries in a loop of its own."""

    def is_outer(self, op: Value) -> bool:
        return op.serial < self.start

    def most(self, size: Size) -> Size:
        """A bound for all the lanes."""
        return self.builder.bound_in_scope(size, self.start)

    def least(self, size: Size) -> Size:
        outer = frozenset(x for x in symbols_in([size]) if same(self.most(x.size), x.size))
        return bound_of(size, outer, is_upper=False)

    def constant(self, table: np.ndarray) -> Value:
        """The lane's row. Integers in even steps become sizes, which kernels can reason about."""
        if table.dtype not in (np.int32, np.int64) or table[0].size > LONGEST_SHAPE:
            return hlo.constant(table)[self.lane]
        elements = [self._integer(column) for column in table.reshape(self.count, -1).T]
        return hlo.stack(elements).reshape(table.shape[1:])

    def _integer(self, column: np.ndarray) -> Value:
        first, second, *_ = numbers = column.tolist()
        is_even = numbers == [first + (second - first) * lane for lane in range(self.count)]
        if is_even and (first == second or max(map(abs, numbers)) <= MOST):
            return hlo.constant(first + (second - first) * self.number, column.dtype)
        return hlo.constant(column)[self.lane]

    def find_dependences(self, results: Sequence[Value]) -> None:
        """Note what depends on data and on the lane, and decline if the loop would do harm."""
        effects = self.builder.effects
        for op in hlo.post_order([*effects, *results], self.is_outer):
            if not self.is_outer(op):
                for found in self.of_data, self.of_lane:
                    if not found.isdisjoint([*op.operands, *op.symbols]):
                        found.update([op, op.defines] if op.defines else [op])
                if op is not effects[0]:  # That one defines the lane's number.
                    self._examine(op)
            elif self.folder.sizes(op) is None:
                self.of_data.add(op)
        decline_unless(self.elements)

    def _examine(self, op: Value) -> None:
        """A lane on its own would settle what depends on no data, and share what all lanes have."""
        if isinstance(op, ops.DefineSize | ops.While):
            decline_unless(op in self.of_data and op in self.of_lane)
            sizes = [x.size for x in op.state] if isinstance(op, ops.While) else [op.expression]
            self._go_through(sizes)
        elif isinstance(op, ops.Sort | ops.TopK) and op in self.of_data and op in self.of_lane:
            self._go_through([x.size for x in op.operands])
        elif isinstance(op, ops.Conditional):
            decline_unless(op.selector in self.of_data)
        elif isinstance(op.type, ArrayType):
            decline_unless(symbols_in([self.number]).isdisjoint(symbols_in(op.shape)))
            decline_unless(hint(self.most(op.type.nbytes)) <= LARGEST_BOUNDED_BYTES)
            if op in self.of_data and (operand := _best_constant(op)) in self.of_lane:
                decline_unless(operand in self.of_data)

    def _go_through(self, sizes: Sequence[Size]) -> None:
        self.elements = max([self.elements, *(hint(self.most(size)) for size in sizes)])

    def in_each(self, value: Value) -> list[Value]:
        """Make a value that depends on no data again for each lane, where it is a constant."""
        cone = hlo.post_order([value], self.is_outer)
        cone = [op for op in cone if not self.is_outer(op) and op is not self.lane]

        def in_lane(lane: int) -> Value:
            numbers = dict.fromkeys(symbols_in([self.number]), lane)
            new = {self.lane: hlo.constant(lane)}
            for op in cone:
                operands = [new.get(x, x) for x in op.operands]
                new[op] = op.with_sizes(lambda size: substitute(size, numbers), operands)
            return new.get(value, value)

        return [*map(in_lane, range(self.count))]


def _best_constant(op: Value) -> Value | None:
    """The operand, if any, that makes an op much quicker by being a constant."""
    is_division = isinstance(op, ops.Divide | ops.Remainder) and op.dtype.is_integer
    if not is_division and not isinstance(op, ops.Power):
        return None
    operand = op.operands[1]
    while isinstance(operand, ops.Broadcast):
        operand = operand.operand
    return operand

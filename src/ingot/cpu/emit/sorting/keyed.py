"""Moves a row of a sort's inputs into records, and sorted records into its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ingot.codegen.index import ZERO, Index, Lane, Position
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.frame import Task
from ingot.cpu.emit.rows import in_vectors, index_of
from ingot.cpu.emit.sorting.keys import KeyOrder
from ingot.cpu.emit.sorting.records import RecordFormat, Records
from ingot.hlo import Value, ops, pred, with_item


@dataclass(frozen=True)
class KeyedRow:
    task: Task
    order: KeyOrder
    inputs: Sequence[Value]
    axis: int
    row: Position

    @property
    def length(self) -> int:
        return self.inputs[0].shape[self.axis]

    def scratch(self, layout: RecordFormat) -> Records:
        return Records(layout, self.task.arena.take(layout.nbytes)())

    def elements(self, index: Index, lanes: int) -> list[Register]:
        at, code = with_item(self.row, self.axis, index), self.task.code
        return [code.splat(self.task.values.element(x, at), lanes) for x in self.inputs]

    def ranks(self, index: Index, lanes: int = 1) -> Register:
        return self.order.rank(self.elements(index, lanes))

    def read(self, records: Records, count: int, first: Index = ZERO) -> None:
        """Make records of `count` elements, each at its own place, and fill up the last block."""
        code, indices, layout = self.task.code, self.task.values.indices, records.layout

        def read_vector(start: Index, lane: Lane) -> None:
            index = first + start + Index.of(lane)
            record = self.order.record(self.ranks(index, lane.width), indices.value(index))
            # A load that spans two recent stores would stall, so a whole vector is stored.
            if lane.count < layout.lanes or lane.guard:
                is_real = code.vector([n < lane.count for n in range(layout.lanes)], pred)
                is_real = indices.holds(lane.guard) if lane.guard else is_real
                record = [
                    code.select(is_real, code.resize(x, layout.lanes), layout.greatest)
                    for x in record
                ]
            records.after(indices.value(first + start)).store(record)

        in_vectors(code, count, layout.lanes, read_vector)
        if count % layout.block:
            records.after(indices.value(first + (count + -count % layout.lanes))).fill_block()

    def sort_all(self) -> Records:
        layout = self.order.layout(self.task.code.target, self.length)
        records = self.scratch(layout)
        self.read(records, self.length)
        return records.sorted(self.scratch(layout), layout.whole_blocks(self.length))

    def write(
        self, records: Records, outputs: Sequence[Value], count: int, first: Index = ZERO
    ) -> None:
        """Store `count` elements of each output. One beyond the inputs gets the places."""
        code, values, order = self.task.code, self.task.values, self.order
        fetched = {
            output: x
            for number, (output, x) in enumerate(zip(outputs, self.inputs))
            if not order.is_in_rank(number) and not self._counts_places(x)
        }

        def write_vector(start: Index, lane: Lane) -> None:
            record = records.after(values.indices.value(first + start)).load(lane.width)
            at = with_item(self.row, self.axis, first + start + Index.of(lane))
            for number, output in enumerate(outputs):
                if output in fetched:
                    place = index_of(order.place_in(record), self.length)
                    element = values.element(fetched[output], with_item(self.row, self.axis, place))
                elif order.is_in_rank(number):
                    element = order.element(order.rank_in(record))
                else:
                    element = code.convert(order.place_in(record), output.dtype)
                values.store(output, [(at, element)])

        in_vectors(code, count, 1 if fetched else records.layout.lanes, write_vector)

    def _counts_places(self, x: Value) -> bool:
        return isinstance(x, ops.Iota) and x.iota_dimension == self.axis and x.dtype.is_integer

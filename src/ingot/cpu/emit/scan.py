"""Writes a cumulative op, which HLO states as a window as long as its axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ingot.codegen.index import Index, Lane, Position, reshaped
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.expression import apply
from ingot.cpu.emit.frame import Frame, Task
from ingot.cpu.emit.rows import each_row, in_vectors, index_of, widest_lanes
from ingot.cpu.lowering.reduction import scan_axis
from ingot.cpu.plan.threads import task_count
from ingot.hlo import ops, pred, with_item
from ingot.hlo.sizes import hint, least, scaled

_CYCLES_PER_ELEMENT = 0.3
_SHORTEST_STRIP = 1024
"""Threads may share the columns of a scan, in strips that are long enough to prefetch."""


def emit_scan(frame: Frame, kernel: Kernel) -> None:
    op = kernel.op
    assert isinstance(op, ops.ReduceWindow)
    if not op.inputs[0].size:
        return
    axis, is_reversed = scan_axis(op) or (0, False)
    shape, size = op.inputs[0].shape, op.inputs[0].size
    cycles = scaled(_CYCLES_PER_ELEMENT * hint(size), size)
    rows, columns = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    tasks, strips = task_count(cycles, frame.threads, frame.unit.planner.target.costs), 1
    while hint(rows) * strips < min(hint(tasks), frame.threads) and columns % (2 * strips) == 0:
        if hint(columns) < 2 * strips * _SHORTEST_STRIP:
            break
        strips *= 2
    tasks, folded = least(tasks, rows * strips), (rows, shape[axis], strips, columns // strips)

    def write(task: Task) -> None:
        scan = _Scan(task, kernel, op, folded, is_reversed)
        with each_row(task, folded[:-1], 1, tasks) as row:
            (scan.along_a_row if columns == 1 else scan.down_columns)(row)

    with frame.code.unless_empty(*shape):
        frame.launch(kernel, write, cycles, tasks)


@dataclass
class _Scan:
    task: Task
    kernel: Kernel
    op: ops.ReduceWindow
    folded: tuple[int, int, int, int]
    """The shape as rows, steps, strips and columns."""
    is_reversed: bool

    def _position(self, row: Position, step: Index, column: Index) -> Position:
        return reshaped((*with_item(row, 1, step), column), self.folded, self.op.inputs[0].shape)

    def _load(self, at: Position, lanes: int) -> list[Register]:
        code, values = self.task.code, self.task.values
        return [code.splat(values.element(x, at), lanes) for x in self.op.inputs]

    def _store(self, at: Position, results: Sequence[Register]) -> None:
        for output, result in zip(self.kernel.outputs, results):
            self.task.values.store(output, [(at, result)])

    def _initial(self, lanes: int) -> list[Register]:
        code, values = self.task.code, self.task.values
        return [code.splat(values.element(x, ()), lanes) for x in self.op.initial]

    def _combine(self, earlier: Sequence[Register], later: Sequence[Register]) -> list[Register]:
        code = self.task.code
        operands = [*later, *earlier] if self.is_reversed else [*earlier, *later]
        return [code.splat(x, later[0].lanes) for x in apply(code, self.op.to_apply, operands)]

    def _prefixes(self, vectors: list[Register]) -> list[Register]:
        """Scan within vectors, as Sklansky does: each second half takes in its first half's total.

        Unlike shifting and adding, this keeps a rounded sum of positive terms from ever falling.
        """
        code, lanes = self.task.code, range(vectors[0].lanes)
        for half in (1 << level for level in range(len(lanes).bit_length() - 1)):
            ends = [lane - lane % (2 * half) + half - 1 for lane in lanes]
            joined = self._combine([code.shuffle(x, ends) for x in vectors], vectors)
            is_second = code.vector([bool(lane & half) for lane in lanes], pred)
            vectors = [code.select(is_second, new, old) for new, old in zip(joined, vectors)]
        return vectors

    def along_a_row(self, row: Position) -> None:
        code, length = self.task.code, self.folded[1]

        def scan_vector(done: Index, lane: Lane, *totals: Register) -> list[Register]:
            step, is_turned = done + Index.of(lane), self.is_reversed and not lane.guard
            if self.is_reversed:
                step = (
                    length - lane.count - done + Index.of(lane) if is_turned else length - 1 - step
                )
            at = self._position(row, step, Index.of(0))
            order = [(lane.count - 1 - n) % lane.width for n in range(lane.width)]

            def turned(vectors: Sequence[Register]) -> list[Register]:
                return [code.shuffle(x, order) if is_turned else x for x in vectors]

            prefixes = self._prefixes(turned(self._load(at, lane.width)))
            before = [code.resize(x, lane.width) for x in totals]
            self._store(at, turned(self._combine(before, prefixes)))
            last = [lane.width - 1] * lane.width
            return self._combine(before, [code.shuffle(x, last) for x in prefixes])

        width = widest_lanes(code, self.op.inputs)
        in_vectors(code, length, width, scan_vector, self._initial(width))

    def down_columns(self, row: Position) -> None:
        """Pass over memory in order, with every column's running total in scratch memory."""
        code, (_, length, _, columns) = self.task.code, self.folded
        width, inputs = widest_lanes(code, self.op.inputs), self.op.inputs
        buffers = [self.task.arena.take((columns + width) * x.dtype.itemsize)() for x in inputs]

        def addresses(start: Index) -> list[Register]:
            count = self.task.values.indices.value(start)
            return [code.offset(buffer, count, x.dtype) for buffer, x in zip(buffers, inputs)]

        def keep(start: Index, totals: Sequence[Register]) -> None:
            for address, total in zip(addresses(start), totals):
                code.store(address, total)

        def advance(start: Index, lane: Lane) -> None:
            at = self._position(row, step, start + Index.of(lane))
            totals = [code.load(p, x.dtype, lane.width) for p, x in zip(addresses(start), inputs)]
            totals = self._combine(totals, self._load(at, lane.width))
            keep(start, totals)
            self._store(at, totals)

        in_vectors(code, columns, width, lambda start, lane: keep(start, self._initial(lane.width)))
        with code.loop(length) as (iteration, _):
            step = index_of(iteration, length)
            step = length - 1 - step if self.is_reversed else step
            in_vectors(code, columns, width, advance)

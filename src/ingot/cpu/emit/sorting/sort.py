"""Writes a stable sort. Orders by one key run on vectors, and threads share rows or a long row."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ingot.codegen.index import ZERO, Index
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.frame import Frame, Task
from ingot.cpu.emit.memory import Array
from ingot.cpu.emit.rows import each_row, index_of
from ingot.cpu.emit.sorting.comparing import sort_by_comparing
from ingot.cpu.emit.sorting.keyed import KeyedRow
from ingot.cpu.emit.sorting.keys import KeyOrder
from ingot.cpu.emit.sorting.records import Records
from ingot.cpu.plan.threads import task_count
from ingot.hlo import ArrayType, ops, u8, with_item
from ingot.hlo.sizes import at_most, hint, is_static, least, scaled

_CYCLES_PER_COMPARISON = 8
_SHORTEST_PART = 4096
_MOST_PLACES = 1 << 32
"""A record has room for no greater place."""


def sorting_cycles(count: int) -> float:
    """About what it takes to sort so many records on vectors."""
    return hint(count) * math.log2(hint(count) + 1)


def emit_sort(frame: Frame, kernel: Kernel) -> None:
    op = kernel.op
    assert isinstance(op, ops.Sort)
    shape, size = op.inputs[0].shape, op.inputs[0].size
    if not size:
        return
    length = shape[op.dimension]
    rows = math.prod(with_item(shape, op.dimension, 1))
    order = KeyOrder.of(op.to_apply) if at_most(length + 1, _MOST_PLACES) else None
    row_cycles = sorting_cycles(length) * (1 if order else _CYCLES_PER_COMPARISON)
    cycles = scaled(hint(rows) * row_cycles, size)
    parts = min(frame.threads, length // _SHORTEST_PART) if is_static(length) else 1
    if order and rows == 1 and parts > 1:
        _sort_in_parts(frame, kernel, op, order, parts)
        return
    tasks = least(task_count(cycles, frame.threads, frame.unit.planner.target.costs), rows)

    def write(task: Task) -> None:
        with each_row(task, shape, op.dimension, tasks) as row:
            if order:
                keyed = KeyedRow(task, order, op.inputs, op.dimension, row)
                keyed.write(keyed.sort_all(), kernel.outputs, length)
            else:
                sort_by_comparing(task, op, kernel.outputs, row)

    with frame.code.unless_empty(*shape):
        frame.launch(kernel, write, cycles, tasks)


def _sort_in_parts(frame: Frame, kernel: Kernel, op: ops.Sort, order: KeyOrder, parts: int) -> None:
    """Sort the parts of one long row side by side, and then merge them pair by pair."""
    length = op.inputs[0].size
    layout = order.layout(frame.code.target, length)
    share = layout.whole_blocks(-(-length // parts))
    parts = -(-length // share)
    share_of_last, total = length - share * (parts - 1), layout.whole_blocks(length)
    # Both arrays are in one, since tasks find their memory by the values that it holds.
    shared = ops.Parameter(0, ArrayType(u8, (2, layout.nbytes)))

    def array(task: Task, side: int) -> Records:
        return Records(layout, task.values.address(shared, (Index.of(side % 2), ZERO)))

    def for_part(task: Task, write: Callable[[KeyedRow, int, Index], None]) -> None:
        keyed = KeyedRow(task, order, op.inputs, op.dimension, (ZERO,) * op.inputs[0].rank)
        assert task.number is not None
        with task.code.when(task.number < parts - 1):
            write(keyed, share, index_of(task.number, parts - 1) * share)
        with task.code.when(task.number.eq(parts - 1)):
            write(keyed, share_of_last, Index.of(length - share_of_last))

    def span(task: Task, size: int) -> tuple[Register | int, Register | int]:
        if task.number is None:
            return 0, total
        return task.number * size, task.code.minimum(total - task.number * size, size)

    def sort_part(task: Task) -> None:
        for_part(task, lambda keyed, *span: keyed.read(array(task, 0), *span))
        first, count = span(task, share)
        array(task, 0).after(first).sorted(array(task, 1).after(first), count, longest=share)

    def merge_pair(run: int, side: int, task: Task) -> None:
        first, count = span(task, 2 * run)
        array(task, side).after(first).merge_runs(array(task, side + 1).after(first), count, run)

    def write_part(task: Task) -> None:
        records = array(task, side)
        for_part(task, lambda keyed, *span: keyed.write(records, kernel.outputs, *span))

    with frame.arena.released_after():
        memory = Array(frame.arena.take(shared.size)(), shared.array_type, (layout.nbytes, 1))
        arrays = frame.arrays_of(kernel) | {shared: memory}

        def launch(phase: Callable[[Task], None], cycles: float, tasks: int) -> None:
            frame.run_tasks(arrays, kernel, phase, cycles, tasks, key=(kernel, phase))

        launch(sort_part, sorting_cycles(length), parts)
        run, side = share, (share // layout.block - 1).bit_length()
        while run < total:
            launch(partial(merge_pair, run, side), length, -(-total // (2 * run)))
            run, side = 2 * run, side + 1
        launch(write_part, length, parts)

"""The stable sort for any comparator: a bottom-up merge sort that moves one element at a time."""

from __future__ import annotations

from collections.abc import Sequence

from ingot.codegen.index import Position
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.expression import apply
from ingot.cpu.emit.frame import Task
from ingot.cpu.emit.rows import index_of
from ingot.hlo import Value, ops, s64, with_item


def sort_by_comparing(task: Task, op: ops.Sort, outputs: Sequence[Value], row: Position) -> None:
    code, values, count = task.code, task.values, len(op.inputs)
    length = op.inputs[0].shape[op.dimension]
    buffers = [task.arena.take(length * x.dtype.itemsize)() for x in op.inputs * 2]
    with code.loop(length) as (at, _):
        position = with_item(row, op.dimension, index_of(at, length))
        _write(buffers[:count], at, [values.element(x, position) for x in op.inputs])
    with code.repeat([code.constant(1, s64), *buffers]) as level:
        run, *pointers = level
        _merge_runs(code, op, run, pointers[:count], pointers[count:])
        level.update([run * 2, *pointers[count:], *pointers[:count]])
        level.repeat_if(run * 2 < length)
    with code.loop(length) as (at, _):
        for output, x in zip(outputs, _read(op, level.values[1:], at)):
            values.store(output, [(with_item(row, op.dimension, index_of(at, length)), x)])


def _read(op: ops.Sort, pointers: Sequence[Register], at: Register) -> list[Register]:
    code = at.code
    return [code.load(code.offset(p, at, x.dtype), x.dtype) for p, x in zip(pointers, op.inputs)]


def _write(pointers: Sequence[Register], at: Register, elements: Sequence[Register]) -> None:
    for pointer, x in zip(pointers, elements):
        at.code.store(at.code.offset(pointer, at, x.dtype), x)


def _merge_runs(
    code: Code, op: ops.Sort, run: Register, source: Sequence[Register], target: Sequence[Register]
) -> None:
    length = op.inputs[0].shape[op.dimension]
    with code.loop((run * 2 + (length - 1)) / (run * 2)) as (pair, _):
        first = pair * run * 2
        middle, stop = code.minimum(first + run, length), code.minimum(first + run * 2, length)
        with code.loop(stop, [first, middle], first) as (at, heads):
            left, right = heads
            a, b = (_read(op, source, code.minimum(head, length - 1)) for head in heads)
            (is_before,) = apply(code, op.to_apply, [x for pair in zip(b, a) for x in pair])
            takes_right = (left >= middle) | ((right < stop) & is_before)
            _write(target, at, [code.select(takes_right, y, x) for x, y in zip(a, b)])
            moved = code.convert(takes_right, s64)
            heads.update([left + 1 - moved, right + moved])

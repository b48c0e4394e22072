"""Writes a tiled region: each task runs the body on its bands, in its thread's own scratch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from ingot.codegen.kernels.buffers import strides_within
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.codegen.ops import Cut, Tiled
from ingot.cpu.emit.control import Emit, return_if_cancelled
from ingot.cpu.emit.frame import Frame, Task, pointers_to
from ingot.cpu.emit.indices import divided
from ingot.cpu.emit.launch import copy
from ingot.cpu.emit.memory import Array
from ingot.hlo import ArrayType, s64, with_item
from ingot.hlo.sizes import Size, ceil_divide, least
from ingot.passes.loops import can_fail

_Span = tuple[Register, Register]
"""A band's first row, and its count of rows."""
_Body = Callable[[Sequence[_Span], Sequence[Register]], None]
"""Writes the body, given the band along each cut and where to put each result."""

_BANDS_TO_EVEN_OUT = 4
"""With this many for each thread, it matters little whether they divide evenly."""


def emit_tiled(emit: Emit, frame: Frame, kernel: Kernel) -> None:
    op, unit = kernel.op, frame.unit
    assert isinstance(op, Tiled)
    (plan,), tasks = frame.plan.steps[kernel].callees, frame.plan.steps[kernel].tasks

    def write(task: Task) -> None:
        code = task.code
        status = task.status() if unit.is_timed or can_fail(op) else code.null
        inner = Frame(unit, code, task.arena, code.null, status, 1, plan)
        slots = [code.allocate(8) for _ in range(2 * len(op.cuts))]
        parameters = pointers_to([*slots, *map(task.values.start_of, op.captures)])

        def body(spans: Sequence[_Span], places: Sequence[Register]) -> None:
            for slot, number in zip(slots, (x for span in spans for x in span)):
                code.store(slot, number)
            emit(inner, parameters, pointers_to(places), {})

        outputs = [task.values.arrays[output] for output in kernel.outputs]
        if op.is_ragged:
            _write_ragged(task, op.cuts, outputs, body, tasks, least(tasks, frame.threads))
        else:
            _write_even(task, op.cuts[0], outputs, body, tasks, inner)

    frame.launch(kernel, write, op.cycles if op.is_ragged else 0, tasks)
    if can_fail(op) and frame.thread_areas:
        return_if_cancelled(frame)


def _own_share(task: Task, bands: Register, tasks: Size) -> tuple[Register | int, Register]:
    if task.number is None:
        return 0, bands
    first, stop = (divided(n * bands, tasks)[0] for n in (task.number, task.number + 1))
    return first, stop


def _write_even(
    task: Task, cut: Cut, outputs: Sequence[Array], body: _Body, tasks: int, frame: Frame
) -> None:
    """A last band that overlaps its neighbour is made in scratch, and its own rows are copied."""
    code, (axis, rows, height, _), overlap = task.code, cut, -cut.rows % cut.height
    spares = [
        task.arena.take(_rows(x, axis, 0, height).extent * x.type.dtype.itemsize)()
        for x in outputs
        if overlap
    ]
    first, stop = _own_share(task, code.constant(cut.fewest_bands, s64), tasks)
    with code.loop(stop, start=first) as (band, _):
        start, is_last = code.minimum(band * height, rows - height), band.eq(cut.fewest_bands - 1)
        places = [_rows(x, axis, start, height).pointer for x in outputs]
        places = [code.select(is_last, *pair) for pair in zip(spares, places)] or places
        body([(start, code.constant(height, s64))], places)
        for spare, output in zip(spares, outputs):
            own = height - overlap
            with code.when(is_last):
                source = _rows(replace(output, pointer=spare), axis, overlap, own)
                copy(frame, source, _rows(output, axis, rows - own, own))


def _write_ragged(
    task: Task, cuts: Sequence[Cut], outputs: Sequence[Array], body: _Body, tasks: Size, busy: Size
) -> None:
    """The bands along each cut are as nearly equal as its multiple allows."""
    code, counts = task.code, _band_counts(task.code, cuts, busy)
    first, stop = _own_share(task, functools.reduce(operator.mul, counts), tasks)
    with code.when(code.operand(first, s64) < stop), code.loop(stop, start=first) as (rest, _):
        spans: list[_Span] = []
        for cut, count in zip(reversed(cuts), reversed(counts)):
            rest, number = rest / count, rest % count
            groups = ceil_divide(cut.rows, cut.multiple)
            start, end = (n * groups / count * cut.multiple for n in (number, number + 1))
            spans.insert(0, (start, code.minimum(end, cut.rows) - start))
        places = []
        for output in outputs:
            for cut, (start, _) in zip(cuts, spans):
                output = _rows(output, cut.axis, start, cut.height)
            places.append(output.pointer)
        body(spans, places)


def _band_counts(code: Code, cuts: Sequence[Cut], busy: Size) -> list[Register]:
    """The fewest bands along each cut, or more if `busy` threads could not share those evenly.

    An axis with too few rows to be shared evenly is cut at every row, and the next is cut too.
    """
    groups = [code.constant(ceil_divide(cut.rows, cut.multiple), s64) for cut in cuts]
    heights = [code.constant(ceil_divide(cut.height, cut.multiple), s64) for cut in cuts]
    counts = [(whole + part - 1) / part for whole, part in zip(groups, heights)]
    threads = code.constant(busy, s64)

    def is_uneven(count: Register) -> Register:
        return (count % threads).ne(0) & (count < threads * _BANDS_TO_EVEN_OUT)

    for number, most in enumerate(groups if busy != 1 else ()):
        even = code.minimum((counts[number] + threads - 1) / threads * threads, most)
        even = code.select(is_uneven(most), most, even) if number + 1 < len(cuts) else even
        total = functools.reduce(operator.mul, counts)
        counts[number] = code.select(is_uneven(total), even, counts[number])
    return counts


def _rows(array: Array, axis: int, start: Register | int, count: Size) -> Array:
    dtype, shape = array.type.dtype, with_item(array.type.shape, axis, count)
    pointer = array.pointer.code.offset(array.pointer, start * array.strides[axis], dtype)
    return Array(pointer, ArrayType(dtype, shape), strides_within(array.strides, shape))

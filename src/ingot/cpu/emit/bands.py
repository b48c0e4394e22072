"""Writes a tiled region: each task runs the body on its bands, in its thread's own scratch."""

from __future__ import annotations

from dataclasses import replace

from ingot.cpu.emit.control import Emit
from ingot.cpu.emit.frame import Frame, Task, pointers_to
from ingot.cpu.emit.indices import divided
from ingot.cpu.emit.launch import copy
from ingot.cpu.emit.memory import Array
from ingot.cpu.llvm.register import Register
from ingot.cpu.ops import Tiled
from ingot.cpu.plan.buffers import Destination, strides_within
from ingot.cpu.plan.kernel import Kernel
from ingot.cpu.plan.steps import Plan, plan_computation
from ingot.cpu.plan.threads import MOST_TASKS_A_THREAD, task_count
from ingot.hlo import ArrayType, Value, ops, s64
from ingot.hlo.sizes import hint, is_static, least


def emit_tiled(emit: Emit, frame: Frame, kernel: Kernel) -> None:
    op, unit = kernel.op, frame.unit
    assert isinstance(op, Tiled)
    views = [frame.views[output] for output in kernel.outputs]
    strides = [strides_within(view.strides, band.shape) for view, band in zip(views, op.body.root)]
    plan = plan_computation(op.body, [Destination(strides=own) for own in strides])
    is_shared = least(task_count(op.cycles, frame.threads) - 1, 1)
    tasks = least(op.bands, 1 + is_shared * (frame.threads * MOST_TASKS_A_THREAD - 1))

    # A last band that overlaps its neighbour is made in scratch, and only its own rows are copied.
    overlap = -op.rows % op.height

    def write(task: Task) -> None:
        code, arrays = task.code, task.values.arrays
        status = task.status() if unit.is_timed else code.null
        inner = Frame(unit, code, task.arena, code.null, status, 1, frame.repeats * hint(op.bands))
        inner.prefetches = _next_band_prefetches(op, plan)
        slot = code.allocate(8)
        parameters = [slot, *map(task.values.start_of, op.captures)]
        first, stop = (
            (0, op.bands)
            if task.number is None
            else (divided(n * op.bands, tasks)[0] for n in (task.number, task.number + 1))
        )
        outputs = [arrays[output] for output in kernel.outputs]
        spares = [
            task.arena.take(_rows(op, x, 0, op.height).extent * x.type.dtype.itemsize)()
            for x in outputs
            if overlap
        ]
        with code.loop(stop, start=first) as (band, _):
            start, is_last = (
                code.minimum(band * op.height, op.rows - op.height),
                band.eq(op.bands - 1),
            )
            if not is_static(overlap):
                is_last &= code.constant(overlap, s64) > 0
            code.store(slot, start)
            places = [_rows(op, x, start, op.height).pointer for x in outputs]
            places = [code.select(is_last, *pair) for pair in zip(spares, places)] or places
            emit(inner, plan, pointers_to(parameters), pointers_to(places), {})
            for spare, output in zip(spares, outputs):
                own = op.height - overlap
                with code.when(is_last):
                    source = _rows(op, replace(output, pointer=spare), overlap, own)
                    copy(inner, source, _rows(op, output, op.rows - own, own))

    frame.launch(kernel, write, 0 if is_static(op.cycles) else op.cycles, tasks)
    frame.spans.update({view.storage: hint(op.rows * view.strides[op.axis]) for view in views})


def _rows(op: Tiled, array: Array, start: Register | int, count: int) -> Array:
    dtype, shape = array.type.dtype, array.type.shape
    pointer = array.pointer.code.offset(array.pointer, start * array.strides[op.axis], dtype)
    shape = (*shape[: op.axis], count, *shape[op.axis + 1 :])
    return Array(pointer, ArrayType(dtype, shape), strides_within(array.strides, shape))


def _next_band_prefetches(op: Tiled, plan: Plan) -> dict[Kernel, dict[Value, int]]:
    """The last kernel to read a band again finds it cached, and can fetch the next meanwhile."""
    prefetches: dict[Kernel, dict[Value, int]] = {}
    for parameter in op.body.parameters[1:]:
        readers = [x for x in plan.kernels if x.is_nest and parameter in x.reads]
        match op.body.users[parameter]:
            case [ops.DynamicSlice() as band] if len(readers) > 1:
                prefetches.setdefault(readers[-1], {})[parameter] = band.size
    return prefetches

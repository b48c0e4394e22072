"""Writes a scatter, in place over its operands."""

from __future__ import annotations

import math
from contextlib import ExitStack

from ingot.codegen.index import ZERO, Index, Lane, Position
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.sources import index_position, window_offsets
from ingot.cpu.emit.expression import apply
from ingot.cpu.emit.frame import Frame, Task
from ingot.cpu.emit.indices import divided
from ingot.cpu.emit.rows import in_vectors, index_of, widest_lanes
from ingot.cpu.plan.threads import is_serial_scatter, task_count
from ingot.hlo import ops, s64, u64
from ingot.hlo.sizes import hint, least, scaled

_CYCLES_PER_WINDOW = 3
_CYCLES_PER_ELEMENT = 0.25


def emit_scatter(frame: Frame, kernel: Kernel) -> None:
    op = kernel.op
    assert isinstance(op, ops.Scatter)
    windows, shape, size = op.windows, op.updates[0].shape, op.updates[0].size
    if not size or not op.inputs[0].size:
        return
    window = math.prod(op.window_sizes)
    cycles = scaled((_CYCLES_PER_WINDOW / hint(window) + _CYCLES_PER_ELEMENT) * hint(size), size)
    # Threads own ranges of an axis that no window spans, so an element's updates stay in order.
    owned = next((axis for axis in windows.mapped if op.window_sizes[axis] == 1), None)
    tasks = 1
    if owned is not None and not is_serial_scatter(op):
        tasks = least(
            task_count(cycles, frame.threads, frame.unit.planner.target.costs),
            frame.threads,
            op.inputs[0].shape[owned],
        )
    long = [axis for axis in windows.window_axes if shape[axis] != 1]

    def write(task: Task) -> None:
        code, at = task.code, [ZERO] * len(shape)
        starts: dict[int, Index] = {}

        def enter(axis: int) -> None:
            if shape[axis] != 1:
                at[axis] = index_of(nest.enter_context(code.loop(shape[axis]))[0], shape[axis])

        def update_vector(start: Index, lane: Lane) -> None:
            at[long[-1]] = start + Index.of(lane)
            _update(task, kernel, op, tuple(at), starts)

        with ExitStack() as nest:
            for axis in windows.batch_axes:
                enter(axis)
            for component, axis in enumerate(windows.mapped):
                position = index_position(windows, op.indices, tuple(at), component)
                start = code.convert(task.values.element(op.indices, position), s64)
                places = op.inputs[0].shape[axis] - op.window_sizes[axis] + 1
                low, high = code.constant(0, s64), code.constant(places, s64)
                if axis == owned and task.number is not None:
                    low, high = (
                        divided(n * places, tasks)[0] for n in (task.number, task.number + 1)
                    )
                is_inside = code.bitcast(start - low, u64) < code.bitcast(high - low, u64)
                nest.enter_context(code.when(is_inside))
                starts[axis] = index_of(start, places)
            for axis in long[:-1]:
                enter(axis)
            if long:
                in_vectors(code, shape[long[-1]], widest_lanes(code, op.inputs), update_vector)
            else:
                _update(task, kernel, op, tuple(at), starts)

    with frame.code.unless_empty(*shape, *op.inputs[0].shape):
        frame.launch(kernel, write, cycles, tasks)


def _update(
    task: Task, kernel: Kernel, op: ops.Scatter, at: Position, starts: dict[int, Index]
) -> None:
    """Combine the updates at one position with the elements that they land on."""
    values, offsets = task.values, window_offsets(op.windows, at)
    target = tuple(offset + starts.get(axis, ZERO) for axis, offset in enumerate(offsets))
    arrays = [values.arrays[output] for output in kernel.outputs]
    old = [values.memory.load(array, array.offset(target), is_pure=False) for array in arrays]
    new = [values.element(x, at) for x in op.updates]
    for output, result in zip(kernel.outputs, apply(task.code, op.to_apply, old + new)):
        values.store(output, [(target, result)])

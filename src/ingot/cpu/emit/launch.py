"""Runs a planned nest on its arrays, in as many tasks as its sizes call for."""

from __future__ import annotations

from dataclasses import replace

from ingot.codegen.kernels.kernel import Kernel, Level
from ingot.cpu.emit.frame import Frame, Task
from ingot.cpu.emit.memory import Array
from ingot.cpu.emit.nest import emit_nest
from ingot.cpu.plan.nest import Nest
from ingot.cpu.plan.steps import Addressing, Step
from ingot.hlo import Value, ops, s64
from ingot.hlo.sizes import Symbolic, is_static
from ingot.passes.invariance import Stored


def launch_nest(frame: Frame, step: Step, arrays: dict[Value, Array]) -> None:
    """Nests that share a plan share a function too."""
    kernel, shared, weights = step.kernel, step.shared, step.next_weights
    assert shared is not None
    nest, pairs = shared.nest, zip(shared.arrays.items(), arrays.items())
    if shared.symbols:  # The plan is in the first kernel's symbols, so that one is written.
        kernel = shared.kernel
        arrays = {x: Array(own.pointer, x.array_type, *how[:2]) for (x, how), (_, own) in pairs}
    else:
        arrays = {x: replace(own, ahead=how.ahead) for (_, how), (x, own) in pairs}
    if weights is not None:  # They get a name of their own, which the written kernel cannot read.
        array, weights = frame.array(weights), ops.Parameter(0, weights.type)
        arrays[weights] = array

    def write(task: Task) -> None:
        fetched = None if weights is None else task.values.arrays[weights]
        emit_nest(kernel, nest, task.values, task.number, fetched)

    with (
        frame.code.sizes.standing_for(shared.symbols, step.symbols),
        frame.code.unless_empty(*(x.size for x in nest.traffic.axes if not x.is_reduced)),
    ):
        if not is_static(nest.tasks):
            _share_out(frame, nest)
        key = shared, None if weights is None else weights.array_type.nbytes
        # Loops may be cut finer than was wanted, to even the loads, but not for more threads.
        frame.run_tasks(arrays, kernel, write, nest.cycles, nest.tasks, key, nest.wanted_tasks)


def _share_out(frame: Frame, nest: Nest) -> None:
    """Decide at run time into how many parts to cut each loop.

    A loop that is too short to share evenly is cut at every iteration, and the next is cut too.
    """
    code, threads = frame.code, frame.threads
    wanted = code.constant(nest.wanted_tasks, s64)
    for number, (loop, share) in enumerate(nest.shares.items(), 1):
        assert isinstance(share, Symbolic) and share.symbol
        iterations = code.constant(nest.most_parts[loop], s64)
        count = code.minimum(iterations, wanted)
        if number < len(nest.shares):
            is_uneven = (wanted > 1) & (iterations < 4 * threads) & (iterations % threads).ne(0)
            count = code.select(is_uneven, iterations, count)
            left = code.select(is_uneven, code.minimum(wanted, threads), 1)
            wanted = code.select(iterations.eq(1), wanted, left)
        code.sizes.defined[share.symbol] = count


def copy(frame: Frame, source: Array, target: Array) -> None:
    if not source.type.size:
        return
    original = ops.Parameter(0, source.type)
    result = Stored(original)
    kernel = Kernel(
        result,
        is_nest=True,
        roots={result: Level.OUTER},
        members={result: None},
        reads={original: {Level.OUTER}},
        outputs=[result],
    )
    arrays: dict[Value, Array] = {original: source, result: target}
    addressing = {value: Addressing(array.strides) for value, array in arrays.items()}
    is_rare, defined = not frame.repeats, frame.code.sizes.defined
    step = frame.unit.planner.nest(kernel, addressing, frame.threads, is_rare, defined)
    launch_nest(frame, step, arrays)

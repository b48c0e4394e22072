"""Plans a nest kernel against the memory that it was given, and runs it.

Models repeat their layers, so a kernel like an earlier one reuses its plan and its function. That
holds too where they differ only in which count of data gives their sizes.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from ingot.cpu.emit.frame import Frame, PlannedNest, Task
from ingot.cpu.emit.memory import Array
from ingot.cpu.emit.nest import emit_nest
from ingot.cpu.emit.report import add_nest
from ingot.cpu.plan.kernel import Kernel, Level
from ingot.cpu.plan.nest import Nest, plan_nest
from ingot.cpu.plan.ownership import UNSHARED, spans_after
from ingot.hlo import Value, ops, s64
from ingot.hlo.sizes import Symbolic, is_static
from ingot.hlo.sizes.renaming import Renaming
from ingot.hlo.value import map_sizes
from ingot.passes.invariance import Stored


def launch_nest(frame: Frame, kernel: Kernel, arrays: dict[Value, Array]) -> None:
    strides = {value: array.strides for value, array in arrays.items()}
    storages = {x: frame.views[x].storage for x in arrays if x in frame.views}
    spans = {x: frame.spans[storage] for x, storage in storages.items() if storage in frame.spans}
    is_rare, numbers = not frame.repeats, {x: number for number, x in enumerate(arrays)}
    layouts = tuple((array.strides, array.ahead, spans.get(x)) for x, array in arrays.items())
    key: tuple[Hashable, ...] = kernel.structure(arrays), layouts, frame.threads, is_rare
    renaming = Renaming(frame.code.sizes.defined)
    if frame.code.sizes.defined and not frame.unit.is_timed:
        key = map_sizes(renaming, key)
    if key not in frame.unit.nests:
        nest = plan_nest(kernel, strides, spans, frame.code.target, frame.threads, is_rare)
        left = dict.fromkeys(kernel.outputs, UNSHARED)
        if nest.shares:
            left = spans_after(nest.traffic.estimated(), next(iter(nest.shares)).axis)
        changed = {numbers[x]: span for x, span in left.items() if x in spans}
        frame.unit.nests[key] = PlannedNest(nest, changed, kernel, arrays, renaming.met)
    planned = frame.unit.nests[key]
    nest, changed = planned.nest, planned.spans
    frame.spans.update({storages[x]: changed[n] for x, n in numbers.items() if n in changed})
    if site := frame.unit.kernels.get(kernel):
        add_nest(site, nest)
    if planned.symbols:  # The plan is in the first kernel's symbols, so that one is written.
        pairs = zip(planned.arrays.items(), arrays.values())
        arrays = {x: replace(first, pointer=own.pointer) for (x, first), own in pairs}
        kernel = planned.kernel

    def write(task: Task) -> None:
        emit_nest(kernel, nest, task.values, task.number)

    with (
        frame.code.sizes.standing_for(planned.symbols, renaming.met),
        frame.code.unless_empty(*(x.size for x in nest.traffic.axes if not x.is_summed)),
    ):
        if not is_static(nest.tasks):
            _share_out(frame, nest)
        frame.run_tasks(arrays, kernel, write, nest.cycles, nest.tasks, key)


def _share_out(frame: Frame, nest: Nest) -> None:
    """Decide at run time into how many parts to cut each loop.

    A loop with too few turns to be shared evenly is cut at every turn, and the next is cut too.
    """
    code, threads = frame.code, frame.threads
    wanted = code.constant(nest.wanted_tasks, s64)
    for number, (loop, share) in enumerate(nest.shares.items(), 1):
        assert isinstance(share, Symbolic) and share.symbol
        turns = code.constant(loop.turns, s64)
        count = code.minimum(turns, wanted)
        if number < len(nest.shares):
            is_uneven = (wanted > 1) & (turns < 4 * threads) & (turns % threads).ne(0)
            count = code.select(is_uneven, turns, count)
            left = code.select(is_uneven, code.minimum(wanted, threads), 1)
            wanted = code.select(turns.eq(1), wanted, left)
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
    launch_nest(frame, kernel, {original: source, result: target})

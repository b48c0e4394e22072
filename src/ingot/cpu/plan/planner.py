"""Plans a program before any code is written: fuse, merge, schedule, assign memory, choose tiles.

Models repeat their layers, so a nest like an earlier one shares its plan, and later its function.
That holds too where they differ only in which count of data gives their sizes.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ingot import hlo, progress
from ingot.codegen.index import dense_strides
from ingot.codegen.kernels.buffers import (
    Buffers,
    Destination,
    Storage,
    assign_buffers,
    strides_within,
)
from ingot.codegen.kernels.fusion import can_write_strided, fuse
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.kernels.merging import merge_kernels
from ingot.codegen.kernels.schedule import schedule
from ingot.codegen.ops import Tiled
from ingot.cpu.plan.affinity import first_span
from ingot.cpu.plan.lookahead import next_bands, next_weights
from ingot.cpu.plan.nest import plan_nest
from ingot.cpu.plan.steps import Addressing, Plan, SharedNest, Step
from ingot.cpu.plan.threads import band_tasks, is_serial_scatter
from ingot.cpu.target import Target
from ingot.hlo import Computation, Value, ops
from ingot.hlo.sizes import Symbol, hint
from ingot.hlo.sizes.renaming import Renaming
from ingot.hlo.value import map_sizes
from ingot.passes.invariance import Stored
from ingot.passes.loops import can_fail, most_iterations

_ITERATIONS_ASSUMED = 100


class Setting(NamedTuple):
    """Where a computation runs."""

    threads: int
    repeats: float = 1
    defined: frozenset[Symbol] = frozenset()
    """The symbols to which its function gives values."""
    region: Tiled | None = None
    """The tiled region of which it is the body."""

    def repeated(self, times: float) -> Setting:
        return self._replace(repeats=self.repeats * times, region=None)


class Planner:
    def __init__(self, target: Target, renames: bool) -> None:
        """If it `renames`, nests may share a plan even though their symbols differ."""
        self.target, self._renames = target, renames
        self._nests: dict[Hashable, SharedNest] = {}

    def plan(
        self,
        computation: Computation,
        destinations: Sequence[Destination],
        setting: Setting,
        is_atomic: bool = False,
    ) -> Plan:
        """If `is_atomic`, no parameter is overwritten while the computation could still fail."""
        results = _results_to_write(computation, destinations)
        kernels, buffers = _kernels_and_buffers(computation, results, destinations, is_atomic)
        setting = setting._replace(defined=setting.defined | computation.defined_symbols)
        written = [*buffers.temporaries, *buffers.destinations, *buffers.shadows.values()]
        spans = {storage: first_span(storage.size) for storage in written}
        weights = next_weights(kernels)
        ahead = {} if setting.region is None else next_bands(setting.region, kernels)
        # The thread that will scatter into an array had better be the one that fills it.
        scattered = {x for k in kernels if is_serial_scatter(k.op) for x in k.starts_from.values()}
        steps = {}
        for kernel in kernels:
            progress.tick()
            is_local = kernel.op in scattered and isinstance(kernel.op, ops.Broadcast)
            own = setting._replace(threads=1) if is_local else setting
            if not kernel.is_nest:
                steps[kernel] = self._call(kernel, buffers, spans, own)
            elif _is_idle(kernel, buffers):
                steps[kernel] = Step(kernel, own.threads)
            else:
                step = steps[kernel] = self._loops(
                    kernel, buffers, spans, ahead.get(kernel, {}), own
                )
                if step.shared and any(x.reusing for x in step.shared.nest.lookaheads):
                    step.next_weights = weights.get(kernel)
        return Plan(steps, buffers, results, setting.repeats)

    def nest(
        self,
        kernel: Kernel,
        arrays: Mapping[Value, Addressing],
        threads: int,
        is_rare: bool,
        defined: Container[Symbol],
    ) -> Step:
        key: Hashable = (
            kernel.structure(arrays),
            tuple(map(tuple, arrays.values())),
            threads,
            is_rare,
        )
        renaming = Renaming(defined)
        if defined and self._renames:
            key = map_sizes(renaming, key)
        if key not in self._nests:
            strides = {array: x.strides for array, x in arrays.items()}
            spans = {array: x.span for array, x in arrays.items() if x.span is not None}
            nest = plan_nest(kernel, strides, spans, self.target, threads, is_rare)
            self._nests[key] = SharedNest(nest, kernel, arrays, renaming.met)
        return Step(kernel, threads, self._nests[key], renaming.met)

    def _loops(
        self,
        kernel: Kernel,
        buffers: Buffers,
        spans: dict[Storage, int],
        ahead: Mapping[Value, int],
        setting: Setting,
    ) -> Step:
        """Plan a nest, and note in `spans` how it leaves its arrays."""
        views = {array: buffers.views[array] for array in kernel.arrays}
        arrays = {
            array: Addressing(view.strides, ahead.get(array, 0), spans.get(view.storage))
            for array, view in views.items()
        }
        step = self.nest(kernel, arrays, setting.threads, not setting.repeats, setting.defined)
        assert step.shared is not None
        for first, view in zip(step.shared.arrays, views.values()):
            if first in step.shared.spans_after and view.storage in spans:
                spans[view.storage] = step.shared.spans_after[first]
        return step

    def _call(
        self, kernel: Kernel, buffers: Buffers, spans: dict[Storage, int], setting: Setting
    ) -> Step:
        """Plan the computations that a kernel calls, if it is control flow."""
        step, views = Step(kernel, setting.threads), [buffers.views[x] for x in kernel.outputs]
        match op := kernel.op:
            case ops.While():
                inner = setting.repeated(
                    _ITERATIONS_ASSUMED if (n := most_iterations(op)) is None else n
                )
                state = [Destination(number) for number in range(len(op.state))]
                test = self.plan(op.condition, [Destination()], inner)
                step.callees = test, self.plan(op.body, state, inner)
            case ops.Conditional():
                results = [Destination(strides=view.strides) for view in views]
                step.callees = tuple(
                    self.plan(x, results, setting.repeated(not x.is_rare)) for x in op.branches
                )
            case Tiled():
                results = [
                    Destination(strides=strides_within(view.strides, band.shape))
                    for view, band in zip(views, op.body.root)
                ]
                inner = Setting(1, setting.repeats * hint(op.cuts[-1].fewest_bands), region=op)
                step.callees = (self.plan(op.body, results, inner),)
                step.tasks = band_tasks(op, setting.threads, self.target.costs)
                axis, rows = op.cuts[0][:2]
                spans.update({view.storage: hint(rows * view.strides[axis]) for view in views})
        return step


def _kernels_and_buffers(
    computation: Computation,
    results: Mapping[int, Value],
    destinations: Sequence[Destination],
    is_atomic: bool,
) -> tuple[list[Kernel], Buffers]:
    parameters = computation.parameters
    fused = fuse(replace(computation, root=hlo.make_tuple(results.values())))
    replaces = {
        result: parameters[overwritten]
        for number, result in results.items()
        if (overwritten := destinations[number].parameter) is not None
    }
    kernels = schedule(merge_kernels(fused.kernels, results.values()), replaces)
    failing = [at for at, kernel in enumerate(kernels) if is_atomic and can_fail(kernel.op)]
    last_failing = max(failing, default=-1)
    return kernels, assign_buffers(
        kernels, fused.placements, parameters, results, destinations, last_failing
    )


def _is_idle(kernel: Kernel, buffers: Buffers) -> bool:
    """Whether a nest makes nothing, or only reshapes an array that already lies in its place."""
    if not any(x.size for x in kernel.outputs):
        return True
    if kernel.starts_from or not all(isinstance(op, ops.Reshape | Stored) for op in kernel.members):
        return False
    place = buffers.views[kernel.outputs[0]]
    return all(
        buffers.views.get(array) == place._replace(strides=dense_strides(array.shape))
        for array in [*kernel.reads, *kernel.outputs]
    )


def _can_be_made_in(result: Value, destination: Destination, computation: Computation) -> bool:
    if destination.strides in (None, dense_strides(result.shape)):
        return not isinstance(result, ops.Parameter | ops.Constant)
    is_branching = isinstance(result, ops.GetTupleElement) and isinstance(
        result.operand, ops.Conditional
    )
    return (is_branching or can_write_strided(result)) and len(computation.users[result]) == 1


def _results_to_write(
    computation: Computation, destinations: Sequence[Destination]
) -> dict[int, Value]:
    """The results that need writing, by number. Each is an array that some kernel makes anew."""
    results: dict[int, Value] = {}
    taken: set[Value] = set()
    for number, result in enumerate(hlo.leaves(computation.root)):
        is_unchanged = (
            isinstance(result, ops.Parameter) and result.number == destinations[number].parameter
        )
        if result.size and not is_unchanged:
            needs_copy = result in taken or not _can_be_made_in(
                result, destinations[number], computation
            )
            results[number] = Stored(result) if needs_copy else result
            taken.add(result)
    return results

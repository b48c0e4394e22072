"""The whole plan for a nest kernel: its tile, the order of its loops, and its threads' shares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ingot.codegen.kernels.kernel import Kernel
from ingot.cpu.costs import Costs
from ingot.cpu.plan.affinity import cycles_to_move, sharing_order
from ingot.cpu.plan.domain import Axis
from ingot.cpu.plan.estimate import memory_cycles
from ingot.cpu.plan.lookahead import Lookahead, lookaheads
from ingot.cpu.plan.loops import Loop, cut_into_loops
from ingot.cpu.plan.threads import share_out, task_count
from ingot.cpu.plan.tile import Tile
from ingot.cpu.plan.tile_search import choose_tile
from ingot.cpu.plan.traffic import Access, Traffic, measure_traffic
from ingot.cpu.target import Target
from ingot.hlo import Shape, Value
from ingot.hlo.sizes import (
    MOST,
    Size,
    Symbol,
    at_most,
    greatest,
    hint,
    is_static,
    least,
    scaled,
)

_FAR = 256
_LARGE_SHARED_OPERAND = 64 << 10
_ROWS_DOMINATE = 2
_RUN_TIME_SHARES: list[Size] = [Symbol(f"share{number}", 1, 2, MOST).size for number in range(3)]


@dataclass(frozen=True)
class Nest:
    traffic: Traffic
    tile: Tile
    parallel: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    shares: dict[Loop, Size]
    """Into how many parts loops are cut for threads. The first changes slowest between tasks.

    Where sizes vary, these are symbols, which `emit/launch.py` sets from `wanted_tasks`.
    """
    most_parts: dict[Loop, Size]
    """The most that each of those symbols may be."""
    cycles: Size
    lookaheads: tuple[Lookahead, ...]
    wanted_tasks: Size
    threads: int
    costs: Costs

    @property
    def tasks(self) -> int:
        return math.prod(self.shares.values())

    @property
    def kind(self) -> str:
        return (
            "contraction"
            if self.traffic.is_contraction
            else "reduction"
            if self.reduced
            else "loop"
        )

    def __str__(self) -> str:
        """Its loops as `size/block`, with `v` for lanes and `+` for sums."""
        axes = self.traffic.axes
        return " ".join(
            f"{'+' * axes[x.axis].is_reduced}{axes[x.axis].size}"
            + (f"/{x.block}" if x.block > 1 else "")
            + "v" * (x.axis == self.tile.vector_axis)
            for x in self.parallel + self.reduced
        )


def plan_nest(
    kernel: Kernel,
    strides: Mapping[Value, Shape],
    spans: Mapping[Value, int],
    target: Target,
    threads: int,
    is_rare: bool,
) -> Nest:
    actual, costs = measure_traffic(kernel, strides), target.costs
    traffic, varying = actual, [axis.size for axis in actual.axes if axis.varies]
    if varying or not all(is_static(*x.strides) for x in actual.accesses):  # type: ignore[arg-type]
        traffic = actual.estimated()
        long = actual.estimated(_planned_size, lambda n: max(abs(hint(n)), _FAR) | 1)
        tile, cycles = choose_tile(long, target, is_rare)
        cycles *= math.prod(a.size / b.size for a, b in zip(traffic.axes, long.axes) if b.size)
    else:
        tile, cycles = choose_tile(traffic, target, is_rare)
    cycles = max(cycles, memory_cycles(traffic, tile, costs))
    loops = cut_into_loops(actual, tile)
    order = _parallel_order(traffic, tile, target)
    parallel = tuple(loops[axis] for axis in order)
    reduced = tuple(sorted(loops[len(order) :], key=lambda loop: loop.axis == tile.vector_axis))
    shared = [loops[axis] for axis in sharing_order(traffic, order, spans)]
    shared = [loop for loop in shared if loop.iterations != 1] or shared
    moving = cycles_to_move(traffic, shared[0].axis, spans, costs) if shared else 0
    work = scaled(cycles, math.prod(varying))
    most_parts: dict[Loop, Size] = {}
    if varying:
        if traffic.is_contraction:  # However few the rows, all the weights are read.
            work = greatest(work, int(memory_cycles(actual.estimated(lambda _: 1), tile, costs)))
        most_parts = _for_any_size(shared, traffic, threads)
        shared = [*most_parts]
        tasks = task_count(work - int(2 * moving), threads, costs) if shared else 1
    else:
        is_shared = task_count(cycles - 2 * moving, threads, costs) > 1
        tasks = task_count(cycles, threads, costs) if is_shared else 1
    outermost = next((loop for loop in parallel if loop.iterations != 1), None)
    if (
        traffic.is_contraction
        and next((x for x in shared if x.iterations != 1), None) is not outermost
    ):
        tasks = least(tasks, threads)  # Each task passes over all of the outer loop's operand.
    if varying:
        cut = dict(zip(shared, _RUN_TIME_SHARES)) if tasks != 1 else {}
    else:
        shares = share_out([loop.iterations for loop in shared], tasks, threads)
        cut = {loop: count for loop, count in zip(shared, shares) if count > 1}
    fetched = tuple(lookaheads(actual, tile, parallel, reduced))
    return Nest(
        actual, tile, parallel, reduced, cut, most_parts, work, fetched, tasks, threads, costs
    )


def _planned_size(axis: Axis) -> int:
    """A tile is chosen as if an axis that varies had this size, which most blocks divide.

    Where sums tend to be short, it must also be good at finishing them.
    """
    return 160 if axis.is_reduced and hint(axis.size) < 160 else 6720


def _for_any_size(shared: Sequence[Loop], traffic: Traffic, threads: int) -> dict[Loop, Size]:
    """The loops to share out, each with the most parts that it may be cut into.

    Large weights are split first, unless the rows turn out to be much larger still.
    """
    loads = traffic.reduced_loads if traffic.is_contraction else []
    weights = [x for x in loads if is_static(x.array.size) and x.footprint >= _LARGE_SHARED_OPERAND]
    rows = sum(x.array.array_type.nbytes for x in loads if not is_static(x.array.size))

    def splits_weights(loop: Loop) -> bool:
        return any(loop.axis in x.axes for x in weights) and at_most(threads, loop.iterations)

    loops = [x for x in shared if x.iterations != 1]
    most = {x: x.iterations for x in sorted(loops, key=lambda x: not splits_weights(x))}
    if loops and not splits_weights(loops[0]) and not is_static(rows):
        are_few = least(
            _ROWS_DOMINATE * int(sum(x.footprint for x in weights)) // greatest(rows, 1), 1
        )
        most |= {x: greatest(x.iterations * are_few, 1) for x in loops if splits_weights(x)}
    is_enough = (is_static(n) and n % threads == 0 for n in most.values())
    count = next((at + 1 for at, enough in enumerate(is_enough) if enough), None)
    return dict([*most.items()][:count])


def _parallel_order(traffic: Traffic, tile: Tile, target: Target) -> list[int]:
    """Loops follow the output's layout, except that a contraction passes once over its larger side.

    The side with the vectors is read far more often, so it counts as larger once it overflows the
    second-level cache.
    """
    parallel = list(traffic.parallel)
    if not traffic.is_contraction:
        return parallel
    sides = list(traffic.reduced_loads)
    batch = math.prod(
        traffic.axes[axis].size for axis in sides[0].axes & sides[1].axes if axis in parallel
    )

    def weight(side: Access) -> float:
        overflows = side.footprint / batch > target.level2_bytes / 2
        return math.inf if overflows and tile.vector_axis in side.axes else side.footprint

    sides.sort(key=weight, reverse=True)
    return sorted(parallel, key=lambda axis: [axis not in side.axes for side in sides])

"""Estimates a nest's cycles under a tile."""

from __future__ import annotations

import itertools
import math

from ingot.cpu.costs import Costs
from ingot.cpu.plan.tile import MOST_VECTORS, WIDEST_SHUFFLED_STRIDE, Tile, power_of_two
from ingot.cpu.plan.traffic import Access, Axes, Traffic

PAGE = 4096
_PREFETCHED_STREAMS = 32
_ENTERING_A_LOOP = 8
_DISTANT_ROWS = 0.02
"""The share that each unrolled outer axis adds, as rows far apart in memory are slow to fetch."""
_LONG_CODE = 0.005
"""The share that each copy of the body adds, as long code is slow to compile."""


def estimate_cycles(traffic: Traffic, tile: Tile, costs: Costs) -> float:
    parallel, reduced = traffic.parallel, frozenset(traffic.reduced)
    sizes = [axis.size for axis in traffic.axes]
    iterations = [-(-size // block) for size, block in zip(sizes, tile.blocks)]
    copies = [
        size // block * tile.copies(axis) + tile.copies(axis, size % block)
        for axis, (size, block) in enumerate(zip(sizes, tile.blocks))
    ]

    def executions(axes: Axes) -> int:
        """How often an instruction that depends on `axes` runs."""
        loops = range(len(iterations)) if axes & reduced else parallel
        repeated = axes if axes & reduced else axes - {tile.folded_axis}
        return math.prod([copies[axis] if axis in repeated else iterations[axis] for axis in loops])

    arithmetic, memory = [0.0, 0.0], [0.0, 0.0]  # Outside the sums, and inside them.
    for axes, count in traffic.arithmetic.items():
        arithmetic[bool(axes & reduced)] += count * executions(axes)
    for access in traffic.accesses:
        count = executions(access.axes) * distinct_share(traffic, access, tile)
        memory[bool(access.axes & reduced)] += _memory_cost(traffic, access, tile) * count
    tiles, results = executions(frozenset()), math.prod(copies[axis] for axis in parallel)
    rate = costs.multiply_adds
    total = max(arithmetic[0] / rate, memory[0] / costs.loads) + (arithmetic[0] + memory[0]) / 8
    total += tiles
    if reduced:
        terms, is_looped = math.prod(copies), any(iterations[axis] > 1 for axis in reduced)
        arithmetic[1] += traffic.combining * terms
        # Without a loop, one tile's sums overlap with the next one's.
        waiting = costs.latency * terms / results * tiles / tile.chains * (1 if is_looped else 0.4)
        total += max(arithmetic[1] / rate, memory[1] / costs.loads, waiting) + memory[1] / 8
        total += math.prod(iterations) / 2 + tiles * _ENTERING_A_LOOP * is_looped
        total += results * _folds(traffic, tile) * (traffic.combining / rate + traffic.accumulators)
    outer = sum(block > 1 for block in tile.blocks[: max(len(parallel) - 2, 0)])
    unrolling = 0 if traffic.is_contraction else results / tiles
    return total * (1 + _DISTANT_ROWS * outer + _LONG_CODE * unrolling)


def memory_cycles(traffic: Traffic, tile: Tile, costs: Costs) -> float:
    """The least time in which a nest's arrays pass to and from the shared cache."""

    def cycles(access: Access) -> float:
        far = (
            n is not None and abs(n) * access.array.dtype.itemsize >= PAGE for n in access.strides
        )
        streams = math.prod(itertools.compress(tile.blocks, far)) if access.is_store else 1
        bandwidth = costs.level3 * (0.8 if streams <= _PREFETCHED_STREAMS else 0.25)
        return traffic.touched_bytes(access) / bandwidth

    return sum({access.array: cycles(access) for access in traffic.widest_accesses}.values())


def _folds(traffic: Traffic, tile: Tile) -> float:
    """The steps, for each result, that combine its chains and its lanes."""
    if tile.vector_axis not in traffic.reduced:
        return tile.chains - 1
    rows = 1 if tile.folded_axis is None else tile.blocks[tile.folded_axis]
    padded = power_of_two(rows)
    return tile.chains - 1 + (padded - 1 + math.log2(tile.lanes / padded)) / rows


def _memory_cost(traffic: Traffic, access: Access, tile: Tile) -> float:
    """In plain loads."""
    is_outer = access.axes.isdisjoint(traffic.reduced)
    axis = tile.folded_axis if is_outer and tile.folded_axis is not None else tile.vector_axis
    stride = 0 if axis is None else access.strides[axis]
    if access.is_store:
        return _store_cost(access, tile, stride)
    reads_panels = traffic.is_contraction or len(traffic.reduced) == 1
    if (
        stride == 1
        and reads_panels
        and not is_outer
        and axis is not None
        and axis in traffic.parallel
    ):
        # Reading only a part of each row of a panel defeats the prefetcher.
        return (
            3 if tile.blocks[axis] < traffic.axes[axis].extent <= MOST_VECTORS * tile.lanes else 1.5
        )
    if stride is None or abs(stride) > WIDEST_SHUFFLED_STRIDE:
        return 5 * tile.lanes
    return 1 if stride in (0, 1) else 2 * abs(stride)


def _store_cost(access: Access, tile: Tile, stride: int | None) -> float:
    if stride in (0, 1):
        return 2
    run = tile.blocks[access.strides.index(1)] if 1 in access.strides else 1
    if run == 1:
        return 7 * tile.lanes
    return 2 + math.log2(run) + (0 if stride == run else 2 * tile.lanes / run)


def distinct_share(traffic: Traffic, access: Access, tile: Tile) -> float:
    """The share of a tile's loads that are not repeats, where neighbouring windows overlap."""
    share = 1.0
    for rows, taps in itertools.product(traffic.parallel, traffic.reduced):
        step, tap = access.strides[rows], access.strides[taps]
        if step and tap and step % tap == 0 and tile.vector_axis not in (rows, taps):
            height, reach, shift = tile.blocks[rows], tile.blocks[taps], step // tap
            if 0 < shift < reach:
                share *= ((height - 1) * shift + reach) / (height * reach)
    return share

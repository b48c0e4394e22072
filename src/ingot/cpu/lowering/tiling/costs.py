"""Estimates what computing a region a band at a time saves, and the best height for a band."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ingot.cpu.abi import round_up
from ingot.cpu.lowering.tiling.bands import Band
from ingot.cpu.plan.threads import busy_threads
from ingot.cpu.target import Target
from ingot.hlo.sizes import hint

_KERNEL_CALL = 100
"""In cycles."""
_SHORT_RUN = 128
"""In bytes. About this much is wasted each time that reading jumps."""


class Workload(NamedTuple):
    """An op that will be a kernel of its own. The amounts are for the whole array."""

    band: Band
    rows: int
    cycles: float
    read: float
    """The bytes that it reads a band at a time."""
    written: float
    run: float
    """The bytes that lie side by side in each row that it reads."""
    weights: float = 0
    """The bytes that it reads whole, for every band."""
    reuse: float = math.inf
    """How many times it uses each weight."""
    inner: float = 0
    """The bytes that it passes between kernels within itself."""
    multiple: int = 1
    """It works on whole groups of this many rows."""

    def stretched(self, factor: float) -> Workload:
        """The same op on more rows."""
        amounts = ("rows", "cycles", "read", "written", "reuse", "inner")
        return self._replace(**{name: getattr(self, name) * factor for name in amounts})

    @property
    def held(self) -> float:
        return self.read + self.inner + self.written


class Choice(NamedTuple):
    gain: float
    height: int


def best_height(
    kernels: Sequence[Workload], total: int, step: int, can_nest: bool, target: Target, threads: int
) -> Choice:
    """`kernels` go last to first. The region has `total` rows, and a band a multiple of `step`.

    If it `can_nest`, a single row that is still too large can be tiled along another axis.
    """
    costs = _Costs(kernels, total, target, threads)
    if costs.passed <= target.level1_bytes / 2:
        return Choice(-1, total)
    plain = 0.97 * costs.plain()
    heights = _heights(total, step, max(kernel.multiple for kernel in kernels))
    choices = (
        Choice(plain - costs.tiled(height, can_nest and height == 1), height) for height in heights
    )
    return max(choices, default=Choice(-1, total))


class _Costs:
    """Cycles are summed over all threads, those that they spend waiting included."""

    def __init__(
        self, kernels: Sequence[Workload], total: int, target: Target, threads: int
    ) -> None:
        self.kernels, self.total, self.target = kernels, total, target
        self.work = sum(kernel.cycles for kernel in kernels)
        self.weights = sum(kernel.weights for kernel in kernels)
        self.costs = target.costs
        self.threads = busy_threads(self.work, threads, self.costs)
        self.beyond_level2 = 1.5 / self.costs.level3
        """For each byte, as prefetching hides half of the three trips that it makes."""
        self.passed = sum(kernel.read + kernel.inner for kernel in kernels) - kernels[-1].read
        """The bytes that go from one kernel of the region to another."""

    def plain(self) -> float:
        per_byte = self._per_byte(max(kernel.held for kernel in self.kernels) / self.threads)
        cycles = self.work + self.weights / self.costs.level2
        if self.threads == 1:
            return cycles + self.passed * per_byte
        joins = len(self.kernels) - 1 + 3 * sum(kernel.inner > 0 for kernel in self.kernels)
        # Threads seldom finish together, and about half of what is passed changes cores.
        waiting = joins * self.costs.worth_a_thread / 2 * self.threads
        return cycles + waiting + self.passed * max(per_byte, 0.55 / self.costs.between_cores)

    def tiled(self, height: int, is_cut_further: bool) -> float:
        bands, cycles, held = -(-self.total // height), 0.0, 0.0
        for kernel in self.kernels:
            share = round_up(hint(kernel.band.rows(height)), kernel.multiple) / kernel.rows
            cycles += kernel.cycles * (share + 1.5 / kernel.reuse) + _KERNEL_CALL
            cycles += kernel.read * share * _SHORT_RUN / (kernel.run * height) * self.beyond_level2
            held = max(held, kernel.held * share)
        if is_cut_further:
            held = min(held, self.target.level2_bytes * 0.6)
        weights_stay = held + self.weights <= self.target.level2_bytes * 0.7
        held += self.weights if weights_stay else min(self.weights, held / 2)
        cycles += self.passed / bands * self._per_byte(held)
        reloads = (self.threads if weights_stay else bands) * self.weights / self.costs.level2
        return cycles * -(-bands // self.threads) * self.threads + reloads

    def _per_byte(self, held: float) -> float:
        """What it costs to write a byte and read it back, with so many others in use."""
        if held <= self.target.level1_bytes * 0.75:
            return 0
        exposed = min(1, self.passed / self.work / 16)  # Enough arithmetic hides the second level.
        overflow = min(max(held / self.target.level2_bytes - 0.5, 0), 1)
        is_in_memory = held > 8 * self.target.level2_bytes
        beyond = 3 / self.costs.memory if is_in_memory else self.beyond_level2
        return exposed * 1.2 / self.costs.level2 + overflow * beyond


def _heights(total: int, step: int, multiple: int) -> set[int]:
    """The heights worth trying: those that divide the rows evenly, or nearly."""
    parts = [*range(2, 17), *(round(16 * 1.4**n) for n in range(1, 48))]
    heights = {-(-total // part) for part in parts if part <= total} | {1, 2, 4, 6, 12, 24, 48, 96}
    heights |= {round_up(height, multiple) for height in heights}
    return {n for n in heights if n < total and n % step == 0 and (step == 1 or total % n == 0)}

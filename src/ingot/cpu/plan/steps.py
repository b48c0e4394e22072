"""The plan for a computation: a value that says all that the emitters are to write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ingot.codegen.kernels.buffers import Buffers
from ingot.codegen.kernels.kernel import Kernel
from ingot.cpu.plan.affinity import UNSHARED, spans_after
from ingot.cpu.plan.nest import Nest
from ingot.hlo import Shape, Value
from ingot.hlo.sizes import Size, Symbol
from ingot.lazy import cached_property


class Addressing(NamedTuple):
    """How a kernel finds the elements of one of its arrays."""

    strides: Shape
    ahead: Size = 0
    """If not 0, each vector that is read prompts a prefetch this many elements further on."""
    span: int | None = None
    """If the array can change, how threads last shared it out. See `affinity.py`."""


@dataclass(frozen=True, eq=False)
class SharedNest:
    """The plan for all the nests that compute alike, in the terms of the first of them."""

    nest: Nest
    kernel: Kernel
    arrays: Mapping[Value, Addressing]
    symbols: list[Symbol]
    """Those for which another kernel with this plan may have others."""

    @cached_property
    def spans_after(self) -> dict[Value, int]:
        """How it leaves its arrays shared out among threads."""
        if not self.nest.shares:
            return dict.fromkeys(self.kernel.outputs, UNSHARED)
        return spans_after(self.nest.traffic.estimated(), next(iter(self.nest.shares)).axis)


@dataclass
class Step:
    kernel: Kernel
    threads: int
    shared: SharedNest | None = None
    """For a nest that needs code."""
    symbols: list[Symbol] = field(default_factory=list)
    """This kernel's own, in place of those of the shared nest."""
    next_weights: Value | None = None
    """What a later kernel will stream from memory, and this one starts to fetch."""
    callees: tuple[Plan, ...] = ()
    """A loop's condition and body, a conditional's branches, or the body of a tiled region."""
    tasks: Size = 1
    """For a tiled region."""


@dataclass
class Plan:
    steps: dict[Kernel, Step]
    """In the order in which they run."""
    buffers: Buffers
    results: dict[int, Value]
    repeats: float
    """About how many times it runs in a call. That is 0 for a rare branch."""

"""What a timed build says of each of its kernels."""

from __future__ import annotations

from dataclasses import dataclass

from ingot.hlo import ArrayType


@dataclass
class KernelSite:
    """One kernel of a timed build, whose `abi.COUNTERS` int64s follow the status."""

    kind: str
    origins: tuple[str, ...]
    ops: tuple[str, ...]
    """A line of HLO for each."""
    inputs: tuple[ArrayType, ...]
    outputs: tuple[ArrayType, ...]
    flops: int
    """For one run: a guess, until a profile has counted."""
    traffic: int
    """The same for the bytes that it reads and writes."""
    runs: float
    """How many times it runs in a call: a guess, until a profile has counted."""
    is_inside_a_task: bool
    """If so its ticks are summed over threads, and are also part of the enclosing kernel's."""
    loops: str = ""
    tasks: int = 1
    symbol: str = ""
    """The function that holds its code, unless it is inlined."""
    sources: tuple[int, ...] = ()
    """The kernels whose results it reads, by number."""

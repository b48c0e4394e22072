"""What work costs on each family of CPUs. Every cost model takes its figures from here.

`benchmarks/measure_costs.py` measures a row. Only Zen 5's was measured. The others have the rates
and latencies of their cores, with estimates for the memory system.
"""

from __future__ import annotations

from typing import NamedTuple


class Costs(NamedTuple):
    """Times are in cycles, and bandwidths in bytes a cycle for one core."""

    multiply_adds: float
    """How many start in a cycle, on the widest vectors."""
    latency: float
    """Of a multiply-add."""
    loads: float
    """How many of the widest vectors the first-level cache gives in a cycle."""
    level2: float
    level3: float
    memory: float
    between_cores: float
    """For an array that one core writes and another reads."""
    fork_and_join: float
    """Of two cores that share a cache."""

    @property
    def in_flight(self) -> int:
        """How many independent sums keep the multipliers busy, and hide the latency of loads."""
        return max(round(self.multiply_adds * self.latency), 8)

    @property
    def worth_a_thread(self) -> int:
        """The work that repays a fork and a join, even between cores that share no cache."""
        return round(16 * self.fork_and_join)


_FAMILIES = [
    ("znver5", Costs(2, 4, 2, 59, 30, 11, 7.7, 650)),
    ("znver4", Costs(1, 4, 1, 31, 26, 10, 7, 650)),
    ("znver2 znver3", Costs(2, 4, 2, 31, 24, 9, 7, 650)),
    ("znver1", Costs(1, 5, 1, 28, 20, 7, 5, 800)),
    ("haswell core-avx2 broadwell", Costs(2, 5, 2, 28, 15, 6, 5, 650)),
    (
        "skylake icelake-client tigerlake rocketlake alderlake raptorlake meteorlake arrowlake"
        " lunarlake",
        Costs(2, 4, 2, 40, 20, 7, 6, 600),
    ),
    (
        "x86-64-v4 skylake-avx512 skx cascadelake cooperlake icelake-server sapphirerapids"
        " emeraldrapids graniterapids",
        Costs(2, 4, 2, 45, 12, 6, 4, 900),
    ),
    (
        "cortex-a76 cortex-a77 cortex-a78 cortex-a710 neoverse-n1 neoverse-n2 ampere1",
        Costs(2, 4, 2, 26, 14, 7, 4, 800),
    ),
    ("cortex-x1 cortex-x2 cortex-x3 neoverse-v1 neoverse-v2", Costs(4, 4, 3, 32, 16, 10, 5, 800)),
    ("apple-m1 apple-m2 apple-m3 apple-m4", Costs(4, 4, 3, 28, 22, 16, 8, 800)),
]

COSTS = {name: costs for names, costs in _FAMILIES for name in names.split()}
"""By the name of the CPU."""

TYPICAL = Costs(2, 4, 2, 40, 22, 8, 6, 650)
"""For a CPU that is not listed."""

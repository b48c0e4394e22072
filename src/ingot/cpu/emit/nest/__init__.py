"""Writes a nest kernel: tiles of vectors over the parallel axes, each summed over the other axes.

Elementwise loops, transposes, reductions, pooling, matrix products and convolutions are all this
one nest. They differ only in their expressions and in the tile that the planner picks.
"""

from __future__ import annotations

from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.expression import Expression
from ingot.cpu.emit.memory import Array
from ingot.cpu.emit.nest.grid import Grid, Spans
from ingot.cpu.emit.nest.outputs import store_results
from ingot.cpu.emit.nest.strips import write_in_segments
from ingot.cpu.emit.nest.sums import Accumulator
from ingot.cpu.plan.fission import STRIP_ITERATIONS, handed_on
from ingot.cpu.plan.nest import Nest
from ingot.hlo.sizes import hint


def emit_nest(
    kernel: Kernel,
    nest: Nest,
    values: Expression,
    task: Register | None,
    next_weights: Array | None,
) -> None:
    grid = Grid(kernel, nest, values, task, next_weights)

    def write_tile(spans: Spans) -> None:
        if kernel.reductions:
            store_results(grid, spans, *Accumulator(grid).sum_tile(spans))
        else:
            positions = grid.positions(spans, grid.parallel_axes)
            store_results(grid, spans, positions, [{} for _ in positions])

    if (
        nest.parallel
        and hint(nest.parallel[-1].iterations) >= STRIP_ITERATIONS
        and (segments := handed_on(kernel))
    ):
        grid.for_each(
            nest.parallel[:-1], lambda spans: write_in_segments(grid, spans, segments, write_tile)
        )
    else:
        grid.for_each(nest.parallel, write_tile)

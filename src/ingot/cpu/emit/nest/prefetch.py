"""Writes a contraction's prefetches, at the pace that ends one panel as the next is needed."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from ingot.codegen.index import ZERO, Position, dense_strides, offset_of
from ingot.codegen.llvm.register import Register
from ingot.codegen.sources import through_views
from ingot.cpu.abi import ALIGNMENT
from ingot.cpu.emit.nest.grid import Grid, Spans
from ingot.cpu.plan.lookahead import Lookahead
from ingot.cpu.plan.loops import Loop
from ingot.hlo import s64
from ingot.hlo.sizes import is_static

_MOST_PREFETCHES_AN_ITERATION = 4
_FRACTION_BITS = 8


class Prefetches(NamedTuple):
    """What one tile fetches."""

    grid: Grid
    start: Register
    pace: Register
    """The bytes for each term of the sum."""
    lines_a_term: float
    """The most that the pace can come to."""

    def write(self, spans: Spans) -> None:
        """Fetch the share of the terms in `spans`."""
        grid, code = self.grid, self.grid.code
        sizes = tuple(grid.domain.axes[loop.axis].size for loop in grid.nest.reduced)
        done = offset_of(
            tuple(spans[x.axis].start for x in grid.nest.reduced), dense_strides(sizes)
        )
        terms = math.prod(spans[loop.axis].extent for loop in grid.nest.reduced)
        count = min(math.ceil(terms * self.lines_a_term), _MOST_PREFETCHES_AN_ITERATION)
        address = code.offset(self.start, grid.values.indices.value(done) * self.pace)
        for number in range(count):
            code.prefetch(code.offset(address, self.pace * (terms * number) / count), level=2)


def prefetches_of(
    grid: Grid, lookahead: Lookahead, spans: Spans, corner: Position
) -> Prefetches | None:
    """A tile fetches the part of the next panel that its rows are of the task's rows."""
    code, (operand, panel, reusing) = grid.code, lookahead
    product = grid.domain.reductions[0].inputs[0]
    at = grid.domain.inner(corner + (ZERO,) * len(grid.reduction_axes), product.shape)
    factors = (through_views(factor, at) for factor in product.operands)
    position = next((x.position for x in factors if x.array is operand), None)
    if position is None or operand not in grid.values.arrays:
        return None
    array, size = grid.values.arrays[operand], panel * operand.dtype.itemsize
    start = grid.values.memory.address(array, array.offset(position).split()[0] + panel)
    if reusing and grid.next_weights:
        start = _past_the_last_panel(grid, reusing, spans, start)
    before, total = code.constant(0, s64), code.constant(1, s64)
    for loop in reusing:
        first, stop = _own_rows(grid, loop)
        before = before * (stop - first) + grid.values.indices.value(spans[loop.axis].start) - first
        total *= stop - first
    fewest = math.prod(_fewest_rows(grid, loop) for loop in reusing)
    rows = math.prod(spans[loop.axis].extent for loop in reusing)
    depth = math.prod(grid.domain.axes[loop.axis].size for loop in grid.nest.reduced)
    each_row = code.constant(size << _FRACTION_BITS, s64) / code.maximum(total, fewest)
    pace = (each_row * rows / depth + (1 << _FRACTION_BITS) - 1) >> _FRACTION_BITS
    start = code.offset(start, before * each_row >> _FRACTION_BITS)
    return Prefetches(grid, start, pace, size * rows / (fewest * depth * ALIGNMENT))


def _own_rows(grid: Grid, loop: Loop) -> tuple[Register, Register]:
    code, size = grid.code, grid.domain.axes[loop.axis].size
    if loop.axis not in grid.shares:
        return code.constant(0, s64), code.constant(size, s64)
    first, stop = (code.operand(n, s64) * loop.block for n in grid.shares[loop.axis])
    return first, code.minimum(stop, size)


def _fewest_rows(grid: Grid, loop: Loop) -> int:
    size, parts = grid.domain.axes[loop.axis].size, grid.nest.shares.get(loop, 1)
    return max(size // parts, loop.block) if is_static(size, parts) else loop.block


def _past_the_last_panel(
    grid: Grid, reusing: tuple[Loop, ...], spans: Spans, start: Register
) -> Register:
    """After a thread's last panel comes its first of the next kernel's weights."""
    code, weights, tasks = grid.code, grid.next_weights, grid.nest.tasks
    assert weights is not None
    ends = [
        grid.values.indices.value(spans[loop.axis].start + loop.block) >= _own_rows(grid, loop)[1]
        for loop in grid.nest.parallel
        if loop not in reusing
    ]
    # Each thread begins with an equal run of the tasks.
    count = code.constant(tasks, s64)
    task, threads = (
        code.operand(0 if grid.task is None else grid.task, s64),
        code.minimum(count, grid.nest.threads),
    )
    thread = task * threads / count
    is_last = functools.reduce(operator.and_, ends, ((task + 1) * threads / count).ne(thread))
    share = thread * weights.type.nbytes / threads
    return code.select(is_last, code.offset(weights.pointer, share), start)

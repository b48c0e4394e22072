"""Writes the innermost loop of a long chain as a loop for each segment, over strips."""

from __future__ import annotations

from collections.abc import Callable

from ingot.codegen.llvm.interleaving import interleaved
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.nest.grid import Grid, Span, Spans, State
from ingot.cpu.plan.fission import STRIP_ITERATIONS
from ingot.cpu.plan.loops import Stretch
from ingot.hlo import Value, s64
from ingot.hlo.sizes import at_most


def write_in_segments(
    grid: Grid, spans: Spans, segments: list[list[Value]], finish: Callable[[Spans], None]
) -> None:
    """`segments` has the values that each segment hands on. `finish` writes the last one."""
    code, loop = grid.code, grid.nest.parallel[-1]
    for stretch in loop.stretches:
        with (
            grid.bounds(loop, stretch) as (first, stop),
            code.repeat([code.operand(first, s64)], is_fence=False) as strip,
        ):
            end = code.minimum(strip[0] + STRIP_ITERATIONS, stop)
            worthwhile = [] if at_most(stretch.iterations, STRIP_ITERATIONS - 1) else segments
            _write_strip(grid, spans, stretch, (strip[0], end), worthwhile, finish)
            strip.update([end])
            strip.repeat_if(end < stop)

    def finish_tail(span: Span, state: State) -> State:
        finish(spans | {loop.axis: span})
        return state

    grid.walk_tails(loop, [], finish_tail)


def _write_strip(
    grid: Grid,
    spans: Spans,
    stretch: Stretch,
    iterations: tuple[Register, Register],
    segments: list[list[Value]],
    finish: Callable[[Spans], None],
) -> None:
    code, values, loop, pitch = grid.code, grid.values, grid.nest.parallel[-1], grid.tile.lanes
    slots: dict[tuple[Value, int], tuple[Register, int]] = {}
    for handed in (*segments, []):
        with code.loop(iterations[1], start=iterations[0]) as (iteration, _):
            within = spans | {loop.axis: Span.of(loop, stretch, iteration)}
            positions, offset = (
                grid.positions(within, grid.parallel_axes),
                (iteration - iterations[0]) * pitch,
            )
            for (op, copy), (slot, lanes) in slots.items():
                saved = code.load(code.offset(slot, offset, op.dtype), op.dtype, lanes)
                values.remember(op, grid.domain.outer(positions[copy], op.shape), saved)
            for op in handed:
                elements = [
                    values.element(op, grid.domain.outer(at, op.shape))
                    for at in interleaved(code, positions)
                ]
                for copy, made in enumerate(elements):
                    # One spare row keeps the slots out of each other's sets of the cache.
                    size = (STRIP_ITERATIONS + 1) * pitch * op.dtype.itemsize
                    slots[op, copy] = code.allocate(size, 64), made.lanes
                    code.store(code.offset(slots[op, copy][0], offset, op.dtype), made)
            if not handed:
                finish(within)

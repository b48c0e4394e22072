"""Writes the innermost loop of a long chain as one loop a stage, over strips of its turns."""

from __future__ import annotations

from collections.abc import Callable

from ingot.cpu.emit.nest.grid import Grid, Span, Spans, State
from ingot.cpu.llvm.interleaving import interleaved
from ingot.cpu.llvm.register import Register
from ingot.cpu.plan.loops import Stretch
from ingot.cpu.plan.stages import STRIP_TURNS
from ingot.hlo import Value, s64
from ingot.hlo.sizes import at_most


def write_in_stages(
    grid: Grid, spans: Spans, stages: list[list[Value]], finish: Callable[[Spans], None]
) -> None:
    """`stages` has the values that each stage hands on. `finish` writes the last one."""
    code, loop = grid.code, grid.nest.kept[-1]
    for stretch in loop.stretches:
        with (
            grid.bounds(loop, stretch) as (first, stop),
            code.repeat([code.operand(first, s64)], is_fence=False) as strip,
        ):
            end = code.minimum(strip[0] + STRIP_TURNS, stop)
            worthwhile = [] if at_most(stretch.turns, STRIP_TURNS - 1) else stages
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
    turns: tuple[Register, Register],
    stages: list[list[Value]],
    finish: Callable[[Spans], None],
) -> None:
    code, values, loop, pitch = grid.code, grid.values, grid.nest.kept[-1], grid.tile.lanes
    slots: dict[tuple[Value, int], tuple[Register, int]] = {}
    for handed in (*stages, []):
        with code.loop(turns[1], start=turns[0]) as (turn, _):
            within = spans | {loop.axis: Span.of(loop, stretch, turn)}
            positions, offset = grid.positions(within, grid.kept_axes), (turn - turns[0]) * pitch
            for (op, copy), (slot, lanes) in slots.items():
                kept = code.load(code.offset(slot, offset, op.dtype), op.dtype, lanes)
                values.remember(op, grid.domain.outer(positions[copy], op.shape), kept)
            for op in handed:
                elements = [
                    values.element(op, grid.domain.outer(at, op.shape))
                    for at in interleaved(code, positions)
                ]
                for copy, made in enumerate(elements):
                    # One spare row keeps the slots out of each other's sets of the cache.
                    size = (STRIP_TURNS + 1) * pitch * op.dtype.itemsize
                    slots[op, copy] = code.allocate(size, 64), made.lanes
                    code.store(code.offset(slots[op, copy][0], offset, op.dtype), made)
            if not handed:
                finish(within)

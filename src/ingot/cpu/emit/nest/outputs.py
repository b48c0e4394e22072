"""Computes and stores a tile's outputs, given the results of its sums."""

from __future__ import annotations

from collections.abc import Sequence

from ingot.codegen.index import Index, InductionVariable, Position
from ingot.codegen.kernels.kernel import Level
from ingot.codegen.llvm.interleaving import interleaved
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.nest.grid import Grid, Span, Spans
from ingot.hlo import Value

Given = dict[Value, Register]
"""The results of a kernel's reductions at one position."""

_LONGEST_UNROLLED_EPILOGUE = 150


def store_results(grid: Grid, spans: Spans, positions: list[Position], given: list[Given]) -> None:
    rows = _axis_to_roll(grid, spans, len(positions))
    if rows is None:
        _store(grid, _outputs(grid, are_inner=False), positions, given)
    else:
        _store_in_a_loop(grid, spans, rows, positions, given)


def store_terms(grid: Grid, positions: Sequence[Position]) -> None:
    """Store the outputs that are made in step with the terms of the sums."""
    _store(grid, _outputs(grid, are_inner=True), positions, [{} for _ in positions])


def _outputs(grid: Grid, are_inner: bool) -> list[Value]:
    return [x for x in grid.kernel.outputs if (grid.kernel.roots[x] is Level.INNER) == are_inner]


def _store(
    grid: Grid, outputs: list[Value], positions: Sequence[Position], given: Sequence[Given]
) -> None:
    """Compute everything before storing anything, since an output may overwrite an input."""
    values = grid.values
    elements: dict[Value, list[tuple[Position, Register]]] = {output: [] for output in outputs}
    for at, results in interleaved(grid.code, [*zip(positions, given)]):
        values.given = results
        for output in outputs:
            source, place = grid.domain.store(output, at)
            elements[output].append((place, values.element(source.array, source.position)))
    values.given = {}
    for output, found in elements.items():
        values.store(output, found)


def _axis_to_roll(grid: Grid, spans: Spans, copies: int) -> int | None:
    """The axis along which a long epilogue runs as a loop, to keep the code short."""
    if not grid.reduction_axes or grid.tile.folded_axis is not None:
        return None
    arithmetic, axes = grid.nest.traffic.arithmetic, grid.domain.axes
    length = sum(count for on, count in arithmetic.items() if on.isdisjoint(grid.reduction_axes))
    if copies * length <= _LONGEST_UNROLLED_EPILOGUE:
        return None
    rows = [x for x in grid.parallel_axes if x != grid.tile.vector_axis and spans[x].extent > 1]
    free = [x for x in rows if not axes[x].is_unrolled and not axes[x].granule]
    return max(free, key=lambda axis: spans[axis].extent, default=None)


def _store_in_a_loop(
    grid: Grid, spans: Spans, axis: int, positions: list[Position], given: list[Given]
) -> None:
    """Put the sums on the stack, and finish them one row at a time."""
    code, (start, extent, _), pitch = grid.code, spans[axis], 8 * grid.tile.lanes
    rows = [[x for at, x in zip(positions, given) if at[axis] == start + n] for n in range(extent)]
    slots = [{op: code.allocate(pitch * extent, 64) for op in results} for results in rows[0]]
    for number, row in enumerate(rows):
        for places, results in zip(slots, row):
            for op, result in results.items():
                code.store(code.offset(places[op], number * pitch), result)
    with code.loop(extent) as (iteration, _):
        reloaded = [
            {
                op: code.load(code.offset(places[op], iteration * pitch), x.dtype, x.lanes)
                for op, x in results.items()
            }
            for places, results in zip(slots, rows[0])
        ]
        one_row = spans | {
            axis: Span(start + Index.of(InductionVariable(0, extent - 1, iteration)), 1)
        }
        _store(
            grid,
            _outputs(grid, are_inner=False),
            grid.positions(one_row, grid.parallel_axes),
            reloaded,
        )

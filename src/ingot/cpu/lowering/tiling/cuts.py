"""Chooses the heights of a region's bands. Where sizes vary, a band holds about the same bytes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingot.codegen.ops import Cut
from ingot.cpu.abi import round_up
from ingot.cpu.lowering.tiling.bands import Band
from ingot.cpu.lowering.tiling.costs import Workload, best_height
from ingot.cpu.lowering.tiling.graph import Bands, Graph, degree
from ingot.hlo import Shape, Value
from ingot.hlo.sizes import (
    Size,
    Symbol,
    Symbolic,
    greatest,
    hint,
    least,
    scaled,
    symbols_in,
)
from ingot.hlo.sizes.guards import current_example

_MANY_ROWS = 256
"""Bands of light rows cost little when the rows are few, so they are planned for this many."""
_ROWS_OF_A_PRODUCT = 42
"""Enough to repay reading the other operand, and whole register tiles of 6, 7 or 14 rows."""


class Region(NamedTuple):
    rank: tuple[float, ...]
    """Regions that end at one op are compared by this."""
    cuts: dict[Cut, Bands]
    """Outermost first, each with the ops that it runs through."""
    cycles: Size
    is_ragged: bool = False
    is_cut_again: bool = True


def cut_evenly(
    graph: Graph, root: Value, bands: Bands, kernels: list[Workload]
) -> tuple[float, Region]:
    """Bands of one height, for sizes that are all known."""
    axis = bands[root].axis
    rows, step = root.shape[axis], _step(graph, bands)
    can_nest = math.prod(root.shape[axis + 1 : -1]) >= 32
    gain, height = best_height(kernels, rows, step, can_nest, graph.target, graph.threads)
    cycles = int(sum(kernel.cycles + kernel.held / graph.target.costs.level2 for kernel in kernels))
    return gain, Region((0, 0, gain), {Cut(axis, rows, height): bands}, cycles)


def cut_raggedly(
    graph: Graph, root: Value, bands: Bands, kernels: list[Workload], outer: list[int]
) -> tuple[float, Region | None]:
    """Bands whose heights follow the sizes, and which hold what is best at typical ones."""
    grid = _grid(graph, root, bands, outer)
    *repeats, rows = (hint(root.shape[axis]) for axis in grid)
    work, total = sum(kernel.cycles for kernel in kernels), math.prod(repeats) * rows
    # The rows may turn out too few to share, and each band reads all the weights.
    has_light_rows = graph.threads == 1 or work / total <= 2 * graph.target.costs.worth_a_thread
    has_many_weights = sum(kernel.weights for kernel in kernels) > graph.target.level2_bytes / 2
    is_fractional = _step(graph, bands) > 1
    is_strided = len(grid) <= len(outer)
    if is_fractional or is_strided or has_many_weights:
        return -math.inf, None
    if not has_light_rows and total < 8 * graph.threads:
        return -math.inf, None
    stretch = max(_MANY_ROWS // total, 1) if has_light_rows else 1
    kernels = [x._replace(rows=x.rows * total // rows).stretched(stretch) for x in kernels]
    gain, height = best_height(kernels, total * stretch, 1, False, graph.target, graph.threads)
    row = _row(graph, grid)
    # A thin band would repeat too much of its margins, or of its reading of weights.
    is_thick = any(x.extra for x in bands.values()) or any(x.weights for x in kernels)
    most = _rows_within(height * hint(row), row, -(-height // 2) if is_thick else 1)
    cuts = _cuts(root.shape, [*grid], most or height, max(x.multiple for x in kernels))
    rank, cycles = (0, -degree(row), gain / stretch), scaled(work, root.size)
    return gain, Region(rank, dict(zip(cuts, grid.values())), cycles, True, False)


def cut_around_a_product(
    graph: Graph, root: Value, bands: Bands, kernels: list[Workload], outer: list[int]
) -> Iterator[Region]:
    """A product that outgrows the result, as attention's scores do, is never stored whole.

    Bands of the outer axes pack the other operands once, and are then cut again.
    """
    if _step(graph, bands) > 1:
        return
    grid = _grid(graph, root, bands, outer)
    row, (*outer, axis) = _row(graph, grid), grid
    most: Size = _ROWS_OF_A_PRODUCT
    if outer:
        fitting = _rows_within(graph.target.level2_bytes // 4 // root.dtype.itemsize, row, 1)
        most = greatest(fitting or 1, root.shape[axis])
    cuts = _cuts(root.shape, [*grid], most, 1 if outer else _ROWS_OF_A_PRODUCT)
    product = next(reversed(bands))
    cycles = scaled(sum(kernel.cycles for kernel in kernels), product.size)
    yield Region((1, -degree(row)), dict(zip(cuts, grid.values())), cycles, True, bool(outer))


def heights_of(cuts: Sequence[Cut], depth: int) -> list[Symbolic]:
    """Symbols for the rows of a band. Like regions get the same ones, and so share their code."""
    return [
        Symbol(f"band.{depth}.{number}", 1, _typical(cut), cut.height).size
        for number, cut in enumerate(cuts)
    ]


def _step(graph: Graph, bands: Bands) -> int:
    """What a band's height must be a multiple of, to take whole rows of every op and operand."""
    needs = (x for op, band in bands.items() for x in (band, *(graph.needs(op, band) or ())))
    return math.lcm(*{x.scale.denominator for x in needs if x is not None})


def _grid(graph: Graph, root: Value, bands: Bands, outer: list[int]) -> dict[int, Bands]:
    """The bands along those `outer` axes that the ops allow, and then `bands`."""
    grid, used = {}, {(op, band.axis) for op, band in bands.items()}
    for axis in outer:
        walk = [*graph.walk(root, Band(axis), lambda op: op in bands)]
        own = {op: band for op, band, _ in walk}
        places = {(op, band.axis) for op, band in own.items()}
        is_plain = all(x is None or x == Band(x.axis) for *_, needs in walk for x in needs)
        is_complete = all(op in own or graph.is_free(op) for op in bands)
        if is_plain and is_complete and places.isdisjoint(used):
            grid[axis], used = own, used | places
    return grid | {bands[root].axis: bands}


def _row(graph: Graph, grid: dict[int, Bands]) -> Size:
    """The elements, for each row of a band, of the largest array that it stores."""

    def elements(op: Value) -> Size:
        cut = {bands[op].axis: bands[op].scale for bands in grid.values() if op in bands}
        return math.prod(int(cut[axis]) if axis in cut else n for axis, n in enumerate(op.shape))

    stored = (op for op in [*grid.values()][-1] if op not in graph.virtual)
    return max(map(elements, stored), key=lambda size: (degree(size), hint(size)))


def _rows_within(elements: int, row: Size, fewest: int) -> Size | None:
    """None if that is not known on entry, when memory is laid out."""
    if not symbols_in([row]) <= current_example().keys():
        return None
    return greatest(elements // greatest(row, 1), fewest)


def _cuts(shape: Shape, axes: Sequence[int], rows: Size, multiple: int) -> list[Cut]:
    """Bands of up to `rows` rows of the last of `axes`, which span the others if it has fewer."""
    *outer, last = axes
    cuts = [Cut(last, shape[last], least(shape[last], round_up(rows, multiple)), multiple)]
    for axis in reversed(outer):
        rows = greatest(rows // cuts[0].rows, 1)
        cuts.insert(0, Cut(axis, shape[axis], least(shape[axis], rows)))
    return cuts


def _typical(cut: Cut) -> int:
    rows, height = (x.hint if isinstance(x, Symbolic) else x for x in (cut.rows, cut.height))
    return max(min(round_up(-(-rows // -(-rows // height)), cut.multiple), height), 1)

"""Computes regions a band of rows at a time, so that a band stays in one core's cache.

One mechanism gives softmax and layer norm by rows, attention by heads, a network by parts of its
batch, and expand, depthwise and project by bands of an image.
"""

from __future__ import annotations

from collections.abc import Iterable, Set

from ingot.cpu.lowering.tiling.body import tile_region
from ingot.cpu.lowering.tiling.cuts import Region, heights_of
from ingot.cpu.lowering.tiling.graph import Graph, outgrows_its_operands
from ingot.cpu.lowering.tiling.search import find_regions
from ingot.cpu.target import Target
from ingot.hlo import Computation, Value
from ingot.hlo.sizes import Symbol, symbols_in
from ingot.hlo.sizes.guards import current_example
from ingot.passes.invariance import Invariants, fixed_parameters, has_captures


def tile(
    computation: Computation,
    fixed: Iterable[Value],
    target: Target,
    threads: int,
    symbols: Set[Symbol] | None = None,
    depth: int = 0,
) -> Computation:
    """Bands may run along sizes in `symbols`, which by default are those known on entry.

    They run along sizes that depend on data only to keep a product's memory in bounds.
    """
    if computation.is_rare:
        return computation
    symbols = current_example().keys() if symbols is None else symbols
    if not depth and any(map(outgrows_its_operands, computation.ops)):
        symbols = symbols | computation.defined_symbols
    invariants = Invariants(computation, fixed)
    graph = Graph(invariants, target, threads)
    regions = find_regions(graph, symbols)
    new: dict[Value, Value] = {}
    unchanging: set[Value] = set()

    def in_bands(region: Region) -> Value:
        cuts = [*region.cuts]
        heights = heights_of(cuts, depth) if region.is_ragged else [cuts[0].height]
        members = {op for bands in region.cuts.values() for op in bands}
        ordered = sorted(members, key=graph.order.__getitem__)
        tiled = tile_region(ordered, region.cuts, heights, region.cycles, new)
        if not region.is_cut_again:
            return tiled[0]
        passed = zip(reversed(tiled.body.parameters), reversed(tiled.captures))
        steady = [x for x, outer in passed if outer in unchanging]
        inner = symbols_in(heights[-1:])
        return tiled.replace(body=tile(tiled.body, steady, target, 1, inner, depth + 1))[0]

    def change(old: Value, op: Value) -> Value:
        if old in regions:
            op = in_bands(regions[old])
        elif has_captures(op):
            op = op.with_computations(
                lambda x: tile(
                    x, fixed_parameters(old, x, invariants), target, threads, symbols, depth
                )
            )
        if old in invariants:
            unchanging.add(op)
        new[old] = op
        return op

    return computation.transform(change)

"""Finds the regions that are worth computing by bands."""

from __future__ import annotations

from collections.abc import Iterator, Set

from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.ops import Cut
from ingot.cpu.lowering.tiling.bands import Band
from ingot.cpu.lowering.tiling.costs import Workload
from ingot.cpu.lowering.tiling.cuts import Region, cut_around_a_product, cut_evenly, cut_raggedly
from ingot.cpu.lowering.tiling.graph import (
    FREE,
    Bands,
    Graph,
    ends_an_epilogue,
    has_own_loops,
    outgrows_its_operands,
)
from ingot.cpu.lowering.tiling.workloads import workload_of
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import (
    Size,
    Symbol,
    at_most,
    symbols_in,
)

_MOST_KERNELS = 12


def find_regions(graph: Graph, symbols: Set[Symbol]) -> dict[Value, Region]:
    """The regions by their last ops. Bands may run along sizes in `symbols`."""
    return _Search(graph, symbols).regions()


class _Search:
    def __init__(self, graph: Graph, symbols: Set[Symbol]) -> None:
        self.graph, self.symbols, self.users = graph, symbols, graph.users
        self.taken: set[Value] = set()
        self.repeated: set[Value] = set()
        """All that regions compute, with the views that may also be needed elsewhere."""

    def regions(self) -> dict[Value, Region]:
        """Take regions greedily from the end, each the best that ends at its root."""
        found: dict[Value, Region] = {}
        for root in reversed(self.graph.ops):
            if root in self.taken or not self._can_end_a_region(root):
                continue
            axes = [axis for axis, size in enumerate(root.shape[:-1] or root.shape) if size != 1]
            axes = [
                axis for axis in axes[: 2 + bool(root.symbols)] if self._can_cut(root.shape[axis])
            ]
            options = (
                region
                for number, axis in enumerate(axes)
                for region in self._regions_ending_at(root, axis, axes[:number])
            )
            if best := max(options, key=lambda region: region.rank, default=None):
                self.taken.update(x for x in [*best.cuts.values()][-1] if not self.graph.is_free(x))
                root, best = self._with_views(root, best)
                found[root] = best
                self.repeated.update(*best.cuts.values())
        return found

    def _can_cut(self, rows: Size) -> bool:
        return at_most(1, rows) and symbols_in([rows]) <= self.symbols

    def _can_end_a_region(self, op: Value) -> bool:
        """A region does not end in the middle of an elementwise chain."""
        if not isinstance(op.type, ArrayType) or op in self.graph.virtual or isinstance(op, FREE):
            return False
        users = self.users[op]
        while len(users) == 1 and isinstance(users[0], ops.Reshape):
            users = self.users[users[0]]
        return not (len(users) == 1 and isinstance(users[0], ops.Elementwise))

    def _regions_ending_at(self, root: Value, axis: int, outer: list[int]) -> Iterator[Region]:
        """Grow a region backwards, and offer it after each kernel that makes it worthwhile."""
        bands: Bands = {}
        kernels: list[Workload] = []

        owned: set[Value] = set()
        """The ops that nothing outside needs, even through a view that the region repeats."""

        def is_ours(op: Value) -> bool:
            return op is root or owned.issuperset(self.users[op])

        def admits(op: Value) -> bool:
            # What reads a swollen array ends a region of its own.
            is_later = bool(kernels) and op not in self.graph.swollen
            if is_later and self.graph.reads_swollen(op):
                return is_ours(op) and not self.graph.swollen.isdisjoint(bands)
            return self.graph.is_free(op) or (is_ours(op) and op not in self.taken)

        for op, band, needs in self.graph.walk(root, Band(axis), admits):
            bands[op] = band
            if is_ours(op):
                owned.add(op)
            if has_own_loops(op) or (op is root and not ends_an_epilogue(root)):
                kernels.append(workload_of(self.graph, op, band, needs))
                if outgrows_its_operands(op) and root not in self.graph.swollen:
                    yield from cut_around_a_product(self.graph, root, dict(bands), kernels, outer)
                    return
                if any(x.symbols or x.operands[0].symbols for x in bands if x.operands):
                    gain, region = cut_raggedly(self.graph, root, dict(bands), kernels, outer)
                else:
                    gain, region = cut_evenly(self.graph, root, dict(bands), kernels)
                if gain > 0 and region:
                    yield region
                is_hopeless = gain < -sum(kernel.cycles for kernel in kernels) / 4
                if (len(kernels) >= _MOST_KERNELS or is_hopeless) and not self.graph.reads_swollen(
                    op
                ):
                    return

    def _with_views(self, root: Value, region: Region) -> tuple[Value, Region]:
        """Take in the views and lookups at a region's edges, which would otherwise be stored."""
        inner = [*region.cuts.values()][-1]
        end, order = root, tuple(range(root.rank))
        match self.users[root]:
            case [ops.Transpose() as user] if region.is_ragged and user not in self.repeated:
                if user.dimensions[-1] == order[-1]:
                    end, order = user, user.dimensions

        taken = set(inner)

        def admits(op: Value) -> bool:
            match op, self.users[op]:
                case (ops.Gather(), [_]) | (ops.Concatenate(), [ops.Dot()]):
                    return True
                case _ if op in self.graph.patterns:
                    return True
                case ops.Elementwise(), users if op not in inner and self._is_prologue(op):
                    return not region.is_ragged and all(user in taken for user in users)
            return op in inner or self.graph.is_free(op)

        cuts: dict[Cut, Bands] = {}
        used: set[tuple[Value, int]] = set()
        for cut in reversed(region.cuts):  # An axis of a view can follow only one of the cuts.
            cut, bands = cut._replace(axis=order.index(cut.axis)), {}
            height = 1 if region.is_ragged else cut.height
            for op, band, _ in self.graph.walk(end, Band(cut.axis), admits, height):
                if (op, band.axis) not in used:
                    bands[op] = band
                    used.add((op, band.axis))
                    if isinstance(op, ops.Elementwise):
                        taken.add(op)
            cuts = {cut: bands} | cuts
        costly = [x for x in taken if isinstance(x, ops.Elementwise) and not region.is_ragged]
        work = sum(
            (elementwise_cost(x) - 1) * x.size / self.graph.target.lanes(x.dtype) for x in costly
        )
        return end, region._replace(cuts=cuts, cycles=region.cycles + int(work / 2))

    def _is_prologue(self, op: Value) -> bool:
        """Whether an op before a region would otherwise need a kernel of its own."""
        return op not in self.taken and op not in self.graph.invariants and not ends_an_epilogue(op)

"""Chooses regions to compute a band of rows at a time, so that a band stays in one core's cache.

One mechanism gives softmax and layer norm by rows, attention by heads, a network by parts of its
batch, and expand, depthwise and project by bands of an image.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from ingot import hlo
from ingot.cpu.elementwise import elementwise_cost
from ingot.cpu.lowering.band_costs import Stage, best_height
from ingot.cpu.lowering.bands import Band, operand_bands, tile_region
from ingot.cpu.lowering.ragged_cuts import ROWS_OF_A_PRODUCT, cuts_of, degree, heights_of
from ingot.cpu.lowering.reduction import scan_axis
from ingot.cpu.lowering.winograd.forms import winograd_form
from ingot.cpu.lowering.words import instruction_for
from ingot.cpu.ops import Cut
from ingot.cpu.plan.kernel import is_short_reduction
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.sizes import (
    Size,
    Symbol,
    at_most,
    greatest,
    hint,
    scaled,
    symbols_in,
)
from ingot.hlo.sizes.guards import current_example
from ingot.passes.invariance import Invariants, fixed_parameters, has_captures, is_rare

_MOST_STAGES = 12
_MANY_ROWS = 256
"""Bands of light rows cost little when the rows are few, so they are planned for this many."""
_FREE = (
    ops.BitcastConvert,
    ops.Broadcast,
    ops.Iota,
    ops.Reshape,
    ops.Transpose,
    ops.Slice,
    ops.Reverse,
)
"""Ops that cost nothing to repeat, so that they can join a region even if others use them."""

_Needs = list[Band | None]


_Bands = dict[Value, Band]


class _Region(NamedTuple):
    rank: tuple[float, ...]
    """Regions that end at one op are compared by this."""
    cuts: dict[Cut, _Bands]
    """Outermost first, each with the ops that it runs through."""
    cycles: Size
    is_ragged: bool = False
    is_cut_again: bool = True


def tile(
    computation: Computation,
    fixed: Iterable[Value],
    target: Target,
    threads: int,
    symbols: Set[Symbol] | None = None,
    depth: int = 0,
) -> Computation:
    """Bands may run along sizes in `symbols`, which by default are those known on entry."""
    if is_rare(computation):
        return computation
    symbols = current_example().keys() if symbols is None else symbols
    invariants = Invariants(computation, fixed)
    chooser = _Chooser(invariants, target, threads, symbols)
    regions = chooser.regions()
    new: dict[Value, Value] = {}
    unchanging: set[Value] = set()

    def in_bands(region: _Region) -> Value:
        cuts = [*region.cuts]
        heights = heights_of(cuts, depth) if region.is_ragged else [cuts[0].height]
        members = {op for bands in region.cuts.values() for op in bands}
        ordered = sorted(members, key=chooser.order.__getitem__)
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


class _Chooser:
    def __init__(
        self, invariants: Invariants, target: Target, threads: int, symbols: Set[Symbol]
    ) -> None:
        self.symbols = symbols
        self.invariants, self.target, self.threads = invariants, target, threads
        self.ops, self.users = invariants.computation.ops, invariants.computation.users
        self.order = {op: number for number, op in enumerate(self.ops)}
        self.taken: set[Value] = set()
        self.repeated: set[Value] = set()
        """All that regions compute, with the views that may also be needed elsewhere."""
        self.virtual: set[Value] = set()
        """Arrays that fusion will make from much smaller ones, and never store."""
        self.patterns: set[Value] = set()
        """Those that cost little to make again, such as masks, and that cannot be kept."""
        self.swollen: set[Value] = set()
        """Products that outgrow their operands, and what is made from those at their size."""
        for op in self.ops:
            if _outgrows_its_operands(op) or any(
                x in self.swollen and x.size == op.size for x in op.operands if not _is_tuple(op)
            ):
                self.swollen.add(op)
            if self._is_virtual(op):
                self.virtual.add(op)
                if self._is_pattern(op):
                    self.patterns.add(op)

    def _is_pattern(self, op: Value) -> bool:
        is_cheap = isinstance(op, ops.Elementwise) and elementwise_cost(op) <= 2
        made_of_patterns = all(x in self.patterns or not x.rank for x in op.operands)
        return bool(op.symbols) and (
            isinstance(op, ops.Broadcast)
            or ((is_cheap or isinstance(op, _FREE)) and made_of_patterns)
        )

    def _is_free(self, op: Value) -> bool:
        return isinstance(op, _FREE) or op in self.patterns

    def _is_virtual(self, op: Value) -> bool:
        if isinstance(op, ops.Broadcast | ops.Iota | ops.Gather):
            return True
        is_fusible = isinstance(op, (ops.Elementwise, *_FREE)) or is_short_reduction(op)
        return is_fusible and all(x in self.virtual or not x.rank for x in op.operands)

    def regions(self) -> dict[Value, _Region]:
        """Take regions greedily from the end, each the best that ends at its root."""
        found: dict[Value, _Region] = {}
        for root in reversed(self.ops):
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
                self.taken.update(x for x in [*best.cuts.values()][-1] if not self._is_free(x))
                root, best = self._with_views(root, best)
                found[root] = best
                self.repeated.update(*best.cuts.values())
        return found

    def _can_cut(self, rows: Size) -> bool:
        return at_most(1, rows) and symbols_in([rows]) <= self.symbols

    def _can_end_a_region(self, op: Value) -> bool:
        """A region does not end in the middle of an elementwise chain."""
        if not isinstance(op.type, ArrayType) or op in self.virtual or isinstance(op, _FREE):
            return False
        users = self.users[op]
        while len(users) == 1 and isinstance(users[0], ops.Reshape):
            users = self.users[users[0]]
        return not (len(users) == 1 and isinstance(users[0], ops.Elementwise))

    def _walk(
        self, root: Value, band: Band, admits: Callable[[Value], bool]
    ) -> Iterator[tuple[Value, Band, _Needs]]:
        """Visit the producers that can be computed by bands, each after all its users."""
        wanted: dict[Value, Band | None] = {root: band}
        pending = [-self.order[root]]
        while pending:
            op = self.ops[-heapq.heappop(pending)]
            own = wanted[op]
            if own is None or not admits(op) or (needs := self._needs(op, own)) is None:
                continue
            yield op, own, needs
            for operand, part in zip(op.operands, needs):
                if operand not in wanted:
                    heapq.heappush(pending, -self.order[operand])
                earlier = wanted.get(operand, part)
                wanted[operand] = earlier and part and earlier.union(part)

    def _regions_ending_at(self, root: Value, axis: int, outer: list[int]) -> Iterator[_Region]:
        """Grow a region backwards, and offer it after each stage that makes it worthwhile."""
        bands: _Bands = {}
        stages: list[Stage] = []

        owned: set[Value] = set()
        """The ops that nothing outside needs, even through a view that the region repeats."""

        def is_ours(op: Value) -> bool:
            return op is root or owned.issuperset(self.users[op])

        def admits(op: Value) -> bool:
            # What reads a swollen array ends a region of its own.
            is_later = bool(stages) and op not in self.swollen
            if is_later and not self.swollen.isdisjoint(op.operands):
                return is_ours(op) and not self.swollen.isdisjoint(bands)
            return self._is_free(op) or (is_ours(op) and op not in self.taken)

        for op, band, needs in self._walk(root, Band(axis), admits):
            bands[op] = band
            if is_ours(op):
                owned.add(op)
            if _is_stage(op) or (op is root and not _ends_an_epilogue(root)):
                stages.append(self._stage(op, band, needs))
                if _outgrows_its_operands(op) and root not in self.swollen:
                    yield from self._around_a_product(root, dict(bands), stages, outer)
                    return
                if any(x.symbols or x.operands[0].symbols for x in bands if x.operands):
                    gain, region = self._ragged(root, dict(bands), stages, outer)
                else:
                    gain, region = self._even(root, dict(bands), stages)
                if gain > 0 and region:
                    yield region
                is_hopeless = gain < -sum(stage.cycles for stage in stages) / 4
                if (len(stages) >= _MOST_STAGES or is_hopeless) and self.swollen.isdisjoint(
                    op.operands
                ):
                    return

    def _even(self, root: Value, bands: _Bands, stages: list[Stage]) -> tuple[float, _Region]:
        """Bands of one height, for sizes that are all known."""
        axis = bands[root].axis
        rows, step = root.shape[axis], math.lcm(*(x.scale.denominator for x in bands.values()))
        can_nest = math.prod(root.shape[axis + 1 : -1]) >= 32
        gain, height = best_height(stages, rows, step, can_nest, self.target, self.threads)
        cycles = int(sum(stage.cycles + stage.held / self.target.costs.level2 for stage in stages))
        return gain, _Region((0, 0, gain), {Cut(axis, rows, height): bands}, cycles)

    def _ragged(
        self, root: Value, bands: _Bands, stages: list[Stage], outer: list[int]
    ) -> tuple[float, _Region | None]:
        """Bands whose heights follow the sizes, and which hold what is best at typical ones."""
        grid = self._grid(root, bands, outer)
        *repeats, rows = (hint(root.shape[axis]) for axis in grid)
        work, total = sum(stage.cycles for stage in stages), math.prod(repeats) * rows
        # The rows may turn out too few to share, and each band reads all the weights.
        has_light_rows = self.threads == 1 or work / total <= 2 * self.target.costs.worth_a_thread
        has_many_weights = sum(stage.weights for stage in stages) > self.target.level2_bytes / 2
        is_fractional = any(x.scale.denominator > 1 for x in bands.values())
        is_strided = len(grid) <= len(outer)
        if is_fractional or is_strided or has_many_weights:
            return -math.inf, None
        if not has_light_rows and total < 8 * self.threads:
            return -math.inf, None
        stretch = max(_MANY_ROWS // total, 1) if has_light_rows else 1
        stages = [x._replace(rows=x.rows * total // rows).stretched(stretch) for x in stages]
        gain, height = best_height(stages, total * stretch, 1, False, self.target, self.threads)
        row = self._row(grid)
        # A thin band would repeat too much of its margins, or of its reading of weights.
        is_thick = any(x.extra for x in bands.values()) or any(x.weights for x in stages)
        most = self._rows_within(height * hint(row), row, -(-height // 2) if is_thick else 1)
        cuts = cuts_of(root.shape, [*grid], most or height, max(x.multiple for x in stages))
        rank, cycles = (0, -degree(row), gain / stretch), scaled(work, root.size)
        return gain, _Region(rank, dict(zip(cuts, grid.values())), cycles, True, False)

    def _around_a_product(
        self, root: Value, bands: _Bands, stages: list[Stage], outer: list[int]
    ) -> Iterator[_Region]:
        """A product that outgrows the result, as attention's scores do, is never stored whole.

        Bands of the outer axes pack the other operands once, and are then cut again.
        """
        if any(x.scale.denominator > 1 for x in bands.values()):
            return
        grid = self._grid(root, bands, outer)
        row, (*outer, axis) = self._row(grid), grid
        most: Size = ROWS_OF_A_PRODUCT
        if outer:
            fitting = self._rows_within(
                self.target.level2_bytes // 4 // root.dtype.itemsize, row, 1
            )
            most = greatest(fitting or 1, root.shape[axis])
        cuts = cuts_of(root.shape, [*grid], most, 1 if outer else ROWS_OF_A_PRODUCT)
        product = next(reversed(bands))
        cycles = scaled(sum(stage.cycles for stage in stages), product.size)
        yield _Region((1, -degree(row)), dict(zip(cuts, grid.values())), cycles, True, bool(outer))

    def _grid(self, root: Value, bands: _Bands, outer: list[int]) -> dict[int, _Bands]:
        """The bands along those `outer` axes that the ops allow, and then `bands`."""
        grid, used = {}, {(op, band.axis) for op, band in bands.items()}
        for axis in outer:
            walk = [*self._walk(root, Band(axis), lambda op: op in bands)]
            own = {op: band for op, band, _ in walk}
            places = {(op, band.axis) for op, band in own.items()}
            is_plain = all(x is None or x == Band(x.axis) for *_, needs in walk for x in needs)
            is_complete = all(op in own or self._is_free(op) for op in bands)
            if is_plain and is_complete and places.isdisjoint(used):
                grid[axis], used = own, used | places
        return grid | {bands[root].axis: bands}

    def _row(self, grid: dict[int, _Bands]) -> Size:
        """The elements, for each row of a band, of the largest array that it stores."""

        def elements(op: Value) -> Size:
            cut = {bands[op].axis: bands[op].scale for bands in grid.values() if op in bands}
            return math.prod(
                int(cut[axis]) if axis in cut else n for axis, n in enumerate(op.shape)
            )

        stored = (op for op in [*grid.values()][-1] if op not in self.virtual)
        return max(map(elements, stored), key=lambda size: (degree(size), hint(size)))

    def _rows_within(self, elements: int, row: Size, fewest: int) -> Size | None:
        """None if that is not known on entry, when memory is laid out."""
        if not symbols_in([row]) <= current_example().keys():
            return None
        return greatest(elements // greatest(row, 1), fewest)

    def _with_views(self, root: Value, region: _Region) -> tuple[Value, _Region]:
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
                case ops.Elementwise(), users if op not in inner and self._is_prologue(op):
                    return not region.is_ragged and all(user in taken for user in users)
            return op in inner or self._is_free(op)

        cuts: dict[Cut, _Bands] = {}
        used: set[tuple[Value, int]] = set()
        for cut in reversed(region.cuts):  # An axis of a view can follow only one of the cuts.
            cut, bands = cut._replace(axis=order.index(cut.axis)), {}
            for op, band, _ in self._walk(end, Band(cut.axis), admits):
                if (op, band.axis) not in used:
                    bands[op] = band
                    used.add((op, band.axis))
                    if isinstance(op, ops.Elementwise):
                        taken.add(op)
            cuts = {cut: bands} | cuts
        costly = [x for x in taken if isinstance(x, ops.Elementwise) and not region.is_ragged]
        work = sum((elementwise_cost(x) - 1) * x.size / self.target.lanes(x.dtype) for x in costly)
        return end, region._replace(cuts=cuts, cycles=region.cycles + int(work / 2))

    def _is_prologue(self, op: Value) -> bool:
        """Whether an op before a region would otherwise need a kernel of its own."""
        return op not in self.taken and op not in self.invariants and not _ends_an_epilogue(op)

    def _needs(self, op: Value, band: Band) -> _Needs | None:
        if isinstance(op, ops.ReduceWindow) and (scan := scan_axis(op)) and scan[0] == band.axis:
            return None
        needs = operand_bands(op, band)
        if needs and isinstance(op, ops.Dot):  # Weights are packed whole, ahead of the calls.
            cuts_weights = any(part and x in self.invariants for x, part in zip(op.operands, needs))
            return None if cuts_weights or self._is_bound_by_weights(op) else needs
        return needs

    def _is_bound_by_weights(self, op: ops.Dot) -> bool:
        """Threads had better share out such weights than each read them all."""
        weights = sum(x.array_type.nbytes for x in op.operands if x in self.invariants)
        is_large = at_most(self.target.level2_bytes // 4, weights)
        uses = op.size * int(_depth(op)) * op.dtype.itemsize
        return self.threads > 1 and is_large and at_most(uses, weights * 8 * self.threads)

    def _stage(self, op: Value, band: Band, needs: _Needs) -> Stage:
        lanes, rows = self.target.lanes(op.dtype), hint(op.shape[band.axis])
        sizes = [0 if x in self.virtual else hint(x.array_type.nbytes) for x in op.operands]
        read = sum(size for size, part in zip(sizes, needs) if part is not None)
        first, part = next(((x, part) for x, part in zip(op.operands, needs) if part), (op, band))
        run = hint(math.prod(first.shape[part.axis + 1 :])) * first.dtype.itemsize
        cycles = max(hint(op.size), hint(op.operands[0].size)) / lanes
        stage = Stage(band, rows, cycles, read, hint(op.array_type.nbytes), run * float(part.scale))
        if not isinstance(op, ops.Dot | ops.Convolution):
            return stage
        instruction = instruction_for(op, self.target)
        depth = _depth(op) / (instruction.speedup if instruction else 1)
        products, weights = hint(op.size) * depth, sum(sizes) - read
        reuse = products / max(weights / op.dtype.itemsize, 1)
        if isinstance(op, ops.Dot) or not (
            form := winograd_form(op, op.rhs in self.invariants, self.target)
        ):
            cycles = products / lanes / self.target.costs.multiply_adds
            return stage._replace(cycles=cycles, weights=weights, reuse=reuse)
        groups = map(operator.mul, form.outputs, op.window.rhs_dilate)
        return stage._replace(
            cycles=form.cycles,
            weights=weights * form.growth,
            reuse=reuse / math.prod(form.outputs),
            inner=form.expansion * stage.held,
            multiple=dict(zip(op.orders[2][1:], groups)).get(band.axis, 1),
        )


def _is_tuple(op: Value) -> bool:
    return not isinstance(op.type, ArrayType)


def _outgrows_its_operands(op: Value) -> bool:
    is_product = isinstance(op, ops.Dot) and bool(op.symbols)
    return is_product and all(degree(op.size) > degree(x.size) for x in op.operands)


def _is_stage(op: Value) -> bool:
    kinds = ops.Dot | ops.Convolution | ops.ReduceWindow | ops.Reduce
    return isinstance(op, kinds) and not is_short_reduction(op)


def _ends_an_epilogue(op: Value) -> bool:
    """Whether `op` will be computed in the kernel of some stage before it."""
    pending, seen = [op], {op}
    while pending and len(seen) < 64:
        op = pending.pop()
        if _is_stage(op):
            return True
        if isinstance(op, ops.Elementwise | ops.Reshape):
            pending += [x for x in op.operands if x not in seen]
            seen.update(op.operands)
    return False


def _depth(op: ops.Dot | ops.Convolution) -> float:
    """The products that are summed for each element of the result."""
    if isinstance(op, ops.Dot):
        return hint(math.prod(hlo.pick(op.lhs.shape, op.lhs_contracting_dims)))
    return (
        hint(op.rhs.size) / hint(op.rhs.shape[op.orders[1][-1]]) / math.prod(op.window.lhs_dilate)
    )

"""Lists the tiles worth trying for a nest, and chooses the one with the fewest cycles."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ingot.codegen.llvm.interleaving import CHAINS, LONG_CHAIN
from ingot.cpu.plan.estimate import PAGE, distinct_share, estimate_cycles
from ingot.cpu.plan.tile import MOST_VECTORS, Tile, power_of_two
from ingot.cpu.plan.traffic import Traffic
from ingot.cpu.target import Target

_SHORT_AXIS = 4
_SHORT_SUM = 9
_UNROLLED_INSTRUCTIONS = 240
_WAYS = 8
_FAR = 256


def choose_tile(traffic: Traffic, target: Target, is_rare: bool) -> tuple[Tile, float]:
    """Return the best tile, and its cycles."""
    return min(candidate_tiles(traffic, target, is_rare).items(), key=lambda pair: pair[1])


def candidate_tiles(traffic: Traffic, target: Target, is_rare: bool) -> dict[Tile, float]:
    """The cycles of each tile that is worth weighing. Code that `is_rare` is kept short."""
    options, costs = _Options(traffic, target), target.costs
    plain = {
        x: estimate_cycles(traffic, next(options.grown_from(x)), costs) for x in options.shortest()
    }
    if is_rare and not traffic.is_contraction:
        return plain
    promising = [tile for tile, cycles in plain.items() if cycles <= 5 * min(plain.values())]
    tiles: Iterator[Tile] = (
        tile for shortest in promising for tile in options.grown_from(shortest)
    )
    if is_rare:
        short = (x for x in tiles if math.prod(map(x.copies, range(len(x.blocks)))) <= MOST_VECTORS)
        tiles = itertools.chain(plain, short)
    return {tile: estimate_cycles(traffic, tile, costs) for tile in tiles}


class _Options:
    def __init__(self, traffic: Traffic, target: Target) -> None:
        self.traffic, self.target = traffic, target
        self.axes, self.parallel, self.reduced = traffic.axes, traffic.parallel, traffic.reduced
        innermost = (
            n for on, n in traffic.arithmetic.items() if on & {*self.reduced} or not self.reduced
        )
        self.body = max(traffic.combining, bool(self.reduced)) + sum(innermost)
        """The instructions for one element in the innermost loop."""

    def shortest(self) -> Iterator[Tile]:
        """For each choice of vector axis, the tile with the least code."""
        # A few scalars stay apart, so that each keeps its chain of dependencies to itself.
        if math.prod(axis.size for axis in self.axes) >= 4:
            for number, axis in reversed(list(enumerate(self.axes))):
                if not axis.is_unrolled:
                    lanes = self.target.vector_bytes // self.traffic.itemsize
                    yield self._required(number, min(lanes, power_of_two(axis.extent)))
        yield self._required(None, 1)

    def grown_from(self, shortest: Tile) -> Iterator[Tile]:
        """The plainest comes first."""
        if not self.reduced:
            yield self._for_streaming(shortest)
            return
        for wider in self._widenings(shortest):
            for taller in self._heightenings(wider, self.parallel):
                yield self._with_sums_unrolled(taller)

    def _required(self, vector_axis: int | None, lanes: int) -> Tile:
        """Cover granules, axes that must be unrolled, and short ones that are not worth a loop."""
        blocks, copies = [1] * len(self.axes), 1
        for number, axis in reversed(list(enumerate(self.axes))):
            if number == vector_axis:
                covers_granule = axis.granule and axis.granule <= MOST_VECTORS * lanes
                blocks[number] = axis.extent if covers_granule else min(lanes, axis.extent)
            elif axis.is_unrolled or self._is_better_unrolled(number, vector_axis, copies):
                blocks[number] = axis.extent
                copies *= axis.extent
        return Tile(tuple(blocks), vector_axis, lanes)

    def _is_better_unrolled(self, number: int, vector_axis: int | None, copies: int) -> bool:
        axis = self.axes[number]
        if axis.is_reduced or axis.extent > _SHORT_AXIS or copies * axis.extent > 2 * _SHORT_AXIS:
            return False
        if self.reduced and not axis.granule and number <= (vector_axis or 0):
            return False  # It stays a choice, which `_heightenings` will offer.
        if vector_axis is None:
            return True
        strides = [x.strides[number] for x in self.traffic.accesses if vector_axis in x.axes]
        only_adds_streams = not axis.granule and all(n and abs(n) >= _FAR for n in strides)
        return not only_adds_streams and copies * axis.extent * self.body <= _UNROLLED_INSTRUCTIONS

    def _for_streaming(self, tile: Tile) -> Tile:
        """Gather strided stores into runs, and unroll a short body to hide the loop's own cost."""
        if (vector_axis := tile.vector_axis) is None:
            return tile
        run = 1
        while run < tile.lanes and (partner := self._store_partner(vector_axis, run)) is not None:
            size = self.axes[partner].size
            if tile.blocks[partner] == 1 and self.body * tile.lanes <= _UNROLLED_INSTRUCTIONS:
                tile = tile.with_block(partner, min(size, max(tile.lanes, 8) // run))
            if not 1 < tile.blocks[partner] == size:
                break
            run *= size
        axis = self.axes[vector_axis]
        if axis.granule:
            return tile
        others = math.prod(tile.blocks) // tile.blocks[vector_axis]
        length, vectors = (
            others * (self.body + len(self.traffic.accesses)),
            tile.copies(vector_axis, axis.size),
        )
        if vectors > 8 or vectors * length > _UNROLLED_INSTRUCTIONS / 2:
            chains = self._chains() // others if vectors >= 2 * CHAINS else 1
            vectors = max(4 if length <= 4 else 2 if length <= 12 else 1, chains)
        return tile.with_block(vector_axis, min(vectors * tile.lanes, axis.size))

    def _chains(self) -> int:
        """How many copies of a body to interleave, if its arithmetic and not memory limits it."""
        if self.body < max(LONG_CHAIN, 6 * len(self.traffic.accesses)):
            return 1
        return min(CHAINS, power_of_two(int(2 * _UNROLLED_INSTRUCTIONS / self.body) + 1) // 2)

    def _store_partner(self, vector_axis: int, run: int) -> int | None:
        """If lanes are far apart in an output, the axis that continues a run of its elements."""
        for access in self.traffic.accesses:
            if access.is_store and access.strides[vector_axis] != run and run in access.strides:
                return access.strides.index(run)
        return None

    def _widenings(self, tile: Tile) -> Iterator[Tile]:
        yield tile
        axis = tile.vector_axis
        if axis is not None and axis in self.parallel and not self.axes[axis].granule:
            size = self.axes[axis].size
            counts = range(2, min(tile.copies(axis, size), MOST_VECTORS) + 1)
            yield from filter(
                self._fits, (tile.with_block(axis, min(n * tile.lanes, size)) for n in counts)
            )

    def _heightenings(self, tile: Tile, axes: Sequence[int]) -> Iterator[Tile]:
        """Unroll one of `axes`. A contraction that exhausts it may go on to one further out."""
        yield tile
        for rows in reversed(axes):
            if (
                rows == tile.vector_axis
                or tile.blocks[rows] > 1
                or self._only_adds_streams(tile, rows)
            ):
                continue
            for count in range(2, min(self.axes[rows].size, self._most_rows(rows)) + 1):
                if not self._fits(taller := tile.with_block(rows, count)):
                    break
                goes_on = count == self.axes[rows].size and self.traffic.is_contraction
                yield from self._heightenings(taller, range(rows if goes_on else 0))

    def _only_adds_streams(self, tile: Tile, axis: int) -> bool:
        """Whether copies along `axis` would read vectors from more places at once, for no gain."""
        loads = self.traffic.reduced_loads
        if tile.vector_axis is None or tile.vector_axis not in self.parallel:
            return False
        if self.traffic.is_contraction:
            return all(axis in side.axes for side in loads if tile.vector_axis in side.axes)
        can_widen = self.axes[tile.vector_axis].size >= MOST_VECTORS * tile.lanes
        return can_widen and len(self.reduced) == 1 and all(axis in load.axes for load in loads)

    def _most_rows(self, axis: int) -> int:
        """Rows that lie a whole number of pages apart compete for one set of the first cache."""
        sums = [self.axes[number] for number in self.reduced]
        is_long = any(x.is_estimate for x in sums) or math.prod(x.size for x in sums) > _FAR
        if self.axes[axis].is_estimate and is_long and not self.traffic.is_contraction:
            return _SHORT_AXIS  # The rows that are left over go one at a time.
        sets = (
            PAGE // math.gcd(PAGE, stride * access.array.dtype.itemsize)
            for access in self.traffic.reduced_loads
            if (stride := access.strides[axis])
        )
        return min(self.target.registers, _WAYS * min(sets, default=PAGE))

    def _fits(self, tile: Tile) -> bool:
        """Whether the accumulators stay in registers, and the code stays short."""
        copies = math.prod(map(tile.copies, self.parallel))
        if self.traffic.is_contraction:
            held = tile.copies(tile.vector_axis) if tile.vector_axis is not None else 1
            sides = [side.axes.intersection(self.parallel) for side in self.traffic.reduced_loads]
            if all(tile.vector_axis in axes for axes in sides):  # The inner side's are all held.
                inner = max(sides, key=lambda axes: sorted(axes, reverse=True))
                held = math.prod(map(tile.copies, inner))
            temporaries = max(self.traffic.temporaries, not self.target.has_fma)
            needed: float = copies + held + 1 + temporaries
        elif self._adds_from_memory(tile) and copies <= self.target.costs.in_flight:
            needed = 4 * copies if self._streams_panels(tile) else copies + 3
        else:
            each = 2 if self._folded_axis(tile) is None else 1.5
            needed = each * copies * self.traffic.accumulators + 4
        return needed <= self.target.registers and copies * self.body <= _UNROLLED_INSTRUCTIONS / 2

    def _adds_from_memory(self, tile: Tile) -> bool:
        """Whether each term goes straight into its sum, as in a vector times a matrix."""
        return self.body <= 1 and len(self.reduced) == 1 and tile.vector_axis in self.parallel

    def _streams_panels(self, tile: Tile) -> bool:
        """Whether it is a vector times a large matrix. Two chains then cost nothing."""
        if not self._adds_from_memory(tile) or len(self.traffic.reduced_loads) != 2:
            return False
        matrix = max(self.traffic.reduced_loads, key=lambda load: load.footprint)
        is_long = self.axes[self.reduced[0]].size >= 256
        return is_long and matrix.footprint > self.target.level2_bytes // 2

    def _with_sums_unrolled(self, tile: Tile) -> Tile:
        """Unroll short sums whole, and long ones until enough of them are in flight."""
        results = math.prod(map(tile.copies, self.parallel))
        length, terms = results * self.body, 1
        in_flight = self.target.costs.in_flight // (1 if self.body <= 2 else 2)
        in_flight *= 1 + self._streams_panels(tile)  # More chains also round less.
        capacity = (self.target.registers // 2) // (results * self.traffic.accumulators)
        wanted = max(
            1, min(in_flight // results, capacity, int(_UNROLLED_INSTRUCTIONS / 3 / length))
        )
        for number in sorted(self.reduced, key=lambda number: number == tile.vector_axis)[::-1]:
            axis = self.axes[number]
            steps = tile.copies(number, axis.extent)
            if steps <= _SHORT_SUM and length * terms * steps <= _UNROLLED_INSTRUCTIONS:
                whole = tile.with_block(number, axis.extent)
                if axis.granule or axis.is_unrolled or not self._would_spill(whole):
                    tile, terms = whole, terms * steps
                    continue
            if not axis.granule and not axis.is_unrolled:
                steps = max(1, min(wanted // terms, steps))
                tile = tile.with_block(number, min(tile.blocks[number] * steps, axis.size))
                terms *= steps
            break
        is_looped = any(tile.blocks[number] < self.axes[number].size for number in self.reduced)
        chains = min(wanted, terms if is_looped else -(-terms // 4))
        return replace(tile, folded_axis=self._folded_axis(tile), chains=chains)

    def _would_spill(self, tile: Tile) -> bool:
        """Where a contraction's unrolled windows overlap, what they share is held in registers."""
        shares = (distinct_share(self.traffic, x, tile) for x in self.traffic.reduced_loads)
        return self.traffic.is_contraction and min(shares) < 1

    def _folded_axis(self, tile: Tile) -> int | None:
        if not self.parallel or tile.vector_axis not in self.reduced:
            return None
        rows = self.parallel[-1]
        return (
            rows
            if 4 <= tile.blocks[rows] <= tile.lanes and not self.axes[rows].is_unrolled
            else None
        )

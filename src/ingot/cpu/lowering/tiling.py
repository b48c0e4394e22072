"""Chooses regions to compute a band of rows at a time, so that a band stays in one core's cache.

One mechanism gives softmax and layer norm by rows, attention by heads, a network by parts of its
batch, and expand, depthwise and project by bands of an image.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ingot import hlo
from ingot.cpu.abi import round_up
from ingot.cpu.lowering.band_costs import Stage, best_height
from ingot.cpu.lowering.bands import Band, operand_bands, tile_region
from ingot.cpu.lowering.reduction import scan_axis
from ingot.cpu.lowering.winograd.forms import winograd_form
from ingot.cpu.plan.kernel import is_short_reduction
from ingot.cpu.plan.threads import WORTH_A_THREAD
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.sizes import (
    Size,
    Symbol,
    at_most,
    ceil_divide,
    hint,
    is_static,
    least,
    scaled,
    symbols_in,
)
from ingot.hlo.sizes.guards import current_example
from ingot.passes.invariance import Invariants, fixed_parameters, has_captures, is_rare

_MOST_STAGES = 12
_MANY_ROWS = 256
"""Bands of light rows cost little when the rows are few, so they are planned for this many."""
_FREE = (ops.Broadcast, ops.Iota, ops.Reshape, ops.Transpose, ops.Slice, ops.Reverse)
"""Ops that cost nothing to repeat, so that they can join a region even if others use them."""

_Needs = list[Band | None]


class _Region(NamedTuple):
    gain: float
    height: Size
    cycles: Size
    bands: dict[Value, Band]


def tile(
    computation: Computation,
    fixed: Iterable[Value],
    target: Target,
    threads: int,
    banded: frozenset[Symbol] = frozenset(),
) -> Computation:
    """Sizes in the `banded` symbols have been cut already, and are not cut again."""
    if is_rare(computation):
        return computation
    invariants = Invariants(computation, fixed)
    regions = _Chooser(invariants, target, threads, current_example().keys() - banded).regions()
    new: dict[Value, Value] = {}
    unchanging: set[Value] = set()

    def change(old: Value, op: Value) -> Value:
        if old in regions:
            _, height, cycles, bands = regions[old]
            tiled = tile_region(old, bands, height, cycles, new)
            steady = [
                x
                for x, outer in zip(tiled.body.parameters[1:], tiled.captures)
                if outer in unchanging
            ]
            op = tiled.replace(
                body=tile(tiled.body, steady, target, 1, banded | symbols_in([height]))
            )[0]
        elif has_captures(op):
            op = op.with_computations(
                lambda inner: tile(
                    inner, fixed_parameters(old, inner, invariants), target, threads, banded
                )
            )
        if old in invariants:
            unchanging.add(op)
        new[old] = op
        return op

    return computation.transform(change)


class _Chooser:
    def __init__(
        self, invariants: Invariants, target: Target, threads: int, symbols: set[Symbol]
    ) -> None:
        """`symbols` are those along which bands may run. They must be known on entry."""
        self.symbols = symbols
        self.invariants, self.target, self.threads = invariants, target, threads
        self.ops, self.users = invariants.computation.ops, invariants.computation.users
        self.order = {op: number for number, op in enumerate(self.ops)}
        self.taken: set[Value] = set()
        self.virtual: set[Value] = set()
        """Arrays that fusion will make from much smaller ones, and never store."""
        for op in self.ops:
            if self._is_virtual(op):
                self.virtual.add(op)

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
            axes = [axis for axis in axes[:2] if self._can_cut(root.shape[axis])]
            options = (region for axis in axes for region in self._regions_ending_at(root, axis))
            best = max(options, key=lambda region: region.gain, default=None)
            if best is not None and best.gain > 0:
                found[root] = best._replace(bands=self._with_views(root, best.bands))
                self.taken.update(op for op in best.bands if not isinstance(op, _FREE))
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

    def _regions_ending_at(self, root: Value, axis: int) -> Iterator[_Region]:
        """Grow a region backwards, and offer it after each stage that it gains."""
        bands: dict[Value, Band] = {}
        stages: list[Stage] = []

        def admits(op: Value) -> bool:
            is_ours = op is root or all(user in bands for user in self.users[op])
            return isinstance(op, _FREE) or (is_ours and op not in self.taken)

        for op, band, needs in self._walk(root, Band(axis), admits):
            bands[op] = band
            if _is_stage(op) or (op is root and not _ends_an_epilogue(root)):
                stages.append(self._stage(op, band, needs))
                region = self._region(root, dict(bands), stages)
                if region is None:
                    return
                yield region
                is_hopeless = region.gain < -sum(stage.cycles for stage in stages) / 4
                if len(stages) == _MOST_STAGES or is_hopeless:
                    return

    def _region(self, root: Value, bands: dict[Value, Band], stages: list[Stage]) -> _Region | None:
        axis, threads = bands[root].axis, self.threads
        rows, step = root.shape[axis], math.lcm(*(x.scale.denominator for x in bands.values()))
        can_nest = hint(math.prod(root.shape[axis + 1 : -1])) >= 32
        work, total = sum(stage.cycles for stage in stages), hint(rows)
        cycles = scaled(work, root.size)
        if is_static(rows):
            choice = best_height(stages, rows, step, can_nest, self.target, threads)
            return _Region(choice.gain, choice.height, cycles, bands)
        # The rows may turn out too few to share, and each band reads all the weights.
        has_light_rows = threads == 1 or work / total <= 2 * WORTH_A_THREAD
        has_many_weights = sum(stage.weights for stage in stages) > self.target.level2_bytes / 2
        if step > 1 or has_many_weights or not (has_light_rows or total >= 8 * threads):
            return None
        stretch = max(_MANY_ROWS // total, 1) if has_light_rows else 1
        stages = [stage.stretched(stretch) for stage in stages]
        choice = best_height(stages, total * stretch, 1, can_nest, self.target, threads)
        count = round_up(ceil_divide(rows, choice.height), threads)
        multiple = max(stage.multiple for stage in stages)
        height = least(rows, round_up(ceil_divide(rows, count), multiple))
        return _Region(choice.gain / stretch, height, cycles, bands)

    def _with_views(self, root: Value, bands: dict[Value, Band]) -> dict[Value, Band]:
        """Take in the views and lookups at a region's edge, which would otherwise be stored."""

        def admits(op: Value) -> bool:
            is_lone_lookup = isinstance(op, ops.Gather) and len(self.users[op]) == 1
            return op in bands or isinstance(op, _FREE) or is_lone_lookup

        return {op: band for op, band, _ in self._walk(root, bands[root], admits)}

    def _needs(self, op: Value, band: Band) -> _Needs | None:
        if isinstance(op, ops.ReduceWindow) and (scan := scan_axis(op)) and scan[0] == band.axis:
            return None
        needs = operand_bands(op, band)
        if needs and isinstance(op, ops.Dot):  # Weights are packed whole, ahead of the calls.
            cuts_weights = any(part and x in self.invariants for x, part in zip(op.operands, needs))
            return None if cuts_weights else needs
        return needs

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
        products, weights = hint(op.size) * _depth(op), sum(sizes) - read
        reuse = products / max(weights / op.dtype.itemsize, 1)
        if isinstance(op, ops.Dot) or not (
            form := winograd_form(op, op.rhs in self.invariants, self.target)
        ):
            return stage._replace(cycles=products / lanes / 2, weights=weights, reuse=reuse)
        groups = map(operator.mul, form.outputs, op.window.rhs_dilate)
        return stage._replace(
            cycles=form.cycles,
            weights=weights * form.growth,
            reuse=reuse / math.prod(form.outputs),
            inner=form.expansion * stage.held,
            multiple=dict(zip(op.orders[2][1:], groups)).get(band.axis, 1),
        )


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

"""Classifies a computation's ops for tiling, and follows bands back through them."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator

from ingot import hlo
from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.kernels.kernel import is_short_reduction
from ingot.cpu.lowering.reduction import scan_axis
from ingot.cpu.lowering.tiling.bands import Band, operand_bands
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import (
    Size,
    at_most,
    hint,
    substitute,
    symbols_in,
)
from ingot.lazy import cached_property
from ingot.passes.invariance import Invariants

FREE = (
    ops.BitcastConvert,
    ops.Broadcast,
    ops.Iota,
    ops.Reshape,
    ops.Transpose,
    ops.Slice,
    ops.Reverse,
)
"""Ops that cost nothing to repeat, so that they can join a region even if others use them."""

Needs = list[Band | None]
Bands = dict[Value, Band]

_FAR = 1 << 24


class Graph:
    def __init__(self, invariants: Invariants, target: Target, threads: int) -> None:
        self.invariants, self.target, self.threads = invariants, target, threads
        self.ops, self.users = invariants.computation.ops, invariants.computation.users
        self.order = {op: number for number, op in enumerate(self.ops)}
        self._known_needs: dict[tuple[Value, Band], Needs | None] = {}
        self.virtual: set[Value] = set()
        """Arrays that fusion will make from much smaller ones, and never store."""
        self.patterns: set[Value] = set()
        """Those that cost little to make again, such as masks, and that cannot be kept."""
        self.swollen: set[Value] = set()
        """Products that outgrow their operands, and what is made from those at their size."""
        for op in self.ops:
            sources = (
                x for x in op.operands if x in self.swollen and isinstance(op.type, ArrayType)
            )
            if outgrows_its_operands(op) or any(x.size == op.size for x in sources):
                self.swollen.add(op)
            if self._is_virtual(op):
                self.virtual.add(op)
                if self._is_pattern(op):
                    self.patterns.add(op)

    def is_free(self, op: Value) -> bool:
        return isinstance(op, FREE) or op in self.patterns

    def reads_swollen(self, op: Value) -> bool:
        return not self.swollen.isdisjoint(op.operands)

    def needs(self, op: Value, band: Band) -> Needs | None:
        """Like `operand_bands`, but None too where bands would not pay."""
        if (key := (op, band)) not in self._known_needs:
            self._known_needs[key] = self._needs(op, band)
        return self._known_needs[key]

    def walk(
        self, root: Value, band: Band, admits: Callable[[Value], bool], height: int = 0
    ) -> Iterator[tuple[Value, Band, Needs]]:
        """Visit the producers that can be computed by bands, each after all its users.

        Where the `height` is settled, an op is left out if it would need part of an operand's row.
        """
        wanted: dict[Value, Band | None] = {root: band}
        pending = [-self.order[root]]
        while pending:
            op = self.ops[-heapq.heappop(pending)]
            own = wanted[op]
            if own is None or not admits(op) or (needs := self.needs(op, own)) is None:
                continue
            if any(x and height % x.scale.denominator for x in needs):
                continue
            yield op, own, needs
            for operand, part in zip(op.operands, needs):
                if operand not in wanted:
                    heapq.heappush(pending, -self.order[operand])
                earlier = wanted.get(operand, part)
                wanted[operand] = earlier and part and earlier.union(part)

    def _is_pattern(self, op: Value) -> bool:
        is_cheap = isinstance(op, ops.Elementwise) and elementwise_cost(op) <= 2
        made_of_patterns = all(x in self.patterns or not x.rank for x in op.operands)
        return bool(op.symbols) and (
            isinstance(op, ops.Broadcast)
            or ((is_cheap or isinstance(op, FREE)) and made_of_patterns)
        )

    def _is_virtual(self, op: Value) -> bool:
        if isinstance(op, ops.Broadcast | ops.Iota | ops.Gather):
            return True
        is_fusible = isinstance(op, (ops.Elementwise, *FREE)) or is_short_reduction(op)
        return is_fusible and all(x in self.virtual or not x.rank for x in op.operands)

    def _needs(self, op: Value, band: Band) -> Needs | None:
        if isinstance(op, ops.ReduceWindow) and (scan := scan_axis(op)) and scan[0] == band.axis:
            return None
        needs = operand_bands(op, band)
        if needs and isinstance(op, ops.Dot):  # Weights are packed whole, ahead of the calls.
            cuts_weights = any(part and x in self.invariants for x, part in zip(op.operands, needs))
            return None if cuts_weights or self._is_bound_by_weights(op) else needs
        return needs

    def _is_bound_by_weights(self, op: ops.Dot) -> bool:
        """Threads had better share out such weights than each read them all."""
        weights = self._weight_bytes(op)
        is_large = at_most(self.target.level2_bytes // 4, weights) and not self._holds_all_weights
        uses = op.size * int(depth_of(op)) * op.dtype.itemsize
        return self.threads > 1 and is_large and at_most(uses, weights * 8 * self.threads)

    @cached_property
    def _holds_all_weights(self) -> bool:
        """Whether each core's own cache keeps them from call to call."""
        products = (op for op in self.ops if isinstance(op, ops.Dot | ops.Convolution))
        return hint(sum(map(self._weight_bytes, products))) <= self.target.level2_bytes // 2

    def _weight_bytes(self, op: Value) -> Size:
        return sum(x.array_type.nbytes for x in op.operands if x in self.invariants)


def degree(size: Size) -> int:
    """The power with which a size grows, when all its symbols grow together."""
    near, far = (
        max(abs(substitute(size, dict.fromkeys(symbols_in([size]), value))), 1)
        for value in (_FAR, 2 * _FAR)
    )
    return round(math.log2(far / near))


def outgrows_its_operands(op: Value) -> bool:
    is_product = isinstance(op, ops.Dot) and bool(op.symbols)
    return is_product and all(degree(op.size) > degree(x.size) for x in op.operands)


def has_own_loops(op: Value) -> bool:
    kinds = ops.Dot | ops.Convolution | ops.ReduceWindow | ops.Reduce
    return isinstance(op, kinds) and not is_short_reduction(op)


def ends_an_epilogue(op: Value) -> bool:
    """Whether `op` will be computed in the kernel of some kernel before it."""
    pending, seen = [op], {op}
    while pending and len(seen) < 64:
        op = pending.pop()
        if has_own_loops(op):
            return True
        if isinstance(op, ops.Elementwise | ops.Reshape):
            pending += [x for x in op.operands if x not in seen]
            seen.update(op.operands)
    return False


def depth_of(op: ops.Dot | ops.Convolution) -> float:
    """The products that are summed for each element of the result."""
    if isinstance(op, ops.Dot):
        return hint(math.prod(hlo.pick(op.lhs.shape, op.lhs_contracting_dims)))
    return (
        hint(op.rhs.size) / hint(op.rhs.shape[op.orders[1][-1]]) / math.prod(op.window.lhs_dilate)
    )

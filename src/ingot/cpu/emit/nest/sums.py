"""Runs a tile's reductions over the reduction axes, with their accumulators in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ingot.codegen.index import Index, Lane, Position
from ingot.codegen.kernels.kernel import reduction_behind
from ingot.codegen.llvm.interleaving import CHAINS, interleaved
from ingot.codegen.llvm.register import Register
from ingot.codegen.ops import PRODUCTS
from ingot.cpu.emit.expression import apply, literal
from ingot.cpu.emit.nest.grid import Grid, Spans, State, lane_in
from ingot.cpu.emit.nest.outputs import Given, store_terms
from ingot.cpu.emit.nest.prefetch import prefetches_of
from ingot.cpu.emit.products import add_product
from ingot.cpu.plan.loops import in_chains
from ingot.cpu.plan.tile import power_of_two
from ingot.hlo import ops
from ingot.passes.rules.algebra import identity_of, starts_at_identity

T = TypeVar("T")
Results = list[Register]
"""One register for each result of each of the kernel's reductions."""


class Accumulator:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.code, self.values = grid, grid.code, grid.values
        self.reductions = grid.domain.reductions

    def sum_tile(self, spans: Spans) -> tuple[list[Position], list[Given]]:
        """The positions of a tile's finished sums, and the sums at each."""
        positions = self.grid.positions(spans, self.grid.parallel_axes)
        sums = self._run(spans, positions)
        if self.grid.lanes_are_reduced:
            positions, sums = self._fold_lanes(spans, positions, sums)
        return positions, [self._finished(results) for results in sums]

    def _run(self, spans: Spans, positions: list[Position]) -> list[Results]:
        grid, reduced, chains = self.grid, self.grid.nest.reduced, self.grid.tile.chains
        if grid.nest.lookaheads and chains == 1:  # Its last rows may be few.
            reduced, chains = in_chains(reduced, len(positions), grid.nest.costs)
        firsts = [x for op in self.reductions for x in self._starting_values(op)]
        across = grid.tile.lanes if grid.lanes_are_reduced else 1
        widths = [lane.width if (lane := lane_in(at)) else across for at in positions]
        state = [self.code.splat(x, n) for n in widths for _ in range(chains) for x in firsts]

        ahead = [prefetches_of(grid, x, spans, positions[0]) for x in grid.nest.lookaheads]

        def add_terms(inner: Spans, before: State) -> State:
            running = _chunks(before, len(firsts))
            for prefetches in filter(None, ahead):
                prefetches.write(inner)
            terms = [
                (number * chains + step % chains, parallel + term, lane_in(term))
                for step, term in enumerate(grid.positions(inner, grid.reduction_axes))
                for number, parallel in enumerate(positions)
            ]
            for group in _chunks(terms, len(positions) * max(CHAINS // len(positions), 1)):
                for slot, at, lane in interleaved(self.code, group):
                    running[slot] = self._add_term(running[slot], at, lane)
                store_terms(grid, [at for _, at, _ in group])
            return [x for results in running for x in results]

        running = _chunks(grid.walk(reduced, spans, state, add_terms), len(firsts))
        return [self._fold_chains(partials) for partials in _chunks(running, chains)]

    def _starting_values(self, op: ops.Reduce) -> Results:
        if (identity := identity_of(op.to_apply)) is not None:
            return [literal(self.code, identity)]
        return [self.values.element(initial, ()) for initial in op.initial]

    def _add_term(self, results: Results, at: Position, lane: Lane | None) -> Results:
        code, values = self.code, self.values
        position = self.grid.domain.inner(at, self.reductions[0].inputs[0].shape)
        updated = []
        for op, running in zip(self.reductions, self._grouped(results)):
            if self._is_sum_of_products(op):
                a, b = (values.element(factor, position) for factor in op.inputs[0].operands)
                updated.append(add_product(op.inputs[0], a, b, running[0]))
            else:
                terms = [values.element(x, position) for x in op.inputs]
                updated += apply(code, op.to_apply, running + terms)
        if lane and (mask := values.indices.mask((), lane)) is not None:
            updated = [code.select(mask, new, old) for new, old in zip(updated, results)]
        return [code.splat(new, old.lanes) for new, old in zip(updated, results)]

    def _is_sum_of_products(self, op: ops.Reduce) -> bool:
        product = op.inputs[0]
        is_sum = isinstance(op.to_apply.root, ops.Add) and identity_of(op.to_apply) is not None
        is_fused = isinstance(product, PRODUCTS) and product in self.grid.kernel.members
        return is_sum and is_fused and product.dtype.bits >= 32

    def _grouped(self, results: Sequence[Register]) -> list[Results]:
        rest = iter(results)
        return [[next(rest) for _ in op.inputs] for op in self.reductions]

    def _combine(self, first: Results, second: Results) -> Results:
        groups = zip(self.reductions, self._grouped(first), self._grouped(second))
        combined = [x for op, a, b in groups for x in apply(self.code, op.to_apply, a + b)]
        return [self.code.splat(x, like.lanes) for x, like in zip(combined, first)]

    def _fold_chains(self, partials: list[Results]) -> Results:
        while len(partials) > 1:
            partials = [*partials[2:], self._combine(partials[0], partials[1])]
        return partials[0]

    def _fold_lanes(
        self, spans: Spans, positions: list[Position], sums: list[Results]
    ) -> tuple[list[Position], list[Results]]:
        """Combine the lanes of each sum. Neighbours along the folded axis end up in one vector."""
        axis = self.grid.tile.folded_axis
        count = 1 if axis is None else spans[axis].extent
        lane = Index.of(Lane(count, power_of_two(count)))
        firsts = [
            tuple(x + lane if n == axis else x for n, x in enumerate(at))
            for at in positions[::count]
        ]
        return firsts, [self._fold_rows(rows) for rows in _chunks(sums, count)]

    def _fold_rows(self, rows: list[Results]) -> Results:
        """Each step halves the lanes that a row takes up, until each has one."""
        width = power_of_two(len(rows))
        rows = rows + rows[:1] * (width - len(rows))
        while len(rows) > 1 or rows[0][0].lanes > width:
            total = rows[0][0].lanes * min(len(rows), 2)
            sides = range(0, total, 2), range(1, total, 2)
            if width == 1:  # Any pairing will do, and halves are the cheapest to take.
                sides = range(total // 2), range(total // 2, total)
            rows = [
                self._combine(*(self._picked(pair, side) for side in sides))
                for pair in _chunks(rows, 2)
            ]
        return rows[0]

    def _picked(self, pair: list[Results], lanes: range) -> Results:
        return [self.code.shuffle(x, lanes, y) for x, y in zip(pair[0], pair[-1])]

    def _finished(self, results: Results) -> Given:
        """Sums start from the identity, so any other initial value comes in once, at the end."""
        groups = dict(zip(self.reductions, self._grouped(results)))
        for op, group in groups.items():
            if identity_of(op.to_apply) is not None and not starts_at_identity(op):
                initial = self.values.element(op.initial[0], ())
                groups[op] = apply(self.code, op.to_apply, [initial, *group])
        return {
            root: groups[reduction][root.index if isinstance(root, ops.GetTupleElement) else 0]
            for root in self.grid.kernel.roots
            if (reduction := reduction_behind(root)) is not None
        }


def _chunks(items: list[T], size: int) -> list[list[T]]:
    return [items[at : at + size] for at in range(0, len(items), size)]

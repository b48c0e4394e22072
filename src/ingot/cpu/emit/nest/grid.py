"""The loops of a nest, and the positions within a tile at which its code is repeated."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from ingot.codegen.index import ZERO, Index, InductionVariable, Lane, Position
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.expression import Expression
from ingot.cpu.emit.indices import divided
from ingot.cpu.emit.memory import Array
from ingot.cpu.plan.domain import Domain
from ingot.cpu.plan.loops import Loop, Stretch, Tail
from ingot.cpu.plan.nest import Nest
from ingot.cpu.plan.tile import power_of_two
from ingot.hlo import s64
from ingot.hlo.sizes import least


class Span(NamedTuple):
    """The part of an axis that a tile covers."""

    start: Index
    extent: int
    lane: Lane | None = None
    """Given for a vector that may reach past the end of the axis."""

    @staticmethod
    def of(loop: Loop, stretch: Stretch, iteration: Register | None = None) -> Span:
        counter = InductionVariable(stretch.first, stretch.stop - 1, iteration)
        return Span(Index.of(counter) * loop.block, stretch.extent)


Spans = dict[int, Span]
State = list[Register]
Bounds = tuple[Register | int, Register | int]


class Grid:
    def __init__(
        self,
        kernel: Kernel,
        nest: Nest,
        values: Expression,
        task: Register | None,
        next_weights: Array | None,
    ) -> None:
        self.kernel, self.nest, self.tile = kernel, nest, nest.tile
        self.values, self.code, self.task = values, values.code, task
        self.next_weights = next_weights
        self.domain = Domain(kernel, nest.traffic.axes)
        self.parallel_axes = range(len(self.domain.parallel))
        self.reduction_axes = range(len(self.domain.parallel), len(self.domain.axes))
        self.lanes_are_reduced = self.tile.vector_axis in self.reduction_axes
        self._lanes: dict[int, Lane] = {}
        self.shares: dict[int, Bounds] = {}
        for loop, count in reversed(nest.shares.items()):
            assert task is not None
            task, share = divided(task, count)
            first, stop = (divided(n * loop.iterations, count)[0] for n in (share, share + 1))
            self.shares[loop.axis] = first, stop

    def for_each(self, loops: Sequence[Loop], body: Callable[[Spans], None]) -> None:
        def stateless(spans: Spans, state: State) -> State:
            body(spans)
            return state

        self.walk(loops, {}, [], stateless)

    def walk(
        self,
        loops: Sequence[Loop],
        spans: Spans,
        state: State,
        body: Callable[[Spans, State], State],
    ) -> State:
        """Run `body` on every tile of some loops, and thread `state` through them."""
        if not loops:
            return body(spans, state)
        loop, inner = loops[0], loops[1:]

        def within(span: Span, state: State) -> State:
            return self.walk(inner, spans | {loop.axis: span}, state, body)

        def at_iteration(stretch: Stretch, iteration: Register, state: State) -> State:
            return within(Span.of(loop, stretch, iteration), state)

        for stretch in loop.stretches:
            if stretch.limit is not None:
                iterations = self._own_iterations(loop, stretch)
                state = self.code.fold(*iterations, state, partial(at_iteration, stretch))
                continue
            with self.bounds(loop, stretch) as (first, stop):
                if stretch.iterations == 1:
                    state = within(Span.of(loop, stretch), state)
                    continue
                with self.code.loop(stop, state, first) as (iteration, carried):
                    carried.update(at_iteration(stretch, iteration, carried.values))
                state = carried.values
        return self.walk_tails(loop, state, within)

    def walk_tails(self, loop: Loop, state: State, body: Callable[[Span, State], State]) -> State:
        def at_piece(tail: Tail, piece: Register, state: State) -> State:
            start = Index.of(InductionVariable(0, tail.most - 1, piece)) * tail.extent + tail.start
            remaining = self.domain.axes[loop.axis].size - start
            lane = Lane.within(remaining, tail.extent) if tail.is_masked else None
            return body(Span(start, tail.extent, lane), state)

        for tail in loop.tails:
            count = self.code.constant(tail.pieces, s64)
            if loop.axis in self.shares:
                is_last = self.code.operand(self.shares[loop.axis][1], s64).eq(loop.iterations)
                count = self.code.select(is_last, count, 0)
            if tail.most > 1:
                state = self.code.fold(0, count, state, partial(at_piece, tail))
            else:
                once = partial(at_piece, tail, count, state)
                state = self.code.choose(count > 0, once, state.copy)
        return state

    def _own_iterations(self, loop: Loop, stretch: Stretch) -> Bounds:
        """The iterations of a stretch that exist and that fall to this task. There may be none."""
        stop = stretch.stop if stretch.limit is None else least(stretch.stop, stretch.limit)
        if loop.axis not in self.shares:
            return stretch.first, stop
        share = self.shares[loop.axis]
        return self.code.maximum(share[0], stretch.first), self.code.minimum(share[1], stop)

    @contextmanager
    def bounds(self, loop: Loop, stretch: Stretch) -> Iterator[Bounds]:
        """The iterations of a stretch that fall to this task. There is always at least one."""
        if stretch.limit is None and loop.axis not in self.shares:
            yield stretch.first, stretch.stop
        elif stretch.limit is None and len(loop.stretches) == 1:
            yield self.shares[loop.axis]
        else:
            first, stop = self._own_iterations(loop, stretch)
            with self.code.when(self.code.operand(first, s64) < stop):
                yield first, stop

    def positions(self, spans: Spans, axes: range) -> list[Position]:
        """The positions at which the code is repeated. The vector axis changes fastest."""
        order = sorted(axes, key=lambda axis: axis == self.tile.vector_axis)
        choices = itertools.product(*(self._along(axis, spans[axis]) for axis in order))
        return [tuple(choice[order.index(axis)] for axis in axes) for choice in choices]

    def _along(self, axis: int, span: Span) -> list[Index]:
        if axis != self.tile.vector_axis:
            return [span.start + step for step in range(span.extent)]
        if span.lane is not None:
            return [span.start + Index.of(span.lane)]
        steps = range(0, span.extent, self.tile.lanes)
        return [span.start + self._lane(span.extent - step) + step for step in steps]

    def _lane(self, remaining: int) -> Index:
        """A tail takes a narrower vector, unless it is added to running sums of the full width."""
        count = min(remaining, self.tile.lanes)
        width = self.tile.lanes if self.lanes_are_reduced else power_of_two(count)
        return Index({self._lanes.setdefault(count, Lane(count, width)): 1}) if width > 1 else ZERO


def lane_in(at: Position) -> Lane | None:
    return next((atom for index in at for atom in index.terms if isinstance(atom, Lane)), None)

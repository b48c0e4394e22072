"""Loop distribution: keeps in a counted loop only its recurrences, and vectorises the rest.

An op that is in no cycle of dependences can be worked out for all iterations at once, with one
iteration in each lane. A scan over tiny arrays so falls into a sequence of phases: array code, a
loop, more array code, and so on. Every op still computes what it did.
"""

from __future__ import annotations

from collections.abc import Iterable

from ingot import hlo
from ingot.cpu.lowering.distribution.dependences import Dependences
from ingot.cpu.lowering.distribution.phases import choose_phases, crossing, is_sequential
from ingot.cpu.target import Target
from ingot.hlo import Computation, Value, ops, post_order
from ingot.passes.loops import trip_count
from ingot.passes.rewriting import inherit_origin
from ingot.passes.widening import widened, with_lanes

_FEWEST_ITERATIONS = 32


def distribute(computation: Computation, target: Target) -> Computation:
    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.While | ops.Conditional):
            op = op.with_computations(lambda inner: distribute(inner, target))
        if not isinstance(op, ops.While) or op.has_effect or op.symbols or op.body.free_symbols:
            return op
        iterations = trip_count(op) if isinstance(op.body.root, ops.Tuple) else None
        if not isinstance(iterations, int) or iterations < _FEWEST_ITERATIONS:
            return op
        graph = Dependences(op, iterations)
        phases = choose_phases(graph, target)
        return inherit_origin(_Writer(graph, phases).results(), op) if phases else op

    return computation.transform(change)


class _Writer:
    """Values lie at their iteration's place: its number, from the end in a reverse scan."""

    def __init__(self, graph: Dependences, phases: dict[Value, int]) -> None:
        self.graph, self.phases, self.count = graph, phases, graph.iterations
        loop, steps = graph.loop, [step for _, step in graph.stacks.values()]
        self.step = -1 if sum(steps) + sum(x.step for x in graph.loads.values()) < 0 else 1
        self.captured = dict(zip(loop.body.parameters[len(loop.state) :], loop.captures))
        self.wide = self.captured | self._counters(self._turned(hlo.iota(hlo.s64, [self.count])))
        """Values with the places along a last axis, which invariant ones lack."""
        self.stacked: dict[Value, Value] = {}
        """Values with the places along a first axis."""
        self.last: dict[Value, Value] = {}

    def results(self) -> Value:
        graph, loop = self.graph, self.graph.loop
        leaving = crossing(graph, self.phases) | {stack.row for stack in graph.stacks.values()}
        members: dict[int, list[Value]] = {}
        for op in filter(self.phases.__contains__, loop.body.ops):
            members.setdefault(self.phases[op], []).append(op)
        for phase in sorted(filter(is_sequential, members)):
            self._add_loop(members[phase], [op for op in members[phase] if op in leaving])
        self.last |= self._counters(hlo.constant(self.count, hlo.s64))
        for number, (row, step) in graph.stacks.items():
            stack = self._in_order(self._stack_of(row), step).reshape(loop.state[number].shape)
            self.last[loop.body.parameters[number]] = stack
        return hlo.make_tuple(self.last[x] for x in loop.body.parameters[: len(loop.state)])

    def _turned(self, number: Value) -> Value:
        """An iteration's place from its number, or the other way round."""
        return number if self.step > 0 else self.count - 1 - number

    def _in_order(self, stack: Value, step: int) -> Value:
        return stack if step == self.step else hlo.reverse(stack, [0])

    def _counters(self, iteration: Value) -> dict[Value, Value]:
        parameters = self.graph.loop.body.parameters
        return {
            parameters[number]: (iteration * step + start).astype(parameters[number].dtype)
            for number, (start, step) in self.graph.counters.items()
        }

    def _stack_of(self, x: Value) -> Value:
        if x not in self.stacked:
            self.stacked[x] = hlo.move_axis(
                with_lanes(self._wide(x), x.rank, self.count), x.rank, 0
            )
        return self.stacked[x]

    def _wide(self, value: Value) -> Value:
        graph, wide = self.graph, self.wide
        for op in post_order([value], lambda x: x in wide or x in self.stacked):
            if op in wide:
                continue
            if op in self.stacked:
                wide[op] = hlo.move_axis(self.stacked[op], 0, op.rank)
            elif op in graph.invariant:
                wide[op] = op.with_operands([wide[x] for x in op.operands])
            elif op in graph.loads:
                start, step = graph.loads[op]
                first = min(start, start + (self.count - 1) * step)
                rows = self._in_order(wide[op.operands[0]][first : first + self.count], step)
                wide[op] = hlo.move_axis(rows, 0, op.rank - 1).reshape((*op.shape, self.count))
            else:
                wide[op] = widened(op, [wide[x] for x in op.operands], self.count)
        return wide[value]

    def _add_loop(self, members: list[Value], leaving: list[Value]) -> None:
        graph, own = self.graph, set(members)
        carried = [op for op in members if op in graph.following]
        needed = [*(graph.following[x] for x in carried), *leaving]
        order = post_order(needed, lambda op: op not in own and op not in graph.free)
        arriving = {x: self._stack_of(x) for x in order if x not in own and x not in graph.free}

        def body(iteration: Value, *state: Value) -> Iterable[Value]:
            place = self._turned(iteration)
            new = self.captured | self._counters(iteration) | dict(zip(carried, state))
            for op, stack in arriving.items():
                new[op] = hlo.dynamic_slice_axis(stack, 0, place, 1).reshape(op.shape)
            for op in order:
                if op not in new:
                    new[op] = op.with_operands([new[x] for x in op.operands])
            stacks = [
                hlo.dynamic_update_axis(stack, hlo.expand_dims(new[op], 0), 0, place)
                for op, stack in zip(leaving, state[len(carried) :])
            ]
            return [*(new[graph.following[x]] for x in carried), *stacks]

        first = dict(zip(graph.loop.body.parameters, graph.loop.state))
        blanks = [hlo.full((self.count, *op.shape), 0, op.dtype) for op in leaving]
        state = [*(first[x] for x in carried), *blanks]
        results = hlo.for_loop(hlo.constant(0, hlo.s64), self.count, body, state)
        self.last.update(zip(carried, results))
        self.stacked.update(zip(leaving, results[len(carried) :]))

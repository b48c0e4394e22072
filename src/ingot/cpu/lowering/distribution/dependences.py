"""Finds which ops of a counted loop wait on earlier iterations, and the rows that it streams."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from ingot.hlo import Value, ops
from ingot.passes.loops import Counter, counters, order_of_writes, progression
from ingot.passes.rules.sizes import fits

_VIEWS = ops.Broadcast | ops.Reshape | ops.Slice | ops.Transpose


class Stack(NamedTuple):
    """A carried array of which each iteration writes one row, and which none reads."""

    row: Value
    step: int


class Dependences:
    def __init__(self, loop: ops.While, iterations: int) -> None:
        self.loop, self.iterations = loop, iterations
        body, known = loop.body, counters(loop)
        self.counters = {
            number: counter
            for number, counter in known.items()
            if isinstance(counter.start, int)
            and isinstance(counter.step, int)
            and fits(counter.start + iterations * counter.step, loop.state[number].dtype)
        }
        self.stacks = {
            number: stack
            for number in range(len(loop.state))
            if (stack := self._stack(number)) is not None
        }
        self.following = {
            body.parameters[number]: result
            for number, result in enumerate(body.root.operands)
            if number not in self.counters and number not in self.stacks
        }
        """The next value of each parameter that only a loop can work out."""
        self.loads: dict[Value, Counter] = {}
        """The slices that take one row of a capture after another."""
        self.invariant = set(body.parameters[len(loop.state) :])
        self.free = {*self.invariant, *(body.parameters[number] for number in self.counters)}
        """What costs so little that each of several loops can have its own copy."""
        for op in body.ops[len(body.parameters) :]:
            self._note_if_free(op)
        writes = (body.root.operands[number] for number in self.stacks)
        skipped = {body.root, *self.free, *writes, *(body.parameters[n] for n in self.stacks)}
        self.groups = self._components([op for op in body.ops if op not in skipped])
        """The other ops, each after those that it needs. The ops of a cycle share a group."""

    def inputs(self, op: Value) -> Iterable[Value]:
        return (self.following[op],) if op in self.following else op.operands

    def _stack(self, number: int) -> Stack | None:
        last, array = self.iterations - 1, self.loop.state[number]
        order = order_of_writes(self.loop, number, self.counters)
        if order not in (Counter(0, 1), Counter(last, -1)) or array.shape[0] != self.iterations:
            return None
        row = self.loop.body.root.operands[number].operands[1]
        return Stack(row.operand if isinstance(row, ops.Reshape) else row, order.step)

    def _note_if_free(self, op: Value) -> None:
        if not self.free.issuperset(op.operands) or op is self.loop.body.root:
            return
        if self.invariant.issuperset(op.operands):
            if not op.computations and not isinstance(op, ops.CustomCall):
                self.invariant.add(op)
                self.free.add(op)
        elif isinstance(op, ops.DynamicSlice) and (order := self._order_of_reads(op)):
            self.loads[op] = order
            self.free.add(op)
        elif isinstance(op, _VIEWS) or (not op.operands[0].rank and progression(op, self.counters)):
            self.free.add(op)

    def _order_of_reads(self, op: ops.DynamicSlice) -> Counter | None:
        if op.operand not in self.invariant or op.shape != (1, *op.operand.shape[1:]):
            return None
        order = progression(op.starts[0], self.counters)
        if order is None or abs(order.step) != 1:
            return None
        ends = order.start, order.start + (self.iterations - 1) * order.step
        return order if all(0 <= end < op.operand.shape[0] for end in ends) else None

    def _components(self, members: list[Value]) -> list[list[Value]]:
        """An op is in a cycle if it feeds a carried value that it needs. Sets are bit masks."""
        bits = {parameter: 1 << number for number, parameter in enumerate(self.following)}

        def union(masks: Iterable[int]) -> int:
            return functools.reduce(operator.or_, masks, 0)

        def spread(needs: dict[Value, int]) -> dict[Value, int]:
            for op in members:
                needs.setdefault(op, union(needs.get(x, 0) for x in op.operands))
            return needs

        direct = spread(dict(bits))
        closed = {x: bit | direct.get(self.following[x], 0) for x, bit in bits.items()}
        for middle, parameter in itertools.product(bits, bits):
            if closed[parameter] & bits[middle]:
                closed[parameter] |= closed[middle]
        needs, feeds = spread(closed), dict(bits)
        for parameter, result in self.following.items():
            feeds[result] = feeds.get(result, 0) | bits[parameter]
        for op in reversed(members):
            for operand in op.operands:
                feeds[operand] = feeds.get(operand, 0) | feeds.get(op, 0)

        def place(numbered: tuple[int, Value]) -> tuple[int, int, int]:
            position, op = numbered
            is_cyclic = needs[op] & feeds.get(op, 0)
            return needs[op].bit_count(), needs[op], -1 if is_cyclic else position

        ordered = itertools.groupby(sorted(enumerate(members), key=place), place)
        return [[op for _, op in group] for _, group in ordered]

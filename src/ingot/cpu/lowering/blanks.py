"""Spares the work of filling the arrays in which loops stack their results."""

from __future__ import annotations

from ingot.cpu.ops import Blank
from ingot.hlo import Computation, Value, ops
from ingot.passes.invariance import has_captures
from ingot.passes.loops import Counter, counters, exact_turns
from ingot.passes.rules.algebra import number_in


def leave_blank(computation: Computation) -> Computation:
    """It must come last, since the simplifier would merge equal arrays, which are then copied."""

    def change(_: Value, op: Value) -> Value:
        if has_captures(op):
            op = op.with_computations(leave_blank)
        if not isinstance(op, ops.While) or not isinstance(op.body.root, ops.Tuple):
            return op
        known, iterations, state = counters(op), exact_turns(op), list(op.state)
        for number, first in enumerate(op.state):
            if isinstance(first, ops.Broadcast) and first.rank:
                order = (
                    _order_of_writes(op, number, known) if iterations == first.shape[0] else None
                )
                is_overwritten = order in (Counter(0, 1), Counter(first.shape[0] - 1, -1))
                state[number] = Blank(first.array_type) if is_overwritten else first.replace()
        return op.replace(state=tuple(state))

    return computation.transform(change)


def _order_of_writes(loop: ops.While, number: int, known: dict[int, Counter]) -> Counter | None:
    """Which row of a carried array each iteration writes, if that is all that happens to it."""
    body, array = loop.body, loop.body.parameters[number]
    match write := body.root.operands[number]:
        case ops.DynamicUpdateSlice(_, row, starts) if row.shape == (1, *array.shape[1:]):
            is_unread = body.users[array] == [write] and body.users[write] == [body.root]
            if is_unread and not loop.condition.users[loop.condition.parameters[number]]:
                return _progression(starts[0], known)
    return None


def _progression(index: Value, known: dict[int, Counter]) -> Counter | None:
    match index:
        case ops.Parameter(number):
            return known.get(number)
        case ops.Constant():
            return Counter(number_in(index), 0)
        case ops.Add(lhs, rhs) | ops.Subtract(lhs, rhs):
            first, second = _progression(lhs, known), _progression(rhs, known)
            sign = 1 if isinstance(index, ops.Add) else -1
            if first and second:
                return Counter(first.start + sign * second.start, first.step + sign * second.step)
    return None

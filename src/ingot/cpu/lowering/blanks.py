"""Spares the work of filling the arrays in which loops stack their results."""

from __future__ import annotations

from ingot.codegen.ops import Blank
from ingot.hlo import Computation, Value, ops
from ingot.passes.invariance import has_captures
from ingot.passes.loops import Counter, counters, order_of_writes, trip_count


def leave_blank(computation: Computation) -> Computation:
    """It must come last, since the simplifier would merge equal arrays, which are then copied."""

    def change(_: Value, op: Value) -> Value:
        if has_captures(op):
            op = op.with_computations(leave_blank)
        if not isinstance(op, ops.While) or not isinstance(op.body.root, ops.Tuple):
            return op
        known, iterations, state = counters(op), trip_count(op), list(op.state)
        for number, first in enumerate(op.state):
            if isinstance(first, ops.Broadcast) and first.rank:
                order = order_of_writes(op, number, known) if iterations == first.shape[0] else None
                is_overwritten = order in (Counter(0, 1), Counter(first.shape[0] - 1, -1))
                state[number] = Blank(first.array_type) if is_overwritten else first.replace()
        return op.replace(state=tuple(state))

    return computation.transform(change)

"""States directly those results of a counted loop that need no loop.

The gradient of a recurrence saves each iteration's operands, weights included, and counts them.
Once these are known, the loop that runs backwards has a trip count, and invariant weights again.
"""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Computation, Value, ops
from ingot.passes.loops import Counter, counters, trip_count
from ingot.passes.rules.sizes import fits


def solve_loop_results(computation: Computation) -> Computation:
    solved: dict[Value, dict[int, Value]] = {}

    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.While | ops.Conditional):
            op = op.with_computations(solve_loop_results)
        if isinstance(op, ops.While):
            solved[op] = _closed_forms(op)
        if isinstance(op, ops.GetTupleElement):
            return solved.get(op.operand, {}).get(op.index, op)
        return op

    return computation.transform(change)


def _closed_forms(loop: ops.While) -> dict[int, Value]:
    if (iterations := trip_count(loop)) is None:
        return {}
    known, parameters = counters(loop), loop.body.parameters
    captured = dict(zip(parameters[len(loop.state) :], loop.captures))
    forms = {
        number: hlo.constant(last, loop.state[number].dtype)
        for number, (start, step) in known.items()
        if fits(last := start + iterations * step, loop.state[number].dtype)
    }

    def visits_every_row(array: Value, part: Value, starts: tuple[Value, ...]) -> bool:
        counts_up = isinstance(starts[0], ops.Parameter) and known.get(starts[0].number) == Counter(
            0, 1
        )
        return counts_up and array.shape == (iterations, *part.shape[1:]) and part.shape[0] == 1

    for number, result in enumerate(loop.body.root):
        match result:
            case ops.DynamicUpdateSlice(array, row, starts) if (
                array is parameters[number] and starts
            ):
                if not visits_every_row(array, row, starts):
                    continue
                if row in captured:
                    forms[number] = hlo.broadcast_to(captured[row], array.shape)
                is_read = isinstance(row, ops.DynamicSlice) and row.operand in captured
                if is_read and visits_every_row(row.operands[0], row, row.operands[1:]):
                    forms[number] = captured[row.operands[0]]
    return forms

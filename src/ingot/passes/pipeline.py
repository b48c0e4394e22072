"""The order of the passes that every back end wants."""

from __future__ import annotations

from collections.abc import Callable

from ingot import progress
from ingot.hlo import Computation, Program, Value
from ingot.passes.expand import expand
from ingot.passes.hoist import hoist
from ingot.passes.inline import inline
from ingot.passes.invariance import has_captures, tuple_of
from ingot.passes.loop_results import solve_loop_results
from ingot.passes.loop_state import trim_loop_state
from ingot.passes.narrow import narrow
from ingot.passes.padding import skip_padding
from ingot.passes.precision import Narrowing
from ingot.passes.ranges import decide_comparisons
from ingot.passes.recurrence import batch_projections
from ingot.passes.simplify import simplify
from ingot.passes.sink_messages import sink_messages
from ingot.passes.split_complex import split_complex
from ingot.passes.unroll import unroll
from ingot.passes.weights import Split, split_weights


def _simplify_loops(computation: Computation) -> Computation:
    """What one loop's results turn out to be can make more of the next loop invariant."""
    if not any(map(has_captures, computation.ops)):
        return computation
    for _ in range(2):
        before = computation
        for run in trim_loop_state, hoist, simplify, solve_loop_results, simplify:
            computation = run(computation)
        if computation is before:
            return computation
    return trim_loop_state(computation)


PASSES: list[Callable[[Computation], Computation]] = [
    tuple_of,
    inline,
    expand,
    split_complex,
    simplify,
    unroll,
    simplify,
    _simplify_loops,
    decide_comparisons,
    simplify,
    inline,
    batch_projections,
    narrow,
    sink_messages,
    simplify,
]


def optimise(program: Program, narrowing: Narrowing | None = None) -> Split:
    computation = simplified(program)
    computation = skip_padding(computation, _weights(program, computation))
    if narrowing:
        computation = simplify(narrowed(program, computation, narrowing))
    weights = _weights(program, computation)
    return split_weights(hoist(computation, weights), weights)


def simplified(program: Program) -> Computation:
    computation = program.computation
    for run in PASSES:
        progress.tick()
        computation = run(computation)
    return computation


def narrowed(program: Program, computation: Computation, narrowing: Narrowing) -> Computation:
    """`computation` is the program's, after the passes."""
    written = [computation.parameters[number] for number in program.updates]
    return narrowing.run(computation, _weights(program, computation), written)


def _weights(program: Program, computation: Computation) -> list[Value]:
    return [computation.parameters[at] for at in sorted(program.weights - set(program.updates))]

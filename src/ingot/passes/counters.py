"""Splits off a program's updates if nothing else in it sees them, as with a dropout's seed.

What remains writes no variable, so that many threads can run it at once. Either all the updates are
split off or none is, since a reader must see them together.
"""

from __future__ import annotations

import dataclasses

from ingot import hlo
from ingot.hlo import Computation, Program, Value, ops
from ingot.hlo.sizes import at_most


def split_counters(program: Program) -> tuple[Program, Program | None]:
    """The rest of a program, and one with the same parameters to run once that has succeeded."""
    computation = program.computation
    if not (program.updates and program.result_types and isinstance(computation.root, ops.Tuple)):
        return program, None
    elements = computation.root.elements
    results = elements[: -len(program.updates)]
    updates = dict(zip(program.updates, elements[len(results) :]))
    seen = set(hlo.post_order([*results, *computation.effects]))
    for position, value in updates.items():
        parameter = computation.parameters[position]
        if parameter in seen or not _needs_only(value, parameter):
            return program, None
    rest = dataclasses.replace(computation, root=hlo.make_tuple(results))
    counting = Computation("count", computation.parameters, hlo.make_tuple(updates.values()))
    return dataclasses.replace(program, computation=rest, updates=()), Program(
        counting, updates=program.updates
    )


def _needs_only(value: Value, parameter: Value) -> bool:
    def is_foreign(op: Value) -> bool:
        return (
            op.has_effect
            or bool(op.symbols)
            or (isinstance(op, ops.Parameter) and op is not parameter)
        )

    is_small = at_most(value.size, 16)  # It also keeps this search short in a training step.
    return is_small and not any(map(is_foreign, hlo.post_order([value])))

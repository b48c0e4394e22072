"""Moves invariant work out of loops, and work on weights out of branches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ingot.hlo import Computation, Value, ops, post_order
from ingot.passes.invariance import (
    Invariants,
    captured,
    captures_of,
    copied,
    fixed_parameters,
    has_captures,
    is_quick_to_interpret,
    with_parameters,
)
from ingot.passes.loops import most_iterations

_VIEWS = ops.DynamicSlice | ops.Reshape | ops.Slice


def hoist(computation: Computation, fixed: Iterable[Value] = ()) -> Computation:
    """Afterwards each inner computation captures just what it uses, and holds no large constant."""
    if not any(map(has_captures, computation.ops)):
        return computation
    fixed = list(fixed)
    computation = computation.transform(
        lambda _, op: _with_cheap_ops_inside(op) if has_captures(op) else op
    )
    invariants = Invariants(computation, fixed)

    def change(old: Value, op: Value) -> Value:
        if not has_captures(op):
            return op
        is_branch = isinstance(op, ops.Conditional)
        can_move = is_quick_to_interpret if is_branch else _can_leave_a_loop
        callees, leaving = {}, {}
        for original in op.computations:
            steady = (
                fixed_parameters(old, original, invariants)
                if is_branch
                else [*captured(op, original)]
            )
            callee = callees[original] = hoist(original, steady)
            frontier = Invariants(callee, steady, can_move).frontier()
            arguments = captured(op, callee)
            read = post_order([*callee.effects, callee.root], set(frontier).__contains__)
            inner = list(dict.fromkeys([*frontier, *(x for x in read if x in arguments)]))
            leaving[original] = dict(zip(inner, copied(inner, arguments)))
        captures = tuple(dict.fromkeys(x for moved in leaving.values() for x in moved.values()))
        is_same = all(callee is original for original, callee in callees.items()) and all(
            isinstance(inner, ops.Parameter) for moved in leaving.values() for inner in moved
        )
        if is_same and len(captures) == len(captures_of(op)):
            return op

        def recaptured(original: Computation) -> Computation:
            parameters, inside = _new_parameters(op, original, captures)
            moved = {inner: inside[outer] for inner, outer in leaving[original].items()}
            return with_parameters(callees[original], parameters, moved)

        return op.with_computations(recaptured, captures=captures)

    return computation.transform(change)


def _can_leave_a_loop(op: Value) -> bool:
    """An open-ended loop might never end on values that the outer one would not have given it."""
    if isinstance(op, ops.While) and most_iterations(op) is not None:
        return all(_can_leave_a_loop(x) for inner in op.computations for x in inner.ops)
    return not has_captures(op) and not isinstance(op, ops.CustomCall)


def _new_parameters(
    op: Value, callee: Computation, captures: Sequence[Value]
) -> tuple[list[Value], Mapping[Value, Value]]:
    """The callee's parameters if `op` had other captures, and the one for each of those."""
    own = len(callee.parameters) - len(captures_of(op))
    inside = {x: ops.Parameter(own + number, x.type) for number, x in enumerate(captures)}
    return [*callee.parameters[:own], *inside.values()], inside


def _with_cheap_ops_inside(op: Value) -> Value:
    """A capture must be stored, so small constants, broadcasts and a branch's views move in."""

    def stays_outside(x: Value) -> bool:
        if isinstance(x, ops.Constant):
            return x.size > 16
        is_view = isinstance(op, ops.Conditional) and isinstance(x, _VIEWS)
        return not (is_view or isinstance(x, ops.Broadcast | ops.Iota | ops.SizeValue))

    if all(map(stays_outside, captures_of(op))):
        return op
    captures = tuple(filter(stays_outside, post_order(captures_of(op), stays_outside)))

    def recaptured(callee: Computation) -> Computation:
        parameters, inside = _new_parameters(op, callee, captures)
        arguments = captured(op, callee)
        return with_parameters(
            callee, parameters, dict(zip(arguments, copied(arguments.values(), inside)))
        )

    return op.with_computations(recaptured, captures=captures)

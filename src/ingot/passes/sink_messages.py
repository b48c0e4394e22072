"""Moves the work that only a check's message needs into a branch that runs when the check fails."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Value, ops, post_order
from ingot.passes.invariance import copied


def sink_messages(computation: Computation) -> Computation:
    if not computation.effects:
        return computation
    roots = [op.ok if isinstance(op, ops.Check) else op for op in computation.effects]
    live = set(post_order([*computation.parameters, *roots, computation.root]))
    new: dict[Value, Value] = {}

    def is_captured(op: Value) -> bool:
        return op in live and not _is_better_repeated(op)

    def change(old: Value, op: Value) -> Value:
        if isinstance(op, ops.While | ops.Conditional):
            op = op.with_computations(sink_messages)
        elif isinstance(old, ops.Check) and not isinstance(old.ok, ops.Constant):
            cone = post_order(old.values, is_captured)
            if any(
                x not in live and isinstance(x.type, ArrayType) and x.size not in (0, 1)
                for x in cone
            ):
                op = _on_failure(old, new, [x for x in cone if is_captured(x)])
        new[old] = op
        return op

    return computation.transform(change)


def _is_better_repeated(op: Value) -> bool:
    """Capturing an array stores it, which costs the path that does not fail."""
    if isinstance(op, ops.Constant | ops.Iota | ops.Broadcast | ops.Reshape | ops.Slice):
        return True
    return isinstance(op, ops.Elementwise) and op.size not in (0, 1) and not op.dtype.is_float


def _on_failure(check: ops.Check, new: dict[Value, Value], captured: list[Value]) -> Value:
    arrays = {x: hlo.leaves(new[x]) for x in captured}
    captures = tuple(leaf for leaves in arrays.values() for leaf in leaves)
    parameters = tuple(ops.Parameter(number, x.type) for number, x in enumerate(captures))
    rest = iter(parameters)
    inside = {
        x: next(rest)
        if isinstance(x.type, ArrayType)
        else hlo.make_tuple([next(rest) for _ in leaves])
        for x, leaves in arrays.items()
    }
    failure = check.replace(ok=hlo.constant(False), values=tuple(copied(check.values, inside)))
    nothing = hlo.make_tuple([])
    branches = (
        Computation("holds", parameters, nothing),
        Computation("fails", parameters, nothing, (failure,), is_rare=True),
    )
    result = ops.Conditional(new[check.ok], captures, branches)
    result.origin = check.origin
    return result

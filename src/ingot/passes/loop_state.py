"""Trims what loops carry: state that never changes becomes a capture, and dead state goes."""

from __future__ import annotations

from dataclasses import replace

from ingot import hlo
from ingot.hlo import Computation, Value, ops, post_order
from ingot.passes.invariance import with_parameters


def trim_loop_state(computation: Computation) -> Computation:
    results: dict[Value, dict[int, Value]] = {}

    def change(old: Value, op: Value) -> Value:
        if isinstance(old, ops.GetTupleElement) and old.operand in results:
            return results[old.operand][old.index]
        if isinstance(op, ops.While | ops.Conditional):
            op = op.with_computations(trim_loop_state)
        if isinstance(op, ops.While) and old is not computation.root:
            users = computation.users[old]
            picks = [user for user in users if isinstance(user, ops.GetTupleElement)]
            if picks == users and (trimmed := _trimmed(op, {pick.index for pick in picks})):
                op, results[old] = trimmed
        return op

    # Picks are replaced whole, so they must not be rebuilt on a loop that has lost elements.
    new: dict[Value, Value] = {}
    for old in computation.ops:
        is_pick = isinstance(old, ops.GetTupleElement) and old.operand in results
        new[old] = change(
            old, old if is_pick else old.with_operands([new[x] for x in old.operands])
        )
    if list(new.values()) == computation.ops:
        return computation
    effects = tuple(new[effect] for effect in computation.effects)
    return replace(computation, root=new[computation.root], effects=effects)


def _trimmed(loop: ops.While, read: set[int]) -> tuple[ops.While, dict[int, Value]] | None:
    """A smaller loop if there is one, and what stands for each element that is read afterwards."""
    body, following = loop.body, list(loop.body.root)
    constant = [n for n, x in enumerate(following) if x is body.parameters[n]]
    changing = sorted(_needed(loop, read) - set(constant))
    if len(changing) == len(loop.state):
        return None
    order = [*changing, *constant, *range(len(loop.state), len(loop.operands))]

    def reordered(callee: Computation) -> Computation:
        parameters = [ops.Parameter(new, loop.operands[old].type) for new, old in enumerate(order)]
        return with_parameters(
            callee, parameters, {callee.parameters[n]: x for n, x in zip(order, parameters)}
        )

    smaller = loop.replace(
        state=tuple(loop.state[n] for n in changing),
        captures=tuple(loop.operands[n] for n in order[len(changing) :]),
        condition=reordered(loop.condition),
        body=reordered(replace(body, root=hlo.make_tuple(following[n] for n in changing))),
    )
    return smaller, dict(zip(changing, smaller)) | {n: loop.state[n] for n in constant}


def _needed(loop: ops.While, read: set[int]) -> set[int]:
    """The elements of the state on which the condition, an effect or a later reader depends."""
    following, seen = list(loop.body.root), set[Value]()
    needed: set[int] = set()
    roots = [loop.condition.root, *loop.condition.effects, *loop.body.effects]
    roots += [loop.body.parameters[number] for number in read]
    while roots:
        reached = post_order(roots, seen.__contains__)
        seen.update(reached)
        numbers = {
            x.number for x in reached if isinstance(x, ops.Parameter) and x.number < len(following)
        }
        roots = [following[number] for number in numbers - needed]
        needed |= numbers
    return needed

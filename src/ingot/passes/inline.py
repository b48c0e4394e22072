"""Inlines calls, and conditionals whose branch is known or which only choose between scalars."""

from __future__ import annotations

import functools
from dataclasses import replace

from ingot import hlo
from ingot.hlo import Computation, Value, ops


def inline(computation: Computation) -> Computation:
    @functools.cache
    def inlined(current: Computation) -> Computation:
        new: dict[Value, Value] = {}
        brought: dict[Value, list[Value]] = {}
        for old in current.ops:
            op = old.with_operands([new[x] for x in old.operands]).with_computations(inlined)
            new[old], brought[old] = _opened(op)
        if all(before is after for before, after in new.items()):
            return current
        effects = tuple(effect for old in current.effects for effect in brought[old])
        return replace(current, root=new[current.root], effects=effects)

    result = inlined(computation)
    inlined.cache_clear()  # It refers to itself, and would keep the old graph until a collection.
    return result


def _opened(op: Value) -> tuple[Value, list[Value]]:
    """What stands for `op`, and the effects that come with it."""
    match op:
        case ops.Call(arguments, callee):
            return callee.inline(arguments)
        case ops.Conditional(ops.Constant(selector), captures):
            return op.branch_for(selector).inline(captures)
        case ops.Conditional(selector, captures, branches) if all(map(_is_trivial, branches)):
            *choices, result = (branch.inline(captures)[0] for branch in branches)
            for number, choice in enumerate(choices):
                is_chosen = selector if selector.dtype is hlo.pred else hlo.equal(selector, number)
                result = hlo.make_tuple(hlo.select(is_chosen, a, b) for a, b in zip(choice, result))
            return result, []
    return op, [op] if op.has_effect else []


def _is_trivial(branch: Computation) -> bool:
    kinds = ops.Elementwise | ops.Parameter | ops.Constant
    body = [op for op in branch.ops if op is not branch.root]
    is_flat = isinstance(branch.root, ops.Tuple) and len(body) <= len(branch.parameters) + 8
    return is_flat and all(
        isinstance(op, kinds) and op.type == hlo.ArrayType(op.dtype) for op in body
    )

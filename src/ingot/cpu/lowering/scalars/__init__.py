"""Breaks the tiny arrays in loops into scalars, which stay in registers between iterations."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence

from ingot import hlo
from ingot.cpu.lowering.scalars.elements import Elements, on_elements
from ingot.cpu.lowering.scalars.lookups import select_in_registers
from ingot.cpu.lowering.scalars.regions import is_tiny, scalar_ops
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.passes.invariance import with_parameters
from ingot.passes.rewriting import inherit_origin


def scalarise(computation: Computation, target: Target, is_in_loop: bool = False) -> Computation:
    """Code outside loops runs too seldom to repay the longer compile."""
    chosen = scalar_ops(computation, target) if is_in_loop else set()
    known: dict[Value, Elements] = {}
    effects: dict[Value, Value] = {}
    new: dict[Value, Value] = {}

    def elements(x: Value) -> Elements:
        if x not in known:
            known[x] = Elements.of(x)
        return known[x]

    for old in computation.ops:
        if isinstance(old, ops.GetTupleElement):
            new[old] = op = hlo.get_tuple_element(new[old.operand], old.index)
            continue
        new[old] = effects[old] = op = old.with_operands([new[x] for x in old.operands])
        if isinstance(op, ops.While):
            effects[old], new[old] = _split_loop(op, target)
        elif isinstance(op, ops.Conditional):
            effects[old], new[old] = _split_branches(op, target, is_in_loop)
        elif old in chosen:
            results = on_elements(op, [*map(elements, op.operands)], target)
            arrays = [op if isinstance(op, ops.Broadcast) else x.joined() for x in results]
            known.update(zip(arrays, results))
            new[old] = arrays[0] if isinstance(op.type, ArrayType) else hlo.make_tuple(arrays)
        inherit_origin(new[old], op)
    kept = tuple(effects[effect] for effect in computation.effects)
    result = dataclasses.replace(computation, root=new[computation.root], effects=kept)
    return select_in_registers(result) if chosen else result


def _split_loop(loop: ops.While, target: Target) -> tuple[Value, Value]:
    """A loop that carries as scalars what its body computes as scalars, and the old results."""
    condition, body = (scalarise(inner, target, True) for inner in loop.computations)
    split = _joined_results([body])
    loop = loop.replace(
        state=tuple(_spread(loop.state, split)),
        condition=_with_scalar_parameters(condition, split),
        body=_with_scalar_parameters(_with_scalar_results(body, split), split),
    )
    return loop, hlo.make_tuple(_gathered(body.root, split, loop))


def _split_branches(op: ops.Conditional, target: Target, is_in_loop: bool) -> tuple[Value, Value]:
    branches = [scalarise(branch, target, is_in_loop) for branch in op.branches]
    split = _joined_results(branches) if is_in_loop else set()
    op = op.replace(branches=tuple(_with_scalar_results(branch, split) for branch in branches))
    return op, hlo.make_tuple(_gathered(branches[0].root, split, op))


def _joined_results(computations: Iterable[Computation]) -> set[int]:
    """The positions at which some computation only puts a result together from scalars."""
    results = (pair for inner in computations for pair in enumerate(inner.root))
    return {at for at, x in results if is_tiny(x) and Elements.joined_in(x)}


def _with_scalar_results(computation: Computation, split: Collection[int]) -> Computation:
    return dataclasses.replace(computation, root=hlo.make_tuple(_spread(computation.root, split)))


def _with_scalar_parameters(computation: Computation, split: Collection[int]) -> Computation:
    if not split:
        return computation
    old = computation.parameters
    new = [ops.Parameter(number, x.type) for number, x in enumerate(_spread(old, split))]
    joined = dict(zip(old, _gathered(old, split, new)))
    return select_in_registers(with_parameters(computation, new, joined))


def _spread(arrays: Iterable[Value], split: Collection[int]) -> list[Value]:
    groups = (Elements.of(x).scalars if at in split else [x] for at, x in enumerate(arrays))
    return [value for group in groups for value in group]


def _gathered(
    arrays: Iterable[Value], split: Collection[int], spread: Iterable[Value]
) -> Sequence[Value]:
    """The inverse of `_spread`, for other values of the same types."""
    rest = iter(spread)
    return [
        Elements([*itertools.islice(rest, x.size)], x.shape).joined() if at in split else next(rest)
        for at, x in enumerate(arrays)
    ]

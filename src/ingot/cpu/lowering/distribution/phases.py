"""Decides which of a loop's ops leave it, and so into which phases the loop falls."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from ingot.codegen.elementwise import elementwise_cost
from ingot.cpu.lowering.distribution.dependences import Dependences
from ingot.cpu.lowering.scalars.regions import MOST_ELEMENTS, cost_of
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Value, ops
from ingot.passes.widening import can_widen

_LARGEST_WIDENED = 64
"""A larger array fills its vectors already."""
_CROSSING = 1.5
"""What it costs to pass a scalar between phases. All costs are instructions in an iteration."""
_TRANSPOSING = 2
"""The further cost for each element of an array, which must move into or out of the lanes."""
_INSTRUCTIONS_A_CYCLE = 3
_SUM_LATENCY = 12
_WINDOW = 120
"""How many waiting instructions a core looks past, to overlap one iteration with the next."""
_LEAST_SHARE_SAVED = 0.15
_LEAST_SAVED_IN_ALL = 5000
_SPARE_BYTES = 2 << 20
"""What passes between phases may take this much, and twice what the loop streams anyway."""


def is_sequential(phase: int) -> bool:
    """Odd phases are loops. Even ones work on all iterations at once."""
    return phase % 2 == 1


def choose_phases(graph: Dependences, target: Target) -> dict[Value, int] | None:
    """The phase of each op that is not free, or None if the loop is best left whole."""
    stacked = {stack.row for stack in graph.stacks.values()}
    leaving = {op for x in _regions(graph) if _saving(x, graph, stacked, target) > 0 for op in x}
    if not leaving:
        return None
    phases = _earliest_phases(graph, leaving)
    passed = crossing(graph, phases)
    extra_bytes = _bytes(passed - stacked) - 2 * _bytes([*stacked, *graph.loads])
    loops: dict[int, list[list[Value]]] = {}
    for group in graph.groups:
        if is_sequential(phases[group[0]]):
            loops.setdefault(phases[group[0]], []).append(group)
    before = _loop_cost(graph.groups, target) + sum(x.size for x in stacked)
    after = sum(_loop_cost(groups, target) for groups in loops.values())
    after += sum(_cost_in_lanes(op, target) for op in leaving)
    after += sum(x.size for x in stacked - leaving) + sum(map(_crossing_cost, passed))
    enough = max(_LEAST_SHARE_SAVED * before, _LEAST_SAVED_IN_ALL / graph.iterations)
    is_worthwhile = before - after >= enough and extra_bytes * graph.iterations <= _SPARE_BYTES
    return phases if is_worthwhile else None


def crossing(graph: Dependences, phases: dict[Value, int]) -> set[Value]:
    """The values that pass into or out of a loop, and so must be stored for every iteration."""
    return {
        x
        for op, phase in phases.items()
        for x in graph.inputs(op)
        if phases.get(x, phase) != phase and (is_sequential(phase) or is_sequential(phases[x]))
    }


def _regions(graph: Dependences) -> list[set[Value]]:
    """The connected sets of ops that could work on all iterations at once."""

    def varies(x: Value) -> bool:
        return x not in graph.invariant

    regions: dict[Value, set[Value]] = {}
    for op, *cycle in graph.groups:
        if cycle or not isinstance(op.type, ArrayType) or not can_widen(op, varies):
            continue
        if all(0 < x.size <= _LARGEST_WIDENED for x in (op, *filter(varies, op.operands))):
            region = regions[op] = {op}
            for operand in op.operands:
                if (other := regions.get(operand, region)) is not region:
                    region, other = sorted((region, other), key=len, reverse=True)
                    region |= other
                    regions.update(dict.fromkeys(other, region))
    return list({id(region): region for region in regions.values()}.values())


def _saving(region: set[Value], graph: Dependences, stacked: set[Value], target: Target) -> float:
    body = graph.loop.body
    inputs = {x for op in region for x in op.operands} - region - graph.free - stacked
    carried = set(graph.following.values())
    writes = {body.root.operands[number] for number in graph.stacks}
    outputs = [
        op
        for op in region
        if op in carried or not all(x in region or x in writes for x in body.users[op])
    ]
    saved = sum(_cost(op, target) - _cost_in_lanes(op, target) for op in region)
    saved += sum(op.size for op in region & stacked)
    rows = {x for op in region for x in op.operands if x in graph.free} - graph.invariant
    saved -= _TRANSPOSING * sum(x.size for x in rows if x.size > MOST_ELEMENTS)
    return saved - sum(map(_crossing_cost, (*inputs, *outputs)))


def _crossing_cost(x: Value) -> float:
    return x.size * (_CROSSING + _TRANSPOSING * (x.size > 1))


def _earliest_phases(graph: Dependences, leaving: Collection[Value]) -> dict[Value, int]:
    phases: dict[Value, int] = {}
    for group in graph.groups:
        phase = max((phases.get(x, 0) for op in group for x in graph.inputs(op)), default=0)
        phase += is_sequential(phase) == (group[0] in leaving)
        phases.update(dict.fromkeys(group, phase))
    return phases


def _loop_cost(groups: list[list[Value]], target: Target) -> float:
    """A loop is bound by its instructions, by its longest recurrence, or by a long chain."""
    members = [op for group in groups for op in group]
    instructions = sum(_cost(op, target) for op in members)
    recurrence = max((_latency(group) for group in groups if len(group) > 1), default=0)
    chain = _latency(members) * min(instructions / _WINDOW, 1)
    return max(instructions, _INSTRUCTIONS_A_CYCLE * max(recurrence, chain))


def _latency(members: Iterable[Value]) -> float:
    """The cycles along the longest path through some ops of one iteration."""
    ready: dict[Value, float] = {}
    for op in members:
        own = 2 + elementwise_cost(op) if isinstance(op, ops.Elementwise) else 0
        own += _SUM_LATENCY * isinstance(op, ops.Dot | ops.Reduce)
        ready[op] = own + max((ready.get(x, 0) for x in op.operands), default=0)
    return max(ready.values(), default=0)


def _cost(op: Value, target: Target) -> float:
    match op:
        case ops.While() | ops.Conditional():
            return sum(_cost(x, target) for inner in op.computations for x in inner.ops)
        case ops.Elementwise():
            return elementwise_cost(op) * math.ceil(op.size / target.lanes(op.operands[-1].dtype))
        case ops.Dot() | ops.Reduce():
            return max(cost_of(op, target).on_vectors, _cost_in_lanes(op, target))
        case ops.Concatenate() | ops.Pad() | ops.Gather() | ops.DynamicUpdateSlice():
            return 1
    return sum(x.size for x in op.operands if x.rank) if op.computations else 0


def _cost_in_lanes(op: Value, target: Target) -> float:
    match op:
        case ops.Elementwise():
            return elementwise_cost(op) * op.size / target.lanes(op.operands[-1].dtype)
        case ops.Dot() | ops.Reduce():
            return cost_of(op, target).on_scalars / target.lanes(op.operands[0].dtype)
    return _cost(op, target)


def _bytes(values: Iterable[Value]) -> int:
    return sum(x.array_type.nbytes for x in values)

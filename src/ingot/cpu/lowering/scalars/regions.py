"""Finds the connected groups of ops on tiny arrays that would run faster on scalars.

A vector pays for itself on a run of elementwise ops. It loses where elements change lanes, as in a
product of 3x3 matrices or a stack of scalars, since each move is a shuffle or a stalled load.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ingot import hlo
from ingot.codegen.elementwise import elementwise_cost
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.types import leaf_types

MOST_ELEMENTS = 16
_SCALARS_PER_VECTOR = 1.5
"""Scalar instructions have more ports to run on, and need no splats or stores between them."""
MOVES = (
    ops.Broadcast,
    ops.Concatenate,
    ops.Pad,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
)
INDEXED = (ops.DynamicUpdateSlice, ops.Gather)
"""These are moves too, where their indices are constants."""

_LONGEST_ELEMENTWISE = 9
"""In instructions. A longer function is evaluated once for a whole vector."""
_DIVIDER = 4
_SHUFFLE = 3
_SUM_ACROSS_LANES = 10


class Cost(NamedTuple):
    """In instructions."""

    on_scalars: float
    on_vectors: float


def scalar_ops(computation: Computation, target: Target) -> set[Value]:
    groups: dict[Value, list[Value]] = {}
    for op in filter(_can_split, computation.ops):
        group = groups[op] = [op]
        for operand in op.operands:
            other = groups.get(operand, group)
            if other is not group and _holds_data(operand):
                group, other = sorted((group, other), key=len, reverse=True)
                group += other
                groups.update(dict.fromkeys(other, group))
    chosen = set()
    for group in {id(group): group for group in groups.values()}.values():
        members = set(group)
        costs = [cost_of(op, target) for op in group]
        loaded = {x for op in group for x in op.operands if x not in members and _holds_data(x)}
        stored = [
            op
            for op in filter(_holds_data, group)
            if any(x not in members and x is not computation.root for x in computation.users[op])
        ]
        costs += [Cost(x.size / 2, 1) for x in loaded] + [Cost(x.size, 0) for x in stored]
        on_scalars, on_vectors = map(sum, zip(*costs))
        if on_scalars <= _SCALARS_PER_VECTOR * on_vectors:
            chosen |= members
    return chosen


def is_tiny(value: Value) -> bool:
    return all(
        all(isinstance(size, int) for size in array.shape) and 0 < array.size <= MOST_ELEMENTS
        for array in leaf_types(value.type)
    )


def _holds_data(op: Value) -> bool:
    """Whether it has several elements, and they are neither known nor all the same."""
    if not isinstance(op.type, ArrayType) or isinstance(op, ops.Constant | ops.Iota):
        return False
    return (op.operand if isinstance(op, ops.Broadcast) else op).size > 1


def _can_split(op: Value) -> bool:
    if isinstance(op, INDEXED):
        indices = op.starts if isinstance(op, ops.DynamicUpdateSlice) else (op.indices,)
        is_possible = all(hlo.literal_of(index) is not None for index in indices)
    elif isinstance(op, ops.Elementwise):
        is_division = isinstance(op, ops.Divide | ops.Sqrt) and op.dtype.is_float
        is_possible = op.rank > 0 and (is_division or elementwise_cost(op) <= _LONGEST_ELEMENTWISE)
    elif isinstance(op, ops.Dot | ops.Reduce):  # Halves are summed in float32.
        is_possible = not any(x.dtype.is_float and x.dtype.bits < 32 for x in op.operands)
    else:
        is_possible = isinstance(op, MOVES)
    return is_possible and not op.symbols and is_tiny(op) and all(map(is_tiny, op.operands))


def cost_of(op: Value, target: Target) -> Cost:
    def vectors(x: Value) -> int:
        return math.ceil(x.array_type.nbytes / target.vector_bytes)

    match op:
        case ops.Elementwise():
            each = min(elementwise_cost(op), _DIVIDER)
            return Cost(op.size * each, vectors(op) * each * (2 if each == _DIVIDER else 1))
        case ops.Dot(lhs):
            depth = math.prod(hlo.pick(lhs.shape, op.lhs_contracting_dims))
            return Cost(op.size * depth, 2 * depth * math.prod(op.shape[:-1]) + _SUM_ACROSS_LANES)
        case ops.Reduce(inputs):
            return Cost(inputs[0].size * len(inputs), _SUM_ACROSS_LANES * len(inputs))
        case ops.Reshape():
            return Cost(0, 0)
    return Cost(0, _SHUFFLE * len(op.operands) * _holds_data(op) or 1)

"""Pads and concatenations that cost nothing, because their parts are written where they belong."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ingot.hlo import Shape, Value, ops, with_item
from ingot.hlo.sizes import at_most, hint

_SMALL = 512
"""Arrays of fewer elements are put together in registers."""
_DEEPEST_SEARCH = 6


class Placement(NamedTuple):
    whole: Value
    corner: Shape


def is_costly_to_fuse(op: Value) -> bool:
    """A fused concatenation may evaluate every part for every element."""
    if not isinstance(op, ops.Concatenate):
        return False
    count = len(op.parts)
    is_heavy = count > 8 or (count > 2 and _has_long_runs(op) and all(map(_gathers, op.parts)))
    return count > 32 or (is_heavy and _is_large(op))


def _has_long_runs(op: ops.Concatenate) -> bool:
    return min(hint(math.prod(part.shape[op.dimension :])) for part in op.parts) >= 8


def _gathers(op: Value, depth: int = _DEEPEST_SEARCH) -> bool:
    """Whether a gather is among the last steps that make `op`."""
    if depth and isinstance(op, ops.Elementwise | ops.Reshape | ops.Transpose):
        return any(_gathers(operand, depth - 1) for operand in op.operands)
    return isinstance(op, ops.Gather)


def _is_large(op: Value) -> bool:
    return not at_most(op.size, _SMALL)


def is_assembled(op: Value) -> bool:
    """Whether `op`, given that it is stored, is best made by storing its parts inside it."""
    match op:
        case ops.Concatenate():
            return is_costly_to_fuse(op) or (_is_large(op) and _has_long_runs(op))
        case ops.Pad(_, _, padding):
            only_grows = all(at_most(0, a) and at_most(0, b) and not gap for a, b, gap in padding)
            return only_grows and _is_large(op)
    return False


def parts_of(op: Value) -> Iterator[tuple[Value, Shape]]:
    """The arrays that tile `op`, each with the position of its first element."""
    corner = [0] * op.rank
    if isinstance(op, ops.Concatenate):
        for part in op.parts:
            yield part, tuple(corner)
            corner[op.dimension] += part.shape[op.dimension]
        return
    assert isinstance(op, ops.Pad)
    for axis, (low, high, _) in enumerate(op.padding):
        for start, thickness in ((0, low), (op.shape[axis] - high, high)):
            if thickness:
                shape = (*op.operand.shape[:axis], thickness, *op.shape[axis + 1 :])
                yield ops.Broadcast(op.fill, shape), with_item(corner, axis, start)
        corner[axis] = low
    yield op.operand, tuple(corner)

"""Counts a loop's trips, where its condition compares counters with limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ingot.hlo import ArrayType, Value, ops, s32
from ingot.hlo.sizes import Size, ceil_divide, greatest, least, presume_at_most, same
from ingot.tf.graph.builder import NodeBuilder
from ingot.tf.graph.folding import Folder


@dataclass(frozen=True)
class Counter:
    start: Size
    step: int


@dataclass(frozen=True)
class Trips:
    most: Size | None
    is_exact: bool


def find_counter(
    folder: Folder, initial: Value, current: Value, following: Value
) -> Counter | None:
    """Recognise an integer that starts at a constant and changes by a constant."""
    if not isinstance(current.type, ArrayType) or current.rank or not current.dtype.is_signed:
        return None
    start, total = folder.size(initial), 0
    while start is not None and following is not current:
        if not isinstance(following, ops.Add | ops.Subtract):
            return None
        sign = 1 if isinstance(following, ops.Add) else -1
        following, other = following.operands
        if (step := folder.fold(other)) is None:
            return None
        total += sign * int(step)
    return None if start is None else Counter(start, total)


def count_trips(
    builder: NodeBuilder, folder: Folder, condition: Value, counters: Mapping[Value, Counter]
) -> Trips:
    bounds = [_bound(builder, folder, term, counters) for term in _conjuncts(folder, condition)]
    counts = [bound.most for bound in bounds if bound.most is not None]
    is_exact = bool(counts) and all(bound.is_exact for bound in bounds)
    return Trips(least(*counts) if counts else None, is_exact)


def upper_limits(folder: Folder, condition: Value) -> dict[Value, Value]:
    """Each s32 scalar that the condition keeps from exceeding another, and that other."""
    return {
        term.lhs: term.rhs
        for term in _conjuncts(folder, condition)
        if isinstance(term, ops.Compare)
        and term.direction in ("LT", "LE")
        and term.lhs.dtype is s32
    }


def _conjuncts(folder: Folder, condition: Value) -> Iterator[Value]:
    pending = [condition]
    while pending:
        term = pending.pop()
        if isinstance(term, ops.And):
            pending += term.operands
        elif not folder.fold(term):
            yield term


_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}


def _bound(
    builder: NodeBuilder, folder: Folder, term: Value, counters: Mapping[Value, Counter]
) -> Trips:
    unknown = Trips(None, False)
    if not isinstance(term, ops.Compare) or term.direction not in _MIRRORED:
        return unknown
    (left, right), direction = term.operands, term.direction
    if left not in counters:
        left, right, direction = right, left, _MIRRORED[direction]
    if left not in counters:
        return unknown
    counter, known = counters[left], folder.size(right)
    if known is not None and not same(known, builder.bound_in_scope(known)):
        known = None
    sign = 1 if direction in ("LT", "LE") else -1
    limit = builder.upper_bound(right) if known is None and sign > 0 else known
    if limit is None or counter.step * sign <= 0:
        return unknown
    distance = sign * (limit - counter.start) + (direction in ("LE", "GE"))
    trips = greatest(0, ceil_divide(distance, abs(counter.step)))
    return Trips(trips, known is not None) if ends_in_range(counter, trips, left) else unknown


def ends_in_range(counter: Counter, trips: Size, like: Value) -> bool:
    reach = abs(counter.start + trips * counter.step)
    return presume_at_most(reach + 1, 2 ** (like.dtype.bits - 1))

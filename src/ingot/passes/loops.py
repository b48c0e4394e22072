"""What can be known about a loop before it runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ingot.hlo import Value, ops, s32, s64
from ingot.hlo.sizes import Size, Symbolic, ceil_divide, greatest, is_static, least
from ingot.passes.rules.algebra import number_in
from ingot.passes.rules.sizes import fits, size_in

_VECTOR = 16
_LONG_WORK = 1 << 31
"""About a twentieth of a second at the least."""


class Counter(NamedTuple):
    """A part of the state that goes up or down by a constant step from a known start."""

    start: Size
    step: int


def counters(loop: ops.While) -> dict[int, Counter]:
    found = {}
    for number, pair in enumerate(zip(loop.state, loop.body.root)):
        match pair:
            case first, (ops.Add(counter, by) | ops.Subtract(counter, by)) as moved:
                if (
                    not counter.rank
                    and (start := size_in(first)) is not None
                    and counter is loop.body.parameters[number]
                    and (step := number_in(by))
                ):
                    found[number] = Counter(start, step if isinstance(moved, ops.Add) else -step)
    return found


def progression(index: Value, known: Mapping[int, Counter]) -> Counter | None:
    """How an integer in a loop's body moves, given the loop's counters, modulo 2**32."""
    match index:
        case ops.Parameter(number):
            return known.get(number)
        case ops.Constant() if index.dtype.is_integer:
            return Counter(number_in(index), 0)
        case ops.Convert(operand) if index.dtype is s32 and operand.dtype is s64:
            return progression(operand, known)
        case ops.Add(lhs, rhs) | ops.Subtract(lhs, rhs) if index.dtype.bits >= 32:
            first, second = progression(lhs, known), progression(rhs, known)
            sign = 1 if isinstance(index, ops.Add) else -1
            if first and second:
                return Counter(first.start + sign * second.start, first.step + sign * second.step)
    return None


def order_of_writes(loop: ops.While, number: int, known: Mapping[int, Counter]) -> Counter | None:
    """Which row of a carried array each iteration writes, if that is all that happens to it."""
    body, array = loop.body, loop.body.parameters[number]
    match write := body.root.operands[number]:
        case ops.DynamicUpdateSlice(target, row, (first, *_)) if target is array:
            is_unread = body.users[array] == [write] and body.users[write] == [body.root]
            is_tested = loop.condition.users[loop.condition.parameters[number]]
            if row.shape == (1, *array.shape[1:]) and is_unread and not is_tested:
                return progression(first, known)
    return None


def trip_bound(loop: ops.While) -> Size | None:
    """A bound on the trip count, from the terms of the condition that limit a counter."""
    bounds = [iterations for iterations in _trip_counts(loop) if iterations is not None]
    return least(*bounds) if bounds else None


def most_iterations(loop: ops.While) -> int | None:
    """A bound on the trip count that holds for all sizes."""
    bounds = (x for x in _trip_counts(loop) if x is not None and is_static(x))
    return min(bounds, default=None)


def trip_count(loop: ops.While) -> Size | None:
    return None if None in _trip_counts(loop) else trip_bound(loop)


def _trip_counts(loop: ops.While) -> list[int | None]:
    """For each term of the condition, the iterations after which it first fails, if known."""
    known, terms = counters(loop), [loop.condition.root]
    found: list[int | None] = []
    while terms:
        match terms.pop():
            case ops.And(lhs, rhs):
                terms += [lhs, rhs]
            case ops.Compare(ops.Parameter(number), limit, direction) if number in known:
                found.append(_iterations_until(known[number], direction, limit))
            case _:
                found.append(None)
    return found


def _iterations_until(counter: Counter, direction: str, limit: Value) -> int | None:
    (start, step), end = counter, size_in(limit)
    if end is None or direction not in (("LT", "LE") if step > 0 else ("GT", "GE")):
        return None
    reach = (end - start) * (1 if step > 0 else -1) + (direction in ("LE", "GE"))
    iterations = greatest(0, ceil_divide(reach, abs(step)))
    return iterations if fits(start + iterations * step, limit.dtype) else None


def is_cancellable(op: Value) -> bool:
    """Whether it is a loop that may run for long enough that Ctrl-C should stop it."""
    if not isinstance(op, ops.While):
        return False
    return most_iterations(op) is None or _work(op) >= _LONG_WORK


def _work(op: Value) -> int:
    """Roughly the most elements that an op computes. No op costs less than a vector of them."""
    inner = sum(_work(x) for callee in op.computations for x in callee.ops)
    match op:
        case ops.While():
            return (most_iterations(op) or 1) * inner
        case ops.Dot() | ops.Convolution():
            return _most(op) + _most(op.lhs) + _most(op.rhs)
        case ops.Elementwise():
            return max(_most(op), _VECTOR)
        case ops.Reduce() | ops.ReduceWindow() | ops.Sort():
            return _most(op.inputs[0])
    return inner


def _most(op: Value) -> int:
    return op.size.range[1] if isinstance(op.size, Symbolic) else op.size


def can_fail(op: Value) -> bool:
    """Whether the call could end inside `op`, at a check or by being cancelled."""
    if (op.has_effect and not op.defines and not op.computations) or is_cancellable(op):
        return True
    return any(can_fail(inner) for callee in op.computations for inner in callee.ops)

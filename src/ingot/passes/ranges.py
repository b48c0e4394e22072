"""Decides comparisons from the ranges that integers can take, which drops provable checks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.sizes import Size, at_most, greatest, is_static, least
from ingot.passes.invariance import captures_of
from ingot.passes.loops import counters, trip_bound
from ingot.passes.rules.algebra import identity_of
from ingot.passes.rules.sizes import SIZE_FUNCTIONS, fits, limits_of


class Range(NamedTuple):
    """Bounds on every element of an array, both included."""

    low: Size
    high: Size


_KEEPS_ELEMENTS = (
    ops.Broadcast,
    ops.DynamicSlice,
    ops.Gather,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
)


def decide_comparisons(
    computation: Computation, given: Mapping[int, Range] | None = None
) -> Computation:
    """`given` has the ranges of parameters, by number."""
    ranges = {computation.parameters[number]: known for number, known in (given or {}).items()}

    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.While):
            return op.replace(
                body=decide_comparisons(op.body, _counter_ranges(op) | passed(op, len(op.state)))
            )
        if isinstance(op, ops.Conditional):
            return op.with_computations(lambda branch: decide_comparisons(branch, passed(op, 0)))
        if not isinstance(op.type, ArrayType) or op.dtype.kind not in hlo.Kind.BITS or not op.size:
            return op
        known = ranges.get(op) or range_of(op, [ranges.get(x) for x in op.operands])
        if known is None:
            return op
        if op.dtype is hlo.pred and known.low == known.high and not op.has_effect:
            op = hlo.full_like(op, bool(known.low))
        ranges[op] = known
        return op

    def passed(op: Value, first: int) -> dict[int, Range]:
        return {
            first + number: ranges[x] for number, x in enumerate(captures_of(op)) if x in ranges
        }

    return computation.transform(change)


def _counter_ranges(loop: ops.While) -> dict[int, Range]:
    """The range of each counter while the body runs."""
    if not (iterations := trip_bound(loop)):
        return {}
    return {
        number: Range(*(start, start + (iterations - 1) * step)[:: 1 if step > 0 else -1])
        for number, (start, step) in counters(loop).items()
        if fits(start + iterations * step, loop.state[number].dtype)
    }


def range_of(op: Value, operands: list[Range | None]) -> Range | None:
    """The range of an array of integers or truths, from what is known of its operands'."""
    known = _unwrapped_range(op, operands)
    if op.dtype is hlo.pred:
        return (
            known if known and not isinstance(op, ops.Add | ops.Convert | ops.Iota) else Range(0, 1)
        )
    if known and fits(known.low, op.dtype) and fits(known.high, op.dtype):
        return known
    return Range(*limits_of(op.dtype))


def _unwrapped_range(op: Value, operands: list[Range | None]) -> Range | None:
    """The range that `op` would have if integers did not overflow."""
    match op, operands:
        case ops.Constant(literal), _:
            return Range(int(literal.min()), int(literal.max()))
        case ops.SizeValue(size) | ops.DefineSize(_, size), _:
            return Range(size, size)
        case ops.Gather(operand), _ if not all(at_most(1, size) for size in operand.shape):
            return None
        case ops.Iota(_, axis), _:
            return Range(0, op.shape[axis] - 1)
        case _, [first, *_] if isinstance(op, (*_KEEPS_ELEMENTS, ops.Convert)):
            return first
        case ops.Select(), [Range(low, high), Range() as on_true, Range() as on_false]:
            return spanning(*[on_true] * high, *[on_false] * (1 - low))
        case ops.Clamp(), [Range() as low, Range() as x, Range() as high]:
            return Range(*(least(greatest(a, b), c) for a, b, c in zip(low, x, high)))
        case ops.Compare(_, _, direction), [Range() as a, Range() as b]:
            return _compared(a, b, direction)
        case ops.Not(), [Range(low, high)] if op.dtype is hlo.pred:
            return Range(1 - high, 1 - low)
        case ops.And() | ops.Or(), [Range() as a, Range() as b] if op.dtype is hlo.pred:
            return Range(*map(min if isinstance(op, ops.And) else max, a, b))
        case ops.Remainder(), [Range(low, _), Range() as by] if at_most(0, low) and at_most(
            1, by.low
        ):
            return Range(0, by.high - 1)
        case ops.Divide(), [Range(low, high), Range() as by] if at_most(0, low) and at_most(
            1, by.low
        ):
            return Range(low // by.high, high // by.low) if is_static(*by) else Range(0, high)
        case _, [Range() as a, Range() as b] if type(op) in SIZE_FUNCTIONS:
            corners = [*itertools.starmap(SIZE_FUNCTIONS[type(op)], itertools.product(a, b))]
            return Range(least(*corners), greatest(*corners))
        case ops.Concatenate() | ops.Pad(), _ if None not in operands:
            return spanning(*filter(None, operands))
        case ops.Reduce(), [Range() as terms, Range() as initial]:
            combiner, count = (
                op.to_apply.root,
                math.prod(hlo.pick(op.inputs[0].shape, op.dimensions)),
            )
            if identity_of(op.to_apply) is None or op.dtype is hlo.pred:
                return None
            if isinstance(combiner, ops.Add):
                ends = least(terms.low, 0), greatest(terms.high, 0)
                return Range(*(first + count * end for first, end in zip(initial, ends)))
            return (
                spanning(terms, initial)
                if isinstance(combiner, ops.Maximum | ops.Minimum)
                else None
            )
    return None


def spanning(*ranges: Range) -> Range:
    return Range(least(*(x.low for x in ranges)), greatest(*(x.high for x in ranges)))


def _compared(a: Range, b: Range, direction: str) -> Range:
    possible = {
        "L": not at_most(b.high, a.low),
        "G": not at_most(a.high, b.low),
        "E": not at_most(b.high + 1, a.low) and not at_most(a.high + 1, b.low),
    }
    accepted = {"LT": "L", "LE": "LE", "GT": "G", "GE": "GE", "EQ": "E", "NE": "LG"}[direction]
    outcomes = {order in accepted for order, can_be in possible.items() if can_be}
    return Range(int(all(outcomes)), int(any(outcomes)))

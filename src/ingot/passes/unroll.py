"""Unrolls short loops of light ops, whose iterations can then fuse and fold their indices.

JAX's random bits come from such a loop, which rotates by amounts that it carries in its state. So
do the stages of a Runge-Kutta step, of which the first may be skipped.
"""

from __future__ import annotations

from collections.abc import Sequence

from ingot import hlo
from ingot.hlo import Computation, Value, ops, with_item
from ingot.hlo.sizes import at_most
from ingot.passes.invariance import has_captures
from ingot.passes.loops import counters, trip_count

_MOST_ITERATIONS = 8
_MOST_OPS = 320
_FREE = (ops.Broadcast, ops.Constant, ops.Parameter, ops.Reshape, ops.Tuple)
_LIGHT = (
    *(ops.BitcastConvert, ops.Concatenate, ops.DynamicSlice, ops.Elementwise, ops.Gather),
    *(ops.Iota, ops.Slice, *_FREE),
)
"""A body with any other op has kernels of its own, which unrolling would only repeat."""
_LIGHT_IF_TINY = (ops.Dot, ops.DynamicUpdateSlice, ops.Scatter)
_TINY = 32


def unroll(computation: Computation, is_in_loop: bool = False) -> Computation:
    def change(_old: Value, op: Value) -> Value:
        if not has_captures(op):
            return op
        repeats = is_in_loop or isinstance(op, ops.While)
        op = op.with_computations(lambda inner: unroll(inner, repeats))
        if not isinstance(op, ops.While) or not _is_light(op, is_in_loop):
            return op
        state = _unrolled(op) or _unrolled_after_an_optional_start(op)
        return hlo.make_tuple(state) if state else op

    return computation.transform(change)


def _is_light(loop: ops.While, is_in_loop: bool) -> bool:
    """Tiny arrays gain only where they will become scalars, which is inside another loop."""

    def is_tiny(op: Value) -> bool:
        is_known = isinstance(op, _LIGHT_IF_TINY) and is_in_loop
        return is_known and all(at_most(x.size, _TINY) for x in op.operands)

    is_plain = not loop.has_effect and isinstance(loop.body.root, ops.Tuple)
    return is_plain and all(isinstance(op, _LIGHT) or is_tiny(op) for op in loop.body.ops)


def _short_count(loop: ops.While) -> int | None:
    iterations, size = trip_count(loop), sum(not isinstance(x, _FREE) for x in loop.body.ops)
    if not isinstance(iterations, int):
        return None
    return iterations if iterations <= _MOST_ITERATIONS and iterations * size <= _MOST_OPS else None


def _after(loop: ops.While, state: Sequence[Value], iterations: int) -> Sequence[Value]:
    for _ in range(iterations):
        state = loop.body.inline([*state, *loop.captures])[0].operands
    return state


def _unrolled(loop: ops.While) -> Sequence[Value] | None:
    return None if (count := _short_count(loop)) is None else _after(loop, loop.state, count)


def _unrolled_after_an_optional_start(loop: ops.While) -> Sequence[Value] | None:
    """For a counter that starts at one of two constants, which are one step apart."""
    for number, first in enumerate(loop.state):
        if not isinstance(first, ops.Select) or first.rank:
            continue
        flag, *starts = first.operands
        for is_early, (early, late) in ((flag, starts), (~flag, starts[::-1])):
            longer, shorter = (
                loop.replace(state=with_item(loop.state, number, start)) for start in (early, late)
            )
            counter, later = (counters(x).get(number) for x in (longer, shorter))
            if not (counter and later and later.start == counter.start + counter.step):
                continue
            count = _short_count(shorter)
            if count is not None and trip_count(longer) == count + 1:
                state = _optional_iteration(is_early, longer, shorter.state)
                return _after(loop, with_item(state, number, late), count)
    return None


def _optional_iteration(flag: Value, loop: ops.While, otherwise: Sequence[Value]) -> list[Value]:
    return hlo.cond(flag, lambda: _after(loop, loop.state, 1), lambda: otherwise)

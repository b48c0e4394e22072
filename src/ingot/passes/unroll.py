"""Unrolls short loops of light ops, whose iterations can then fuse and fold their indices.

JAX's random bits come from such a loop, which rotates by amounts that it carries in its state.
"""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Computation, Value, ops
from ingot.passes.invariance import has_captures
from ingot.passes.loops import exact_turns

_MOST_ITERATIONS = 8
_MOST_OPS = 320
_LIGHT = (
    *(ops.BitcastConvert, ops.Broadcast, ops.Concatenate, ops.Constant, ops.DynamicSlice),
    *(ops.Elementwise, ops.Gather, ops.Iota, ops.Parameter, ops.Reshape, ops.Slice, ops.Tuple),
)
"""A body with any other op has kernels of its own, which unrolling would only repeat."""


def unroll(computation: Computation) -> Computation:
    def change(_old: Value, op: Value) -> Value:
        if not has_captures(op):
            return op
        op = op.with_computations(unroll)
        if not isinstance(op, ops.While) or (iterations := _iterations_to_unroll(op)) is None:
            return op
        state = list(op.state)
        for _ in range(iterations):
            state = list(op.body.inline([*state, *op.captures])[0].operands)
        return hlo.make_tuple(state)

    return computation.transform(change)


def _iterations_to_unroll(loop: ops.While) -> int | None:
    iterations, body = exact_turns(loop), loop.body
    if not isinstance(iterations, int) or loop.has_effect or not isinstance(body.root, ops.Tuple):
        return None
    is_short = iterations <= _MOST_ITERATIONS and iterations * len(body.ops) <= _MOST_OPS
    return iterations if is_short and all(isinstance(op, _LIGHT) for op in body.ops) else None

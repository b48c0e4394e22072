"""Turns a product that each iteration takes of one slice into one product of all the slices.

This is a recurrent layer's input projection. `hoist` then moves it out of the loop, where it runs
as a matrix product that reads its weights once, and not as many products of a vector.
"""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import Computation, Value, ops
from ingot.hlo.sizes import at_most, hint
from ingot.passes.loops import most_iterations
from ingot.passes.rewriting import inherit_origin

_MOST_ROWS = 16
"""An iteration with more rows than this already makes good use of the weights."""
_LARGEST_RESULT = 32 << 20


def batch_projections(computation: Computation) -> Computation:
    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.While | ops.Conditional):
            op = op.with_computations(batch_projections)
        if isinstance(op, ops.While):
            return op.replace(body=op.body.transform(lambda _, inner: _batched(inner, op)))
        return op

    return computation.transform(change)


def _batched(op: Value, loop: ops.While) -> Value:
    def is_captured(x: Value) -> bool:
        return isinstance(x, ops.Parameter) and x.number >= len(loop.state)

    if not isinstance(op, ops.Dot) or op.lhs_batch_dims or not is_captured(op.rhs):
        return op
    step = op.lhs.operand if isinstance(op.lhs, ops.Reshape) else op.lhs
    if not isinstance(step, ops.DynamicSlice) or not is_captured(step.operand):
        return op
    steps, *rest = step.operand.shape
    rows, iterations = math.prod(hlo.pick(op.lhs.shape, op.lhs_free_dims)), most_iterations(loop)
    if step.shape != (1, *rest) or hint(rows) > _MOST_ROWS or at_most(op.lhs.size, 4 * rows):
        return op
    if iterations is not None and 2 * iterations < hint(steps):
        return op
    if hint(steps * op.array_type.nbytes) > _LARGEST_RESULT:
        return op
    summed = tuple(axis + 1 for axis in op.lhs_contracting_dims)
    whole = op.replace(
        lhs=step.operand.reshape((steps, *op.lhs.shape)), lhs_contracting_dims=summed
    )
    return inherit_origin(hlo.dynamic_slice_axis(whole, 0, step.starts[0], 1).reshape(op.shape), op)

"""Rewrites that compute what is known, and that remove empty arrays."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.hlo import ArrayType, Op, Value, ops
from ingot.hlo.sizes import at_most, is_static
from ingot.passes.invariance import Stored, is_quick_to_interpret
from ingot.passes.rewriting import rewrite

_LARGEST_FOLDED = 4096
"""In elements. Larger constant expressions are worked out with the weights, or at run time."""


@rewrite(Op)
def empty_result(op: Op) -> Value | None:
    if not isinstance(op.type, ArrayType) or op.size or isinstance(op, ops.Constant):
        return None
    if is_static(*op.shape):
        return ops.Constant(np.empty(op.shape, op.dtype.numpy))
    return None if hlo.literal_of(op) is not None else hlo.full_like(op, 0)


@rewrite(Op)
def empty_operand(op: Op) -> Value | None:
    if all(not isinstance(x.type, ArrayType) or x.size for x in op.operands):
        return None
    match op:
        case ops.Concatenate(parts, axis):
            return hlo.concatenate([part for part in parts if part.size], axis)
        case ops.Pad(_, fill) | ops.SelectAndScatter(_, _, fill):
            return hlo.full(op.shape, fill)
        case ops.DynamicUpdateSlice(operand):
            return operand
        case ops.Scatter(inputs) if not (inputs[0].size and op.updates[0].size):
            return inputs[0] if len(inputs) == 1 else hlo.make_tuple(inputs)
        case ops.Reduction(inputs, initial):
            filled = [hlo.full(op.reduced_shape(inputs[0].shape), first) for first in initial]
            return filled[0] if len(filled) == 1 else hlo.make_tuple(filled)
        case ops.Gather(operand) if operand.size:
            return None
        case ops.Gather() | ops.Dot() | ops.Convolution():
            return hlo.full_like(op, 0)
    return None


@rewrite(ops.Constant)
def uniform_constant(op: ops.Constant) -> Value | None:
    if not op.rank or not 0 < op.size <= _LARGEST_FOLDED:
        return None
    first = np.asarray(op.literal.flat[0], op.literal.dtype)
    if op.literal.tobytes() != first.tobytes() * op.size:
        return None
    return ops.Broadcast(ops.Constant(first), op.shape)


@rewrite(Op)
def fold_constants(op: Op) -> Value | None:
    if not op.operands or not all(map(_is_known, op.operands)):
        return None
    if isinstance(op, ops.Broadcast | Stored) or not isinstance(op.type, ArrayType):
        return None
    if not is_quick_to_interpret(op) or op.size > _LARGEST_FOLDED:
        return None
    return ops.Constant(np.array(hlo.evaluate(op)))


def _is_known(op: Op) -> bool:
    source = op.operand if isinstance(op, ops.Broadcast) else op
    return isinstance(source, ops.Constant | ops.Iota) and at_most(op.size, _LARGEST_FOLDED)


@rewrite(ops.Iota)
def iota_of_one(op: ops.Iota) -> Value | None:
    return hlo.full_like(op, 0) if op.shape[op.iota_dimension] == 1 else None


@rewrite(ops.Check)
def check_that_holds(op: ops.Check) -> Value | None:
    return ops.Tuple(()) if isinstance(op.ok, ops.Constant) and op.ok.literal else None

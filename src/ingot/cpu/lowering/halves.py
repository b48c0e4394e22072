"""Packs weights in 16 bits where that loses nothing, and a product would wait for memory."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ingot import hlo
from ingot.cpu.target import Target
from ingot.halves import exact_half
from ingot.hlo import Computation, DType, Value, ops, pick, post_order
from ingot.hlo.sizes import hint
from ingot.passes.invariance import captured, has_captures
from ingot.passes.rewriting import inherit_origin
from ingot.passes.weights import Split

_MOVES = ops.Concatenate | ops.Reshape | ops.Reverse | ops.Slice | ops.Transpose


def stream_halves(split: Split, halves: Mapping[int, DType], target: Target) -> Computation:
    """`halves` has the type that holds some of the program's parameters, by their numbers."""
    # CPUs that share their weights all take the form that suits the newer ones.
    usable = (hlo.bf16, hlo.f16) if target.converts_f16 or target.layout else (hlo.bf16,)
    known: dict[Value, DType] = {}
    for op in post_order(split.weights):
        if isinstance(op, ops.Parameter):
            half = halves.get(op.number)
        elif isinstance(op, ops.Constant):
            half = DType[name] if (name := exact_half(op.literal)) else None
        else:
            half = _moved(op, known)
        if half and half in usable:
            known[op] = half
    pairs = zip(split.weight_parameters, split.weights)
    streamed = {x: known[weight] for x, weight in pairs if weight in known}
    return _rewritten(split.main, streamed, _most_rows(target))


def _most_rows(target: Target) -> int:
    """With more, a product is bound by arithmetic, and widening its weights only adds to that."""
    return 16 if target.vector_bytes >= 64 else 3


def _moved(op: Value, known: Mapping[Value, DType]) -> DType | None:
    halves = {known.get(x) for x in op.operands}
    return halves.pop() if isinstance(op, _MOVES) and len(halves) == 1 else None


def _rewritten(
    computation: Computation, known: Mapping[Value, DType], most_rows: int
) -> Computation:
    def inside(op: Value, inner: Computation) -> Computation:
        halves = {x: known[outer] for x, outer in captured(op, inner).items() if outer in known}
        return _rewritten(inner, halves, most_rows)

    def change(old: Value, op: Value) -> Value:
        if has_captures(op):
            return op.with_computations(lambda inner: inside(old, inner))
        if not isinstance(op, ops.Dot) or op.dtype is not hlo.f32:
            return op
        operands = list(op.operands)
        for side, other_free in enumerate((op.rhs_free_dims, op.lhs_free_dims)):
            rows = hint(math.prod(pick(op.operands[1 - side].shape, other_free)))
            if (half := known.get(old.operands[side])) and rows <= most_rows:
                operands[side] = operands[side].astype(half).astype(hlo.f32)
        return inherit_origin(op.with_operands(operands), op)

    return computation.transform(change) if known else computation

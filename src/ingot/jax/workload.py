"""Guesses whether a program has enough work for ingot's code to make a difference."""

from __future__ import annotations

from ingot.hlo import Computation, ops
from ingot.hlo.types import leaf_types
from ingot.passes.loops import most_iterations

_FREE = ops.Broadcast | ops.Constant | ops.GetTupleElement | ops.Parameter | ops.Reshape | ops.Tuple
_FEWEST_OPS = 8
"""With fewer there is nothing to fuse, and most are steps of code that runs outside `jax.jit`."""
_LEAST_WORK = 100_000
_WORK_OF_AN_OP = 200
"""What it costs XLA to start an op. Work is counted in elements."""
_ITERATIONS_ASSUMED = 100


def is_slight(computation: Computation) -> bool:
    count, work = _measure(computation)
    return count < _FEWEST_OPS or work < _LEAST_WORK


def _measure(computation: Computation) -> tuple[int, int]:
    """How many ops a call runs, and their work."""
    count = work = 0
    for op in computation.ops:
        if isinstance(op, ops.While | ops.Conditional):
            iterations = (
                (most_iterations(op) or _ITERATIONS_ASSUMED) if isinstance(op, ops.While) else 1
            )
            for inner_count, inner_work in map(_measure, op.computations):
                count, work = count + iterations * inner_count, work + iterations * inner_work
        elif not isinstance(op, _FREE):
            count += 1
            work += _WORK_OF_AN_OP + sum(array.size for array in leaf_types(op.type))
    return count, work

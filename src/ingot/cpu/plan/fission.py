"""Cuts a long chain of elementwise ops into segments, each of which runs over a strip of elements.

A core overlaps only as many iterations of a loop as its window of instructions holds. When one
is a long chain, that is too few to keep it busy.
"""

from __future__ import annotations

from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.kernels.kernel import Kernel
from ingot.hlo import Value, ops
from ingot.hlo.value import post_order

STRIP_ITERATIONS = 32
_SEGMENT_LENGTH = 24
"""In instructions along the longest chain."""
_MOST_HANDED_ON = 8
_IN_STEP = ops.BitcastConvert | ops.Elementwise | ops.Reshape


def handed_on(kernel: Kernel) -> list[list[Value]]:
    """For each segment but the last, the values that it keeps for later ones."""

    def is_outside(op: Value) -> bool:
        is_in_step = isinstance(op, _IN_STEP) or op in kernel.outputs
        return op not in kernel.members or not is_in_step or op.size != kernel.op.size

    if kernel.reductions or kernel.starts_from:
        return []
    chain = [op for op in post_order(kernel.outputs, is_outside) if not is_outside(op)]
    depth: dict[Value, float] = {}
    middle: dict[Value, float] = {}
    for op in chain:
        cost = elementwise_cost(op) if isinstance(op, ops.Elementwise) else 0
        depth[op] = cost + max((depth.get(x, 0) for x in op.operands), default=0)
        middle[op] = depth[op] - cost / 2
    longest = max(depth.values(), default=0)
    count = round(longest / _SEGMENT_LENGTH)
    longest_op = max((2 * (depth[op] - middle[op]) for op in chain), default=0)
    if count < 2 or longest - longest_op < _SEGMENT_LENGTH / 2:
        return []
    segment = {op: min(int(middle[op] / longest * count), count - 1) for op in chain}
    _put_off_choices(segment, kernel.outputs)
    needed = [(x, segment[op]) for op in chain for x in op.operands if x in segment]
    needed += [(x, count - 1) for x in kernel.outputs if x in segment]
    parallel = dict.fromkeys(x for x, when in needed if segment[x] < when)
    segments = [[x for x in parallel if segment[x] == number] for number in range(count - 1)]
    return [] if max(map(len, segments)) > _MOST_HANDED_ON else list(filter(None, segments))


def _put_off_choices(segment: dict[Value, int], outputs: list[Value]) -> None:
    """A select between constants waits for its first user, so that only its mask is handed on."""
    first_use: dict[Value, int] = {}
    for op in reversed(segment):
        inputs = {x for x in op.operands if x in segment}
        if isinstance(op, ops.Select) and inputs <= {op.condition} and op not in outputs:
            segment[op] = first_use[op]
        first_use.update({x: min(first_use.get(x, segment[op]), segment[op]) for x in inputs})

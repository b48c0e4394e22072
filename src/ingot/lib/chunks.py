"""Running an algorithm of many passes on a few rows at a time, so that they stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.hlo import Value
from ingot.hlo.sizes import is_static

CHUNK_BYTES = 16 << 10
"""With the temporaries made from it, this much fits the nearest cache or little more."""


def map_chunks(
    function: Callable[..., Sequence[Value]], arrays: Sequence[Value], axis: int = 0, least: int = 1
) -> Sequence[Value]:
    """`function(*arrays)`, given that it treats each place along `axis` by itself.

    A chunk has a multiple of `least` places. The last one is moved back to end at the edge, and
    runs first, so that where two overlap it is the one in its own place that counts.
    """
    rows, size = arrays[0].shape[axis], sum(x.array_type.nbytes for x in arrays)
    if not is_static(size, rows):
        return function(*arrays)
    height = least << max((CHUNK_BYTES * rows // max(size * least, 1)).bit_length() - 1, 0)
    if rows < 2 * height or not size:
        return function(*arrays)

    def on_chunk(start: hlo.Operand) -> Sequence[Value]:
        return function(*(hlo.dynamic_slice_axis(x, axis, start, height) for x in arrays))

    def add_chunk(number: Value, *results: Value) -> list[Value]:
        start = number * height
        pairs = zip(results, on_chunk(start))
        return [number - 1, *(hlo.dynamic_update_axis(*pair, axis, start) for pair in pairs)]

    blanks = [
        hlo.full([*x.shape[:axis], rows, *x.shape[axis + 1 :]], 0, x.dtype) for x in on_chunk(0)
    ]
    last = (rows - 1) // height
    return hlo.while_loop(lambda number, *_: number >= 0, add_chunk, [last, *blanks])[1:]


def map_matrices(function: Callable[..., Sequence[Value]], *stacks: Value) -> list[Value]:
    """`function(*stacks)`, given that it treats each matrix of the stacks by itself."""
    batch = stacks[0].shape[:-2]
    results = map_chunks(function, [x.reshape([math.prod(batch), *x.shape[-2:]]) for x in stacks])
    return [x.reshape([*batch, *x.shape[1:]]) for x in results]

"""Plans what a contraction prefetches, so that memory is read while arithmetic is done."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.ops import Tiled
from ingot.cpu.plan.loops import Loop
from ingot.cpu.plan.tile import Tile
from ingot.cpu.plan.traffic import Traffic
from ingot.hlo import Value, ops
from ingot.hlo.sizes import at_most, is_static

_SMALLEST_PREFETCHED = 128 << 10


class Lookahead(NamedTuple):
    """While one panel of an array is used, the next is fetched a little with each term."""

    array: Value
    panel: int
    """In elements."""
    reusing: tuple[Loop, ...] = ()
    """The loops over the rows that use one panel, outermost first. They share its fetches."""


def lookaheads(
    traffic: Traffic, tile: Tile, parallel: Sequence[Loop], reduced: Sequence[Loop]
) -> Iterator[Lookahead]:
    """A contraction fetches its next panel of columns, and its next block of rows."""
    if not traffic.is_contraction or tile.vector_axis not in traffic.parallel:
        return
    assert tile.vector_axis is not None
    rows, columns = sorted(traffic.reduced_loads, key=lambda side: tile.vector_axis in side.axes)
    depth = math.prod(traffic.axes[loop.axis].size for loop in reduced)
    width = columns.strides[reduced[-1].axis] or 0
    if not is_static(depth, width):
        return
    is_packed = 0 < width < tile.blocks[tile.vector_axis] + tile.lanes
    inner = itertools.takewhile(
        lambda x: x.axis not in columns.axes or x.iterations == 1, parallel[::-1]
    )
    reusing = tuple(loop for loop in inner if loop.axis not in columns.axes)[::-1]
    has_next = columns.elements >= 2 * width * depth and columns.footprint >= _SMALLEST_PREFETCHED
    if is_packed and has_next and any(loop.iterations != 1 for loop in reusing):
        yield Lookahead(columns.array, width * depth, reusing)
    unrolled = [axis for axis in traffic.parallel if tile.blocks[axis] > 1 and axis in rows.axes]
    is_dense = [rows.strides[axis] for axis in (*unrolled, *traffic.reduced)] == [depth, 1]
    if is_dense and rows.footprint >= _SMALLEST_PREFETCHED / 4:
        yield Lookahead(rows.array, tile.blocks[unrolled[0]] * depth)


def next_weights(kernels: Sequence[Kernel]) -> dict[Kernel, Value]:
    """For each kernel that streams weights, the ones that are streamed next."""
    streaming = [(kernel, x) for kernel in kernels if (x := _weights_of(kernel)) is not None]
    pairs = itertools.pairwise(streaming)
    return {kernel: weights for (kernel, _), (_, weights) in pairs if weights not in kernel.reads}


def next_bands(op: Tiled, kernels: Sequence[Kernel]) -> dict[Kernel, dict[Value, int]]:
    """The last kernel to read a band again finds it cached, and can fetch the next meanwhile."""
    distances: dict[Kernel, dict[Value, int]] = {}
    for parameter in op.body.parameters[2 * len(op.cuts) :]:
        readers = [x for x in kernels if x.is_nest and parameter in x.reads]
        match op.body.users[parameter]:
            case [ops.DynamicSlice() as band] if len(readers) > 1:
                distances.setdefault(readers[-1], {})[parameter] = band.size
    return distances


def _weights_of(kernel: Kernel) -> Value | None:
    given = (x for x in kernel.reads if isinstance(x, ops.Parameter) and not x.symbols)
    large = [x for x in given if at_most(_SMALLEST_PREFETCHED, x.array_type.nbytes)]
    return large[0] if kernel.reductions and len(large) == 1 else None

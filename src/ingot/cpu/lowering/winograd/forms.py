"""Decides whether Winograd's algorithm beats a direct convolution, and with what tile."""

from __future__ import annotations

import math
from typing import NamedTuple

from ingot import hlo
from ingot.cpu.lowering.winograd.transforms import POINTS
from ingot.cpu.target import Target
from ingot.hlo import Shape, ops
from ingot.hlo.sizes import at_most, hint

_INSTRUCTIONS_PER_TRANSFORMED_VECTOR = 5
_CLEAR_GAIN = 0.8
_MEMORY_CONTENTION = 1.5
"""How much slower a core streams weights while others do too."""


class Scheme(NamedTuple):
    outputs: Shape
    """The size of a tile of the result."""
    cycles: float
    expansion: float
    """How much larger the transformed input and output are."""
    growth: float
    """How much larger the transformed weights are."""


def _is_eligible(op: ops.Convolution) -> bool:
    window = op.window
    is_plain = (
        max(*window.stride, *window.lhs_dilate, op.feature_group_count, op.batch_group_count) == 1
    )
    is_float = op.lhs.dtype is op.rhs.dtype is op.dtype is hlo.f32
    only_grows = all(at_most(0, amount) for edges in window.pad for amount in edges)
    return is_plain and is_float and only_grows


def winograd_form(op: ops.Convolution, is_fixed: bool, target: Target) -> Scheme | None:
    """The best tile, if any is clearly quicker than the direct convolution."""
    window, (_, kernel, result) = op.window, op.orders
    if op.rhs.symbols or not all(at_most(1, size) for size in op.shape):
        return None
    # Each transformed axis multiplies the error, so only a lone one may take eight points.
    allowed = {1: (4, 5, 6, 8), 2: (4, 5, 6)}.get(sum(size > 1 for size in window.size), ())
    counts = [count for count in allowed if count > max(window.size)]
    if not (counts and _is_eligible(op)):
        return None
    (batch, *sizes, outputs), inputs = hlo.pick(op.shape, result), op.rhs.shape[kernel[-2]]
    # Outputs that are a dilation apart share their inputs, so each phase is tiled on its own.
    batch = hint(batch) * math.prod(window.rhs_dilate)
    places = [-(-hint(n) // step) for n, step in zip(sizes, window.rhs_dilate)]
    lanes, rate = target.lanes(op.dtype), target.costs.multiply_adds
    vectors = -(-inputs // lanes), -(-outputs // lanes)

    def product_cycles(rows: int, matrices: int) -> float:
        arithmetic = rows * matrices * inputs * vectors[1] / rate * (1 + 1.5 / rows)
        streaming = matrices * inputs * outputs * 4 / target.costs.memory * _MEMORY_CONTENTION
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 3

    def form(products: int) -> Scheme:
        tile = tuple(
            1 if taps == 1 else min(products - taps + 1, n) for taps, n in zip(window.size, places)
        )
        points = math.prod(m + taps - 1 for m, taps in zip(tile, window.size))
        tiles = batch * math.prod(-(-n // m) for n, m in zip(places, tile))
        transformed = tiles * sum(vectors) + (0 if is_fixed else inputs * vectors[1])
        transforming = points * transformed * _INSTRUCTIONS_PER_TRANSFORMED_VECTOR / rate
        cycles = product_cycles(tiles, points) + transforming
        return Scheme(
            tile, cycles + 1500, points / math.prod(tile), points / math.prod(window.size)
        )

    best = min(map(form, counts), key=lambda form: form.cycles)
    is_known = all(m + taps - 1 in POINTS for m, taps in zip(best.outputs, window.size))
    direct = product_cycles(batch * math.prod(places), math.prod(window.size))
    return best if is_known and best.cycles < _CLEAR_GAIN * direct else None

"""Searching among sorted elements."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Value, s32
from ingot.hlo.sizes import same
from ingot.lib.resampling import tabulated

SHORT_LIST = 32
"""Up to this length, comparing with every element in one vector loop beats a cleverer search."""


def sort_key(x: Value) -> Value:
    """`x` with its two zeros made one, so that total order ties what `==` does."""
    return hlo.select(hlo.equal(x, 0), 0, x) if x.dtype.is_float else x


def search_sorted(ordered: Value, values: Value, after_equals: bool) -> Value:
    """Where each value would go in the last axis of `ordered`. Any other axes are a batch."""
    length, axis = ordered.shape[-1], ordered.rank - 1

    def halve(_: Value, low: Value, high: Value) -> tuple[Value, Value]:
        middle = low + ((high - low) >> 1)
        probe = hlo.take(ordered, middle, axis, batch_dims=axis)
        is_above = (~(values < probe) if after_equals else probe < values) & (low < high)
        return hlo.select(is_above, middle + 1, low), hlo.select(is_above, high, middle)

    low, high = hlo.full(values.shape, 0, s32), hlo.full(values.shape, length, s32)
    steps = 32 - hlo.count_leading_zeros(hlo.constant(length, s32))
    return low if same(length, 0) else hlo.for_loop(0, tabulated(steps), halve, [low, high])[0]

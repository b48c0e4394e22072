"""Cuts the long rows of a top-k into parts, so that threads have work when the rows are few."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Value, ops
from ingot.hlo.sizes import is_static

_MOST_PARTS = 16
_SHORTEST_PART = 1 << 16
_LEAST_ELEMENTS_PER_RESULT = 2000
"""Every part sorts k results of its own, which must cost little beside reading it."""


def lower_top_k(op: ops.TopK) -> Value:
    x, (*batch, length) = op.operand, op.operand.shape
    if not x.size or not op.k or not is_static(op.k, *x.shape):
        return op
    shortest = max(_SHORTEST_PART, _LEAST_ELEMENTS_PER_RESULT * op.k)
    most = min(_MOST_PARTS // (x.size // length), length // shortest)
    if most < 2:
        return op
    parts = 1 << (most.bit_length() - 1)
    size = length // parts // 16 * 16
    values, places = hlo.top_k(
        x[..., : parts * size].reshape((*batch, parts, size)), op.k, op.largest
    )
    places += hlo.iota(hlo.s32, places.shape, -2) * size
    # The candidates stay in the row's order wherever they are equal, so ties break as before.
    values, places = (
        hlo.concatenate([best.reshape((*batch, parts * op.k)), whole[..., parts * size :]], -1)
        for best, whole in ((values, x), (places, hlo.iota(hlo.s32, x.shape, -1)))
    )
    values, chosen = hlo.top_k(values, op.k, op.largest)
    return hlo.make_tuple([values, hlo.take(places, chosen, -1, len(batch))])

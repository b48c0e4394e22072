"""Eigenvalues of real symmetric tridiagonal matrices, all found side by side, a bit at a time."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import DType, Kind, Value
from ingot.lib.linalg.matrices import columns


def eigenvalues(diagonal: Value, couplings: Value, first: int = 0) -> Value:
    """The rising values from the `first`, for a stack. They are NaN unless it is finite.

    Value k is the greatest float with no more than k values below it, and there are as many below
    x as `matrix - x` has negative pivots.
    """
    (batch, size), dtype = diagonal.shape, diagonal.dtype
    keys = DType.sized(Kind.UNSIGNED, dtype.bits)
    sign = hlo.constant(1 << (dtype.bits - 1), keys)
    squares = hlo.pad_axis(couplings * couplings, 0, -1, 1, 0)
    ranks = hlo.iota(keys, [batch, size - first], -1) + first
    zeros = hlo.full_like(ranks, 0)

    def number(key: Value) -> Value:
        """Keys rise as floats do."""
        return hlo.bitcast(hlo.select(key >= sign, key ^ sign, ~key), dtype)

    def count_below(x: Value) -> Value:
        def eliminate(at: Value, pivot: Value, count: Value) -> list[Value]:
            square = columns(squares, at)
            # A pivot of zero makes the next infinite, and their signs still count one in all.
            pivot = columns(diagonal, at) - x - hlo.select(square > 0, square / pivot, 0)
            return [pivot, count + (hlo.bitcast(pivot, keys) >> (dtype.bits - 1))]

        return hlo.for_loop(0, size, eliminate, [hlo.full_like(x, 1), zeros])[1]

    def decide_bit(place: Value, key: Value) -> list[Value]:
        trial = key | (sign >> place.astype(keys))
        return [hlo.select(count_below(number(trial)) <= ranks, trial, key)]

    (key,) = hlo.for_loop(0, dtype.bits, decide_bit, [zeros])
    is_finite = hlo.reduce_all(hlo.is_finite(diagonal + squares), -1, keepdims=True)
    values = number(key)
    return hlo.select(is_finite, hlo.select(abs(values) < dtype.tiny, 0, values), math.nan)

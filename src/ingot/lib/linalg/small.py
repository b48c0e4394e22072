"""Factorisations of matrices so small that each step has code of its own.

The matrices lie in the first two axes and the batch in the last, so each lane of a vector works on
its own problem. Steps choose rows by selects, since lanes disagree about them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.hlo import Value
from ingot.lib.chunks import map_chunks
from ingot.lib.linalg.matrices import real_part, scaled

LARGEST = 8
_LANES = 16


def across_lanes(function: Callable[..., Sequence[Value]], *stacks: Value) -> list[Value]:
    """Apply one of this module's functions to stacks whose matrices lie in the last two axes."""
    batch = stacks[0].shape[:-2]
    turned = [hlo.move_axis(x.reshape([math.prod(batch), *x.shape[-2:]]), 0, 2) for x in stacks]
    results = map_chunks(function, turned, axis=2, least=_LANES)
    return [hlo.move_axis(x, 2, 0).reshape([*batch, *x.shape[:2]]) for x in results]


def lu(a: Value) -> list[Value]:
    """Both factors in one matrix, and a column of the row that each step exchanged with its own."""
    steps, finished, pivots = min(a.shape[:2]), [], []
    for step in range(steps):
        pivot = hlo.argmax(_size_as_in_lapack(a[:, step : step + 1]), 0)[None]
        is_pivot = hlo.equal(hlo.iota(hlo.s32, a.shape, 0), pivot)
        row = hlo.reduce_sum(hlo.select(is_pivot, a, 0), 0, keepdims=True)
        a, divisor = hlo.select(is_pivot, a[:1], a)[1:], row[:, step : step + 1]
        multipliers = a[:, step : step + 1] * (1 / hlo.select(hlo.equal(divisor, 0), 1, divisor))
        columns = hlo.iota(hlo.s32, a.shape, 1)
        done = hlo.select(hlo.equal(columns, step), multipliers, a)
        a = hlo.select(columns > step, a - multipliers * row, done)
        finished.append(row)
        pivots.append(pivot + step)
    return [hlo.concatenate([*finished, a], 0), hlo.concatenate(pivots, 0)]


def cholesky(a: Value) -> list[Value]:
    """The lower factor of a lower triangle. Where that fails, the diagonal holds a NaN."""
    columns = []
    for step in range(a.shape[0]):
        corner = real_part(a[:1, :1])
        root = hlo.select(corner > 0, hlo.sqrt(corner), math.nan)
        below = scaled(a[1:, :1], 1 / root)
        a = a[1:, 1:] - below * hlo.conjugate(hlo.transpose(below, (1, 0, 2)))
        columns.append(
            hlo.pad_axis(hlo.concatenate([root.astype(a.dtype), below], 0), 0, 0, step, 0)
        )
    return [hlo.concatenate(columns, 1)]


def substitute(a: Value, b: Value, lower: bool, unit_diagonal: bool) -> list[Value]:
    """Solve `a @ x = b`, reading one triangle of `a`."""
    first, rest = (slice(1), slice(1, None)) if lower else (slice(-1, None), slice(-1))
    rows = []
    for _ in range(a.shape[0]):
        rows.append(b[first] if unit_diagonal else b[first] * (1 / a[first, first]))
        a, b = a[rest, rest], b[rest] - a[rest, first] * rows[-1]
    return [hlo.concatenate(rows if lower else rows[::-1], 0)]


def _size_as_in_lapack(x: Value) -> Value:
    return abs(hlo.real(x)) + abs(hlo.imag(x)) if x.dtype.is_complex else abs(x)

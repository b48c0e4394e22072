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
from ingot.lib.linalg.matrices import normalised, real_part, scaled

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
        a = a[1:, 1:] - below * hlo.conjugate(_transposed(below))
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


def reflections(a: Value) -> list[Value]:
    """`householder.reflections` of a real matrix of any height, with the taus as a column."""
    rest, columns, taus = _transposed(a), [], []
    for step in range(min(a.shape[:2])):
        x, scale = normalised(hlo.move_axis(rest[:1, step:], 2, 0))
        x, scale = hlo.move_axis(x, 0, 2), hlo.move_axis(scale, 0, 2)
        alpha, below = x[:, :1], x[:, 1:]
        tail = hlo.reduce_sum(below * below, 1, keepdims=True)
        norm, is_done = hlo.sqrt(alpha * alpha + tail), hlo.equal(tail, 0)
        beta = hlo.select(is_done, alpha, hlo.select(_is_sign_set(alpha), norm, -norm))
        v = below * hlo.select(is_done, 0, 1 / (alpha - beta))
        taus.append(hlo.select(is_done, 0, (beta - alpha) / beta))
        columns.append(hlo.concatenate([rest[:1, :step], beta * scale, v], 1))
        rest = _reflected(rest[1:], columns[-1], taus[-1], step)
    return [_transposed(hlo.concatenate([*columns, rest], 0)), hlo.concatenate(taus, 0)]


def apply_reflections(packed: Value, taus: Value, x: Value, inverse: bool) -> list[Value]:
    """`q @ x`, or `transpose(q) @ x`, for real matrices."""
    vectors, x = _transposed(packed), _transposed(x)
    for step in range(taus.shape[0])[:: 1 if inverse else -1]:
        x = _reflected(x, vectors[step : step + 1], taus[step : step + 1], step)
    return [_transposed(x)]


def _reflected(columns: Value, packed: Value, tau: Value, step: int) -> Value:
    """Reflect some columns, which are held as rows so that each is one run of memory."""
    rows = hlo.iota(hlo.s32, packed.shape, 1)
    v, is_touched = hlo.select(rows > step, packed, 1), rows >= step
    overlaps = hlo.reduce_sum(hlo.select(is_touched, v * columns, 0), 1, keepdims=True)
    return hlo.select(is_touched & hlo.not_equal(tau, 0), columns - tau * overlaps * v, columns)


def _transposed(a: Value) -> Value:
    return hlo.transpose(a, (1, 0, 2))


def _is_sign_set(x: Value) -> Value:
    return hlo.bitcast(x, hlo.DType.sized(hlo.Kind.SIGNED, x.dtype.bits)) < 0


def _size_as_in_lapack(x: Value) -> Value:
    return abs(hlo.real(x)) + abs(hlo.imag(x)) if x.dtype.is_complex else abs(x)

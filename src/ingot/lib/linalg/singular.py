"""Singular values: of wide matrices by way of bidiagonal form, and of the rest by rotations.

One-sided Jacobi rotations turn many pairs of rows at once.
Each even row is paired with the next. After each round the rows move as in a round-robin
tournament, so a sweep pairs every two rows once and restores their order. No row moves far, so
each thread keeps its own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.hlo import Value
from ingot.lib.chunks import map_matrices
from ingot.lib.linalg import bisection, divide_and_conquer, matrices
from ingot.lib.linalg.condensing import bidiagonalise
from ingot.lib.linalg.householder import qr
from ingot.lib.linalg.matrices import adjoint, squared_magnitude, transpose
from ingot.lib.precision import widen

MOST_SWEEPS = 50
"""Convergence is quadratic and takes about ten, so this bounds only the hopeless."""
WIDEST_ROTATED = 31
"""With more columns, the sweeps cost more than bidiagonal form does."""


@dataclass(frozen=True, eq=False)
class _Rotations:
    cosines: Value
    sines: Value

    @staticmethod
    def diagonalising(first: Value, second: Value, between: Value, needed: Value) -> _Rotations:
        """For the Hermitian matrices `[[first, between], [conj(between), second]]`."""
        size, gap = abs(between), (second - first) / 2
        ratio = gap / size
        tangent = hlo.select(gap < 0, hlo.full_like(gap, -1), 1) / (
            abs(ratio) + hlo.sqrt(1 + ratio * ratio)
        )
        tangent = hlo.select(needed, tangent, 0)
        cosines = 1 / hlo.sqrt(1 + tangent * tangent)
        return _Rotations(cosines, matrices.scaled(matrices.phase(between), tangent * cosines))

    def apply(self, a: Value) -> Value:
        """Rotate each pair of rows, and move the rows to their places for the next round."""
        count = a.shape[-2]
        ring = [*range(2, count, 2), *range(count - 1, 0, -2)]
        sources = np.zeros(count, np.int32)
        sources[ring] = np.roll(ring, 1)
        own, partner, pair = (hlo.constant(x) for x in (sources, sources ^ 1, sources // 2))
        cosines, sines = hlo.take(self.cosines, pair, -1), hlo.take(self.sines, pair, -1)
        sines = hlo.select(sources % 2 == 0, -sines, hlo.conjugate(sines))
        kept = matrices.scaled(hlo.take(a, own, -2), cosines[..., None])
        return kept + hlo.take(a, partner, -2) * sines[..., None]


def svd(a: Value, full: bool = False) -> tuple[Value, Value, Value]:
    """The u, falling s, and v in `a = u * s @ adjoint(v)`. With `full`, u and v are square."""
    *batch, height, width = a.shape
    if height < width:
        v, s, u = svd(adjoint(a), full)
        return u, s, v
    if not a.size:
        v = matrices.identity((*batch, width, width), a.dtype)
        return qr(a, full)[0], hlo.full([*batch, width], 0, a.dtype.real), v
    u, s, v = map_matrices(lambda some: _tall_svd(some, full), a)
    return u, s, v


def _tall_svd(a: Value, full: bool) -> tuple[Value, Value, Value]:
    dtype, (height, width) = a.dtype, a.shape[-2:]
    a, scale = matrices.normalised(widen(a))
    is_finite = hlo.reduce_all(hlo.is_finite(abs(a)), (-2, -1), keepdims=True)
    # R has the same s and v, in fewer rows.
    solve = _orthogonalise_columns if width <= WIDEST_ROTATED else _by_bidiagonal_form
    s, v = solve(qr(a)[1] if height >= 2 * width else a)
    # Factoring `u * s`, and not dividing it by s, also finds u where s is zero or absent.
    u, r = qr(a @ v, full)
    phases = hlo.pad_axis(matrices.phase(matrices.diagonal(r)), 1, -1, 0, u.shape[-1] - width)
    u, v = (hlo.select(is_finite, x, math.nan) for x in (u * phases[..., None, :], v))
    s = hlo.select(is_finite[..., 0], s * scale[..., 0], math.nan)
    return u.astype(dtype), s.astype(dtype.real), v.astype(dtype)


def _by_bidiagonal_form(a: Value) -> tuple[Value, Value]:
    """The falling s and the v, from the tridiagonal matrix of Golub and Kahan.

    Its diagonal is zero, and its couplings are the form's entries in turn. Its eigenvalues are s
    and -s, and its eigenvectors have the elements of v and u in turn.
    """
    form, (batch, _, width) = bidiagonalise(a), a.shape
    pairs = hlo.stack([form.diagonal, hlo.pad_axis(form.couplings, 0, -1, 0, 1)], -1)
    couplings = pairs.reshape([batch, 2 * width])[:, :-1]
    zeros = hlo.full([batch, 2 * width], 0, pairs.dtype)
    s = abs(bisection.eigenvalues(zeros, couplings, first=width))
    halves = divide_and_conquer.eigenvectors(zeros, couplings)[:, width:, ::2]
    # The vector of a tiny s mixes with that of -s. Those of the larger ones set it right.
    v, _ = qr(transpose(hlo.reverse(halves, 1)))
    return hlo.reverse(s, 1), form.restored(v.astype(a.dtype))


def _orthogonalise_columns(a: Value) -> tuple[Value, Value]:
    """The falling lengths of the orthogonal columns of `a @ v`, and that unitary v."""
    *batch, height, width = a.shape
    half, epsilon = (width + 1) // 2, a.dtype.epsilon
    tolerance = epsilon * math.sqrt(height)

    def one_round(_: Value, moved: Value, x: Value, vectors: Value) -> list[Value]:
        top, bottom = x[..., ::2, :], x[..., 1::2, :]
        first, second = (hlo.reduce_sum(squared_magnitude(rows), -1) for rows in (top, bottom))
        between = hlo.reduce_sum(top * hlo.conjugate(bottom), -1)
        needed = abs(between) > tolerance * (hlo.sqrt(first) * hlo.sqrt(second) + epsilon**3)
        rotations = _Rotations.diagonalising(first, second, between, needed)
        return [moved | hlo.reduce_any(needed), rotations.apply(x), rotations.apply(vectors)]

    def sweep(count: Value, _: Value, *arrays: Value) -> list[Value]:
        return [count + 1, *hlo.for_loop(1, 2 * half, one_round, [False, *arrays])]

    arrays = [transpose(a), matrices.identity((*batch, width, width), a.dtype)]
    _, _, x, vectors = hlo.while_loop(
        lambda count, moved, *_: moved & (count < MOST_SWEEPS),
        sweep,
        [0, True, *(matrices.padded(x, width % 2, 0) for x in arrays)],
    )
    squares = [hlo.reduce_sum(squared_magnitude(y[..., :width, :]), -1) for y in (x, vectors)]
    lengths = hlo.sqrt(squares[0] / squares[1])
    negated, order = hlo.sort([-lengths, matrices.column_numbers(lengths)])
    return -negated, transpose(
        matrices.take_rows(matrices.unit_rows(vectors[..., :width, :]), order)
    )

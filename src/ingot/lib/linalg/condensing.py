"""Reflects stacks of matrices to real tridiagonal or bidiagonal form."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value
from ingot.lib.linalg import matrices
from ingot.lib.linalg.householder import apply_reflections, reflection
from ingot.lib.linalg.matrices import columns, real_part, rows, transpose, with_rows


class Condensed(NamedTuple):
    """A matrix in either form, and the reflections that were applied to it from the right."""

    diagonal: Value
    couplings: Value
    """Coupling i lies in row i and column i + 1."""
    reflections: Value
    """Row i has the one that starts in column i + 1."""
    taus: Value

    def restored(self, vectors: Value) -> Value:
        """The matrix's own right vectors, given those of its form as columns."""
        packed, taus = (
            hlo.pad_axis(x, 0, -1, 1, 0) for x in (transpose(self.reflections), self.taus)
        )
        return apply_reflections(packed, taus, vectors)


_Step = Callable[[Value | int, Value], list[Value]]
"""Finishes a row and a column. It gives the matrix, and a row for each field of `Condensed`."""


def tridiagonalise(a: Value) -> Condensed:
    """For Hermitian matrices, where the reflections are applied from both sides."""

    def step(at: Value | int, a: Value) -> list[Value]:
        row = rows(a, at)
        v, tau, beta = reflection(hlo.conjugate(row), at + 1)
        p = tau * transpose(hlo.reduce_sum(a * v, -1, keepdims=True))
        w = p - hlo.reduce_sum(hlo.conjugate(p) * v, -1, keepdims=True) * tau * 0.5 * v
        a -= transpose(v) * hlo.conjugate(w) + transpose(w) * hlo.conjugate(v)
        return [a, real_part(columns(row, at)), beta, v, tau]

    form, corner = _in_stages(step, a, a.shape[-1] - 1)
    return form._replace(diagonal=hlo.concatenate([form.diagonal, real_part(corner[..., 0])], -1))


def bidiagonalise(a: Value) -> Condensed:
    """For matrices that are no wider than they are tall. The steps work on the adjoint."""

    def step(at: Value | int, a: Value) -> list[Value]:
        u, left_tau, diagonal = reflection(hlo.conjugate(rows(a, at)), at)
        x = left_tau * hlo.reduce_sum(a * u, -1, keepdims=True)
        v, tau, beta = reflection(transpose(columns(a, at) - x), at + 1)
        weights = hlo.conjugate(transpose(v))
        sums, shared = (hlo.reduce_sum(weights * z, -2, keepdims=True) for z in (a, x))
        y = hlo.conjugate(tau) * (sums - shared * hlo.conjugate(u))
        return [a - (x * hlo.conjugate(u) + transpose(v) * y), diagonal, beta, v, tau]

    (diagonal, couplings, vectors, taus), _ = _in_stages(step, matrices.adjoint(a), a.shape[-1])
    return Condensed(diagonal, couplings[:, :-1], vectors[:, :-1], taus[:, :-1])


def _in_stages(step: _Step, a: Value, steps: int) -> tuple[Condensed, Value]:
    """Each step spans the whole of its matrix, so a large one is cut down as it is finished.

    Also return the corner that is left.
    """

    def record(at: Value, a: Value, *tables: Value) -> list[Value]:
        a, *found = step(at, a)
        return [a, *(with_rows(table, at, row) for table, row in zip(tables, found))]

    count = 1 + matrices.MOST_SPLITS * (steps > matrices.LARGEST_WHOLE)
    stages = []
    for start, stop in itertools.pairwise(steps * number // count for number in range(count + 1)):
        done, examples = stop - start, step(0, a)[1:]
        blanks = [hlo.full([a.shape[0], done, x.shape[-1]], 0, x.dtype) for x in examples]
        a, diagonal, couplings, vectors, taus = hlo.for_loop(0, done, record, [a, *blanks])
        vectors = hlo.pad_axis(vectors, 0, -1, start, 0)
        stages.append([diagonal[..., 0], couplings[..., 0], vectors, taus[..., 0]])
        a = a[:, done:, done:]
    return Condensed(*(hlo.concatenate(parts, 1) for parts in zip(*stages))), a

"""Eigenvalues and vectors of small tridiagonal matrices, by implicit QR steps."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import Value
from ingot.lib.linalg import matrices
from ingot.lib.linalg.matrices import rows, with_columns, with_rows

MOST_STEPS_PER_VALUE = 30
"""Two are usual. Past this, as in LAPACK, the iteration has failed, and the results are NaN."""


def diagonalise(diagonals: Value, couplings: Value, vectors: Value) -> tuple[Value, Value]:
    """The eigenvalues of a stack, in no order, and the rows of `vectors` rotated likewise."""
    couplings = hlo.pad_axis(couplings, 0, -1, 1, 1)  # Coupling i now joins rows i - 1 and i.

    def solve_one(at: Value, values: Value, vectors: Value) -> list[Value]:
        results = _diagonalise(values[at], couplings[at], vectors[at])
        return [
            hlo.dynamic_update_axis(stack, result[None], 0, at)
            for stack, result in zip((values, vectors), results)
        ]

    values, vectors = hlo.for_loop(0, diagonals.shape[0], solve_one, [diagonals, vectors])
    return values, matrices.unit_rows(vectors)


def _diagonalise(diagonal: Value, couplings: Value, vectors: Value) -> list[Value]:
    """Rotate one tridiagonal matrix until it is diagonal, and the rows of `vectors` with it."""
    epsilon = diagonal.dtype.epsilon

    def last_coupled_rows(diagonal: Value, couplings: Value) -> list[Value]:
        beside = abs(diagonal[:-1]) + abs(diagonal[1:]) + epsilon
        is_coupled = abs(couplings[1:-1]) > epsilon * beside
        places = hlo.iota(hlo.s32, is_coupled.shape) + 1
        last = hlo.reduce_max(hlo.select(is_coupled, places, 0))
        return [hlo.reduce_max(hlo.select(~is_coupled & (places < last), places, 0)), last]

    def step(left: Value, first: Value, last: Value, *arrays: Value) -> list[Value]:
        diagonal, couplings, vectors = _qr_step(first, last, *arrays)
        return [left - 1, *last_coupled_rows(diagonal, couplings), diagonal, couplings, vectors]

    _, _, last, diagonal, couplings, vectors = hlo.while_loop(
        lambda left, _, last, *__: (left > 0) & (last > 0),
        step,
        [
            MOST_STEPS_PER_VALUE * diagonal.size,
            *last_coupled_rows(diagonal, couplings),
            diagonal,
            couplings,
            vectors,
        ],
    )
    has_failed = (last > 0) | hlo.is_nan(hlo.reduce_sum(diagonal) + hlo.reduce_sum(couplings))
    return [hlo.select(has_failed, math.nan, diagonal), vectors]


def _qr_step(
    first: Value, last: Value, diagonal: Value, couplings: Value, vectors: Value
) -> list[Value]:
    """Start a bulge with Wilkinson's shift, and chase it from row `first` down to row `last`."""
    dtype = diagonal.dtype

    def chase(
        at: Value, x: Value, bulge: Value, own: Value, link: Value, *arrays: Value
    ) -> list[Value]:
        diagonal, couplings, vectors = arrays
        square = x * x + bulge * bulge
        is_lost = square < dtype.tiny / dtype.epsilon  # Its terms may have been flushed to zero.
        length = hlo.select(is_lost, x, hlo.sqrt(square))
        cosine, sine = hlo.select(is_lost, 1, x / length), hlo.select(is_lost, 0, bulge / length)
        following, next_link = _get(diagonal, at + 1), _get(couplings, at + 2)
        mixed = sine * (following - own) + 2 * cosine * link
        top, bottom = rows(vectors, at), rows(vectors, at + 1)
        new_top = matrices.scaled(top, cosine) + matrices.scaled(bottom, sine)
        new_bottom = matrices.scaled(bottom, cosine) - matrices.scaled(top, sine)
        return [
            cosine * mixed - link,
            sine * next_link,
            following - sine * mixed,
            cosine * next_link,
            _put(diagonal, at, own + sine * mixed),
            _put(couplings, at, hlo.select(at > first, length, 0)),
            with_rows(with_rows(vectors, at, new_top), at + 1, new_bottom),
        ]

    corner, coupling = _get(diagonal, last), _get(couplings, last)
    gap = (_get(diagonal, last - 1) - corner) / 2
    radius = hlo.sqrt(gap * gap + coupling * coupling)
    shift = corner - coupling * coupling / (gap + hlo.select(gap < 0, -radius, radius))
    own, link = _get(diagonal, first), _get(couplings, first + 1)
    x, _, own, _, diagonal, couplings, vectors = hlo.for_loop(
        first, last, chase, [own - shift, link, own, link, diagonal, couplings, vectors]
    )
    return [_put(diagonal, last, own), _put(_put(couplings, last, x), last + 1, 0), vectors]


def _get(vector: Value, at: Value) -> Value:
    return matrices.columns(vector, at).reshape([])


def _put(vector: Value, at: Value, element: hlo.Operand) -> Value:
    return with_columns(vector, at, hlo.full([1], element, vector.dtype))

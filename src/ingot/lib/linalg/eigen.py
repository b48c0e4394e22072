"""Eigenvalues and vectors of Hermitian matrices, by way of their tridiagonal form."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import Value
from ingot.lib.linalg import bisection, divide_and_conquer, matrices, qr_iteration
from ingot.lib.linalg.condensing import tridiagonalise
from ingot.lib.linalg.matrices import adjoint, real_part, transpose
from ingot.lib.precision import widen

LARGEST_ITERATED = 64
"""Beyond this, rotating two rows at a time is slower than dividing and conquering."""


def eigh(a: Value, lower: bool = True) -> tuple[Value, Value]:
    """The rising eigenvalues of matrices that are given by one triangle, and their vectors.

    A large matrix's values do not depend on its vectors, which cost nothing if they go unused.
    """
    dtype, shape, size = a.dtype, a.shape, a.shape[-1]
    if size <= 1 or not a.size:
        return real_part(matrices.diagonal(a)), hlo.full_like(a, 1)
    a = widen(a if lower else adjoint(a)).reshape([-1, size, size])
    a = hlo.select(matrices.on_diagonal(a), real_part(a).astype(a.dtype), a)
    a = hlo.select(matrices.row_numbers(a) >= matrices.column_numbers(a), a, adjoint(a))
    a, scale = matrices.normalised(a)
    form, identity = tridiagonalise(a), matrices.identity(a.shape, a.dtype)
    if size <= LARGEST_ITERATED:
        basis = transpose(form.restored(identity))
        values, vectors = qr_iteration.diagonalise(form.diagonal, form.couplings, basis)
        values, order = hlo.sort([values, matrices.column_numbers(values)])
        vectors = transpose(matrices.take_rows(vectors, order))
    else:
        values = bisection.eigenvalues(form.diagonal, form.couplings)
        vectors = divide_and_conquer.eigenvectors(form.diagonal, form.couplings)
        vectors = form.restored(transpose(vectors).astype(a.dtype))
    values *= scale[..., 0]
    vectors = hlo.select(hlo.is_nan(values)[..., None, :], math.nan, vectors)
    return values.reshape(shape[:-1]).astype(dtype.real), vectors.reshape(shape).astype(dtype)

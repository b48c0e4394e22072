"""Factorisations, solvers and determinants of stacks of matrices."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Kind, Value, s32
from ingot.lib import linalg
from ingot.lib.linalg import least_squares, matrices
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.registry import kernel


def _require_matrices(*inputs: Value) -> None:
    for x in inputs:
        if x.rank < 2 or x.dtype.kind not in Kind.INEXACT:
            raise Error(f"{x.type} is not a stack of matrices of floats or complex numbers")
    if len({x.shape[:-2] for x in inputs}) > 1:
        raise Error(f"the batches of {' and '.join(str(x.type) for x in inputs)} differ")


def _require_square(a: Value) -> None:
    _require_matrices(a)
    if a.shape[-1] != a.shape[-2]:
        raise Error(f"the matrices of {a.type} are not square")


def _require_system(a: Value, b: Value) -> None:
    _require_matrices(a, b)
    if a.shape[-2] != b.shape[-2]:
        raise Error(f"{a.type} and its right-hand side {b.type} differ in their numbers of rows")


def _invertible_lu(context: Context, a: Value) -> linalg.Lu:
    _require_square(a)
    lu = linalg.lu(a)
    context.check(~hlo.reduce_any(lu.is_singular), "the input is not invertible")
    return lu


def _not_computed(like: Value) -> Value:
    """TensorFlow gives a scalar, of no set value, for an output that was not asked for."""
    return hlo.constant(0, like.dtype)


@kernel("Cholesky")
def cholesky(a: Value) -> Value:
    return hlo.cholesky(a)


@kernel("MatrixTriangularSolve")
def triangular_solve(a: Value, b: Value, *, lower: bool = True, adjoint: bool = False) -> Value:
    _require_square(a)
    _require_matrices(b)
    batch = hlo.broadcast_together("the batches", *(hlo.full(x.shape[:-2], 0) for x in (a, b)))
    a, b = (hlo.broadcast_to(x, batch[0].shape + x.shape[-2:]) for x in (a, b))
    transpose_a = "ADJOINT" if adjoint else "NO_TRANSPOSE"
    return hlo.triangular_solve(a, b, lower=lower, transpose_a=transpose_a)


@kernel("MatrixSolve")
def solve(context: Context, a: Value, b: Value, *, adjoint: bool = False) -> Value:
    _require_square(a)
    _require_system(a, b)
    if not b.size:
        return b
    return _invertible_lu(context, matrices.adjoint(a) if adjoint else a).solve(b)


@kernel("MatrixInverse")
def inverse(context: Context, a: Value, *, adjoint: bool = False) -> Value:
    _require_square(a)
    return solve(context, a, matrices.identity(a.shape, a.dtype), adjoint=adjoint)


@kernel("MatrixSolveLs")
def solve_least_squares(
    context: Context, a: Value, b: Value, l2_regularizer: Value, *, fast: bool = True
) -> Value:
    _require_system(a, b)
    if l2_regularizer.rank:
        raise Error(f"l2_regularizer must be a scalar, not {l2_regularizer.type}")
    context.check(l2_regularizer >= 0, "l2_regularizer is ", l2_regularizer, ", which is below 0")
    if not (a.size and b.size):
        return hlo.full([*a.shape[:-2], a.shape[-1], b.shape[-1]], 0, a.dtype)
    dtype, a, b = a.dtype, widen(a), widen(b)
    if not fast:
        return least_squares.by_pseudoinverse(a, b).astype(dtype)
    x, worked = least_squares.by_normal_equations(a, b, l2_regularizer.astype(a.dtype))
    context.check(worked, "the matrix is rank deficient; try fast=False or a larger l2_regularizer")
    return x.astype(dtype)


@kernel("Lu", outputs=("lu", "p"))
def lu(context: Context, a: Value, *, output_idx_type: DType = s32) -> tuple[Value, Value]:
    result = _invertible_lu(context, a)
    return result.factors.astype(a.dtype), result.permutation.astype(output_idx_type)


@kernel("MatrixDeterminant")
def determinant(a: Value) -> Value:
    _require_square(a)
    sign, logarithm = linalg.lu(a).log_determinant()
    return matrices.scaled(sign, hlo.exp(logarithm)).astype(a.dtype)


@kernel("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))
def log_determinant(a: Value) -> list[Value]:
    _require_square(a)
    return [x.astype(a.dtype) for x in linalg.lu(a).log_determinant()]


@kernel("Qr", outputs=("q", "r"))
def qr(a: Value, *, full_matrices: bool = False) -> tuple[Value, Value]:
    _require_matrices(a)
    return linalg.qr(a, full_matrices)


@kernel("Svd", outputs=("s", "u", "v"))
def svd(a: Value, *, compute_uv: bool = True, full_matrices: bool = False) -> list[Value]:
    _require_matrices(a)
    u, s, v = linalg.svd(a, full_matrices)
    return [s.astype(a.dtype), *((u, v) if compute_uv else [_not_computed(a)] * 2)]


@kernel("XlaSvd", outputs=("s", "u", "v"))
def xla_svd(a: Value) -> list[Value]:
    return svd(a, full_matrices=True)


@kernel("SelfAdjointEigV2", outputs=("e", "v"))
def self_adjoint_eig(context: Context, a: Value, *, compute_v: bool = True) -> list[Value]:
    values, vectors = xla_self_adjoint_eig(a, lower=True)
    if a.shape[-1] > 1:
        context.check(~hlo.reduce_any(hlo.is_nan(values)), "the input holds NaN or infinity")
    return [values, vectors if compute_v else _not_computed(a)]


@kernel("XlaSelfAdjointEig", outputs=("w", "v"))
def xla_self_adjoint_eig(a: Value, *, lower: bool) -> tuple[Value, Value]:
    _require_square(a)
    values, vectors = linalg.eigh(a, lower)
    return values.astype(a.dtype), vectors


@kernel("TridiagonalSolve")
def tridiagonal_solve(
    diagonals: Value, b: Value, *, partial_pivoting: bool = True, perturb_singular: bool = False
) -> Value:
    _require_matrices(diagonals, b)
    if diagonals.shape[-2:] != (3, b.shape[-2]):
        raise Error(f"{diagonals.type} is not three diagonals for the right-hand side {b.type}")
    if perturb_singular and not partial_pivoting:
        raise Error("perturb_singular needs partial_pivoting")
    above, middle, below = hlo.move_axis(diagonals, -2, 0)
    return linalg.tridiagonal_solve(below, middle, above, b, partial_pivoting, perturb_singular)


@kernel("TridiagonalMatMul")
def tridiagonal_matmul(above: Value, middle: Value, below: Value, x: Value) -> Value:
    _require_matrices(above, middle, below, x)
    for diagonal in (above, middle, below):
        if diagonal.shape[-2:] != (1, x.shape[-2]):
            raise Error(f"{diagonal.type} is not one diagonal for the right-hand side {x.type}")
    return linalg.tridiagonal_matmul(below[..., 0, :], middle[..., 0, :], above[..., 0, :], x)

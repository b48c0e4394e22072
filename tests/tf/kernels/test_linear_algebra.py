import numpy as np
import pytest
import tensorflow as tf
from op_tables import call, error_table, floats, table
from oracle import Pair, assert_matches
from running import assert_close, normal
from tensorflow.compiler.tf2xla.python import xla

SQUARE, COLUMNS = normal((2, 5, 5), "float64"), normal((2, 5, 3), "float64", seed=1)
COMPLEX = normal((4, 4), "complex128")
DEFINITE = SQUARE @ SQUARE.mT + np.eye(5)
SINGULAR = np.float64([[1, 2], [2, 4]])
RIDGE = np.array(0.5)
slow = pytest.mark.slow


@table(
    call("Cholesky", DEFINITE),
    call("MatrixTriangularSolve", DEFINITE[0], COLUMNS, lower=False, adjoint=True),
    call("MatrixSolve", SQUARE, COLUMNS, adjoint=True),
    call("MatrixInverse", np.zeros((2, 0, 0))),
    call("Lu", SQUARE, output_idx_type=tf.int64),
    call("MatrixDeterminant", np.float32([SINGULAR, [[0, 1], [3, 0]], [[np.inf, 0], [0, -1]]])),
    call("TridiagonalSolve", COLUMNS.mT, SQUARE),
    call("TridiagonalMatMul", *[COLUMNS.mT[:, at, None] for at in range(3)], SQUARE),
)
def test_an_op_matches_tensorflow(row):
    row.assert_matches()


@slow
@table(
    call("MatrixInverse", COMPLEX, adjoint=True),
    call("MatrixInverse", normal((300, 300), "float64")),
    call("LogMatrixDeterminant", COMPLEX),
    call("MatrixSolveLs", COLUMNS, SQUARE, RIDGE),
    call("MatrixSolveLs", SINGULAR, np.eye(2), RIDGE, fast=False),
    call("Qr", COMPLEX[:, :3], full_matrices=True),
    call("Qr", np.zeros((2, 0)), full_matrices=True),
    call("Svd", np.float32([[1, np.nan], [0, 1]])),
    call("TridiagonalSolve", np.zeros((3, 1)), np.float64([[6, 12]]), perturb_singular=True),
)
def test_a_harder_case_matches_tensorflow(row):
    row.assert_matches()


@slow
def test_vectors_match_tensorflow_up_to_phase():
    def function(a):
        return [abs(x) for x in (*tf.linalg.svd(a[:3]), *tf.linalg.eigh(a))]

    assert_matches(function, COMPLEX + COMPLEX.conj().T)


@slow
def test_the_xla_ops_factor_their_input():
    def function(a):
        return xla.svd(a, 100, 1e-9), xla.self_adjoint_eig(a, False, 100, 1e-9)

    a = DEFINITE[0]
    s, u, v, values, vectors = Pair(function, a).compiled(np.triu(a))
    assert_close(u * s @ v.T, np.triu(a))
    assert_close(vectors * values @ vectors.T, a)


@error_table(
    (call("Cholesky", floats(2, 3)), "square"),
    (call("MatrixInverse", SINGULAR), "not invertible"),
    (call("MatrixSolve", SQUARE, COLUMNS[:1]), "batches"),
    (call("MatrixSolve", SQUARE, COLUMNS[:, :4]), "numbers of rows"),
    (call("MatrixTriangularSolve", SQUARE, COLUMNS[:, :4]), "sizes differ"),
    (call("MatrixSolveLs", SINGULAR, SINGULAR, np.array(0.0)), "rank deficient"),
    (call("Qr", floats(3)), "not a stack of matrices"),
    (call("SelfAdjointEigV2", SINGULAR * np.nan), "NaN"),
    (call("TridiagonalSolve", SQUARE, COLUMNS), "three diagonals"),
)
def test_a_bad_input_is_an_error(row, message):
    row.assert_fails(message)


@pytest.mark.slow
@pytest.mark.parametrize("is_complex", [False, True])
def test_general_eigenvalues_and_their_vectors(is_complex):
    def decompose(a):
        values, vectors = tf.linalg.eig(a)
        rebuilt = (vectors * values[..., None, :]) @ tf.linalg.inv(vectors)
        alone = tf.linalg.eigvals(a)
        return rebuilt, (alone, tf.abs(vectors)) if is_complex else tf.sort(tf.abs(alone))

    real, imaginary = np.random.default_rng(0).standard_normal((2, 2, 5, 5))
    assert_matches(decompose, real + 1j * imaginary if is_complex else real, tolerance=1e-6)

import itertools

import numpy as np
import pytest
from running import assert_close, both_ways, compiled, interpreted, normal

from ingot import hlo
from ingot.lib import linalg
from ingot.passes.pipeline import optimise

SQUARE = [
    ((0, 0), "float32"),
    ((1, 1), "float32"),
    ((2, 3, 5, 5), "complex64"),
    ((33, 33), "float32"),
]
OBLONG = [
    ((3, 0), "float32"),
    ((2, 9, 4), "float64"),
    ((9, 70), "float32"),
    ((71, 33), "complex64"),
]


def on_shapes(cases, large):
    """Every case in the interpreter, and one large one as native code."""
    rows = [(interpreted, *case) for case in cases]
    rows.append(pytest.param(compiled, large, "float64", marks=pytest.mark.slow))
    return pytest.mark.parametrize(("run", "shape", "dtype"), rows)


square, any_shape = on_shapes(SQUARE, (2, 101, 101)), on_shapes(SQUARE + OBLONG, (2, 67, 101))


def adjoint(a):
    return a.conj().mT


def assert_orthonormal_columns(q):
    assert_close(adjoint(q) @ q, np.broadcast_to(np.eye(q.shape[-1]), (adjoint(q) @ q).shape))


@square
def test_cholesky_reads_one_triangle_and_matches_numpy(run, shape, dtype):
    a = normal(shape, dtype)
    a = a @ adjoint(a) + np.eye(shape[-1], dtype=dtype) * shape[-1]
    junk = np.triu(np.full_like(a, np.nan), 1)
    assert_close(*run(linalg.cholesky, a + junk), np.linalg.cholesky(a))


@pytest.mark.parametrize("cholesky", [hlo.cholesky, linalg.cholesky])
def test_cholesky_gives_nan_only_for_the_matrix_that_is_not_positive_definite(cholesky):
    (factor,) = interpreted(lambda a: cholesky(a, False), np.float32([[[1, 2], [2, 1]], np.eye(2)]))
    np.testing.assert_array_equal(factor, [[[np.nan, np.nan], [0, np.nan]], np.eye(2)])


@pytest.mark.parametrize("solve", [hlo.triangular_solve, linalg.triangular_solve])
@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize(("left", "lower", "unit"), list(itertools.product([0, 1], repeat=3)))
def test_triangular_solve_honours_every_option(solve, transpose, left, lower, unit):
    a = normal((2, 35, 35), "complex128") / 9 + np.eye(35) * 2
    b = normal((2, 35, 3) if left else (2, 3, 35), "complex128")
    options = {"left_side": bool(left), "lower": bool(lower), "unit_diagonal": bool(unit)}
    (x,) = interpreted(lambda a, b: solve(a, b, transpose_a=transpose, **options), a, b)
    used = (np.tril(a, -unit) if lower else np.triu(a, unit)) + unit * np.eye(35)
    used = {"TRANSPOSE": used.mT, "ADJOINT": adjoint(used)}.get(transpose, used)
    assert_close(used @ x if left else x @ used, b)


@any_shape
def test_lu_reproduces_the_permuted_rows_with_small_multipliers(run, shape, dtype):
    a, inner = normal(shape, dtype), min(shape[-2:])
    packed, order, _ = run(linalg.lu, a)
    lower = np.tril(packed, -1)[..., :inner] + np.eye(shape[-2], inner, dtype=dtype)
    assert np.abs(lower).max(initial=0) <= 1.00001
    assert_close(
        lower @ np.triu(packed)[..., :inner, :], np.take_along_axis(a, order[..., None], -2)
    )


@square
def test_lu_gives_solutions_and_determinants(run, shape, dtype):
    a, b = normal(shape, dtype), normal((*shape[:-1], 2), dtype, seed=1)
    x, sign, log = run(lambda a, b: (linalg.lu(a).solve(b), *linalg.lu(a).log_determinant()), a, b)
    assert_close(x, np.linalg.solve(a, b), ulps=2000)
    assert_close(sign, np.linalg.slogdet(a).sign, ulps=2000)
    assert_close(log, np.linalg.slogdet(a).logabsdet)


def test_lu_never_pivots_on_padding_when_a_matrix_holds_nan():
    (order,) = interpreted(lambda a: linalg.lu(a).permutation, np.full((35, 35), np.nan))
    assert sorted(order) == list(range(35))


@any_shape
def test_qr_matches_lapack_in_sign(run, shape, dtype):
    a, full = normal(shape, dtype), shape[-2] % 2 == 1
    expected = np.linalg.qr(a, "complete" if full else "reduced")
    for actual, wanted in zip(run(lambda a: linalg.qr(a, full), a), expected):
        assert_close(actual, wanted, ulps=2000)


@square
def test_eigh_gives_rising_values_and_orthonormal_vectors(run, shape, dtype):
    a = normal(shape, dtype)
    a = a + adjoint(a)
    values, vectors = run(linalg.eigh, np.tril(a))
    assert_close(values, np.linalg.eigvalsh(a))
    assert_orthonormal_columns(vectors)
    assert_close(vectors * values[..., None, :] @ adjoint(vectors), a, ulps=300)


@any_shape
def test_svd_reproduces_the_matrix_with_orthonormal_vectors(run, shape, dtype):
    a, full = normal(shape, dtype), shape[-2] % 2 == 1
    u, s, v = run(lambda a: linalg.svd(a, full), a)
    inner = min(shape[-2:])
    assert (u.shape[-1], v.shape[-1]) == (shape[-2:] if full else (inner, inner))
    assert_close(s, np.linalg.svdvals(a))
    assert_orthonormal_columns(u)
    assert_orthonormal_columns(v)
    assert_close(u[..., :inner] * s[..., None, :] @ adjoint(v[..., :inner]), a, ulps=300)


@pytest.mark.parametrize("scale", [0, 1e-30, 1, 1e30])
def test_factorisations_bear_low_rank_and_extreme_scales(scale):
    column = normal((7, 2))
    a = column @ column.T * np.float32(scale)
    u, s, v = interpreted(linalg.svd, a)
    values, vectors = interpreted(linalg.eigh, a)
    q, r = interpreted(linalg.qr, a)
    for product in (u * s @ v.T, vectors * values @ vectors.T, q @ r):
        assert_close(product, a)
    for basis in (u, v, vectors, q):
        assert_orthonormal_columns(basis)


@pytest.mark.parametrize("shape", [(41, 37), (35, 44)])
def test_reflections_that_are_cut_in_two_give_the_same_q(shape, monkeypatch):
    monkeypatch.setattr(linalg.matrices, "LARGEST_WHOLE", 33)
    a = normal(shape)

    def products(a):
        packed, taus = linalg.reflections(a)
        q = linalg.product_of_reflections(packed, taus, shape[0])
        return q, *(linalg.householder.apply_reflections(packed, taus, a, x) for x in (False, True))

    q, forwards, backwards = interpreted(products, a)
    assert_close(backwards, np.linalg.qr(a, "complete").R)
    assert_close(q @ backwards, a)
    assert_close(forwards, q @ a)


def hard_matrices(size, dtype):
    """Repeated, crowded and vanishing values, none of which may be told apart by deflation."""
    q, places = np.linalg.qr(normal((size, size), dtype)).Q, np.arange(size)
    grades, beside = np.logspace(-16, 0, size), np.eye(size, k=1) + np.eye(size, k=-1)
    spectra = places % 2, grades, 1 + 1e-6 * places, 1e30 * (places % 3 - 1), places == 0
    plain = np.eye(size), 0 * beside, np.diag(grades), np.diag(abs(places - size // 2)) + beside
    return np.stack([*(q * values @ adjoint(q) for values in spectra), *plain]).astype(dtype)


@pytest.mark.parametrize(
    ("run", "size", "dtype"),
    [
        (interpreted, 35, "complex64"),
        pytest.param(compiled, 261, "float32", marks=pytest.mark.slow),
    ],
)
def test_dividing_and_conquering_bears_hard_spectra(run, size, dtype, monkeypatch):
    monkeypatch.setattr(linalg.eigen, "LARGEST_ITERATED", 32)
    stack = hard_matrices(size, dtype)
    stack = stack if run is compiled else stack[:2]
    results = run(lambda a: [*linalg.eigh(a), *linalg.svd(a)], stack)
    for a, values, vectors, u, s, v in zip(stack, *results):
        assert_close(values, np.linalg.eigvalsh(a))
        assert_close(s, np.linalg.svdvals(a))
        for product in (vectors * values @ adjoint(vectors), u * s @ adjoint(v)):
            assert_close(product, a, ulps=300)
        for basis in (vectors, u, v):
            assert_orthonormal_columns(basis)


@pytest.mark.parametrize("values_of", [lambda a: linalg.eigh(a)[0], lambda a: linalg.svd(a)[1]])
def test_values_alone_need_no_matrix_product(values_of):
    computation = hlo.trace(values_of, [hlo.ArrayType(hlo.f32, (100, 100))])
    assert " dot(" not in hlo.to_text(optimise(hlo.Program(computation)).main)


@both_ways
def test_vectors_stay_orthonormal_where_the_squares_of_a_column_vanish(run):
    grades = np.logspace(-16, 0, 12, dtype="float32")
    a = normal((12, 12)) * grades * grades[:, None]

    def bases(a):
        return linalg.qr(a)[0], linalg.eigh(a)[1], linalg.svd(a)[0]

    for basis in run(bases, a):
        assert_orthonormal_columns(basis)


@pytest.mark.slow
def test_a_stack_that_runs_in_chunks_keeps_each_matrix_with_its_own_answer():
    a = normal((7, 19, 12, 12), "float64")

    def function(a):
        return linalg.lu(a).solve(a @ a), linalg.svd(a)[1], linalg.qr(a)[1]

    expected = a, np.linalg.svdvals(a), np.linalg.qr(a).R
    for actual, wanted in zip(compiled(function, a), expected, strict=True):
        assert_close(actual, wanted, ulps=50_000)


def test_code_does_not_grow_with_the_matrix():
    def length(function, size):
        return hlo.to_text(hlo.trace(function, [hlo.ArrayType(hlo.f32, (size, size))])).count("\n")

    for function in (linalg.cholesky, linalg.qr, linalg.eigh, linalg.svd):
        assert length(function, 16384) == length(function, 2048)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_least_squares_gives_the_shortest_best_solution(shape):
    a, b = normal(shape, "complex128"), normal((shape[0], 2), "complex128", seed=1)
    no_ridge = hlo.constant(0, "c128")
    x, worked = interpreted(
        lambda a, b: linalg.least_squares.by_normal_equations(a, b, no_ridge), a, b
    )
    assert worked
    assert_close(x, np.linalg.pinv(a) @ b)
    a[:, 1:], a[1:] = a[:, :1], a[:1]
    assert_close(*interpreted(linalg.least_squares.by_pseudoinverse, a, b), np.linalg.pinv(a) @ b)


@both_ways
@pytest.mark.parametrize(("batch", "size", "count"), [(5, 9, 1), (1, 9, 4), (2, 1, 1)])
def test_tridiagonal_solve_pivots_and_inverts_the_product(run, batch, size, count):
    bands, x = normal((3, batch, size), "float64"), normal((batch, size, count), "float64", seed=1)
    bands[0, :, 0] = bands[2, :, -1] = np.nan
    bands[1, :, : size // 4] = 0

    def round_trip(bands, x):
        return linalg.tridiagonal_solve(*bands, linalg.tridiagonal_matmul(*bands, x))

    assert_close(*run(round_trip, bands, x), x, ulps=5000)


def test_a_singular_tridiagonal_system_gives_nan_unless_perturbed():
    ones, b = np.ones(2), np.array([[1.0], [2.0]])
    assert np.isnan(interpreted(linalg.tridiagonal_solve, ones, ones, ones, b)).all()
    (x,) = interpreted(lambda d, b: linalg.tridiagonal_solve(d, d, d, b, perturb=True), ones, b)
    assert_close(x / np.abs(x).max(), [[-1], [1]])


@pytest.mark.slow
def test_matrices_large_enough_to_be_cut_in_halves_give_the_same_answers():
    a, b = normal((530, 530), "float64"), normal((530, 3), "float64", seed=1)

    def function(a, b):
        lu = linalg.lu(a)
        return lu.solve(b), lu.log_determinant()[0], linalg.cholesky(a @ hlo.transpose(a, [1, 0]))

    x, sign, factor = compiled(function, a, b)
    assert_close(x, np.linalg.solve(a, b), ulps=50_000)
    assert sign == np.linalg.slogdet(a).sign
    assert_close(factor @ factor.T, a @ a.T)

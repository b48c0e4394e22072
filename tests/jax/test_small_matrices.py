"""The LAPACK routines that become generated code, against LAPACK itself."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_results import assert_matches_jax, assert_same
from running import normal

import ingot

pytestmark = pytest.mark.slow
CASES = [((), 1, "float32"), ((2, 101), 4, "float32"), ((3,), 3, "complex64")]


@pytest.mark.parametrize(("batch", "size", "dtype"), CASES)
def test_factorisations_match(batch, size, dtype):
    def factor(a, singular):
        definite = a @ a.mT.conj() + jnp.eye(size)
        shapes = a, jnp.concatenate([a, 2 * a[..., :1]], -1), a[..., :2], singular
        factors = [jnp.linalg.cholesky(x) for x in (definite, -definite)]
        return factors, [lax.linalg.lu(x) for x in shapes]

    a = normal((*batch, size, size), dtype)
    assert_matches_jax(factor, a, a * np.arange(size, dtype="float32"), tolerance=1e-4)


@pytest.mark.parametrize(("batch", "size", "dtype"), [((70,), 3, "float32"), ((), 2, "complex64")])
def test_every_form_of_triangular_solve_matches(batch, size, dtype):
    flags = ("left_side", "lower", "transpose_a", "conjugate_a")
    forms = [dict(zip(flags, x)) for x in itertools.product([False, True], repeat=len(flags))]

    def solve(a, b):
        unit = lax.linalg.triangular_solve(a, b, unit_diagonal=True)
        return unit, [lax.linalg.triangular_solve(a + 5 * jnp.eye(size), b, **x) for x in forms]

    assert_matches_jax(solve, *normal((2, *batch, size, size), dtype), tolerance=1e-4)


def test_reflections_are_applied_without_jaxlibs_handler():
    def apply(a, c):
        packed, taus = jnp.linalg.qr(a, mode="raw")
        sides = itertools.product([False, True], repeat=2)
        return [lax.linalg.ormqr(packed.mT, taus, c, left=x, transpose=y) for x, y in sides]

    arguments, function = (normal((5, 3), "complex64"), normal((5, 5), "complex64")), jax.jit(apply)
    ours = ingot.load_hlo(function.lower(*arguments).as_text("hlo"))(*arguments)
    assert_same(list(map(jnp.asarray, ours)), function(*arguments), 1e-4)


@pytest.mark.parametrize("shape", [(203, 4), (70, 3, 3), (2, 3)])
def test_narrow_qr_matches_at_every_scale(shape):
    def factor(a):
        hard = a.at[..., 1:, 0].set(0).at[..., 0, 1].set(-0.0)
        scaled = [jnp.linalg.qr(x * scale) for x, scale in ((a, 1e-25), (hard, 1e25))]
        return scaled, jax.scipy.linalg.qr_multiply(a, a[..., :2].mT, mode="right")

    assert_matches_jax(factor, normal(shape), tolerance=1e-4)

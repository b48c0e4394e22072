"""Compares what a function gives under `ingot.jax.jit` with what it gives under `jax.jit`."""

import jax
import numpy as np

import ingot.jax


def plain(array):
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.asarray(array)


def assert_same(ours, theirs, tolerance=1e-5):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for have, want in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert jax.typeof(have) == jax.typeof(want)
        have, want = plain(have), plain(want)
        if jax.dtypes.issubdtype(want.dtype, np.inexact):
            have, want = (x.astype(np.result_type(x.dtype, np.float32)) for x in (have, want))
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(have, want)


def assert_matches_jax(function, *arguments, tolerance=1e-5, **options):
    before = ingot.jax.decisions()[-1:]
    ours = ingot.jax.jit(function, **options)(*arguments)
    latest = ingot.jax.decisions()[-1]
    assert latest.compiler == "ingot" and all(latest is not earlier for earlier in before)
    assert_same(ours, jax.jit(function, **options)(*arguments), tolerance)

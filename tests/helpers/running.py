"""Runs a Python function of values on arrays, in the interpreter or as native code."""

import numpy as np
import pytest

import ingot
from ingot import hlo
from ingot.hlo.text.tuples import with_flat_signature


def traced(function, *arrays):
    return hlo.trace(function, [hlo.ArrayType.of(np.asarray(array)) for array in arrays])


def interpreted(function, *arrays):
    return hlo.interpret(with_flat_signature(traced(function, *arrays)), *arrays)


def compiled(function, *arrays):
    return ingot.compile(traced(function, *arrays), cache_dir="")(*arrays)


both_ways = pytest.mark.parametrize(
    "run", [interpreted, pytest.param(compiled, marks=pytest.mark.slow)]
)


def normal(shape, dtype="float32", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def assert_close(actual, expected, ulps=100):
    """Equal to within some rounding errors of the largest expected element."""
    assert actual.shape == np.shape(expected)
    tolerance = ulps * np.finfo(actual.dtype).eps * np.abs(np.nan_to_num(expected)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)

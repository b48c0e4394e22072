"""Seeded arrays of every element type, for tests that run once for each type."""

import ml_dtypes  # noqa: F401  (lets NumPy find bfloat16 by name)
import numpy as np
import pytest

FLOATS = ["float32", "float64", "float16", "bfloat16"]
COMPLEXES = ["complex64", "complex128"]
SIGNED = ["int32", "int8", "int16", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]


def first_is_quick(choices):
    return [choices[0], *(pytest.param(choice, marks=pytest.mark.slow) for choice in choices[1:])]


def sample(dtype, shape, low=-3, high=3, seed=0):
    """Uniform numbers, which for an unsigned type are folded to be positive."""
    random, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    numbers = random.uniform(low, high, shape)
    if kind == "c":
        numbers = numbers + 1j * random.uniform(low, high, shape)
    return np.asarray(np.abs(numbers) if kind == "u" else numbers).astype(dtype)

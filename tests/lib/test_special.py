"""Special functions against SciPy in float64, in units of the last place."""

import numpy as np
import pytest
from scipy import special as scipy_special

from ingot import hlo
from ingot.lib import special


def between(low, high):
    return lambda random: random.uniform(low, high, 2000)


def decades(low, high):
    return lambda random: 10 ** random.uniform(low, high, 2000)


def whole(low, high):
    return lambda random: random.integers(low, high, 2000)


# The function, the reference, the arguments, and the errors allowed in float32 and in float64.
RANGES = [
    (special.erfc, scipy_special.erfc, [between(-6, 2)], 5, 16),
    (special.erfc, scipy_special.erfc, [between(2, 9)], 5, 80),
    (special.erfinv, scipy_special.erfinv, [between(-1, 1)], 4, 64),
    (special.ndtri, scipy_special.ndtri, [decades(-37, 0)], 4, 64),
    (special.lgamma, scipy_special.gammaln, [between(0, 20)], 4, 2000),
    (special.lgamma, scipy_special.gammaln, [decades(-30, 30)], 4, 2000),
    (special.lgamma, scipy_special.gammaln, [between(-50, -10)], 16, 16),
    (special.digamma, scipy_special.digamma, [between(2, 20)], 16, 16),
    (special.digamma, scipy_special.digamma, [decades(-20, -1)], 4, 4),
    (special.bessel_i0e, scipy_special.i0e, [between(-20, 20)], 4, 16),
    (special.bessel_i1e, scipy_special.i1e, [between(-20, 20)], 4, 16),
    (special.bessel_i1e, scipy_special.i1e, [decades(-10, 10)], 4, 16),
    (special.bessel_i0, scipy_special.i0, [between(-80, 80)], 4, 16),
    (special.bessel_i1, scipy_special.i1, [between(-80, 80)], 4, 16),
    (special.zeta, scipy_special.zeta, [between(1, 10), decades(-1, 3)], 16, 16),
    (special.polygamma, scipy_special.polygamma, [whole(1, 8), decades(-1, 2)], 16, 16),
    (special.igamma, scipy_special.gammainc, [between(0.1, 30), between(0.5, 40)], 1, 500),
    (special.igammac, scipy_special.gammaincc, [between(0.1, 30), between(0.5, 40)], 1, 500),
    (special.betainc, scipy_special.betainc, [*[between(0.1, 9)] * 2, between(0.01, 1)], 1, 500),
]


def compute(function, *arguments):
    return hlo.interpret(hlo.trace(function, map(hlo.ArrayType.of, arguments)), *arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", RANGES, ids=lambda row: row[1].__name__)
def test_error_is_a_few_units_in_the_last_place(row, dtype):
    function, reference, ranges, *allowed = row
    random = np.random.default_rng(0)
    arguments = [draw(random).astype(dtype) for draw in ranges]
    wanted = reference(*(argument.astype(np.float64) for argument in arguments))
    units = allowed[dtype is np.float64]
    np.testing.assert_allclose(compute(function, *arguments), wanted, units * np.finfo(dtype).eps)


def test_incomplete_gamma_converges_for_large_shapes():
    a = np.array([1e4, 1e4, 1e6, 1e6])
    x = a + np.array([-30, 30, -100, 100])
    np.testing.assert_allclose(compute(special.igamma, a, x), scipy_special.gammainc(a, x), 1e-7)


def test_incomplete_gamma_gradient_is_the_slope_even_where_the_fraction_ends():
    a, x = np.meshgrid([0.3, 1.0, 2.0, 3.0, 7.5], [0.2, 1.0, 2.5, 9.0])
    slope = (scipy_special.gammainc(a + 1e-5, x) - scipy_special.gammainc(a - 1e-5, x)) / 2e-5
    np.testing.assert_allclose(compute(special.igamma_gradient, a, x), slope, 1e-5)

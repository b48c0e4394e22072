"""Each element is judged against its own terms, and never against the size of its neighbours."""

import os

import numpy as np
import pytest
import tensorflow as tf
from hard_graphs import IMAGE, KINDS, SUMS, Chain, hard_array
from oracle import Pair, assert_matches

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 30))
QUICK_SUMS = ("convolution", "transposed")
EVERY_SUM = pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK_SUMS else pytest.mark.slow) for x in SUMS]
)


def assert_same_bits(compiled, function, *arrays):
    """TensorFlow runs one op at a time, since its graph optimiser reorders arithmetic too."""
    wanted = function(*map(tf.constant, arrays))
    for got, want in zip(compiled(*arrays), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(3 + n, marks=pytest.mark.slow) for n in range(ROUNDS))]
)
def test_elementwise_ops_round_as_they_are_written(seed):
    random = np.random.default_rng(seed)
    chain = Chain(random, IMAGE[-1])
    compiled = Pair(chain, *[tf.TensorSpec(IMAGE)] * 2).compiled
    for kind in KINDS:
        a = hard_array(random, IMAGE, kind)
        b = np.where(random.random(IMAGE) < 0.5, a, hard_array(random, IMAGE, kind))
        assert_same_bits(compiled, chain, a, b)


@EVERY_SUM
def test_a_sum_is_accurate_against_its_own_terms(name):
    random, (function, shape) = np.random.default_rng(0), SUMS[name]
    weights = tf.Variable(tf.zeros(shape))
    pair = Pair(lambda x: function(x, weights), tf.TensorSpec(IMAGE))
    (key,) = pair.variables
    for kind in KINDS:
        for weight_kind in ("plain", "blank", "sparse"):
            x, w = hard_array(random, IMAGE, kind), np.float32(0.5)
            w = hard_array(random, shape, weight_kind) if shape else w
            pair.compiled.variables[key] = w
            (got,), x, w = pair.compiled(x), x.astype(np.float64), w.astype(np.float64)
            want, terms = function(x, w).numpy(), function(np.abs(x), np.abs(w)).numpy()
            is_finite, label = np.isfinite(want), f"{kind} data, {weight_kind} weights"
            np.testing.assert_array_equal(got[~is_finite], want[~is_finite], label)
            error = np.abs(got[is_finite] - want[is_finite])
            assert (error <= 3e-5 * terms[is_finite]).all(), label


@EVERY_SUM
def test_a_sum_of_integers_is_exact_whatever_follows_it(name):
    random, (function, shape) = np.random.default_rng(list(name.encode())), SUMS[name]
    x = hard_array(random, IMAGE, "integers")
    weights = tf.Variable(hard_array(random, shape, "integers") if shape else 3.0)
    chain = Chain(random, function(x, weights).shape[-1])

    def run(x):
        total = function(x, weights)
        return chain(total, tf.reverse(total, [1]))

    assert_same_bits(Pair(run, x).compiled, run, x)


@pytest.mark.parametrize("fill", [-1e9, np.finfo("f").min, 0.5])
def test_a_scaled_row_of_equal_scores_has_an_even_softmax(fill):
    def run(x, scale):
        return tf.nn.softmax(x * scale)

    x, scale = np.full((3, 32), fill, np.float32), np.float32(1e10 if fill > 0 else 48**-0.5)
    np.testing.assert_allclose(Pair(run, x, scale).compiled(x, scale)[0], 1 / 32, 1e-6)


@pytest.mark.parametrize("method", ["bicubic", "lanczos3", "gaussian"])
def test_a_resize_keeps_infinity_within_its_filter(method):
    x = hard_array(np.random.default_rng(0), IMAGE, "infinite")
    assert_matches(lambda x: tf.image.resize(x, (9, 31), method, antialias=True), x)

import numpy as np
import pytest
import tensorflow as tf
from op_tables import assert_all_match, call, raw_op
from oracle import Pair, assert_same
from tensorflow.compiler.tf2xla.python import xla
from typed_samples import FLOATS, first_is_quick, sample

SEED = np.array([-7, 42], np.int32)
KEY, COUNTER = np.array([2**63 + 5], np.uint64), np.array([2**64 - 3, 9], np.uint64)
PHILOX, THREE_FRY, ANY = 1, 2, 3
DISTRIBUTIONS = "RandomUniform", "RandomNormal", "TruncatedNormal"


def assert_calls_match(function, *arrays):
    pair = Pair(function, *arrays)
    first, second = (pair.assert_matches(*arrays) for _ in range(2))
    assert not any(map(np.array_equal, first, second))


@pytest.mark.parametrize("dtype", first_is_quick(FLOATS))
def test_stateless_floats_are_tensorflows(dtype):
    assert_all_match(
        [call(f"Stateless{name}V2", [7, 9], KEY, COUNTER, ANY, dtype) for name in DISTRIBUTIONS]
    )


@pytest.mark.slow
def test_the_older_stateless_ops_at_any_size():
    sizes = [0], tf.zeros([0], tf.int32), [100_003]
    assert_all_match([call(f"Stateless{op}", size, SEED) for op, size in zip(DISTRIBUTIONS, sizes)])


@pytest.mark.parametrize("dtype", first_is_quick(["int32", "int64"]))
def test_stateless_integers_are_tensorflows(dtype):
    low, high = np.array(np.iinfo(dtype).min + 3, dtype), np.array(1000, dtype)
    assert_all_match(
        [
            call("StatelessRandomUniformInt", [13], SEED.astype(dtype), low, high),
            call("StatelessRandomUniformIntV2", [13], KEY, COUNTER, PHILOX, low, high),
            call("StatelessRandomUniformFullInt", [13], SEED, dtype),
            call("StatelessRandomUniformFullIntV2", [13], KEY, COUNTER, PHILOX, f"u{dtype}"),
            call("StatelessRandomGetKeyCounter", SEED),
            call("StatelessRandomGetKeyCounterAlg", SEED),
            call("StatelessRandomGetAlg"),
        ]
    )


def test_a_multinomial_never_draws_a_class_that_is_not_finite():
    logits = sample("float32", (3, 5))
    logits[0, 1:4] = -np.inf, np.nan, np.inf
    assert_all_match([call("StatelessMultinomial", logits, 21, SEED, "int32")])


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("RandomUniform", [[9], tf.float32]),
        ("RandomUniformInt", [[9], -50, 50]),
        ("RandomShuffle", [sample("float32", (23, 2))]),
        *(
            pytest.param(*form, marks=pytest.mark.slow)
            for form in [
                ("RandomStandardNormal", [[9], tf.float64]),
                ("TruncatedNormal", [[9], tf.float32]),
                ("Multinomial", [sample("float32", (2, 5)), 9]),
            ]
        ),
    ],
)
def test_a_seeded_op_advances_as_tensorflows_does(op, inputs):
    assert_calls_match(lambda: raw_op(op, *inputs, seed=11, seed2=-12))


def test_an_op_with_no_seed_differs_each_time_it_is_loaded():
    loaded = [Pair(lambda: raw_op("RandomUniform", [9], tf.float32)).compiled for _ in range(2)]
    assert not np.array_equal(loaded[0](), loaded[1]())


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("StatefulUniform", [[9]]),
        ("RngReadAndSkip", [tf.constant(2**55, tf.uint64)]),
        *(
            pytest.param(*form, marks=pytest.mark.slow)
            for form in [
                ("StatefulStandardNormalV2", [[9]]),
                ("StatefulTruncatedNormal", [[9]]),
                ("StatefulUniformFullInt", [[9]]),
                ("StatefulUniformInt", [[9], -50, 50]),
                ("RngSkip", [5]),
            ]
        ),
    ],
)
def test_a_generator_keeps_its_counter_in_a_variable(op, inputs):
    state = tf.Variable([-300, 4, 5], dtype=tf.int64)
    assert_calls_match(lambda: [raw_op(op, state.handle, PHILOX, *inputs), state.read_value()])


@pytest.mark.slow
def test_parameterised_normals_have_tensorflows_moments_in_each_row():
    def moments(mean, low):
        by_row = raw_op("ParameterizedTruncatedNormal", [3, 40_000], mean, 2.0, low, 9.0, seed=1)
        op = "StatelessParameterizedTruncatedNormal"
        by_column = raw_op(op, [40_000, 3], SEED, mean, 2.0, low, 9.0)
        return tf.nn.moments(by_row, [1]), tf.nn.moments(by_column, [0])

    arrays = np.float32([3, -4, 8]), np.float32([-np.inf, 2, 7])
    Pair(moments, *arrays).assert_matches(*arrays, tolerance=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "length"), [(PHILOX, 3), (PHILOX, 2), (THREE_FRY, 2)])
def test_generated_bits_are_xlas(algorithm, length):
    def bits(state):
        forms = [([3, 4, 5], tf.uint32), ([3, 5], tf.uint32), ([7], tf.uint64)]
        return tf.nest.flatten([xla.rng_bit_generator(algorithm, state, *form) for form in forms])

    state = np.concatenate([KEY, COUNTER])[:length]
    expected = tf.function(bits, jit_compile=True, autograph=False)(state)
    for actual, wanted in zip(Pair(bits, state).compiled(state), expected, strict=True):
        assert_same(actual, wanted.numpy())


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("StatelessRandomUniform", [[2], [1, 2, 3]], "the seed must have the shape"),
        ("StatelessRandomUniform", [[-2], SEED], "no negative size"),
        ("StatelessRandomUniformV2", [[2], KEY, COUNTER, np.int32(7)], "the algorithm is 7"),
        ("StatelessRandomUniformV2", [[2], KEY, KEY, np.int32(PHILOX)], "the counter at least 2"),
        ("RandomUniformInt", [[2], 5, 5], "minval 5 must be less than maxval 5"),
        ("StatelessMultinomial", [[1.0], np.int32(2), SEED], "must be a matrix"),
        ("ParameterizedTruncatedNormal", [[2], 0.0, -1.0, 0.0, 1.0], "stddev must be positive"),
    ],
)
def test_bad_inputs_are_explained(op, inputs, message):
    call(op, *map(np.array, inputs)).assert_fails(message)


@pytest.mark.slow
def test_gamma_gives_tensorflows_numbers():
    def draw(seed, alpha):
        older = tf.raw_ops.StatelessRandomGammaV2(shape=[9, 5], seed=seed, alpha=alpha)
        return (
            older,
            tf.random.stateless_gamma([200, 5], seed, alpha),
            tf.random.gamma([7], alpha, seed=3),
        )

    alpha = np.float32([0.2, 1, 1.01, 0.9, 30])
    pair = Pair(draw, np.int32([1, 2]), alpha)
    for _ in range(2):
        pair.assert_matches(np.int32([1, 2]), alpha)

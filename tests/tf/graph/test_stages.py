import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair
from programs import floats, ints, ops_named, whole_program

import ingot


def test_a_fed_constant_specialises_the_function_on_its_value(compilations):
    pair = Pair(lambda x, axis: tf.reduce_sum(x, axis), floats(2, 3), ints(0))
    for axis in (0, 1, 0, 1):
        pair.assert_matches(floats(2, 3, seed=axis), ints(axis))
    assert len(compilations) == 2


def test_changing_a_fed_constant_in_place_afterwards_changes_no_program():
    pair, shape = Pair(lambda shape: tf.fill(shape, 1) * shape[0], ints([0, 0])), ints([2, 3])
    pair.assert_matches(shape)
    shape[:] = 1
    pair.assert_matches(shape)
    pair.assert_matches(ints([2, 3]))


def sized_by_data(x):
    y = tf.exp(x)
    return tf.one_hot(1, tf.cast(tf.reduce_max(y), tf.int32)), y * 2


def test_a_size_with_no_bound_cuts_the_program_and_nothing_is_computed_twice(compilations):
    pair = Pair(sized_by_data, floats(3))
    for largest in (1.0, 1.05, 2.0, 1.0):
        pair.assert_matches(np.array([0, largest, -1], np.float32))
    assert [len(ops_named(each.computation, "exponential")) for each in compilations] == [1, 0, 0]


def test_one_program_is_refused_where_there_would_be_stages():
    with pytest.raises(ingot.UnsupportedError, match=r"node 'one_hot' \(OneHot\).*one program"):
        whole_program(Pair(sized_by_data, floats(3)), floats(3))


def test_a_failure_in_a_later_stage_leaves_variables_as_they_were():
    total = tf.Variable(0)

    def pick(x, index):
        return tf.gather(tf.range(total.assign_add(tf.reduce_sum(x))), index)

    pair = Pair(pick, ints([1, 2]), ints(0))
    with pytest.raises(ingot.Error, match=r"GatherV2.*9 is not in \[0, 3\)"):
        pair.compiled(ints([1, 2]), ints(9))
    pair.assert_matches(ints([1, 2]), ints(2))
    pair.assert_matches(ints([1, 2]), ints(5))


def test_an_assertion_runs_before_the_stage_that_it_protects():
    def guarded(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, "sizes must be positive")]):
            return tf.zeros([tf.reduce_min(x)])

    with pytest.raises(ingot.Error, match="sizes must be positive"):
        Pair(guarded, ints([1, 2])).compiled(ints([1, -2]))


def test_the_known_sizes_in_a_shape_need_no_stage():
    def rows(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        return tf.eye(tf.shape(kept)[1] * 2) * tf.reduce_sum(kept)

    whole_program(Pair(rows, tf.TensorSpec([None, None])), floats(5, 2))


def test_an_op_that_cannot_take_padding_is_specialised_on_the_size():
    pair = Pair(lambda x: tf.roll(tf.boolean_mask(x, x > 0), 1, 0), floats(6))
    for seed in range(3):
        pair.assert_matches(floats(6, seed=seed))


def test_repeating_needs_no_program_for_each_count(compilations):
    pair = Pair(lambda x, counts: tf.repeat(x, counts, 0), floats(3, 2), ints([0, 0, 0]))
    for counts in ([1, 2, 3], [0, 0, 0], [9, 0, 4], [2, 2, 16]):
        pair.assert_matches(floats(3, 2), ints(counts))
    assert len(compilations) == 3  # One to count, one for the first count, one for any.

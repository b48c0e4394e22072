import keras
import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair, assert_matches
from programs import floats, ints, ops_named, whole_program
from tensorflow.python.ops import list_ops

import ingot

ZERO = np.int32(0)


def test_what_a_loop_does_not_change_is_captured_and_not_carried():
    weights = tf.Variable(floats(3, 3))

    def power(x, bias):
        return tf.while_loop(lambda i, _: i < 4, lambda i, y: (i + 1, y @ weights + bias), (0, x))[
            1
        ]

    arrays = floats(2, 3), floats(3)
    pair = Pair(power, *arrays)
    pair.assert_matches(*arrays)
    program = whole_program(pair, *arrays)
    [op] = ops_named(program.computation, "while")
    assert [x.shape for x in op.state if x.rank] == [(2, 3)]
    assert sorted(x.shape for x in op.captures) == [(3,), (3, 3)]
    assert (program.weights, program.updates) == ({2}, ())


def test_a_list_is_one_array_that_each_step_updates():
    x = floats(5, 3)
    pair = Pair(lambda x: tf.scan(lambda total, row: tf.tanh(total + row), x, tf.zeros([3])), x)
    pair.assert_matches(x)
    [op] = ops_named(whole_program(pair, x).computation, "while")
    names = [each.name for each in op.body.ops if each.type == op.state[-1].type]
    assert names == ["parameter", "parameter", "dynamic-update-slice"]


def test_a_fed_trip_count_needs_no_new_program(compilations):
    pair = Pair(
        lambda n: tf.while_loop(lambda i, _: i < n, lambda i, s: (i + 1, s + i), (0, 0)), ZERO
    )
    for count in (0, 3, 50):
        pair.assert_matches(ints(count))
    assert len(compilations) == 1


def test_the_body_and_the_condition_may_both_write_variables():
    tests, total = tf.Variable(0), tf.Variable(0)

    def count(n):
        def body(i):
            total.assign_add(i)
            return [i + 1]

        return tf.while_loop(lambda i: tests.assign_add(1) * 0 + i < n, body, [0])

    pair = Pair(count, ZERO)
    for n in (4, 0):
        pair.assert_matches(ints(n))


def decode(count, table):
    def body(i, tokens):
        logits = tf.reduce_mean(tf.gather(table, tokens), 1) + tf.gather(table, tokens[:, -1])
        return i + 1, tf.concat([tokens, tf.argmax(logits, -1, tf.int32)[:, None]], 1)

    shapes = [tf.TensorShape([]), tf.TensorShape([2, None])]
    return tf.while_loop(lambda i, _: i < count, body, [0, tf.constant([[1], [2]])], shapes)[1]


def test_a_loop_that_appends_tokens_compiles_once_however_far_it_goes(compilations):
    table = floats(7, 7)
    pair = Pair(decode, ZERO, table)
    for count in (3, 0, 40, 17, 200, 90, 5):
        pair.assert_matches(ints(count), table)
    assert len(compilations) == 1


def test_a_call_that_outgrows_its_capacity_updates_variables_once():
    calls = tf.Variable(0)

    def squares(n):
        calls.assign_add(1)
        empty = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[])
        step = lambda i, array: (i + 1, array.write(i, i * i))  # noqa: E731
        return tf.while_loop(lambda i, _: i < n, step, (0, empty))[1].stack()

    Pair(squares, ZERO).assert_matches(ints(100))


def gradient_of_powers(x, n, **options):
    with tf.GradientTape() as tape:
        tape.watch(x)
        _, y = tf.while_loop(
            lambda i, _: i < n, lambda i, y: (i + 1, tf.sin(y * x)), (0, x), **options
        )
    return tape.gradient(y, x)


def test_the_gradient_of_a_loop_needs_no_maximum_iterations(compilations):
    pair = Pair(gradient_of_powers, tf.TensorSpec([None]), ZERO)
    for count in (2, 9, 0):
        pair.assert_matches(floats(3), ints(count))
    assert len(compilations) == 1


def test_one_program_can_gather_only_for_a_bounded_number_of_iterations():
    arrays = floats(3), ZERO
    whole_program(
        Pair(lambda x, n: gradient_of_powers(x, n, maximum_iterations=9), *arrays), *arrays
    )
    with pytest.raises(ingot.UnsupportedError, match=r"node 'while'.*maximum_iterations"):
        whole_program(Pair(gradient_of_powers, *arrays), *arrays)


def test_a_loop_whose_rank_changes_runs_an_iteration_at_a_time():
    def deepen(x, n):
        shapes = [tf.TensorShape([]), tf.TensorShape(None)]
        return tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y[None] * 2), [0, x], shapes)

    pair = Pair(deepen, floats(2), ZERO)
    for count in (2, 0, 1, 2):
        pair.assert_matches(floats(2), ints(count))


def test_a_body_that_cannot_take_its_shapes_does_no_harm_until_it_runs():
    def squash(x, n):
        step = lambda i, y: (i + 1, tf.reshape(y, [5]))  # noqa: E731
        return tf.while_loop(lambda i, _: i < n, step, [0, x], [tf.TensorShape([]), x.shape])

    pair = Pair(squash, tf.TensorSpec([None]), ZERO)
    pair.assert_matches(floats(3), ints(0))
    with pytest.raises(ingot.Error, match=r"Reshape.*3 elements"):
        pair.compiled(floats(3), ints(1))


def test_nested_loops_share_the_capacity_of_what_they_grow():
    def triangle(n):
        def row(i, array):
            push = lambda j, array: (j + 1, array.write(array.size(), i * j))  # noqa: E731
            return i + 1, tf.while_loop(lambda j, _: j < i, push, (0, array))[1]

        empty = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[])
        return tf.while_loop(lambda i, _: i < n, row, (0, empty))[1].stack()

    assert_matches(triangle, ints(20))


def test_a_list_that_a_step_extends_only_for_itself_has_capacity():
    def sums(x):
        def step(i, items):
            longer = list_ops.tensor_list_push_back(items, x[i])
            total = tf.reduce_sum(list_ops.tensor_list_stack(longer, tf.float32))
            return i + 1, list_ops.tensor_list_set_item(items, i, total)

        _, items = tf.while_loop(
            lambda i, _: i < 3, step, (0, list_ops.tensor_list_from_tensor(x, []))
        )
        return list_ops.tensor_list_stack(items, tf.float32)

    assert_matches(sums, floats(3))


@pytest.mark.slow
def test_a_transformer_decodes_any_number_of_tokens_with_one_program(compilations):
    layers, tokens = keras.layers, keras.Input((None,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(9, 8)(tokens))
    x += layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    model = keras.Model(tokens, layers.Dense(9)(layers.Dense(8, "gelu")(x)))

    def generate(count):
        def step(i, text):
            best = tf.argmax(model(text)[:, -1], -1, tf.int32)
            return i + 1, tf.concat([text, best[:, None]], 1)

        shapes = [tf.TensorShape([]), tf.TensorShape([1, None])]
        text = tf.while_loop(lambda i, _: i < count, step, [0, tf.constant([[1, 5]])], shapes)[1]
        return text, model(text)

    pair = Pair(generate, ZERO)
    for count in (3, 11):
        pair.assert_matches(ints(count))
    assert len(compilations) == 1


def pyramid(image):
    def step(scale, found):
        size = tf.cast(tf.cast(tf.shape(image)[1:3], tf.float32) * scale, tf.int32)
        scores = tf.nn.conv2d(tf.image.resize(image, size), floats(3, 3, 1, 1), 1, "VALID")
        return scale * 0.7, found.write(found.size(), tf.where(scores[0, ..., 0] > 0.5))

    found = tf.TensorArray(tf.int64, 0, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda scale, _: scale > 0.3, step, (1.0, found))[1].concat()


def test_a_pyramid_that_gathers_ragged_results_is_one_loop(compilations):
    pair = Pair(pyramid, tf.TensorSpec([1, None, None, 1]))
    pair.compiled.compile_for([1, None, None, 1])
    for size in (12, 20), (70, 9), (31, 31):
        pair.assert_matches(floats(1, *size, 1))
    assert len(compilations) == 1
    with pytest.raises(ingot.Error, match="spans 3 does not fit in a dimension of 1"):
        pair.compiled(floats(1, 4, 4, 1))


def test_elements_whose_sizes_depend_on_data_stack_only_if_those_agree(compilations):
    pair = Pair(lambda x: tf.map_fn(lambda row: row[row > 0], x, infer_shape=False), floats(2, 3))
    for rows in ([[1, -1, 2], [3, 4, -1]], [[1, -1, -1], [-1, 4, -1]]):
        pair.assert_matches(np.float32(rows))
    assert len(compilations) == 1
    with pytest.raises(ingot.Error, match=r"cannot be stacked: \[\(1,\), \(2,\)\]"):
        pair.compiled(np.float32([[1, -1, -1], [3, 4, -1]]))


def test_a_size_that_follows_the_counter_stays_in_one_loop(compilations):
    def sums(n):
        def step(i, total):
            return i + 1, total + tf.reduce_sum(tf.range(i + 1) * tf.fill([i + 1], 3))

        return tf.while_loop(lambda i, _: i < n, step, (0, 0))

    pair = Pair(sums, ZERO)
    for count in (3, 16, 0, -4, 300, 9):
        pair.assert_matches(ints(count))
    assert len(compilations) == 1

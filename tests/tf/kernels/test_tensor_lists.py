import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_both_fail, assert_matches
from programs import floats, ints
from tensorflow.python.ops import list_ops

raw, F32 = tf.raw_ops, tf.float32


def listed(x):
    return list_ops.tensor_list_from_tensor(x, None)


def stacked(items):
    return list_ops.tensor_list_stack(items, F32)


def reserved(count, shape=None):
    return list_ops.tensor_list_reserve(shape, count, F32)


def pushed(x, limit=None):
    return list_ops.tensor_list_push_back(list_ops.empty_tensor_list(None, F32, limit), x)


def popped(x, i):
    rest, last = list_ops.tensor_list_pop_back(list_ops.tensor_list_push_back(listed(x), x[i]), F32)
    return stacked(rest), last, list_ops.tensor_list_length(rest)


def ragged(x, i):
    parts = list_ops.tensor_list_split(x, None, [1, 0, 3])
    return list_ops.tensor_list_get_item(parts, i, F32), list_ops.tensor_list_concat(parts, F32)


CASES = {
    "get": lambda x, i: list_ops.tensor_list_get_item(listed(x), i, F32),
    "set among unset": lambda x, i: stacked(list_ops.tensor_list_set_item(reserved(4), i, x)),
    "set beyond the end": lambda x, i: stacked(
        list_ops.tensor_list_set_item(listed(x), i + 4, x[0], True)
    ),
    "push and pop": popped,
    "gather": lambda x, i: list_ops.tensor_list_gather(listed(x), [i, 0, i], F32),
    "scatter": lambda x, i: stacked(list_ops.tensor_list_scatter(x, [5, i, 0, 1], [3])),
    "resize": lambda x, i: [
        stacked(raw.TensorListResize(input_handle=listed(x), size=n)) for n in (i, 6)
    ],
    "ragged": ragged,
    "sum of lists": lambda x, i: stacked(
        tf.add_n([listed(x), reserved(4), tf.zeros_like(listed(x))])
    ),
    "tensor of lists": lambda x, i: stacked(tf.stack([pushed(x), listed(x)])[1]),
    "element shape": lambda x, i: list_ops.tensor_list_element_shape(
        reserved(i, [None, 3]), tf.int64
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_list_ops_match_tensorflow(name):
    assert_matches(CASES[name], floats(4, 3), ints(2))


FAULTS = {
    r"index 7 is not in \[0, 4\)": lambda x, i: list_ops.tensor_list_get_item(listed(x), i, F32),
    "full": lambda x, i: stacked(list_ops.tensor_list_push_back(pushed(x, 1), x)),
    "empty": lambda x, i: list_ops.tensor_list_pop_back(reserved(0, []), F32)[1],
    "incompatible": lambda x, i: stacked(list_ops.tensor_list_set_item(reserved(9, [2]), i, x)),
    "never set": lambda x, i: stacked(reserved(i)),
    "4 elements, not 3": lambda x, i: list_ops.tensor_list_stack(listed(x), F32, num_elements=3),
}


@pytest.mark.parametrize("message", FAULTS)
def test_misusing_a_list_is_an_error(message):
    assert_both_fail(FAULTS[message], floats(4, 3), np.array(7, np.int32), match=message)


@pytest.mark.parametrize("count", [3, 100_000])
def test_a_very_long_list_is_written_and_stacked(count):
    def run(x):
        def write(at, items):
            return at + 1, items.write(at, x * tf.cast(at, tf.float32))

        items = tf.TensorArray(tf.float32, 100_000).write(99_999, x)
        return tf.while_loop(lambda at, _: at < min(count, 99_999), write, (0, items))[1].stack()

    assert_matches(run, np.array([1, 2], np.float32))


def test_the_gradient_of_a_loops_reads_adds_one_row_in_each_iteration(compilations):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            rows = tf.TensorArray(tf.float32, 40).unstack(x)

            def step(at, total):
                return at + 1, tf.tanh(total + rows.read(at // 2))

            total = tf.while_loop(lambda at, _: at < 40, step, (0, tf.zeros(3)))[1]
        return tape.gradient(total, x)

    assert_matches(gradient, floats(40, 3))
    loops = [op for x in compilations for op in x.computation.ops if op.name == "while"]
    sums = {op.shape for loop in loops for op in loop.body.ops if op.name == "add"}
    assert (1, 3) in sums and (40, 3) not in sums

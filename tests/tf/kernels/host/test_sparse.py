import numpy as np
import pytest
import tensorflow as tf
from exporting import strings
from op_tables import below, call, error_table, fed, floats
from oracle import Pair, assert_matches

P, SHAPE = tf.sparse, (3, 4, 5)


def entries(count, values=floats):
    places = np.sort(np.random.default_rng(count).permutation(60)[:count])
    return np.stack(np.unravel_index(places, SHAPE), 1), values(count)


def words(count):
    return strings(list(map(str, below(9, count))))


def assert_matches_on_entries(function, values=floats):
    def on_tensors(*parts):
        return function(tf.SparseTensor(*parts[:2], SHAPE), tf.SparseTensor(*parts[2:], SHAPE))

    specs = tf.TensorSpec([None, 3], tf.int64), tf.TensorSpec([None], tf.constant(values(1)).dtype)
    pair = Pair(on_tensors, *specs * 2)
    for counts in [(20, 31), (0, 3)]:
        pair.assert_matches(*(x for count in counts for x in entries(count, values)))


def gradient(function, a):
    with tf.GradientTape() as tape:
        tape.watch(a.values)
        result = function(a)
        total = tf.reduce_sum(result.values**2)
    return tape.gradient(total, a.values)


MOVES = {
    "reorder": lambda a, b: P.transpose(a, [2, 0, 1]),
    "concat": lambda a, b: [P.concat(axis, [a, b, a]) for axis in (0, -1)],
    "slice": lambda a, b: [P.slice(a, [1, 0, 2], [1, 9, 2]), P.slice(a, [5, 0, 0], [1, 1, 1])],
    "split": lambda a, b: P.split(sp_input=a, num_split=3, axis=-1),
    "fill": lambda a, b: P.fill_empty_rows(P.reshape(P.concat(0, [a, b]), [-1, 2]), b.values[0]),
    "sets": lambda a, b: [
        (tf.sets.union(x, b), tf.sets.intersection(x, b), tf.sets.difference(x, b, order))
        for x, order in [(a, True), (P.to_dense(a), False)]
    ],
    "dense sets": lambda a, b: (tf.sets.difference(P.to_dense(a), P.to_dense(b)), tf.sets.size(a)),
    "map": lambda a, b: tf.map_fn(lambda x: P.concat(1, [x, x]), a),
}


@pytest.mark.parametrize("function", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize(
    "values",
    [words, pytest.param(lambda n: below(9, n), marks=pytest.mark.slow)],
    ids=["text", "int"],
)
def test_entries_move_as_in_tensorflow(function, values):
    assert_matches_on_entries(function, values)


ARITHMETIC = {
    "add": lambda a, b: (P.add(a, b), P.add(a, b, 0.8), P.add(a, floats(*SHAPE))),
    "extremes": lambda a, b: (P.maximum(a, b), P.minimum(a, b)),
    "softmax": lambda a, b: P.softmax(a),
    "with dense": lambda a, b: (a * floats(4, 1), a / floats(5), a * b.values[0]),
    "reduce": lambda a, b: [
        reduce(a, axis, keep, is_sparse)
        for reduce in (P.reduce_sum, P.reduce_max)
        for axis, keep in [(None, False), ([0, -1], True), (1, False)]
        for is_sparse in (False, True)
    ],
    "product": lambda a, b: [
        P.sparse_dense_matmul(P.reshape(a, [12, 5]), floats(5, 7)),
        P.sparse_dense_matmul(P.reshape(a, [12, 5]), floats(2, 12), True, True),
    ],
    "gradients": lambda a, b: [
        gradient(lambda x: P.add(x, b), a),
        gradient(lambda x: P.slice(x, [1, 0, 2], [2, 3, 2]), a),
        gradient(lambda x: P.fill_empty_rows(P.reshape(x, [30, 2]), 2.0)[0], a),
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("function", ARITHMETIC.values(), ids=ARITHMETIC)
def test_sparse_arithmetic(function):
    assert_matches_on_entries(function)


def test_a_sparse_product_conjugates_its_adjoints():
    values, dense = (floats(*shape) * np.complex64(1 + 2j) for shape in [(2,), (4, 2)])
    inputs = fed([[0, 2], [1, 0]], "int64"), values, [2, 3], dense
    assert_matches(call("SparseTensorDenseMatMul", adjoint_a=True, adjoint_b=True).apply, *inputs)


OUTSIDE, SIZES = (fed([[0, 3]], "int64"), floats(1)), fed([2, 3], "int64")


@error_table(
    (call("SparseTensorDenseMatMul", *OUTSIDE, SIZES, floats(3, 2)), "does not index"),
    (call("SparseTensorDenseAdd", *OUTSIDE, SIZES, floats(2, 3)), "does not index"),
    (call("SetSize", OUTSIDE[0], fed([1]), SIZES), "does not index"),
    (call("DenseToDenseSetOperation", below(3, 2, 3), below(3, 1, 3), "union"), "combined"),
)
def test_bad_sparse_tensors_are_errors(row, message):
    row.assert_fails(message)

import numpy as np
import pytest
import tensorflow as tf
from exporting import strings
from oracle import Pair, assert_both_fail, assert_matches, assert_op_matches

from ingot.runtime.executable import Executable

LINES = strings(["3 1 1", "", "2", "7 0 1 4"])
PAIRS = [(False, False), (False, True), (True, False), (True, True)]


def numbers(lines):
    return tf.strings.to_number(tf.strings.split(lines), tf.int64)


def nested(lines):
    return tf.strings.split(tf.strings.split(lines, "1"))


CASES = {
    "dense": lambda x: [
        numbers(x).to_tensor(-1, shape=shape) for shape in (None, [None, 2], [5, 6])
    ],
    "nested": lambda x: (nested(x).to_tensor("?"), nested(x).to_tensor(shape=[None, 1, 3])),
    "sparse": lambda x: (nested(x).to_sparse(), tf.sparse.to_dense(numbers(x).to_sparse())),
    "gather": lambda x: tf.gather(nested(x), [[3, 0], [1, 0]]),
    "count": lambda x: [
        tf.math.bincount(tf.cast(numbers(x), tf.int32), maxlength=4, axis=-1, binary_output=binary)
        for binary in (True, False)
    ],
    "count sparse": lambda x: tf.math.bincount(numbers(x).to_sparse(), minlength=9, axis=-1),
    "cross": lambda x: [
        cross([tf.strings.split(x).to_sparse(), numbers(x).to_sparse(), x[:, None]])
        for cross in (tf.sparse.cross, tf.sparse.cross_hashed)
    ],
    "embed": lambda x: tf.reduce_sum(tf.gather(tf.eye(8), numbers(x)), axis=1),
}


@pytest.mark.parametrize("function", CASES.values(), ids=CASES)
def test_ragged_ops_match_tensorflow(function):
    pair = Pair(function, tf.TensorSpec([None], tf.string))
    pair.assert_matches(LINES)
    pair.assert_matches(strings(["5", "", "", "1 1"]))


def test_dense_columns_cross_in_tensorflows_order():
    columns = strings([["a", "é"], ["", "b"]]), np.array([[1, -2, 3], [4, 5, 6]])
    assert_matches(lambda *x: tf.sparse.cross_hashed(list(x), 1000, 2**63 - 9), *columns)


def test_weights_are_summed_by_bin():
    weights = np.array([0.5, 1, 2, 4], np.float32)
    splits, values = np.array([0, 3, 4]), np.array([1, 9, 1, 0])
    assert_op_matches("RaggedBincount", splits=splits, values=values, size=3, weights=weights)


@pytest.mark.parametrize(("splits", "values"), [([0, 5], [1]), ([0, 1], [-1])])
def test_counting_refuses_bad_rows_and_values(splits, values):
    arrays = {"splits": np.array(splits), "values": np.array(values)}
    assert_both_fail(tf.raw_ops.RaggedBincount, **arrays, size=3, weights=tf.zeros(0))


def test_the_number_of_words_never_causes_a_compilation(monkeypatch):
    pair = Pair(lambda x: numbers(x).to_tensor(shape=[None, 3]) * 2, tf.TensorSpec([1], tf.string))
    pair.assert_matches(strings(["1"]))
    monkeypatch.setattr(Executable, "__init__", lambda *_: pytest.fail("it compiled again"))
    for count in range(6):
        pair.assert_matches(strings(["4 " * count]))


def test_ordinary_ops_on_the_numbers_of_words_match_tensorflow():
    def arithmetic(lines):
        x = numbers(lines).values
        sums = [tf.cumsum(x, 0, exclusive, reverse) for exclusive, reverse in PAIRS]
        reduced = tf.reduce_max(x), tf.reduce_sum(x), tf.reduce_prod(x), tf.reduce_all(~(x < 0))
        made = tf.range(tf.size(x)), tf.fill(tf.shape(x), 3), tf.ones_like(x), tf.where(x > 1)
        chosen = tf.compat.v1.where(x % 2 > 0, x, x - 9), x[: tf.size(x) - 1]
        return sums, reduced, made, chosen

    pair = Pair(arithmetic, tf.TensorSpec([None], tf.string))
    pair.assert_matches(LINES)
    pair.assert_matches(strings([""]))


def grouped(x):
    return tf.RaggedTensor.from_row_lengths(x, [1, 0, x.nrows() - 1])


def as_ragged(rank):
    return tf.RaggedTensorSpec(None, tf.string, rank)


ON_ROWS = {
    "slices": lambda x: (x[:, :2], x[:, -1:], x[1:, ::2], grouped(x)[:, :1, 1:]),
    "ranges": lambda x: [
        tf.ragged.range(x.row_lengths(), -1, -2),
        tf.ragged.range(0.1, tf.cast(x.row_lengths(), tf.float32), 0.3),
    ],
    "crosses": lambda x: [
        cross([x, x.to_sparse(), x.row_lengths()[:, None]])
        for cross in (tf.ragged.cross, tf.ragged.cross_hashed)
    ],
    "filling": lambda x: tf.raw_ops.RaggedFillEmptyRows(
        value_rowids=x.value_rowids(), values=x.values, nrows=x.nrows(), default_value="?"
    ),
    "map to dense": lambda x: tf.map_fn(tf.size, x, fn_output_signature=tf.int32),
    "map to ragged": lambda x: tf.map_fn(lambda r: r[1:], x, fn_output_signature=as_ragged(0)),
    "map twice": lambda x: tf.map_fn(
        lambda r: r[:, :1], grouped(x), fn_output_signature=as_ragged(1)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("function", ON_ROWS.values(), ids=ON_ROWS)
def test_ragged_rows_are_sliced_crossed_and_mapped(function):
    pair = Pair(lambda x: function(tf.strings.split(x)), tf.TensorSpec([None], tf.string))
    for texts in (["a b c", "", "d", "e f g h i"], ["", ""]):
        pair.assert_matches(strings(texts))

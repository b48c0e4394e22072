import numpy as np
import pytest
import tensorflow as tf
from op_tables import (
    SPECIAL,
    below,
    call,
    error_table,
    fed,
    floats,
    raw_op,
    shuffled,
    table,
)
from oracle import Pair

ZEROS = np.float32([-0.0, 0.0, -1, -0.0, 0.0])
ORDERED = np.sort(below(20, 3, 37))


@table(
    call("TopKV2", floats(9, 5000), 10),
    call("TopKV2", below(5, 2, 3, 40), fed(40), index_type=tf.int64),
    call("TopKV2", ZEROS, 3),
    call("TopKV2", floats(2, 3), 0),
    call("TopKV2", floats(0, 3), 2),
    call("NthElement", floats(3, 41), 4),
    call("NthElement", below(9, 41), 37, reverse=True),
    call("InTopKV2", below(4, 30, 5, dtype="float32"), below(7, 30) - 1, fed(2)),
    call("InTopKV2", SPECIAL.reshape(3, 3), fed([2, 0, 2]), 3),
    call("InTopK", floats(30, 5), below(5, 30, dtype="int64"), k=2),
    call("LowerBound", ORDERED, below(24, 3, 50) - 2),
    call("UpperBound", ORDERED, below(24, 3, 50) - 2, out_type=tf.int64),
    call("LowerBound", floats(2, 0), floats(2, 3)),
    call("Bucketize", SPECIAL, boundaries=[-2, 0, 0, 1.5]),
    call("Bucketize", below(60, 4, 50, dtype="int64"), boundaries=list(range(5, 55))),
    call("InvertPermutation", shuffled(1001)),
    call("UnravelIndex", below(60, 19), [3, 4, 5]),
    call("UnravelIndex", fed(7), fed([3, 4])),
)
def test_results_are_exactly_tensorflows(row):
    row.assert_matches(tolerance=0)


@error_table(
    (call("TopKV2", floats(3), 4), "k is 4, but the last dimension"),
    (call("NthElement", floats(3), 3), "n is 3, but the last dimension"),
    (call("LowerBound", floats(2, 3), floats(3, 3)), r"must start with \[2\]"),
    (call("Bucketize", floats(3), boundaries=[1, 0]), "must be sorted"),
    (call("InvertPermutation", fed([0, 2])), r"x\[1\] = 2 is not in"),
    (call("InvertPermutation", fed([1, 1, 0])), "= 1 is repeated"),
    (call("UnravelIndex", fed([12]), [3, 4]), r"= 12 is not in \[0, 12\)"),
)
def test_bad_input_is_refused_with_its_cause(row, message):
    row.assert_fails(message)


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("aggregate", [True, False])
def test_an_approximate_top_k_is_exact_and_has_tensorflows_shape(k, aggregate):
    """TensorFlow's CPU has no kernel for this op, so NumPy gives the elements."""
    x, shapes = floats(1500, 2), []

    def smallest(x):
        results = tf.math.approx_min_k(x, k, reduction_dimension=0, aggregate_to_topk=aggregate)
        shapes.append(results[0].shape)
        return results

    values, indices = Pair(smallest, x).compiled(x)
    assert values.shape == shapes[0]
    np.testing.assert_array_equal(indices, np.argsort(x, 0)[: len(indices)])
    np.testing.assert_array_equal(values, np.sort(x, 0)[: len(values)])


def test_boosted_trees_put_a_boundary_in_the_bucket_below():
    """TensorFlow has dropped its kernel, but old Keras models use the op."""
    values, ends = np.float32([-1, 0, 0.5, 2, 3]), np.float32([0, 1, 2])
    pair = Pair(lambda x: raw_op("BoostedTreesBucketize", [x] * 2, [ends, ends[:0]]), values)
    assert [buckets.tolist() for buckets in pair.compiled(values)] == [[0, 0, 1, 2, 2], [0] * 5]

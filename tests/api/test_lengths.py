import keras
import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair
from programs import floats, ints

import ingot


def test_a_recurrent_model_takes_new_lengths_without_compiling(compilations):
    layers = [keras.layers.GRU(3, return_sequences=True), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((None, 4)), *layers])
    pair = Pair(model, tf.TensorSpec([None, None, 4]))
    for batch, length in (2, 5), (2, 9), (2, 1), (7, 129), (1, 20), (3, 3):
        pair.assert_matches(floats(batch, length, 4))
    assert len(compilations) <= 3


@pytest.mark.slow
def test_masked_and_bidirectional_layers_take_new_lengths_too(compilations):
    layers = keras.layers
    stack = [layers.Embedding(9, 4, mask_zero=True), layers.Bidirectional(layers.LSTM(3))]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    pair = Pair(model, tf.TensorSpec([None, None], tf.int32))
    for length in (5, 9, 1, 30):
        pair.assert_matches(ints(np.arange(2 * length).reshape(2, length) % 9))
    assert len(compilations) == 2


def test_an_error_names_the_true_length():
    pair = Pair(lambda x: tf.map_fn(tf.negative, tf.transpose(x))[3], tf.TensorSpec([2, None]))
    pair.assert_matches(floats(2, 5))
    with pytest.raises(ingot.Error, match="index 3 is out of range for dimension 0, of size 2"):
        pair.compiled(floats(2, 2))


TABLE = floats(50, 4)


def mean_of_ragged(values, splits):
    return tf.reduce_mean(tf.gather(TABLE, tf.RaggedTensor.from_row_splits(values, splits)), 1)


def mean_of_sparse(*parts):
    return tf.nn.safe_embedding_lookup_sparse(TABLE, tf.SparseTensor(*parts))


def weighted_sparse(indices, values, shape):
    ids, weights = (tf.SparseTensor(indices, x, shape) for x in (values, tf.cast(values, "float")))
    return tf.nn.embedding_lookup_sparse(TABLE, ids, weights, combiner="sum")


def mean_of_words(texts):
    buckets = tf.strings.to_hash_bucket_fast(tf.strings.split(texts), len(TABLE))
    return tf.reduce_sum(tf.gather(TABLE, buckets), 1)


def as_sparse(rows):
    sparse = rows.to_sparse()
    return sparse.indices, sparse.values, sparse.dense_shape


def as_texts(rows):
    return [tf.strings.reduce_join(tf.strings.as_string(rows), 1, separator=" ")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (mean_of_ragged, lambda rows: (rows.values, rows.row_splits)),
        (mean_of_sparse, as_sparse),
        (weighted_sparse, as_sparse),
        (mean_of_words, as_texts),
    ],
)
def test_ragged_features_take_new_counts_of_values_without_compiling(
    function, inputs, compilations
):
    batches = [
        inputs(tf.ragged.constant([[*range(9)], [], [*range(7, 7 + count)], [3]], tf.int64))
        for count in range(1, 9)
    ]
    pair = Pair(function, *(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in batches[0]))
    counts = []
    for batch in batches:
        pair.assert_matches(*(x.numpy() for x in batch))
        counts.append(len(compilations))
    assert counts[2] == counts[-1]
    for rows in ([[], [], [], []], [[5], [], [], []]):
        pair.assert_matches(*(x.numpy() for x in inputs(tf.ragged.constant(rows, tf.int64))))

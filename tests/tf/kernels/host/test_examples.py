import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_both_fail, assert_matches, assert_op_matches


def records(*features):
    lists = {bytes: "bytes_list", float: "float_list", int: "int64_list"}
    examples = [
        tf.train.Example(
            features={
                "feature": {
                    key: {lists[type(values[0])]: {"value": values}} if values else {}
                    for key, values in feature.items()
                }
            }
        )
        for feature in features
    ]
    return np.array([example.SerializeToString() for example in examples], object)


RECORDS = records(
    {"x": [1.5, 2.0], "words": [b"a", "é".encode()], "ids": [1, 2, 3, 2**40], "name": [b"n"]},
    {"x": [0.0, -1.0], "ids": []},
    {"words": [b""], "ids": [5, 6], "other": [1]},
)
FEATURES = {
    "x": tf.io.FixedLenFeature([2], tf.float32, [7.0, 8.0]),
    "name": tf.io.FixedLenFeature([], tf.string, "none"),
    "words": tf.io.VarLenFeature(tf.string),
    "ids": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True, default_value=-1),
    "rows": tf.io.RaggedFeature(tf.int64, "other"),
}


@pytest.mark.parametrize("count", [0, 1, 3])
def test_every_kind_of_feature_is_parsed(count):
    assert_matches(lambda x: tf.io.parse_example(x, FEATURES), RECORDS[:count])


def test_a_key_that_is_not_asked_for_need_not_be_text():
    odd = np.array([record.replace(b"other", b"oth\xff\xfe") for record in RECORDS], object)
    assert_matches(lambda x: tf.io.parse_example(x, FEATURES), odd)


def test_a_lone_record_has_no_batch_dimension():
    assert_matches(lambda x: tf.io.parse_single_example(x, FEATURES), RECORDS[0, ...])


def test_the_first_version_of_the_op_takes_its_keys_one_by_one():
    keys = {"sparse_keys": ["ids"], "dense_keys": ["x"], "dense_defaults": [[7.0, 8.0]]}
    kinds = {"sparse_types": [tf.int64], "dense_shapes": [[2]]}
    assert_op_matches("ParseExample", serialized=RECORDS, names=[], **keys, **kinds)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (records({}), "lacks the feature 'x'"),
        (records({"x": [1.0, 2.0]}), "2 values, not 1"),
        (records({"x": [1]}), "int64_list and not a float_list"),
        (np.array([b"\x0a\x7f"], object), "example 0 is not a valid Example"),
    ],
)
def test_a_bad_record_is_named(given, message):
    features = {"x": tf.io.FixedLenFeature([], tf.float32)}
    assert_both_fail(lambda x: tf.io.parse_example(x, features), given, match=message)

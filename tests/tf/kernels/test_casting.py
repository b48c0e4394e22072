import numpy as np
import pytest
import tensorflow as tf
from op_tables import (
    NUMBERS,
    SPECIAL,
    assert_all_match,
    below,
    call,
    fed,
    floats,
    table,
)


@table(
    call("Cast", SPECIAL, DstT=tf.bool),
    call("Cast", floats(33) * 100, DstT=tf.int32),
    call("Cast", fed([-1, 300, 2**40], "int64"), DstT=tf.uint8),
    call("Cast", fed([1j, 1, 0], "complex64"), DstT=tf.bool),
    call("Cast", np.append(floats(33), SPECIAL), DstT=tf.bfloat16),
    call("Cast", np.append(floats(33), SPECIAL), DstT=tf.bfloat16, Truncate=True),
    call("Cast", floats(33), DstT=tf.half, Truncate=True),
    call("Cast", floats(33, dtype="float64") * (1 + 3j), DstT=tf.complex64, Truncate=True),
    call("Bitcast", SPECIAL, type=tf.int32),
    call("Bitcast", floats(3), type=tf.uint8),
    call("Bitcast", below(999, 3, 4, dtype="int16"), type=tf.int64),
    call("Bitcast", floats(3, 2), type=tf.complex64),
    call("Bitcast", floats(3) * np.complex64(1 + 2j), type=tf.int64),
    call("Bitcast", floats(3, dtype="float64") * (1 + 2j), type=tf.int16),
)
def test_results_are_exactly_tensorflows(row):
    row.assert_matches(tolerance=0)


def test_a_bitcast_to_a_wider_type_needs_whole_elements():
    call("Bitcast", floats(3), type=tf.int64).assert_fails("last dimension must be 2")


@pytest.mark.slow
@pytest.mark.parametrize("source", [*NUMBERS, bool])
def test_every_type_casts_to_every_other(source):
    x = (below(500, 19) / 4).astype(source)
    assert_all_match([call("Cast", x, DstT=tf.as_dtype(to)) for to in [*NUMBERS, bool]], 0)


@pytest.mark.parametrize("source", ["float32", "float64", "float16", "bfloat16"])
def test_a_float_out_of_range_becomes_what_it_does_in_tensorflow(source):
    odd = [np.nan, np.inf, 1e20, 1e19, 5e9, 2**32, 3e9, 2**31, 30000, 300, 1.5, 0.5]
    # TensorFlow treats the last few elements of an array otherwise, so this fills whole vectors.
    x = tf.cast(np.resize([*odd, *np.negative(odd)], 512), source).numpy()
    types = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    assert_all_match([call("Cast", x, DstT=tf.as_dtype(to)) for to in types], 0)

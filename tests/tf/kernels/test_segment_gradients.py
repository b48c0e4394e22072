import numpy as np
import tensorflow as tf
from op_tables import call, floats, table
from oracle import assert_both_fail

PICKS = np.int32([5, 0, 5, 2, 0, 5]), np.int32([0, 0, 0, 2, 3, 3])


@table(
    *(
        call(f"SparseSegment{word}Grad{version}", floats(4, 3), *PICKS, 7)
        for word in ("Sum", "Mean", "SqrtN")
        for version in ("", "V2")
    )
)
def test_gradients_match_tensorflow(row):
    row.assert_matches()


def test_an_index_outside_the_table_is_an_error():
    gradient = tf.raw_ops.SparseSegmentSumGrad
    picks = dict(zip(["indices", "segment_ids"], PICKS))
    assert_both_fail(gradient, grad=floats(4, 3), **picks, output_dim0=5, match="indices")

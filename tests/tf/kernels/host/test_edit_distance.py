import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_matches


@pytest.mark.parametrize(("normalize", "as_text"), [(True, False), (False, True)])
def test_distances_match_tensorflow(normalize, as_text):
    def distances(*dense):
        sparse = [tf.sparse.from_dense(x) for x in dense]
        sparse = [x.with_values(tf.as_string(x.values)) if as_text else x for x in sparse]
        return tf.edit_distance(*sparse, normalize)

    random = np.random.default_rng(0)
    hypotheses, truths = random.integers(4, size=(3, 4, 9)), random.integers(4, size=(3, 4, 7))
    hypotheses[0, :2] = truths[0, 1:3] = 0
    assert_matches(distances, hypotheses, truths)

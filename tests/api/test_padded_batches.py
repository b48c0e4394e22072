"""Skipping padding, as a user of Keras's attention meets it."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from encoders import WORDS, padded_batch
from encoders import narrow_encoders_skip_padding as narrow_encoders_skip_padding

import ingot
from ingot.passes import pipeline


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    random.seed(0)  # The initialisers draw their seeds from this.
    ids = keras.Input([None], dtype="int32", name="ids")
    x = keras.layers.Embedding(WORDS, 32, name="words")(ids)
    mask = keras.ops.not_equal(ids, 0)[:, None]
    for _ in range(2):
        x += keras.layers.MultiHeadAttention(4, 8)(x, x, attention_mask=mask)
        x = keras.layers.RMSNormalization()(x)
        x = keras.layers.RMSNormalization()(x + keras.layers.Dense(32, "gelu")(x))
    model = keras.Model(ids, keras.layers.Dense(3)(x[:, 0]))
    folder = tmp_path_factory.mktemp("classifier")
    model.export(folder, verbose=False)
    return model, folder


@pytest.fixture
def skips(monkeypatch):
    """Whether each compile skipped padding."""
    found, skip_padding = [], pipeline.skip_padding

    def record(computation, weights):
        result = skip_padding(computation, weights)
        found.append(result is not computation)
        return result

    monkeypatch.setattr(pipeline, "skip_padding", record)
    return found


def test_batches_of_any_shape_take_two_compiles(classifier, skips):
    model, folder = classifier
    serve = ingot.load(folder, cache_dir="").signatures["serving_default"]
    for lengths, longest in ([16, 3, 9], 16), ([2, 30, 1, 0], 30), ([4] * 9, 50), ([1], 1):
        ids, _ = padded_batch(lengths, longest)
        (got,) = serve(ids=ids).values()
        np.testing.assert_allclose(got, model(tf.constant(ids)), atol=1e-5)
    assert skips == [True, True]


def test_the_proof_follows_a_weight_that_is_assigned(classifier, skips):
    loaded, (ids, _) = ingot.load(classifier[1], cache_dir=""), padded_batch([16, 3, 9])
    serve = loaded.signatures["serving_default"]
    assert np.isfinite(*serve(ids=ids).values()).all()
    (name,) = (name for name in loaded.variables if "words" in name)
    table = loaded.variables[name]
    table[0] = np.nan
    loaded.variables[name] = table
    assert np.isnan(*serve(ids=ids).values()).all(1).tolist() == [False, True, True]
    assert skips == [True]

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf

import ingot
from ingot.api.jit.mirrors import Mirrors

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((22, 4), np.float32), RANDOM.integers(3, size=22)
WEIGHTS = RANDOM.random(22, np.float32)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def leave_no_cache_or_seed(monkeypatch):
    monkeypatch.setenv("INGOT_CACHE_DIR", "")
    yield
    tf.random.set_seed(None)


@pytest.fixture(params=["keras", "tf_keras"])
def library(request):
    return pytest.importorskip(request.param)


def build(library, kind=None, optimiser="adam", **options):
    library.utils.set_random_seed(0)
    layers, x = library.layers, library.Input((4,))
    hidden = layers.BatchNormalization()(layers.Dense(6, "tanh")(x))
    model = (kind or library.Model)(x, layers.Dense(3, "softmax")(hidden))
    loss = "sparse_categorical_crossentropy"
    model.compile(optimiser, loss, weighted_metrics=["accuracy"], jit_compile=False, **options)
    return model


def assert_acts_alike(make, use, compilations):
    """Use a model with ingot and another without, and compare what comes out, and their weights."""
    models = ingot.keras.enable(make()), make()
    ours, theirs = ([use(model), model.get_weights()] for model in models)
    tf.nest.map_structure(lambda x, y: np.testing.assert_allclose(x, y, 1e-3, 1e-5), ours, theirs)
    assert compilations


def fit(model, *data, **options):
    return model.fit(*data, **{"epochs": 2, "shuffle": False, "verbose": 0} | options).history


def test_fit_gives_kerass_own_history_and_weights(compilations):
    assert_acts_alike(lambda: build(keras), lambda x: fit(x, X, Y, batch_size=11), compilations)
    assert len(compilations) == 1


@slow
def test_weights_validation_and_a_short_last_batch(library, compilations):
    def use(model):
        return (
            fit(model, X, Y, batch_size=11, sample_weight=WEIGHTS, validation_data=(X[:8], Y[:8])),
            fit(model, X, Y, batch_size=11, class_weight={0: 2.0, 1: 1.0, 2: 0.5}),
            fit(model, X, Y, batch_size=8),
            model.evaluate(X[:16], Y[:16], 8, verbose=0),
            model.predict(X, 8, verbose=0),
        )

    assert_acts_alike(lambda: build(library), use, compilations)


@slow
def test_callbacks_see_and_change_the_model_between_steps(library, compilations):
    def use(model):
        seen = []

        def meddle(batch, logs):
            seen.append([logs["loss"], model(X[:1])])
            model.weights[0].assign(model.weights[0] * 0.9)

        callbacks = [
            library.callbacks.LambdaCallback(on_batch_end=meddle),
            library.callbacks.LearningRateScheduler(lambda epoch: 0.1 / 4**epoch),
            library.callbacks.EarlyStopping("loss", mode="max", restore_best_weights=True),
        ]
        return fit(model, X, Y, batch_size=11, epochs=3, callbacks=callbacks), seen

    assert_acts_alike(lambda: build(library, optimiser="sgd"), use, compilations)
    assert len(compilations) == 1


@slow
def test_variables_are_looked_at_once_an_epoch_unless_the_users_code_runs_between_steps(
    library, compilations, monkeypatch
):
    looks, prepare = [], Mirrors.prepare
    monkeypatch.setattr(Mirrors, "prepare", lambda self: looks.append(1) or prepare(self))
    counts = []

    def use(model):
        kept = []

        def meddle(number, logs):
            kept.append(tf.identity(model.weights[0]))
            model.weights[1].assign(model.weights[1] + 0.5)

        def batches():
            while True:
                yield X[:2], Y[:2]

        hooked = library.callbacks.LambdaCallback
        for data, options in [
            ((X, Y), {"callbacks": [hooked(on_epoch_begin=meddle, on_epoch_end=meddle)]}),
            ((X, Y), {"callbacks": [hooked(on_train_batch_begin=meddle)]}),
            ((batches(),), {}),
        ]:
            looks.clear()
            fit(model, *data, batch_size=2 if data[1:] else None, steps_per_epoch=3, **options)
            counts.append(len(looks))
        return kept

    assert_acts_alike(lambda: build(library, optimiser="sgd"), use, compilations)
    assert counts[:3] == [2, 6, 6]


@slow
def test_a_dataset_with_several_steps_to_a_call(library, compilations):
    def use(model):
        rows = tf.data.Dataset.from_tensor_slices((X[:20], Y[:20]))
        if library is keras:  # It alone can do without the length.
            rows = rows.filter(lambda x, y: True)
        history = fit(model, rows.batch(4))
        return history, model.optimizer.iterations.numpy(), model.predict(X[:20], 4, verbose=0)

    assert_acts_alike(lambda: build(library, steps_per_execution=3), use, compilations)


@slow
def test_a_step_of_the_users_own_and_the_methods_for_one_batch(library, compilations):
    class Shrinking(library.Model):
        def train_step(self, data):
            self.weights[0].assign(self.weights[0] / 2)
            return {"size": tf.reduce_sum(self(data[0]) ** 2)}

    def use(model):
        logs = model.train_on_batch(X, Y, return_dict=True)
        return logs, model.test_on_batch(X, Y), model.predict_on_batch(X)

    assert_acts_alike(lambda: build(library, Shrinking), use, compilations)


@slow
def test_dropout_and_embeddings_follow_keras(compilations):
    def make():
        keras.utils.set_random_seed(0)
        layers = keras.layers
        stack = [layers.Embedding(3, 4), layers.Dropout(0.3), layers.LSTM(4), layers.Dense(1)]
        model = keras.Sequential(stack)
        model.compile("rmsprop", "mse", jit_compile=False)
        model.build((None, 2))
        return model

    assert_acts_alike(make, lambda x: fit(x, Y.reshape(11, 2), WEIGHTS[:11]), compilations)


@slow
def test_a_trained_model_is_saved_copied_and_exported(library, tmp_path):
    model = ingot.keras.enable(build(library))
    fit(model, X, Y)
    model.save(tmp_path / "m.keras")
    for twin in library.models.load_model(tmp_path / "m.keras"), copy.deepcopy(model):
        np.testing.assert_allclose(twin(X), model(X), 1e-6)
    model.export(str(tmp_path / "export"))
    exported = tf.saved_model.load(str(tmp_path / "export"))
    np.testing.assert_allclose(exported.serve(X), model(X), 1e-5)


def test_it_lasts_through_compile_until_it_is_disabled_and_yields_to_run_eagerly(compilations):
    model = ingot.keras.enable(keras.Sequential([keras.layers.ReLU()]))

    def compiles():
        before = len(compilations)
        np.testing.assert_array_equal(model.predict_on_batch(X), np.maximum(X, 0))
        return len(compilations) > before

    model.compile(run_eagerly=True)
    assert not compiles()
    model.compile()
    assert compiles()
    ingot.keras.disable(model).compile()
    assert not compiles()


def test_an_input_that_is_left_out_arrives_as_none():
    class Either(keras.Model):
        def call(self, inputs):
            return inputs["x"] + (1 if inputs["y"] is None else inputs["y"])

    def batches():
        yield ({"x": X, "y": None},)

    for data in {"x": X, "y": None}, batches():
        np.testing.assert_allclose(ingot.keras.enable(Either()).predict(data, verbose=0), X + 1)


def test_an_unsupported_op_gets_advice_that_suits_keras():
    in_python = keras.layers.Lambda(lambda x: tf.py_function(abs, [x], tf.float32), (4,))
    model = ingot.keras.enable(keras.Sequential([keras.Input((4,)), in_python]))
    with pytest.raises(ingot.UnsupportedError, match=r"(?s)EagerPyFunc.*ingot\.keras\.disable"):
        model.predict_on_batch(X)


def test_what_it_would_run_differently_is_refused():
    class Custom(keras.Model):
        def make_test_function(self, force=False):
            self.test_function = print

    with pytest.raises(ingot.UnsupportedError, match="its own make_test_function"):
        ingot.keras.enable(Custom())
    with pytest.raises(ingot.Error, match="expected a Keras model"):
        ingot.keras.enable(keras.layers.Dense(1))

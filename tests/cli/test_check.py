import importlib.util

import numpy as np
import pytest
import tensorflow as tf
from api.graph_texts import FLOAT, node

from ingot import hlo
from ingot.cli.comparison import compare
from ingot.hlo import Value
from ingot.tf import registry


@pytest.fixture
def wrong_tanh(monkeypatch):
    def tanh(x: Value) -> Value:
        return x

    monkeypatch.setitem(registry.kernels(), "Tanh", registry.Kernel(tanh))


@pytest.fixture
def stateful(saved):
    total = tf.Variable([1.0, 2.0])

    def step(x):
        return {"y": tf.exp(tf.tanh(total.assign_add(x), name="squash")) + 1}

    return saved(step, tf.TensorSpec([2]), total=total)


def test_a_model_agrees_whole_and_cut(ingot, digits):
    assert "agrees" in ingot("check", digits, digits / "images.npy")
    cut = "--feed", "digits/dense/Relu:0", "--fetch", "digits/dense_1/BiasAdd", "--shape", "3,32"
    assert ingot("check", digits, *cut, "--json")["agrees"]


def test_it_names_the_first_node_that_differs(ingot, stateful, wrong_tanh):
    report = ingot("check", stateful, "--json", code=1)
    assert not report["outputs"]["y"]["agrees"]
    assert report["first_difference"]["node"] == "squash"


@pytest.fixture
def rough_sine(monkeypatch):
    """One that is off by about a rounding."""

    def sin(x: Value) -> Value:
        return hlo.sin(x) * (1 + 2**-22)

    monkeypatch.setitem(registry.kernels(), "Sin", registry.Kernel(sin))


@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda x, noise: tf.tanh(x + noise), "Tanh"),
        (lambda x, noise: 2 * noise + tf.tanh(x), "Tanh"),
        (lambda x, noise: tf.tanh(x + 0 * tf.sign(noise)), "Tanh"),
        (lambda x, noise: tf.argmax(tf.tanh(x) - x * 0.9), "Tanh"),
        (lambda x, noise: x + tf.sign(noise), "Sign"),
    ],
)
def test_it_passes_over_rounding_noise_to_where_the_gap_opens(
    ingot, saved, rough_sine, wrong_tanh, function, culprit
):
    model = saved(lambda x, y: function(x, tf.sin(x) - y), *[tf.TensorSpec([3])] * 2)
    x = np.float32([0.5, 1, 2])
    np.savez("in.npz", x=x, y=tf.sin(x))
    assert ingot("check", model, "in.npz", "--json", code=1)["first_difference"]["op"] == culprit


def test_it_follows_a_gap_through_a_variable(ingot, saved, wrong_tanh):
    kept = tf.Variable([0.0, 0.0])
    model = saved(lambda x: kept.assign(tf.tanh(x + 1)) * 2, tf.TensorSpec([2]), kept=kept)
    assert ingot("check", model, "--json", code=1)["first_difference"]["op"] == "Tanh"


def test_it_names_the_node_in_a_graph_with_a_checkpoint(ingot, wrong_tanh):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.Variable([2.0, 3.0], use_resource=False)
        tf.negative(tf.tanh(v1.placeholder(tf.float32, [2]) * weight, name="squash"))
        session.run(weight.initializer)
        v1.train.Saver().save(session, "./model")
    assert "node 'squash' (Tanh)" in ingot("check", "model.meta", "--checkpoint", "model", code=1)
    for path in "model.meta", ".":
        assert ingot("run", path, "--fetch", "mul", "[1, 2]", "--json") == {"mul": [2, 6]}


def test_a_random_op_is_not_called_a_fault(ingot, saved):
    tf.random.set_seed(None)  # With a seed, both sides would draw the same numbers.
    model = saved(lambda x: x + tf.random.normal([8]), tf.TensorSpec([8]))
    assert "need not be a fault" in ingot("check", model, code=1)


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        ([np.nan, np.inf, 1.00001], [np.nan, np.inf, 1], True),
        ([1e-9, 1, 2], [0, 1, 2], True),
        ([], [], True),
        ([np.nan], [1], False),
        ([1], [np.inf], False),
        ([2e-9], [1e-9], False),
        ([-1e9, 1, 3], [-1e9, 1, 2], False),
        ([[1]], [1], False),
    ],
)
def test_what_counts_as_agreement(ours, theirs, agrees):
    assert compare(np.float32(ours), np.float32(theirs), None).agrees == agrees


def test_bench_times_all_three(ingot, digits, graph):
    for words in [digits], [graph(("y", "Exp", "x"), x="FLOAT"), "[1, 2]"]:
        times = ingot("bench", *words, "--seconds", 0, "--json")["seconds"]
        assert list(times) == ["ingot", "TensorFlow", "XLA"]
        assert all(0 < each["p50"] <= each["p90"] <= each["p99"] for each in times.values())


def test_bench_says_when_xla_refuses(ingot, saved):
    model = saved(lambda text: tf.strings.length(text), tf.TensorSpec([1], tf.string))
    assert "XLA was not timed" in ingot("bench", model, "--seconds", 0)


def test_without_tensorflow_check_refuses_and_bench_goes_on(ingot, digits, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda x: None if x == "tensorflow" else find(x)
    )
    assert "not installed" in ingot("check", digits, code=2)
    assert list(ingot("bench", digits, "--seconds", 0, "--json")["seconds"]) == ["ingot"]


@pytest.fixture
def two_layers(tmp_path):
    """A frozen graph whose layer `rough` has one huge weight in each column, on an input of 0."""
    random, lines = np.random.default_rng(0), [node("x", "Placeholder", dtype=FLOAT)]
    rough, smooth = random.normal(size=(2, 64, 64))
    rough[0] = 300
    for name, source, weights in [("rough", "x", rough), ("smooth", "rough/MatMul", smooth)]:
        numbers = " ".join(f"float_val: {x}" for x in weights.flat)
        shape = "tensor_shape { dim { size: 64 } dim { size: 64 } }"
        value = f"tensor {{ dtype: DT_FLOAT {shape} {numbers} }}"
        lines.append(node(f"{name}/kernel", "Const", dtype=FLOAT, value=value))
        lines.append(node(f"{name}/MatMul", "MatMul", source, f"{name}/kernel"))
    (tmp_path / "layers.pbtxt").write_text("\n".join(lines))
    np.save(tmp_path / "x.npy", (random.normal(size=(20, 64)) * (np.arange(64) > 0)).astype("f"))
    return "layers.pbtxt", "x.npy", "--fetch", "smooth/MatMul", "--precision", "int8"


def test_a_narrow_precision_is_compared_with_float32_layer_by_layer(ingot, two_layers):
    found = ingot("check", *two_layers, "--json", code=1)
    (loss,), layers = found["outputs"].values(), found["layers"]
    assert list(layers) == ["rough/MatMul", "smooth/MatMul"]
    assert loss["error"] == pytest.approx(layers["rough/MatMul"], rel=0.1)
    assert loss["same_top_class"] < 0.9 and 0.003 < layers["smooth/MatMul"] < 0.02

    shown = ingot("check", *two_layers, "--keep-float32", "rough")
    assert "of 1 narrow layer" in shown and "add --keep-float32 smooth/MatMul" in shown
    assert "Every output is within 10% of float32." in shown

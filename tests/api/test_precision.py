import pickle

import numpy as np
import pytest
from api.graph_texts import FLOAT, load, node, variable
from rewritten import noise

import ingot

X, *WEIGHTS = noise((9, 96), (96, 80), (80, 64))
NODES = [
    variable("first/kernel"),
    variable("second/kernel"),
    node("first/MatMul", "MatMul", "x", "first/kernel"),
    node("first/Relu", "Relu", "first/MatMul"),
    node("second/MatMul", "MatMul", "first/Relu", "second/kernel"),
    node("y", "Identity", "second/MatMul"),
]
VARIABLES = dict(zip(["first/kernel", "second/kernel"], WEIGHTS))


def network(**keywords):
    return load(*NODES, variables=VARIABLES, **keywords)


def error_of(function, x=X, weights=WEIGHTS):
    wanted = np.maximum(x @ weights[0], 0) @ weights[1]
    return np.linalg.norm(function(x)[0] - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.03), ("bfloat16", 0.006)])
def test_every_batch_size_is_served_with_the_same_answers(precision, most):
    function = network(precision=precision)
    assert most / 10 < error_of(function) < most
    (whole,) = function(X)
    for rows in (4, 7, 1):
        np.testing.assert_allclose(function(X[:rows])[0], whole[:rows], atol=most * 1e-2)


def test_new_weights_are_converted_again_and_a_pickle_keeps_the_precision():
    function = network(precision="int8")
    function(X)
    function.variables["first/kernel"] = changed = WEIGHTS[0][::-1] * 100
    assert 0.003 < error_of(function, X, [changed, WEIGHTS[1]]) < 0.03
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(X), function(X))


def test_named_layers_stay_in_float32_and_the_cache_tells_the_settings_apart(tmp_path):
    text = "\n".join([node("x", "Placeholder", dtype=FLOAT), *NODES]).encode()

    def error(**keywords):
        options = {"variables": VARIABLES, "cache_dir": tmp_path, **keywords}
        return error_of(ingot.load_graph(text, "x", "y", **options))

    both, one = error(precision="int8"), error(precision="int8", keep_float32="first")
    assert both > one > 0.003
    assert error(precision="int8", keep_float32=["*/MatMul"]) == error() < 1e-5


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precision": "int4"}, "one of float32, bfloat16, int8, not 'int4'"),
        ({"precision": np.int8}, "precision must be one of"),
        ({"precision": "int8", "keep_float32": [3]}, "takes the names of layers"),
        ({"precision": "int8", "keep_float32": "firs"}, "names 'firs', but the model has no such"),
    ],
)
def test_a_wrong_setting_is_named(keywords, message):
    with pytest.raises(ingot.Error, match=message):
        network(**keywords)


def test_a_built_model_has_a_quarter_of_the_weights(tmp_path):
    def built(model, **keywords):
        shapes = {"x": (1, 96)}
        return ingot.build(model, tmp_path / "model", shapes=shapes, cpu="native", **keywords)

    narrow = built(network(), precision="int8").weight_bytes
    assert narrow == built(network(precision="int8")).weight_bytes
    assert narrow < 0.3 * sum(x.nbytes for x in WEIGHTS)


@pytest.mark.slow
def test_jit_narrows_inference_and_refuses_training():
    import tensorflow as tf

    weights = [tf.Variable(x) for x in WEIGHTS]

    def forward(x):
        return [tf.nn.relu(x @ weights[0]) @ weights[1]]

    def train(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(forward(x)[0] ** 2)
        weights[1].assign_sub(0.1 * tape.gradient(loss, weights[1]))

    assert 0.003 < error_of(ingot.jit(forward, precision="int8", cache_dir="")) < 0.03
    with pytest.raises(ingot.Error, match="changes the weights of matmul_1"):
        ingot.jit(train, precision="int8", cache_dir="")(X)
    np.testing.assert_array_equal(weights[1], WEIGHTS[1])


@pytest.mark.slow
def test_a_fourier_transform_and_a_solver_are_not_layers():
    import tensorflow as tf

    def algorithms(a):
        return tf.signal.rfft(a), tf.linalg.solve(a, a + 1), tf.linalg.qr(a)[0]

    (a,) = noise((256, 256))
    narrow, plain = (ingot.jit(algorithms, precision=x, cache_dir="") for x in ("int8", "float32"))
    for got, wanted in zip(narrow(a), plain(a)):
        np.testing.assert_array_equal(got, wanted)

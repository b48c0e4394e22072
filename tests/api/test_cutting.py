import ast
import re

import numpy as np
import pytest
import tensorflow as tf
from exporting import Exported

import ingot


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It decodes a picture in one nested function, and looks a word up in another."""
    scale = tf.Variable(2.0, name="scale")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [10.0]), 0.0)

    @tf.function
    def decode(picture):
        return tf.cast(
            tf.io.parse_tensor(picture, tf.uint8, name="decode"), tf.float32, name="pixels"
        )

    def serve(picture, word):
        scaled = tf.multiply(decode(picture), scale, name="scaled")
        return {"total": tf.reduce_sum(scaled) + table.lookup(word, name="find")}

    specs = [tf.TensorSpec([], tf.string)] * 2
    folder = tmp_path_factory.mktemp("model")
    return Exported.from_function(serve, specs, folder, scale=scale, table=table)


def hinted(caught):
    return ast.literal_eval(re.search(r"feeds=(\[.*\])", str(caught.value))[1])


def test_the_error_for_an_unsupported_op_gives_names_that_get_past_it(model):
    with pytest.raises(ingot.UnsupportedError, match="--feed decode:0") as caught:
        model.signature(picture=b"", word="a")
    feeds = hinted(caught)
    function = model.signature.cut(feeds=feeds)
    assert [port.name for port in function.inputs] == ["word", *feeds]
    assert function("a", np.ones((2, 2, 1), np.uint8)) == {"total": 18}


def parse(text):
    return tf.ensure_shape(tf.io.parse_tensor(text, tf.float32), [])


def parse_each(texts):
    return tf.map_fn(parse, texts, fn_output_signature=tf.float32) * 2


def parse_if_any(texts):
    return tf.cond(tf.size(texts) > 0, lambda: parse(texts[0]), lambda: 0.0) * 2


@pytest.mark.parametrize("function", [parse_each, parse_if_any])
def test_the_cut_for_an_op_in_control_flow_comes_after_it(function, tmp_path):
    serve = Exported.from_function(function, [tf.TensorSpec([None], tf.string)], tmp_path).signature
    with pytest.raises(ingot.UnsupportedError) as caught:
        serve([b""])
    assert serve.cut(feeds=hinted(caught))(np.float32(3)) == {"output_0": 6}


@pytest.mark.parametrize("function", [parse_each, parse_if_any])
def test_the_cut_for_an_op_in_tensorflow_1_control_flow_comes_after_it(function):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            result = function(tf.compat.v1.placeholder(tf.string, [None], "texts")).name
    finally:
        tf.compat.v1.enable_control_flow_v2()
    data = graph.as_graph_def().SerializeToString()
    with pytest.raises(ingot.UnsupportedError) as caught:
        ingot.load_graph(data, ["texts"], [result])
    assert ingot.load_graph(data, hinted(caught), [result])(np.float32(3)) == (6,)


def test_each_output_of_an_unsupported_op_is_fed_by_its_name(tmp_path):
    def spread(x):
        pooled, rows, _ = tf.nn.fractional_max_pool(x, 1.5, seed=1, name="pool")
        return pooled - tf.cast(rows, tf.float32)

    serve = Exported.from_function(spread, [tf.TensorSpec(None)], tmp_path).signature
    with pytest.raises(ingot.UnsupportedError) as caught:
        serve(0)
    assert (feeds := hinted(caught)) == ["pool/output:0", "pool/row_pooling_sequence:0"]
    assert serve.cut(feeds=feeds)(np.float32(5), np.int64(2)) == {"output_0": 3}


def test_an_inner_tensor_is_fetched_from_the_same_variables(model):
    function = model.signature.cut(feeds=["pixels:0"], fetches=["scaled:0"])
    assert function([1.0])["scaled:0"] == 2
    model.model.variables["scale"] = 3
    assert function([1.0])["scaled:0"] == 3
    model.model.variables["scale"] = 2


def test_feeding_past_a_stateful_op_drops_its_input(model):
    function = model.signature.cut(feeds=["scaled", "find/LookupTableFindV2"])
    assert function([[[1.0, 2.0]]], 4.0) == {"total": 7}


def test_a_wrong_name_gets_a_suggestion(model):
    with pytest.raises(ingot.Error, match="did you mean 'scaled'"):
        model.signature.cut(fetches=["scaledd"])


def test_a_model_with_no_signatures_exposes_its_saved_functions(tmp_path):
    root, inner = tf.Module(), tf.Module()
    root.inner, inner.weight, offset = inner, tf.Variable(3.0), tf.constant([1.0, 2.0])
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0)
    inner.scale = tf.function(lambda x: {"y": x * inner.weight + offset})
    inner.scale.get_concrete_function(tf.TensorSpec([None]))
    root.find = tf.function(lambda word: root.table.lookup(word))
    for shape in ([], [2]):
        root.find.get_concrete_function(tf.TensorSpec(shape, tf.string))
    tf.saved_model.save(root, str(tmp_path), signatures={})

    functions = ingot.load(tmp_path).signatures
    assert sorted(functions) == ["find.trace_0", "find.trace_1", "inner.scale"]
    assert functions["inner.scale"](x=[1, 2])["y"].tolist() == [4, 8]
    assert functions["find.trace_1"](word=["b", "a"])["output_0"].tolist() == [0, 7]

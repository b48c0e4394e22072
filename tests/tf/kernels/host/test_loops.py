import sys

import numpy as np
import pytest
import tensorflow as tf
from exporting import Exported, strings
from oracle import Pair, assert_same

import ingot
from ingot import hlo
from ingot.api.programs import to_program
from ingot.tf.graph.translator import Translator

S, v1 = tf.strings, tf.compat.v1
TEXTS = tf.TensorSpec([None], tf.string)
BATCHES = [strings(["a bb", "", "c d e f g"]), strings(["é"]), strings([])]


def ids(text):
    found = S.to_hash_bucket_fast(S.split(text), 50)[:3]
    return tf.ensure_shape(tf.pad(found, [(0, 3 - tf.shape(found)[0])]), [3])


def gathering(texts):
    def step(at, words, lengths):
        pieces = S.split(texts[at])
        return at + 1, words.write(at, pieces), lengths.write(at, S.length(texts[at]))

    words = tf.TensorArray(tf.string, 0, True, element_shape=[None], infer_shape=False)
    lengths = tf.TensorArray(tf.int32, tf.size(texts), element_shape=[])
    _, words, lengths = tf.while_loop(lambda at, *_: at < tf.size(texts), step, (0, words, lengths))
    return words.concat(), words.size(), lengths.stack()


def without_a_loop(texts):
    array = tf.TensorArray(tf.string, 0, True, element_shape=[]).unstack(texts)
    array = array.write(array.size(), "last")
    fresh = tf.TensorArray(tf.string, 3, element_shape=[]).write(1, S.reduce_join(texts))
    return array.stack(), array.read(0), array.gather([0, 0]), fresh.stack()


LOOPS = {
    "strings to numbers": lambda x: tf.map_fn(ids, x, fn_output_signature=tf.int64),
    "numbers to strings": lambda x: tf.map_fn(
        S.as_string, S.length(x), fn_output_signature=x.dtype
    ),
    "a branch in the body": lambda x: tf.map_fn(
        lambda text: tf.cond(S.length(text) > 2, lambda: S.upper(text), lambda: text + "!"), x
    ),
    "nested": lambda x: tf.map_fn(lambda t: S.reduce_join(tf.map_fn(S.upper, S.split(t))), x),
    "gathering": gathering,
    "without a loop": without_a_loop,
}


@pytest.mark.slow
@pytest.mark.parametrize("function", LOOPS.values(), ids=LOOPS)
def test_lists_and_loops_hold_strings(function):
    pair = Pair(function, TEXTS)
    for batch in BATCHES:
        pair.assert_matches(batch)


def test_a_body_is_translated_once_and_sees_the_models_state(tmp_path, monkeypatch):
    scale = tf.Variable(2, name="scale")
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 1)

    def serve(texts):
        return tf.map_fn(lambda x: table.lookup(x) * scale, texts, fn_output_signature=tf.int32)

    model = Exported.from_function(serve, [TEXTS], tmp_path, scale=scale, table=table)
    applied, apply = [], Translator.apply
    monkeypatch.setattr(Translator, "apply", lambda *xs: applied.append(xs[1].op) or apply(*xs))
    model.assert_matches(strings(["a", "b"] * 100))
    assert 0 < applied.count("LookupTableFindV2") < 5
    model.model.variables["scale"] = 3
    assert model.signature(["a", "b"])["output_0"].tolist() == [21, 3]


@pytest.mark.slow
def test_a_call_may_write_variables_around_a_loop_that_reads_them():
    calls, scale = tf.Variable(0.0), tf.Variable(2.0)

    def run(texts):
        calls.assign_add(1.0)
        numbers = tf.map_fn(lambda text: S.to_number(text) * scale, texts, tf.float32)
        scale.assign_add(tf.reduce_sum(numbers))
        return tf.map_fn(lambda text: S.to_number(text) * scale, texts, tf.float32)

    pair = Pair(run, TEXTS)
    for _ in range(3):
        pair.assert_matches(strings(["1", "0.5"]))


def test_a_body_that_writes_a_variable_is_undone_by_a_failure():
    total = tf.Variable(0.0)
    pair = Pair(
        lambda x: tf.map_fn(lambda t: total.assign_add(S.to_number(t)), x, tf.float32), TEXTS
    )
    pair.assert_matches(strings(["1", "2"]))
    with pytest.raises(ingot.Error, match="not a number"):
        pair.compiled(["4", "five"])
    assert list(pair.compiled.variables.values()) == [3]


@pytest.mark.slow
def test_tensorflow_1_maps_over_strings():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            texts = v1.placeholder(tf.string, [None], "texts")
            results = tf.map_fn(lambda x: (ids(x), S.upper(x)), texts, (tf.int64, tf.string))
    finally:
        v1.enable_control_flow_v2()
    data = graph.as_graph_def().SerializeToString()
    function = ingot.load_graph(data, ["texts"], [result.name for result in results])
    with v1.Session(graph=graph) as session:
        for batch in BATCHES:
            for actual, expected in zip(function(batch), session.run(results, {texts: batch})):
                assert_same(actual, expected)


def test_printing_keeps_its_order_in_loops_and_branches(capsys):
    def count(x):
        def step(at):
            tf.cond(at % 2 == 0, lambda: tf.print("even", at, output_stream=sys.stdout), tf.no_op)
            return (at + 1,)

        tf.print("start", x, end="|", output_stream=sys.stdout)
        return tf.while_loop(lambda at: at < tf.size(x), step, (0,))

    compiled = Pair(count, tf.TensorSpec([None])).compiled
    for _ in range(2):
        assert compiled(np.float32([1.5, 2, 3])) == (3,)
        assert capsys.readouterr().out == "start [1.5 2 3]|even 0\neven 2\n"


def test_one_program_leaves_printing_out():
    compiled = Pair(lambda x: (tf.print(x), x + 1), tf.TensorSpec([])).compiled
    whole = to_program(compiled, [hlo.ArrayType(hlo.f32)])
    assert list(hlo.interpret(whole.program.computation, np.float32(2))) == [3]


def test_a_model_may_not_print_to_a_file(tmp_path):
    pair = Pair(lambda x: (tf.print(x, output_stream=f"file://{tmp_path}/log"), x), TEXTS)
    with pytest.raises(ingot.UnsupportedError, match="not to file://"):
        pair.compiled(["a"])
    assert not list(tmp_path.iterdir())


def test_the_first_print_op_passes_its_input_on(capsys):
    pair = Pair(lambda x: v1.Print(x, [x, "a"], "x: ", first_n=1), tf.TensorSpec([4]))
    for _ in range(2):
        assert pair.compiled([1, 2, 3, 4])[0].tolist() == [1, 2, 3, 4]
    assert capsys.readouterr().err.count("x: [1 2 3...][a]\n") == 1

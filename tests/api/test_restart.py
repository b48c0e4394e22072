import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ingot
from ingot.tf.formats import schema

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
IMAGES = np.load(DIGITS / "images.npy")

SECOND_PROCESS = """
import sys, numpy as np, ingot
serve = ingot.load(sys.argv[1], cache_dir=sys.argv[2]).signatures["serving_default"]
result = serve(np.load(sys.argv[1] + "/images.npy"))["probabilities"]
unwanted = {"ingot.hlo", "google.protobuf", "llvmlite.binding"}
print(result.tobytes().hex(), *sorted(unwanted & set(sys.modules)))
"""


def predict(model):
    return model.signatures["serving_default"](IMAGES)["probabilities"]


def matrix_name(model):
    return next(name for name, value in model.variables.items() if value.ndim == 2)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that has the example, and the example's predictions."""
    folder = tmp_path_factory.mktemp("cache")
    return folder, predict(ingot.load(DIGITS, cache_dir=folder))


def test_a_second_process_needs_neither_the_readers_nor_the_compiler(filled):
    folder, expected = filled
    command = [sys.executable, "-c", SECOND_PROCESS, DIGITS, folder]
    assert subprocess.check_output(command, text=True).split() == [expected.tobytes().hex()]


def test_stored_weights_are_neither_used_nor_replaced_after_an_assignment(filled, compilations):
    folder, expected = filled
    for is_called_first in False, True:
        model = ingot.load(DIGITS, cache_dir=folder)
        if is_called_first:
            predict(model)
        model.variables[matrix_name(model)] *= 0
        assert np.ptp(predict(model), axis=0).max() == 0
    np.testing.assert_array_equal(predict(ingot.load(DIGITS, cache_dir=folder)), expected)
    assert compilations == []


def test_other_options_get_other_code(filled, compilations):
    predict(ingot.load(DIGITS, cache_dir=filled[0], cpu="generic", threads=5))
    assert len(compilations) == 1


def test_damage_to_any_entry_costs_only_time(filled, tmp_path):
    folder, expected = filled
    for number, entry in enumerate(folder.glob("*/*")):
        copy = shutil.copytree(folder, tmp_path / str(number))
        (copy / entry.relative_to(folder)).write_bytes(entry.read_bytes()[:-100])
        np.testing.assert_array_equal(predict(ingot.load(DIGITS, cache_dir=copy)), expected)


def test_a_loaded_model_outlives_its_files(filled, tmp_path):
    saved = shutil.copytree(DIGITS, tmp_path / "model")
    models = [ingot.load(saved, cache_dir=tmp_path / "cache") for _ in range(2)]
    for file in saved.rglob("*"):
        if file.is_file():
            file.write_bytes(b"overwritten")
    for model in models:
        np.testing.assert_array_equal(predict(model), filled[1])


def test_damaged_weights_are_noticed_even_if_the_model_is_cached(tmp_path):
    saved = shutil.copytree(DIGITS, tmp_path / "model")
    ingot.load(saved, cache_dir=tmp_path / "cache")
    (data,) = saved.glob("variables/*.data-*")
    data.write_bytes(data.read_bytes()[::-1])
    with pytest.raises(ingot.Error):
        ingot.load(saved, cache_dir=tmp_path / "cache")


def test_a_frozen_graph_is_known_by_its_contents(tmp_path, compilations):
    def run(op):
        (tmp_path / "graph.pbtxt").write_text(
            'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
            f'node {{ name: "y" op: "{op}" input: "x" }}'
        )
        return ingot.load_graph(tmp_path / "graph.pbtxt", ["x"], ["y"], cache_dir=tmp_path)(3)[0]

    assert [run("Neg"), run("Abs"), run("Neg")] == [-3, 3, -3]
    assert len(compilations) == 2


@pytest.mark.slow
def test_a_model_retrained_to_the_same_path_gives_new_results(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.kernel = tf.Variable(np.ones((4, 4), np.float32))
    module.serve = tf.function(lambda x: x @ module.kernel, [tf.TensorSpec([1, 4])])
    for scale in 1, 2:
        module.kernel.assign(np.full((4, 4), scale, np.float32))
        tf.saved_model.save(module, tmp_path / "model", signatures=module.serve)
        for file in (tmp_path / "model").rglob("*"):
            os.utime(file, (0, 0))
        serve = ingot.load(tmp_path / "model", cache_dir=tmp_path).signatures["serving_default"]
        assert serve(np.ones((1, 4)))["output_0"][0, 0] == 4 * scale


def test_an_edited_vocabulary_is_seen_wherever_in_the_model_it_is(tmp_path):
    import tensorflow as tf

    v1, path = tf.compat.v1, tmp_path / "model" / "words.txt"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [None])
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="t")
        fill = tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=table, filename=str(path), key_index=-2, value_index=-1
        )
        y = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=np.int64(-1))
        v1.saved_model.simple_save(session, str(path.parent), {"x": x}, {"y": y}, fill)
    for words in ["cat", "dog"], ["dog", "cat"], ["dog", "cat"]:
        path.write_text("\n".join(words))
        serve = ingot.load(path.parent, cache_dir=tmp_path).signatures["serving_default"]
        assert serve(words)["y"].tolist() == [0, 1]


def traced(function, *specs):
    """The arguments for `load_graph`."""
    import tensorflow as tf

    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    names = ([tensor.name for tensor in side] for side in (concrete.inputs, concrete.outputs))
    return concrete.graph.as_graph_def().SerializeToString(), *names


def forbid_translation(monkeypatch):
    monkeypatch.setattr("ingot.tf.graph.translation.translate", None)
    monkeypatch.setattr("ingot.runtime.executable.image_of", None)


def kinds_of_function():
    import tensorflow as tf

    numbers, texts = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.string)
    counts = [np.arange(size, dtype=np.int32) for size in (4, 6, 10)]
    lines = [["a b c"] * size + ["de f"] for size in (1, 3, 4)]

    def on_the_host(x):
        def step(at, text):
            return at + 1, text + x[at]

        return tf.while_loop(lambda at, _: at < tf.size(x), step, (0, tf.constant("")))[1]

    return {
        "general": (lambda x: x * 2, numbers, counts),
        "stages": (lambda x: tf.fill([tf.reduce_sum(x * x)], 1) + tf.size(x), numbers, counts),
        "observed": (lambda x: tf.reduce_sum(tf.stack([x, x]), x[-1] % 3 % 2), numbers, counts),
        "strings": (lambda x: tf.strings.length(tf.strings.split(x).values) * 2, texts, lines),
        "host loop": (on_the_host, texts, lines),
        "seeded": (lambda x: x + tf.random.uniform([], 0, 999, tf.int32, 1), numbers, counts),
    }


@pytest.mark.parametrize(
    "kind", ["general", "stages", "observed", "strings", "host loop", "seeded"]
)
def test_every_kind_of_function_restarts_without_translating(kind, tmp_path, monkeypatch):
    function, spec, calls = kinds_of_function()[kind]
    graph = traced(function, spec)
    first = ingot.load_graph(*graph, cache_dir=tmp_path)
    expected = [first(x)[0].tolist() for x in calls]
    forbid_translation(monkeypatch)
    second = ingot.load_graph(*graph, cache_dir=tmp_path)
    assert [second(x)[0].tolist() for x in calls] == expected


def test_a_stored_plan_goes_on_to_paths_that_it_lacks(tmp_path):
    import tensorflow as tf

    graph = traced(
        lambda x: tf.reduce_sum(tf.stack([x, x]), x[0] * x[0]), tf.TensorSpec([2], "int32")
    )
    assert ingot.load_graph(*graph, cache_dir=tmp_path)([0, 5])[0].tolist() == [0, 10]
    assert ingot.load_graph(*graph, cache_dir=tmp_path)([1, 5])[0].tolist() == [6, 6]


def test_a_restart_draws_other_numbers_where_there_is_no_seed(tmp_path, monkeypatch):
    import tensorflow as tf

    graph = traced(lambda x: x + tf.random.uniform([4]), tf.TensorSpec([]))
    first = ingot.load_graph(*graph, cache_dir=tmp_path)(0)[0]
    forbid_translation(monkeypatch)
    assert (ingot.load_graph(*graph, cache_dir=tmp_path)(0)[0] != first).all()


def test_a_step_that_counts_its_runs_starts_from_zero(tmp_path, capsys):
    import tensorflow as tf

    graph = traced(lambda x: tf.raw_ops.Print(input=x, data=[x], first_n=1), tf.TensorSpec([]))
    for _ in range(2):
        ingot.load_graph(*graph, cache_dir=tmp_path)(7)
        assert capsys.readouterr().err == "[7]\n"


def test_given_variables_are_known_by_their_values(tmp_path, monkeypatch):
    graph = (
        b'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
        b'node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } } }'
        b'node { name: "y" op: "Mul" input: "x" input: "v" }'
    )

    def run(value):
        return ingot.load_graph(graph, ["x"], ["y"], variables={"v": value}, cache_dir=tmp_path)(3)

    assert [run(2), run(5)] == [(6,), (15,)]
    forbid_translation(monkeypatch)
    assert run(2) == (6,)


def test_more_shapes_store_and_map_no_more_weights(tmp_path):
    matrix = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    graph = schema.GraphDef()
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = 1
    constant = graph.node.add(name="matrix", op="Const").attr["value"].tensor
    constant.MergeFrom(type(constant)(dtype=1, tensor_shape={"dim": [{"size": 512}] * 2}))
    constant.tensor_content = matrix.tobytes()
    graph.node.add(name="y", op="MatMul", input=["x", "matrix"])

    def serve(*sizes):
        function = ingot.load_graph(graph.SerializeToString(), ["x"], ["y"], cache_dir=tmp_path)
        for rows in sizes:
            function.compile_for((rows, 512))
            np.testing.assert_array_equal(function(np.eye(rows, 512))[0], matrix[:rows])
        weights = [x.weights.arrays for x in function.session.store.executables]
        mapped = {x.ctypes.data for arrays in weights for x in arrays if x.nbytes >= matrix.nbytes}
        return sum(path.stat().st_size for path in tmp_path.glob("*/*")), len(mapped)

    size, _ = serve(96)
    assert serve(96, 192, 384)[0] < size + matrix.nbytes
    assert serve(96, 192, 384)[1] == 1
    assert serve(96, 288)[1] == 1  # One is read back, and the other compiled.


def test_a_checkpoint_whose_prefix_is_a_folder_is_known_by_its_contents(tmp_path):
    import tensorflow as tf

    graph = (
        b'node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_FLOAT } }'
        b' attr { key: "shape" value { shape {} } } }'
    )
    prefix = f"{tmp_path}/weights/"
    for value in 2.0, 5.0:
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["v"], shape_and_slices=[""], tensors=[value])
        assert ingot.load_graph(graph, [], ["v"], checkpoint=prefix, cache_dir=tmp_path)() == (
            value,
        )

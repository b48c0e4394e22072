import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def subtract(graph):
    return graph(("y", "Sub", "a", "b"), a="FLOAT", b="FLOAT")


def test_the_example_prints_its_predictions(ingot, digits):
    assert "[0 1 2 3 4 5 6 7 8 9]" in ingot("run", digits, digits / "images.npy")


def test_results_are_written_in_each_format(ingot, digits, subtract):
    ingot("run", digits, f"images={digits}/images.npy", "-o", "out.npz")
    assert np.load("out.npz")["digit"].tolist() == list(range(10))
    ingot("run", subtract, "a=[3, 4]", "b=1", "-o", "out.npy")
    assert np.load("out.npy").tolist() == [2, 3]
    ingot("run", subtract, "a=0.1", "b=0", "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"y:0": 0.1}


@pytest.mark.parametrize(
    "data",
    [
        b'{"a": [5, 7], "b": [1, 2]}',
        b'\xef\xbb\xbf{\r\n"b:0": [1, 2],\r\n"a:0": [5e0, 7.0]\r\n}\r\n',
        '{"a": [5, 7], "b": [1, 2]}'.encode("utf-16"),
        b'{"inputs": {"a": [5, 7], "b": [1, 2]}}',
        b'{"instances": [{"a": 5, "b": 1}, {"b": 2, "a": 7}]}',
    ],
)
def test_json_is_read_as_people_save_it(ingot, subtract, data):
    Path("in.json").write_bytes(data)
    assert ingot("run", subtract, "in.json", "--json") == {"y:0": [4, 5]}
    assert ingot("run", subtract, "-", "--json", input=data) == {"y:0": [4, 5]}


def test_a_request_chooses_its_signature(ingot):
    digits = Path(__file__).parents[2] / "examples" / "digits"
    rows = np.load(digits / "images.npy")[7:8].tolist()

    def request(name):
        return json.dumps({"signature_name": name, "instances": rows})

    assert ingot("run", digits, "-", "--json", input=request("serving_default"))["digit"] == [7]
    assert "there is no signature 'other'" in ingot("run", digits, request("other"), code=2)
    assert "more than one" in ingot("run", digits, request("a"), "--signature=b", code=2)


def test_arrays_are_matched_by_name(ingot, subtract):
    np.savez("both.npz", b=[1.0], a=[5.0])
    np.save("day=1.npy", [2.0])
    assert ingot("run", subtract, "both.npz", "--json") == {"y:0": [4]}
    assert ingot("run", subtract, "a=9", "b=day=1.npy", "--json") == {"y:0": [7]}


def test_json_holds_what_is_not_a_number_and_what_is_not_text(ingot, graph):
    divide = graph(("y", "RealDiv", "a", "b"), a="FLOAT", b="FLOAT")
    assert ingot("run", divide, "a=[0, -1]", "b=0", "--json") == {"y:0": ["NaN", "-Infinity"]}
    strings = ["é", {"b64": "/wA="}]
    same = graph(("y", "Identity", "text"), text="STRING")
    assert ingot("run", same, json.dumps(strings), "--json") == {"y:0": strings}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a=1"], "no value is given for 'b:0'"),
        (["a=1", "c=2"], "there is no input 'c'"),
        (["a=1", "a=2"], "given twice"),
        (["[1]"], "say which input"),
        (["a=lost.npy"], "lost.npy: No such file"),
        (["a=[1,"], "not valid JSON"),
        (['{"a": 1, "a": 2}'], "appears twice"),
        (["a=[[1], [2, 3]]"], "cannot be made an array"),
        (["a=[1, null]"], "must hold float32"),
        (["a=cut.npy"], "cannot be read as NumPy arrays"),
        (["a=objects.npy"], "pickled objects are never loaded"),
        (["a=[1, 2]", "b=[1, 2, 3]"], "node 'y'"),
        (["a=1", "b=1", "-o", "out.txt"], "must end in .npy"),
        (["a=1", "b=1", "-o", "lost/out.npy"], "no folder lost"),
        (["--fetch", "z"], "no node named 'z'"),
        (["--threads", "0"], "threads must be"),
        (["--signature", "main"], "not a SavedModel"),
    ],
)
def test_a_mistake_gets_a_message(ingot, subtract, words, message):
    np.save("objects.npy", np.array([{}]))
    np.save("cut.npy", np.zeros(100))
    os.truncate("cut.npy", 200)
    assert message in ingot("run", subtract, *words, code=2)


def test_a_failed_write_leaves_the_old_file(ingot, graph):
    Path("out.npy").write_text("old")
    same = graph(("y", "Identity", "text"), text="STRING")
    assert "use .json" in ingot("run", same, r'["a\u0000"]', "-o", "out.npy", code=2)
    assert sorted(os.listdir()) == ["graph.pbtxt", "out.npy"]
    assert Path("out.npy").read_text() == "old"


def test_the_hint_for_an_unsupported_op_works_as_printed(ingot, saved):
    import tensorflow as tf

    def brightness(jpeg, gain):
        pixels = tf.py_function(tf.io.decode_jpeg, [jpeg], tf.uint8)
        return {"mean": tf.reduce_mean(tf.cast(pixels, tf.float32)) * gain}

    model = saved(brightness, tf.TensorSpec([], tf.string), tf.TensorSpec([]))
    hint = re.search("--feed .*", ingot("run", model, 'jpeg=""', "gain=2", code=3))[0]
    _, tensor = shlex.split(hint)
    inputs = f"{tensor}=[[[1], [5]]]", "gain=2", "--json"
    assert ingot("run", model, "--feed", tensor, *inputs) == {"mean": 6}
    assert ingot("run", model, "--feed", tensor, "--fetch", "Mean", *inputs[::2]) == {"Mean": 3}


def test_the_hint_leads_past_a_whole_loop(ingot, saved):
    import tensorflow as tf

    def doubled(files):
        def parse(file):
            return tf.io.parse_tensor(file, tf.float32)

        return {"y": tf.map_fn(parse, files, fn_output_signature=tf.float32) * 2}

    model = saved(doubled, tf.TensorSpec([None], tf.string))
    _, tensor = shlex.split(re.search("--feed .*", ingot("run", model, '[""]', code=3))[0])
    assert ingot("run", model, "--feed", tensor, "[1, 2]", "--json") == {"y": [2, 4]}


def test_a_graph_is_cut_inside_its_functions(ingot):
    import tensorflow as tf

    @tf.function
    def inner(jpeg):
        return tf.cast(tf.py_function(tf.io.decode_jpeg, [jpeg], tf.uint8, "decode"), tf.float32)

    outer = tf.function(lambda jpeg: inner(jpeg) + 1)
    graph = outer.get_concrete_function(tf.TensorSpec([], tf.string)).graph
    Path("graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert "--feed decode:0" in ingot("run", "graph.pb", '""', code=3)
    assert ingot("run", "graph.pb", "--feed", "decode:0", "[3]", "--json") == {"Identity:0": [4]}


def test_kernels_of_ones_own_are_used(ingot, custom_op):
    words = "run", custom_op / "graph.pbtxt", "x=[3, 4, 0, 12]"
    assert "RmsNorm" in ingot(*words, code=3)
    (result,) = ingot(*words, "--kernels", custom_op / "kernels.py", "--json").values()
    np.testing.assert_allclose(result, (np.array([3, 4, 0, 12]) - 3.5) / 6.5, rtol=1e-4)


def test_a_name_cannot_command_the_terminal(ingot, graph):
    path = graph(("[red]y", "Neg", "x"), x="FLOAT")
    path.write_text(path.read_text().replace("[red]", r"\033]0;[red]"))
    for printed in ingot("run", path, "1"), ingot("inspect", path):
        assert r"\x1b]0;[red]y:0" in printed and "\x1b" not in printed


def test_progress_goes_to_a_terminal_and_not_into_the_results(digits):
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "ingot", "run", digits, digits / "images.npy", "--json"]
    environment = os.environ | {"INGOT_CACHE_DIR": "", "TERM": "xterm"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", 0) as terminal:  # Linux ends a terminal so.
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.load(process.stdout)["digit"] == list(range(10))
    assert b"Loading" in shown


def test_help_imports_neither_numpy_nor_the_compiler():
    words = [sys.executable, "-X", "importtime", "-m", "ingot", "--help"]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert not re.findall(r"\| +(numpy|rich|llvmlite)$", imported, re.MULTILINE)

import gzip
import io
import os
import tarfile

import pytest

from ingot.errors import Error
from ingot.tf.formats import schema
from ingot.tf.formats.graph_def import read_config, read_meta_graph

TEXT = """# A comment
node {
  name: "x" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  experimental_type { type_id: TFT_PRODUCT args { type_id: TFT_TENSOR } }
}
versions { producer: 27 bad_consumers: [1, 2] }
"""


def tar():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("saved_model.pb"))
    return data.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        f"graph_def {{\n{TEXT}}}",
    ],
    ids=["plain", "byte-order mark", "CRLF", "CR", "MetaGraph"],
)
def test_text_reads_however_it_was_saved(text):
    (node,) = read_meta_graph(text.encode()).graph_def.node
    assert (node.name, node.op, node.attr["dtype"].type) == ("x", "Placeholder", 1)


def test_a_binary_graph_made_of_printable_bytes_is_not_taken_for_text():
    graph = schema.GraphDef(node=[{"name": "n" * 32, "op": "Placeholder"}])
    assert read_meta_graph(graph.SerializeToString()).graph_def == graph


def test_a_binary_meta_graph_is_told_from_a_graph(version_one):
    bare = read_meta_graph(version_one / "no_saver.pb")
    described = read_meta_graph(version_one / "no_saver.meta")
    assert [n.name for n in bare.graph_def.node] == [n.name for n in described.graph_def.node]
    assert "variables" in described.collection_def


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.keras", b"PK\x03\x04", "Keras model.*ingot.load"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras HDF5.*ingot.load"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.onnx", b"\x08\x07", "ONNX"),
        ("m.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.zip", b"PK\x03\x04", "zip archive; unpack"),
        ("m.tgz", gzip.compress(b""), "archive; unpack"),
        ("m.tar", tar(), "tar archive; unpack"),
        ("m.pbtxt", TEXT.encode("utf-16"), "save it as UTF-8"),
        ("m.pb", b"", "holds no nodes"),
        ("m.pbtxt", b"node { name: }", "1:14"),
        ("m.pbtxt", b"node {" + b"a {" * 5000, "too deeply"),
        ("m.pb", b"\n\x7f\n\x01x", "damaged or cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Error, match=message):
        read_meta_graph(tmp_path / name)


def test_a_saved_model_is_sent_to_load(digits):
    for path in (digits, digits / "saved_model.pb"):
        with pytest.raises(Error, match=r"use ingot\.load "):
            read_meta_graph(path)


def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "graph.pb")
    with pytest.raises(Error, match="not a file"):
        read_meta_graph(tmp_path / "graph.pb")


def test_a_misspelt_field_in_a_config_is_an_error():
    assert read_config(b'fetch { id { node_name: "y" } }').fetch[0].id.node_name == "y"
    with pytest.raises(Error, match="output_idx"):
        read_config(b'fetch { id { node_name: "y" output_idx: 1 } }')

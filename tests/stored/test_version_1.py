"""What version 0.1.0 stored must open in every later one. Never write these files again."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ingot

FOLDER = Path(__file__).with_name("version_1")


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_a_model_keeps_its_variables_tables_and_random_stream():
    model = unpickled("model")
    assert set(model.signatures) == {"draw", "look_up", "project"}
    np.testing.assert_equal(dict(model.variables), {"kernel": [[10, 20], [30, 40]], "calls": 2})
    results = model.signatures["project"](x=[[1, 2]], bias=1)
    np.testing.assert_equal(results, {"y": [[71, 101]], "calls": 3})
    assert model.variables["calls"] == 3
    assert model.signatures["look_up"](words=["dog", "eel"])["ids"].tolist() == [7, -1]
    assert model.signatures["draw"]()["y"].tolist() == [567, 859, 34]  # Its second draw.


def test_a_signature_keeps_its_variables():
    project = unpickled("signature")
    np.testing.assert_equal(project(x=[[1, 2]], bias=1), {"y": [[71, 101]], "calls": 3})
    project.variables["kernel"] = np.eye(2)
    np.testing.assert_equal(project.clone()(x=[[1, 2]], bias=1), {"y": [[2, 3]], "calls": 4})


def test_a_graph_keeps_its_variables():
    accumulate = unpickled("graph")
    assert accumulate([100, 200])[0].tolist() == [111, 222]
    assert accumulate.variables["total"].tolist() == [111, 222]


@pytest.mark.parametrize(
    "load",
    [
        lambda: unpickled("compiled"),
        lambda: ingot.load_hlo((FOLDER / "computation.hlo").read_text(), cache_dir=""),
    ],
    ids=["pickle", "text"],
)
def test_a_computation_keeps_its_loop_check_and_constants(load):
    function = load()
    np.testing.assert_equal(function(27, [2, 4]), (111, [4, -3], 4))
    with pytest.raises(ingot.Error, match="the start is -3, but must be positive"):
        function(-3, [2, 4])

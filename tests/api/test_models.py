"""`load`, on SavedModels that TensorFlow writes."""

import pickle

import numpy as np
import pytest
import tensorflow as tf
from programs import floats, v1_graph

import ingot
from ingot import hlo
from ingot.api.programs import to_program


class Accumulator(tf.Module):
    def __init__(self):
        self.scale, self.total = (
            tf.Variable(2.0, name="scale"),
            tf.Variable([0.0, 0.0], name="total"),
        )

    @tf.function(input_signature=[tf.TensorSpec([None, 2], name="x")])
    def add(self, x):
        return {"total": self.total.assign_add(tf.reduce_sum(x, 0) * self.scale)}

    @tf.function(input_signature=[])
    def get(self):
        return {"total": self.total + 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, module = tmp_path_factory.mktemp("accumulator"), Accumulator()
    tf.saved_model.save(module, str(path), {"add": module.add, "get": module.get})
    return path


def test_signatures_share_variables_that_users_can_assign(folder):
    model = ingot.load(folder)
    assert model.signatures["add"](x=[[1, 2], [3, 4]])["total"].tolist() == [8, 12]
    model.variables["scale"] = -1
    model.signatures["add"](x=[[1, 2]])
    assert (
        model.signatures["get"]()["total"].tolist() == model.variables["total"].tolist() == [7, 10]
    )


def test_an_unknown_name_is_an_error_that_lists_the_known_ones(folder):
    model = ingot.load(folder)
    with pytest.raises(ingot.Error, match="no signature 'serving_default'; there are 'add', 'get'"):
        model.signatures["serving_default"]
    with pytest.raises(ingot.Error, match="no variable 'bias'; there are 'scale', 'total'"):
        model.variables["bias"]
    assert "bias" not in model.variables


def test_a_whole_program_marks_what_it_reads_as_weights_and_names_its_ops(folder):
    whole = to_program(ingot.load(folder).signatures["add"], [hlo.ArrayType(hlo.f32, (3, 2))])
    program, x = whole.program, floats(3, 2)
    assert (list(whole.variables), program.weights, program.updates) == (
        ["scale", "total"],
        {1},
        (2,),
    )
    result, update = hlo.interpret(program.computation, x, *whole.variables.values())
    np.testing.assert_allclose([result, update], [x.sum(0) * 2] * 2, rtol=1e-6)
    assert [op.origin for op in program.computation.ops if op.name == "multiply"] == ["mul"]


def test_the_init_op_runs_after_the_checkpoint_is_restored(tmp_path):
    v1 = tf.compat.v1
    with v1_graph(), v1.Session() as session:
        saved, x = v1.Variable(3.0, use_resource=False), v1.placeholder(tf.float32, [])
        local = v1.Variable(0.0, collections=[], use_resource=False)
        session.run(saved.initializer)
        init = tf.group(v1.assign(local, saved * 2))
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": x * local}, init)
    assert ingot.load(tmp_path / "m").signatures["serving_default"](x=5) == {"y": 30}


def test_positions_are_the_functions_own_or_else_refused(tmp_path):
    price, cost = tf.TensorSpec([], name="price"), tf.TensorSpec([], name="cost")
    root = tf.Module()
    root.plain = tf.function(lambda price, cost: price - cost, [price, cost], autograph=False)
    root.keyed = tf.function(
        lambda x: x["price"] - x["cost"], [{"price": price, "cost": cost}], autograph=False
    )
    tf.saved_model.save(root, str(tmp_path / "a"), {"plain": root.plain, "keyed": root.keyed})
    tf.saved_model.save(root, str(tmp_path / "b"), {})
    for name in "ab":
        model = pickle.loads(pickle.dumps(ingot.load(tmp_path / name, cache_dir=""))).clone()
        plain, keyed = model.signatures["plain"], model.signatures["keyed"]
        assert [port.name for port in plain.inputs] == ["price", "cost"]
        ten, three = np.array(10, np.float32), np.array(3, np.float32)
        for _ in range(2):  # The second time there is code, and the native wrapper binds them.
            assert plain(ten, three) == keyed(price=ten, cost=three) == {"output_0": 7}
            with pytest.raises(ingot.Error, match="give each input by name"):
                keyed(ten, three)

    plain = ingot.load(tmp_path / "a", cache_dir="").signatures["plain"]
    header = ingot.build(plain, tmp_path / "margin", cpu="native").header.read_text()
    assert header.index("cost") < header.index("price")

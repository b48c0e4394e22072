import pickle
from pathlib import Path

import numpy as np
import pytest
from api.graph_texts import FLOAT, INT, load, node, variable
from forking import in_child

import ingot
from ingot import hlo

DIGITS = Path(__file__).parents[2] / "examples" / "digits"
ROW = np.ones((1, 100), np.float32)


@pytest.fixture
def stream():
    """Adds `x @ kernel` to a running total, and returns that."""
    return load(
        variable("kernel"),
        variable("total"),
        node("product", "MatMul", "x", "kernel"),
        node("y", "AssignAdd", "total", "product"),
        variables={"kernel": np.eye(100), "total": 0 * ROW},
    )


def step(function):
    return function(ROW)[0][0, 0]


@pytest.mark.parametrize("calls_before", [0, 2])
def test_a_clone_has_its_own_state_over_shared_code_and_weights(stream, compilations, calls_before):
    for _ in range(calls_before):
        step(stream)
    clone = stream.clone()
    second = clone.clone()
    steps = [step(function) - calls_before for function in (stream, stream, clone, second, clone)]
    assert steps == [1, 2, 1, 1, 2] and len(compilations) == 1
    assert len({x.session.store.variables["kernel"] for x in (stream, clone, second)}) == 1


def test_an_assignment_reaches_only_its_own_clone(stream):
    step(stream)
    first, second = stream.clone(), stream.clone()
    step(first)
    first.variables["kernel"] = 10 * np.eye(100)
    stream.variables["kernel"] = 100 * np.eye(100)
    assert [step(stream), step(first), step(second)] == [101, 12, 2]


def test_a_function_is_pickled_with_its_state(stream):
    step(stream)
    copy = pickle.loads(pickle.dumps(stream))
    assert [step(copy), step(copy), step(stream)] == [2, 3, 2]


def test_a_model_is_pickled_and_cloned_with_one_set_of_variables_for_all():
    images, model = np.load(DIGITS / "images.npy"), ingot.load(DIGITS, cache_dir="")
    expected = model.signatures["serving_default"](images)
    for copy in pickle.loads(pickle.dumps(model)), model.clone():
        serve = copy.signatures["serving_default"]
        np.testing.assert_equal(serve(images), expected)
        for name, value in copy.variables.items():
            copy.variables[name] = 0 * value
        assert all(np.ptp(result) == 0 for result in serve(images).values())
    np.testing.assert_equal(model.signatures["serving_default"](images), expected)


def test_a_long_chain_of_ops_can_be_pickled():
    def chain(x):
        for _ in range(3000):
            x = -x
        return x

    computation = pickle.loads(pickle.dumps(hlo.trace(chain, [hlo.ArrayType(hlo.f32)])))
    assert hlo.interpret(computation, np.float32(2)) == 2


def draws(seed):
    sizes = "tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 4 }"
    return load(
        node("sizes", "Const", dtype=INT, value=sizes),
        node("noise", "RandomUniform", "sizes", dtype=FLOAT, seed=f"i: {seed}"),
        node("y", "AddV2", "x", "noise"),
    )


@pytest.mark.parametrize(("seed", "streams"), [(0, 5), (7, 1)])
def test_copies_draw_the_same_numbers_only_if_the_op_has_a_seed(seed, streams):
    draw = draws(seed)
    draw(0)
    data = pickle.dumps(draw)
    copies = draw.clone(), draw.clone(), pickle.loads(data), pickle.loads(data)
    first = [copy(0)[0].tobytes() for copy in copies]
    assert in_child(lambda: (draw(0)[0].tobytes() in first) == bool(seed))
    assert len({*first, draw(0)[0].tobytes()}) == streams


def test_a_forked_child_draws_other_numbers_than_its_parent(tmp_path):
    draw = draws(0)
    draw(0)
    assert in_child(lambda: (tmp_path / "drawn").write_bytes(draw(0)[0].tobytes()))
    assert (tmp_path / "drawn").read_bytes() != draw(0)[0].tobytes()


def test_variables_of_one_name_in_two_containers_are_apart():
    def shared(name, container):
        return node(
            name, "VariableV2", dtype=FLOAT, container=f's: "{container}"', shared_name='s: "v"'
        )

    nodes = shared("a", "one"), shared("b", "two"), shared("alias", "two")
    function = load(*nodes, node("y", "Sub", "alias", "a"), variables={"a": 1, "b": 10})
    assert function(0) == (9,)

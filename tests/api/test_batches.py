from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from api.graph_texts import FLOAT, INT, integer, load, node, variable

import ingot

KERNEL = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def dense(*others, **variables):
    nodes = variable("kernel"), node("y", "MatMul", "x", "kernel"), *others
    targets = ["count"] if others else []
    return load(*nodes, variables={"kernel": KERNEL, **variables}, targets=targets)


def batch(rows):
    return np.random.default_rng(rows).normal(size=(rows, 5)).astype(np.float32)


def assert_right(function, rows, kernel=KERNEL):
    (result,) = function(batch(rows))
    np.testing.assert_allclose(result, batch(rows) @ kernel, atol=1e-5, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [range(513), np.random.default_rng(0).permutation(513)])
def test_every_batch_size_takes_at_most_three_compiles(compilations, order):
    function = dense()
    for rows in *order, 40_003:
        assert_right(function, rows)
    assert len(compilations) <= 3


def test_the_first_size_and_a_size_asked_for_get_exact_code(compilations):
    function = dense()
    for rows in 100, 7, 8:
        assert_right(function, rows)
    function.compile_for((9, 5))
    rows = [program.parameter_types[0].shape[0] for program in compilations]
    assert [n if isinstance(n, int) else None for n in rows] == [100, None, 9]


def test_compiling_for_any_size_leaves_nothing_to_compile(compilations):
    function = dense()
    function.compile_for((None, 5))
    for rows in 1, 2, 3, 1000:
        assert_right(function, rows)
    assert len(compilations) == 1


def test_a_warm_call_with_a_new_size_runs_no_python(monkeypatch):
    function = dense()
    function.compile_for((None, 5))
    monkeypatch.setattr(type(function), "_run", None)
    assert_right(function, 77)


def test_general_code_follows_an_assignment():
    function = dense()
    for rows in 1, 10:
        assert_right(function, rows)
    function.variables["kernel"] = -KERNEL
    assert_right(function, 11, -KERNEL)


@pytest.mark.parametrize("first", [[0, 1], [1, 0], [100, 1, 0], [0, 7, 1], [5, 9, 0, 1]])
def test_checks_and_counters_cost_no_more_compiles(compilations, first):
    step = f"tensor {{ dtype: DT_FLOAT float_val: {len(first)} }}"
    counter = variable("calls"), node("step", "Const", dtype=FLOAT, value=step)
    gather = variable("table"), node("rows", "Gather", "table", "x"), node("y", "Softmax", "rows")
    function = load(
        *gather,
        *counter,
        node("count", "AssignAdd", "calls", "step"),
        dtype=INT,
        variables={"table": KERNEL, "calls": 0},
        targets=["count"],
    )
    sizes = [*first, *range(0, 513, 23)]
    for rows in sizes:
        indices, powers = np.arange(rows) % 5, np.exp(KERNEL)
        wanted = (powers / powers.sum(1, keepdims=True))[indices]
        np.testing.assert_allclose(function(indices)[0], wanted, atol=1e-6, strict=True)
    assert len(compilations) <= 3 and function.variables["calls"] == len(first) * len(sizes)


@pytest.mark.parametrize("width", [300, 3000])
def test_threads_cover_every_row(width):
    kernel = np.random.default_rng(0).normal(size=(5, width)).astype(np.float32)
    nodes = variable("kernel"), node("y", "MatMul", "x", "kernel")
    function = load(*nodes, variables={"kernel": kernel}, threads=3)
    for rows in 2, 5, 17, 47, 48, 50, 67, 97, 131:
        assert_right(function, rows, kernel)


def test_a_single_row_that_is_treated_differently_gets_code_of_its_own():
    function = load(
        node("thin", "Squeeze", "x"), integer("axis", -1), node("y", "Sum", "thin", "axis")
    )
    for rows in 6, 7, 1, 8:
        np.testing.assert_allclose(
            function(batch(rows))[0], batch(rows).squeeze().sum(-1), atol=1e-5, strict=True
        )


def test_a_model_that_mixes_rows_is_general_too(compilations):
    function = load(
        integer("axis", 0), node("mean", "Mean", "x", "axis"), node("y", "Sub", "x", "mean")
    )
    for rows in 5, 6, 70:
        x = batch(rows)
        np.testing.assert_allclose(function(x)[0], x - x.mean(0), atol=1e-5)
    assert len(compilations) == 2


def test_a_model_that_reads_its_batch_size_gets_the_true_one(compilations):
    size = node("size", "Size", "x"), node("scale", "Cast", "size", SrcT=INT, DstT=FLOAT)
    function = load(*size, node("y", "Mul", "x", "scale"))
    for rows in 5, 6, 7, 70:
        np.testing.assert_array_equal(function(batch(rows))[0], batch(rows) * (5 * rows))
    assert len(compilations) == 2


def test_a_failed_check_names_its_row():
    table = np.ones((5, 4000), np.float32)
    gather = variable("table"), node("y", "Gather", "table", "x")
    function = load(*gather, dtype=INT, variables={"table": table}, threads=3)
    function([0, 1])
    with pytest.raises(ingot.Error, match=r"indices\[190\] = 77"):
        function(77 * (np.arange(200) == 190))


def test_every_row_of_a_call_sees_the_same_assignment():
    function, x = dense(), np.ones((500, 5), np.float32)
    function(x[:2])

    def assign_and_call(number):
        function.variables["kernel"] = np.full_like(KERNEL, number)
        return np.ptp(function(x)[0])

    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(assign_and_call, range(400)))

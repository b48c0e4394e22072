import cProfile

import large_graphs as large
import numpy as np
import pytest
from api.graph_texts import FLOAT, INT, integer, load, node
from large_graphs import FLOATS, ONES, called, function_text, integers, real
from running import compiled

import ingot
from ingot import hlo
from ingot.cpu.plan import planner

WIDE = [large.wide_sum, large.wide_concat, large.wide_pack, large.wide_split]
LARGE = [large.chain, large.layers, *WIDE, large.many_variables, large.many_asserts, large.switched]
NESTED = [large.nested_calls, large.nested_ifs, large.nested_loops]
HUGE, LARGEST_INT = 1 << 40, 2**31 - 1
IMAGE = np.arange(128, dtype=np.float32).reshape(1, 8, 8, 2)


def assert_runs(make, size):
    function, wanted = make(size)
    np.testing.assert_allclose(function(ONES)[0], wanted, rtol=1e-4)


def python_calls(make, size):
    """A measure of work that no other process can disturb."""
    with cProfile.Profile() as profile:
        assert_runs(make, size)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize("make", LARGE)
def test_ten_times_the_nodes_take_about_ten_times_the_work(make):
    assert_runs(make, 2)
    assert python_calls(make, 400) < 13 * python_calls(make, 40)


@pytest.mark.slow
def test_a_chain_may_have_fifty_thousand_nodes():
    assert_runs(large.chain, 50_000)


def test_a_chain_of_reshapes_and_transposes_takes_linear_work():
    def shuffle(library, x, length):
        for step in range(length):
            x = library.transpose(x.reshape([(6, 35), (10, 21), (14, 15)][step % 3]), [1, 0])
        return x

    def work(length):
        x = np.arange(210, dtype=np.float32)
        with cProfile.Profile() as profile:
            (result,) = compiled(lambda x: shuffle(hlo, x, length), x)
        np.testing.assert_array_equal(result, shuffle(np, x, length))
        return sum(entry.callcount for entry in profile.getstats())

    work(1)
    assert work(14) < 4 * work(7)


def test_kernels_that_differ_only_in_a_count_share_a_plan(monkeypatch):
    plans, plan_nest = [], planner.plan_nest
    monkeypatch.setattr(planner, "plan_nest", lambda *given: plans.append(1) or plan_nest(*given))

    def count_plans(counts):
        plans.clear()
        builder = hlo.Builder()
        x, limits = builder.parameter(hlo.f32, [300]), builder.parameter(hlo.s64, [len(counts)])
        parts = [hlo.slice_axis(x, 0, 0, builder.define_size(n, 300)) for n in limits]
        function = ingot.compile(builder.build([part * 2 for part in parts]), cache_dir="")
        results = function(np.arange(300), counts)
        assert [x.tolist() for x in results] == [[*range(0, 2 * n, 2)] for n in counts]
        return len(plans)

    assert count_plans([3, 300, 0, 17, 64]) == count_plans([5, 9])


@pytest.mark.parametrize("make", NESTED)
def test_control_flow_nests_as_deep_as_the_limit(make):
    assert_runs(make, 47)


@pytest.mark.parametrize("make", NESTED)
def test_deeper_control_flow_is_refused(make):
    with pytest.raises(ingot.Error, match="48 deep"):
        assert_runs(make, 300)


@pytest.mark.slow
def test_calls_that_double_at_each_level_are_refused():
    with pytest.raises(ingot.Error, match="1,000,000 nodes"):
        large.doubling_calls(40)


def test_a_computation_nested_past_pythons_limit_is_an_error():
    scalar = [hlo.ArrayType(hlo.f32)]
    computation = hlo.trace(hlo.negate, scalar)
    for _ in range(1000):
        computation = hlo.trace(lambda x, inner=computation: hlo.ops.Call((x,), inner), scalar)
    with pytest.raises(ingot.Error, match="nests too deeply"):
        ingot.compile(computation)


def sizes(*values):
    return f"list {{ i: {list(values)} }}"


def pool(op, size):
    window = {"ksize": sizes(1, size, size, 1), "strides": sizes(1, 3, 3, 1)}
    return node("y", op, "x", **window, padding='s: "SAME"')


def int_vector(name, *values):
    narrowed = node(name, "Cast", f"long_{name}", DstT=INT)
    return [integers(f"long_{name}", *values), narrowed]


def filled(*shape):
    return [integers("shape", *shape), real("one", 1), node("y", "Fill", "shape", "one")]


CALL = {"f": called("f"), "Tin": FLOATS, "Tout": FLOATS}
RECURSIVE = function_text("f", [node("z", "PartitionedCall", "x", **CALL)], "z:output:0")
ABSURD = {
    "not enough memory for 4,398,046,511,104,000 bytes": filled(HUGE, 1000),
    "too many elements": filled(HUGE, HUGE),
    "64 dimensions at most": filled(*[1] * 65),
    "no negative size": filled(-5),
    "not enough memory for 562,949": [integers("n", HUGE, 1, 1, 1), node("y", "Tile", "x", "n")],
    "not enough memory for 4,503,599,627,370,496 bytes": [
        *(real(name, value) for name, value in [("from", 0), ("to", 1 << 50), ("by", 1)]),
        node("y", "Range", "from", "to", "by"),
    ],
    "the shape .* has too many elements": [
        integers("flat", *[HUGE] * 8),
        integers("shape", 4, 2),
        node("edges", "Reshape", "flat", "shape"),
        node("y", "Pad", "x", "edges"),
    ],
    "a window's size may be 16,777,216": [pool("AvgPool", LARGEST_INT)],
    "the size may be 16,777,216": [
        *int_vector("size", LARGEST_INT, 1),
        node("y", "ResizeBilinear", "x", "size"),
    ],
    "65,536 outputs at most": [
        integer("part", 0),
        node("y", "DynamicPartition", "x", "part", num_partitions=f"i: {HUGE}"),
    ],
    "TensorListStack.*too many elements": [
        *int_vector("shape", LARGEST_INT),
        integer("count", LARGEST_INT),
        node("list", "TensorListReserve", "shape", "count", element_dtype=FLOAT),
        node("y", "TensorListStack", "list", "shape", element_dtype=FLOAT),
    ],
    "a cycle of nodes": [node("y", "AddV2", "x", "z"), node("z", "Neg", "y")],
    "is recursive": [node("y", "PartitionedCall", "x", **CALL), f"library {{ {RECURSIVE} }}"],
}


@pytest.mark.parametrize("message", ABSURD)
def test_an_absurd_graph_is_refused(message):
    with pytest.raises(ingot.Error, match=message):
        load(*ABSURD[message])(IMAGE)


def test_a_huge_fill_is_never_stored():
    nodes = integers("shape", HUGE), integers("start", HUGE - 2), integers("size", 2)
    function = load(
        *nodes, node("all", "Fill", "shape", "x"), node("y", "Slice", "all", "start", "size")
    )
    assert function(3)[0].tolist() == [3, 3]


@pytest.mark.parametrize(("op", "reduce"), [("MaxPool", np.max), ("AvgPool", np.mean)])
def test_a_window_far_larger_than_its_image_costs_no_more_than_the_image(op, reduce):
    (result,) = load(pool(op, 10_000_000))(IMAGE)
    np.testing.assert_allclose(result, np.broadcast_to(reduce(IMAGE, (1, 2)), (1, 3, 3, 2)))

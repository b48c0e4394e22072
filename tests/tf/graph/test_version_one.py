"""Frames, switches, reference variables and tensor arrays, as TensorFlow 1 writes them."""

import numpy as np
import pytest
import tensorflow as tf
from oracle import assert_same
from programs import floats, ints, load, ops_named, v1_graph

import ingot
from ingot import hlo
from ingot.api.programs import to_program

v1 = tf.compat.v1


def assert_matches(graph, feeds, fetches, *calls):
    function = load(graph, feeds, fetches)
    with v1.Session(graph=graph) as session:
        for arrays in calls:
            expected = session.run(fetches, dict(zip(feeds, arrays)))
            for actual, wanted in zip(function(*arrays), expected, strict=True):
                assert_same(actual, np.asarray(wanted))
    return function


def test_a_fed_flag_gives_a_program_for_each_branch(compilations):
    with v1_graph() as graph:
        x, training = v1.placeholder(tf.float32, [3]), v1.placeholder(tf.bool, [])
        y = tf.cond(training, lambda: tf.exp(x), lambda: tf.sin(x))
    function = assert_matches(
        graph, [x, training], [y], *[(floats(3), p) for p in (True, False) * 2]
    )
    assert [len(ops_named(each.computation, "sine")) for each in compilations] == [0, 1]
    both = to_program(function, [hlo.ArrayType(hlo.f32, (3,)), hlo.ArrayType(hlo.pred)]).program
    assert ops_named(both.computation, "sine") and ops_named(both.computation, "exponential")


def test_scatters_update_a_reference_variable_in_turn():
    with v1_graph() as graph:
        rows, updates = v1.placeholder(tf.int32, [3]), v1.placeholder(tf.float32, [3, 2])
        x = v1.assign(v1.Variable(floats(5, 2), use_resource=False), floats(5, 2, seed=1))
        for shift, word in enumerate(("Max", "Min", "Add", "Mul", "Sub", "Div")):
            x = getattr(tf.raw_ops, f"Scatter{word}")(ref=x, indices=rows, updates=updates + shift)
        x = v1.scatter_nd_add(v1.scatter_update(x, [2], updates[:1]), rows[:, None], updates)
    assert_matches(graph, [rows, updates], [x], (ints([4, 0, 4]), floats(3, 2)))


def test_the_first_top_k_takes_its_count_as_an_attribute():
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, [3], "x")
    proto = graph.as_graph_def()
    proto.node.add(name="top", op="TopK", input=[x.op.name]).attr["k"].i = 2
    function = ingot.load_graph(
        proto.SerializeToString(), feeds=["x:0"], fetches=["top:0", "top:1"]
    )
    assert [y.tolist() for y in function(np.float32([1, 5, 3]))] == [[5, 3], [1, 2]]


def test_checks_and_writes_hold_only_in_the_branch_that_is_taken():
    with v1_graph() as graph:
        n, calls = v1.placeholder(tf.int32, []), v1.Variable(0, name="calls", use_resource=False)
        y = tf.cond(
            n > 0,
            lambda: v1.assign_add(calls, 12 // n),
            lambda: tf.cond(n < -5, lambda: n, lambda: -n),
        )
    function = load(graph, [n], [y], variables={"calls": 0})
    assert [int(function(n)[0]) for n in (4, 0, -9, -1, 6)] == [3, 0, -9, 1, 5]
    assert function.variables["calls"] == 5


def test_fetching_from_a_branch_that_is_not_taken_is_an_error():
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, [])
        inner = tf.negative(tf.raw_ops.Switch(data=x, pred=x > 0)[1], "inner")
    function = load(graph, [x], [inner])
    assert function(2.0) == (-2.0,)
    with pytest.raises(ingot.Error, match="'inner' is in a branch that is not taken"):
        function(-2.0)


def test_nested_frames_with_a_conditional_have_their_gradient():
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, [])

        def outer(i, y):
            inner = lambda j, z: (j + 1, tf.cond(z < 1, lambda: z * x + 1, lambda: tf.sin(z)))  # noqa: E731
            return i + 1, tf.while_loop(lambda j, _: j < i, inner, (0, y))[1]

        y = tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]
        fetches = [y, *tf.gradients(y, x)]
    assert_matches(graph, [x], fetches, [0.3], [1.7])


def test_tensor_arrays_carry_a_scan_and_its_gradient_in_two_loops(compilations):
    with v1_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 2])
        y = tf.scan(lambda total, row: tf.tanh(total * row), x, tf.ones([2]))
        fetches = [y, *tf.gradients(y, x)]
    assert_matches(graph, [x], fetches, [floats(5, 2)])
    [program] = compilations
    assert len(ops_named(program.computation, "while")) == 2


def test_a_tensor_array_may_gather_elements_of_different_sizes():
    with v1_graph() as graph:
        x = v1.placeholder(tf.int32, [4])
        empty = tf.TensorArray(tf.int32, 0, dynamic_size=True, infer_shape=False)
        step = lambda i, array: (i + 1, array.write(i, tf.boolean_mask(x, x > i)))  # noqa: E731
        y = tf.while_loop(lambda i, _: i < 3, step, (0, empty))[1].concat()
    assert_matches(graph, [x], [y], [ints([3, 0, 2, 1])], [ints([0, 0, 0, 5])])


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize("infer_shape", [False, True])
def test_a_tensor_array_is_misused_just_where_it_is_in_tensorflow(grows, infer_shape):
    with v1_graph() as graph:
        places = v1.placeholder(tf.int32, [4])
        array = tf.TensorArray(tf.int32, 1 if grows else 5, grows, infer_shape=infer_shape)
        array = array.scatter([0], [7])
        step = lambda i, array: (i + 1, array.write(places[i], i))  # noqa: E731
        y = tf.while_loop(lambda i, _: i < 3, step, (0, array))[1].read(places[3])
    function = assert_matches(graph, [places], [y], [ints([4, 1, 2, 1])], [ints([1, 2, 3, 0])])
    refused = [([4, 1, 4, 1], "4 has been written"), ([1, 0, 2, 1], "0 has been written")]
    if infer_shape:
        assert_matches(graph, [places], [y], [ints([4, 1, 2, 3])])
    else:
        refused.append(([4, 1, 2, 3], "never written"))
    for given, message in refused:
        with v1.Session(graph=graph) as session, pytest.raises(tf.errors.InvalidArgumentError):
            session.run(y, {places: given})
        with pytest.raises(ingot.Error, match=message):
            function(ints(given))


def test_a_scatter_may_not_write_an_element_of_a_tensor_array_again():
    with v1_graph() as graph:
        place = v1.placeholder(tf.int32, [])
        y = tf.TensorArray(tf.int32, 3).write(place, 1).scatter([2, 0], [5, 6]).stack()
    function = assert_matches(graph, [place], [y], [ints(1)])
    with pytest.raises(ingot.Error, match="written already"):
        function(ints(2))


def test_a_tensor_inside_a_loop_cannot_be_fetched():
    with v1_graph() as graph:
        tf.while_loop(lambda i: i < 3, lambda i: [tf.add(i, 1, "next")], [0])
    with pytest.raises(ingot.Error, match=r"'while/next'.* is inside a loop"):
        load(graph, [], [graph.get_tensor_by_name("while/next:0")])


def test_reading_a_reference_variable_sees_an_assignment_that_it_waits_for():
    with v1_graph() as graph:
        counter = v1.Variable(0.0, name="counter", use_resource=False)
        with tf.control_dependencies([v1.assign_add(counter, 1.0)]):
            doubled = counter * 2
    function = load(graph, [], [doubled], variables={"counter": 0})
    assert [function()[0] for _ in range(2)] == [2, 4]


def test_writes_that_no_edge_orders_run_in_the_order_of_their_nodes():
    with v1_graph() as graph:
        v = v1.Variable(0, name="v", use_resource=False)
        names = [v1.assign(v, value).op.name for value in (1, 2, 3)]
    function = load(graph, [], [], targets=names[::-1], variables={"v": 0})
    assert (function(), function.variables["v"]) == ((), 3)

"""`load_graph`, on graphs written as text."""

import numpy as np
import pytest

import ingot


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'{{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def load(*nodes, library="", **options):
    text = "".join(f"node {each}\n" for each in nodes) + f"library {{ {library} }}"
    return ingot.load_graph(text.encode(), **options)


FLOAT, INT, RESOURCE, VARIANT = (f"type: DT_{x}" for x in ("FLOAT", "INT32", "RESOURCE", "VARIANT"))
X = node("x", "Placeholder", dtype=FLOAT)
V = node("v", "VarHandleOp", dtype=FLOAT, shape="shape { unknown_rank: true }")
READ = node("read", "ReadVariableOp", "v", dtype=FLOAT)
ONE = np.float32(1)


def function(name, body, result, result_type="DT_FLOAT"):
    return f"""function {{
        signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}
                     output_arg {{ name: "r" type: {result_type} }} }}
        node_def {body} ret {{ key: "r" value: "{result}" }} }}"""


def test_arguments_and_results_are_bound_by_index():
    subtract = load(
        node("b", "_Arg", T=FLOAT, index="i: 1"),
        node("a", "_Arg", T=FLOAT, index="i: 0"),
        node("difference", "Sub", "a", "b"),
        node("second", "_Retval", "b", T=FLOAT, index="i: 1"),
        node("first", "_Retval", "difference", T=FLOAT, index="i: 0"),
    )
    assert subtract(5, 2) == (3, 2)


def test_lists_and_variables_can_be_returned():
    both = load(
        node("x", "_Arg", T=FLOAT, index="i: 0"),
        node("v", "_Arg", T=RESOURCE, index="i: 1"),
        node("shape", "Const", value="tensor { dtype: DT_INT32 int_val: -1 }"),
        node("list", "TensorListFromTensor", "x", "shape", element_dtype=FLOAT),
        node("first", "_Retval", "list", T=VARIANT, index="i: 0"),
        node("second", "_Retval", "v", T=RESOURCE, index="i: 1"),
        variables={"v": ONE},
    )
    assert [result.tolist() for result in both([2, 3])] == [[2, 3], 1]


def test_a_result_of_the_wrong_type_is_an_error_that_names_both_types():
    with pytest.raises(ingot.Error, match=r"'r'.* must be int32, but it is float32"):
        load(X, node("r", "_Retval", "x", T=INT, index="i: 0"), feeds="x")(ONE)
    library = function("negate", node("n", "Neg", "a"), "n:y:0", "DT_INT32")
    with pytest.raises(ingot.Error, match=r"'negate:r'.* must be int32, but it is float32"):
        load(X, node("y", "negate", "x"), library=library, feeds="x", fetches="y")(ONE)


def test_any_tensor_can_be_fed_and_what_is_not_needed_does_no_harm():
    nodes = node("jpeg", "DecodeJpeg"), node("x", "Cast", "jpeg", DstT=FLOAT), node("y", "Neg", "x")
    (y,) = load(*nodes, feeds=["x:0"], fetches=["y:0"])([1.0])
    assert (y.dtype, y.tolist()) == (np.float32, [-1])


def test_one_message_lists_every_unsupported_op():
    nodes = [node("a", "Odd"), node("b", "Odd", "a"), node("c", "inner", "b")]
    with pytest.raises(ingot.UnsupportedError) as caught:
        load(*nodes, library=function("inner", node("n", "Odder", "a"), "n:y:0"), fetches="c")
    assert str(caught.value).splitlines()[:3] == [
        "this model needs 2 ops that ingot does not support",
        "  Odd    at a and 1 more",
        "  Odder  at n in the function inner",
    ]


def test_a_placeholder_with_a_default_may_be_fed_or_not():
    default = node("one", "Const", value="tensor { dtype: DT_FLOAT float_val: 1 }")
    nodes = default, node("x", "PlaceholderWithDefault", "one", dtype=FLOAT), node("y", "Neg", "x")
    assert (load(*nodes, fetches="y")(), load(*nodes, feeds="x", fetches="y")(4)) == ((-1,), (-4,))


def test_a_variable_may_get_its_first_value_and_new_shapes_from_the_graph():
    read = node("read", "ReadVariableOp", "v", "^set", dtype=FLOAT)
    remember = load(
        X, V, node("set", "AssignVariableOp", "v", "x"), read, feeds="x", fetches="read"
    )
    for value in ([1], [2], [3, 4], [5]):
        assert remember(value)[0].tolist() == remember.variables["v"].tolist() == value


def test_variables_are_copied_in_and_out_and_can_be_assigned():
    given = np.ones(2, np.float32)
    read = load(V, READ, fetches="read", variables={"v": given})
    (first,) = read()
    given[:] = read.variables["v"][:] = 9
    assert read()[0].tolist() == [1, 1]
    read.variables["v"] = [2, 3]
    assert (first.tolist(), read()[0].tolist(), list(read.variables)) == ([1, 1], [2, 3], ["v"])


def test_a_long_chain_needs_no_recursion():
    chain = [node(f"x{at + 1}", "Identity", f"x{at}") for at in range(3000)]
    first = node("x0", "Placeholder", dtype=FLOAT)
    assert load(first, *chain, feeds="x0", fetches="x3000")(ONE) == (1,)


def calling(name, *callees):
    calls = " node_def ".join(node(f"n{at}", callee, "a") for at, callee in enumerate(callees))
    sum_ = node("sum", "AddN", *(f"n{at}:r:0" for at in range(len(callees))))
    return function(name, f"{calls} node_def {sum_}", "sum:sum:0")


@pytest.mark.parametrize(
    ("depth", "width", "message"), [(60, 1, "nest over 48 deep"), (40, 2, "over 1,000,000 nodes")]
)
def test_calls_that_expand_past_the_limits_are_refused_at_once(depth, width, message):
    library = [calling(f"f{at}", *[f"f{at + 1}"] * width) for at in range(depth)]
    library.append(function(f"f{depth}", node("n", "Neg", "a"), "n:y:0"))
    with pytest.raises(ingot.UnsupportedError, match=message):
        load(X, node("y", "f0", "x"), library="".join(library), feeds="x", fetches="y")


RECURSIVE = function("again", node("n", "again", "a"), "n:r:0")
FAULTS = [
    ("no node named 'xx'; did you mean 'x'", [X], {"fetches": "xx"}),
    ("'x' has no output 1", [X], {"feeds": "x", "fetches": "x:1"}),
    ("'x:0' is fed twice", [X], {"feeds": ["x", "x:0"], "fetches": "x"}),
    ("'x'.* must be fed", [X], {"fetches": "x"}),
    ("nothing to compute", [X], {}),
    ("two nodes named 'x'", [X, X], {"fetches": "x"}),
    ("'a'.* cycle", [node("a", "Neg", "b"), node("b", "Neg", "a")], {"fetches": "a"}),
    ("'y'.* cannot take 2 inputs", [X, node("y", "Neg", "x", "x")], {"feeds": "x", "fetches": "y"}),
    ("'y'.* 'DstT' is missing", [X, node("y", "Cast", "x")], {"feeds": "x", "fetches": "y"}),
    ("'v' is read before it has a value", [V, READ], {"fetches": "read"}),
    ("'x'.* is not a variable", [X], {"fetches": "x", "variables": {"x": 1}}),
    (
        "'again' is recursive",
        [X, node("y", "again", "x")],
        {"feeds": "x", "fetches": "y", "library": RECURSIVE},
    ),
]


@pytest.mark.parametrize(("message", "nodes", "options"), FAULTS)
def test_a_bad_graph_or_argument_is_an_error_that_names_the_cause(message, nodes, options):
    with pytest.raises(ingot.Error, match=message):
        loaded = load(*nodes, **options)
        loaded(*[ONE] * len(loaded.inputs))

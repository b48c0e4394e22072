"""Graphs of any length, width or depth, from `x` to `y`, and what each gives for an `x` of ones."""

import numpy as np
from api.graph_texts import FLOAT, integer, load, node, variable

ONES = np.ones(8, np.float32)


def real(name, value):
    return node(
        name, "Const", dtype=FLOAT, value=f"tensor {{ dtype: DT_FLOAT float_val: {value} }}"
    )


def integers(name, *values):
    fields = f"tensor_shape {{ dim {{ size: {len(values)} }} }} int64_val: {list(values)}"
    return node(
        name, "Const", dtype="type: DT_INT64", value=f"tensor {{ dtype: DT_INT64 {fields} }}"
    )


def names(prefix, count):
    return [f"{prefix}{at}" for at in range(count)]


def multiples(count):
    """`m0`, `m1` and so on, which are `x` times their number."""
    factors = [real(f"c{at}", at) for at in range(count)]
    return factors + [node(f"m{at}", "Mul", "x", f"c{at}") for at in range(count)]


def chain(count):
    links = ["x", *names("n", count - 1), "y"]
    ops = ["AddV2", "Mul"] * count
    return load(*map(node, links[1:], ops, links, "x" * count)), ONES + (count + 1) // 2


def layers(count):
    links = ["x", *names("n", count - 1), "y"]
    nodes = [node(name, "MatMul", source, "w") for name, source in zip(links[1:], links)]
    function = load(variable("w"), *nodes, variables={"w": np.eye(8, dtype=np.float32)})
    return lambda x: function(x[None]), ONES[None]


def wide_sum(count):
    total = node("y", "AddN", *names("m", count), N=f"i: {count}")
    return load(*multiples(count), total), ONES * sum(range(count))


def wide_concat(count):
    joined = node("y", "ConcatV2", *names("m", count), "axis", N=f"i: {count}")
    return load(*multiples(count), integer("axis", 0), joined), np.arange(count).repeat(8)


def wide_pack(count):
    packed = node("y", "Pack", *names("m", count), N=f"i: {count}", axis="i: 1")
    return load(*multiples(count), packed), np.outer(ONES, range(count))


def wide_split(count):
    split = node("parts", "Split", "axis", "x", num_split=f"i: {count}")
    joined = node("y", "ConcatV2", *names("parts:", count)[::-1], "axis", N=f"i: {count}")
    function, rows = load(integer("axis", 0), split, joined), np.arange(count)
    return lambda x: function(np.outer(rows, x)), np.outer(rows[::-1], ONES)


def many_variables(count):
    keys = names("v", count)
    steps = [node(f"new_{key}", "AssignAdd", key, "x") for key in keys]
    total = node("y", "AddN", *names("new_v", count), N=f"i: {count}")
    values = {key: ONES * at for at, key in enumerate(keys)}
    return load(*map(variable, keys), *steps, total, variables=values), ONES * sum(range(count + 1))


def many_asserts(count):
    nodes = [integer("axis", 0), node("least", "Min", "x", "axis")]
    for at in range(count):
        nodes += [real(f"c{at}", -at), node(f"ok{at}", "Greater", "least", f"c{at}")]
        nodes.append(node(f"assert{at}", "Assert", f"ok{at}", "least"))
    return load(*nodes, node("y", "Identity", "x", *names("^assert", count))), ONES


def function_text(name, nodes, result, result_type="DT_FLOAT"):
    """A library function of one float tensor, `x`."""
    arguments = f'input_arg {{ name: "x" {FLOAT} }} output_arg {{ name: "y" type: {result_type} }}'
    body = " ".join(text.replace("node {", "node_def {", 1) for text in nodes)
    returned = f'ret {{ key: "y" value: "{result}" }}'
    return f'function {{ signature {{ name: "{name}" {arguments} }} {body} {returned} }}'


def _nested(depth, enter, shared=()):
    """`enter(name, function)` gives nodes that run a function of `x`. The innermost doubles it."""
    functions = [function_text("f0", [node("z", "AddV2", "x", "x")], "z:z:0"), *shared]
    for at in range(depth - 1):
        functions.append(function_text(f"f{at + 1}", enter("z", f"f{at}", True), "z:output:0"))
    return load(
        *enter("y", f"f{depth - 1}", False), f"library {{ {' '.join(functions)} }}"
    ), ONES * 2


def called(name):
    return f'func {{ name: "{name}" }}'


def _is_small(is_inner):
    """Nodes that end in `small`, which is whether every element of `x` is below 1.5."""
    output = ":output:0" * is_inner
    return [
        integer("axis", 0),
        real("limit", 1.5),
        node("most", "Max", "x", "axis" + output),
        node("small", "Less", "most" + output, "limit" + output),
    ]


FLOATS = f"list {{ {FLOAT} }}"


def nested_calls(depth):
    def enter(name, function, is_inner):
        return [node(name, "PartitionedCall", "x", f=called(function), Tin=FLOATS, Tout=FLOATS)]

    return _nested(depth, enter)


def nested_ifs(depth):
    def enter(name, function, is_inner):
        branches = {"then_branch": called(function), "else_branch": called("same")}
        condition = "small" + ":z:0" * is_inner
        choice = node(name, "StatelessIf", condition, "x", Tin=FLOATS, Tout=FLOATS, **branches)
        return [*_is_small(is_inner), choice]

    return _nested(depth, enter, [function_text("same", [], "x")])


def nested_loops(depth):
    def enter(name, function, is_inner):
        parts = {"cond": called("test"), "body": called(function)}
        return [node(name, "StatelessWhile", "x", T=FLOATS, **parts)]

    return _nested(depth, enter, [function_text("test", _is_small(True), "small:z:0", "DT_BOOL")])


def doubling_calls(depth):
    """Each function calls the next twice."""

    def enter(name, function, is_inner):
        call = {"f": called(function), "Tin": FLOATS, "Tout": FLOATS}
        second = node(name, "PartitionedCall", "first" + ":output:0" * is_inner, **call)
        return [node("first", "PartitionedCall", "x", **call), second]

    return _nested(depth, enter)[0], ONES * 2.0 ** (2**depth)


def switched(depth):
    """Conditionals inside each other, as TensorFlow 1 wrote them."""
    nodes, inner = _is_small(False), "x"
    for at in range(depth):
        nodes.append(node(f"switch{at}", "Switch", inner, "small"))
        inner = f"switch{at}:1"
    nodes.append(node(f"merge{depth}", "AddV2", inner, inner))
    nodes += [node(f"merge{at}", "Merge", f"switch{at}", f"merge{at + 1}") for at in range(depth)]
    return load(*nodes, node("y", "Identity", "merge0")), ONES * 2

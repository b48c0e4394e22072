"""Writes small GraphDefs as text."""

import ingot

FLOAT, INT = "type: DT_FLOAT", "type: DT_INT32"


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{source}"' for source in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}'


def integer(name, value):
    return node(name, "Const", dtype=INT, value=f"tensor {{ dtype: DT_INT32 int_val: {value} }}")


def variable(name):
    return node(name, "VariableV2", dtype=FLOAT, shape="shape { unknown_rank: true }")


def load(*nodes, dtype=FLOAT, cache_dir="", **keywords):
    """A function from `x` to `y`."""
    text = "\n".join([node("x", "Placeholder", dtype=dtype), *nodes])
    return ingot.load_graph(text.encode(), ["x"], ["y"], cache_dir=cache_dir, **keywords)

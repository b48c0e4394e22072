"""Works out what a signature's inputs were to the function behind it.

That gives their order, and tells which are the parts of one ragged or sparse tensor.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ingot.tf.formats.restore import CALL_OPS, node_name
from ingot.tf.formats.schema import Proto
from ingot.tf.formats.signatures import Signature, flatten, has_positions

_SPARSE, _RAGGED = 1, 3  # TensorFlow's numbers for these classes of TypeSpec
_SPARSE_PARTS = (
    "sparse indices: where each value is, a row for each",
    "sparse values",
    "sparse dense shape: the shape of the whole tensor",
)


def describe_parts(meta_graph: Proto) -> dict[str, str]:
    """Say what each part holds, by the name of its node."""
    found: dict[str, str] = {}
    for signature in meta_graph.signature_def.values():
        for info in signature.inputs.values():
            if info.HasField("coo_sparse"):
                sparse = info.coo_sparse
                names = sparse.indices_tensor_name, sparse.values_tensor_name
                found |= zip(
                    map(node_name, (*names, sparse.dense_shape_tensor_name)), _SPARSE_PARTS
                )

    for trace, operands in _traces_behind_signatures(meta_graph):
        found |= {node: part for node, part in zip(operands, _parts(trace)) if node and part}
    return found


def with_parameters(meta_graph: Proto, signatures: dict[str, Signature]) -> dict[str, Signature]:
    """Add to each signature the order of its function's parameters, where that is recorded."""
    orders = {}
    for trace, operands in _traces_behind_signatures(meta_graph):
        if has_positions(trace.canonicalized_input_signature):
            nodes = operands[: max(len(operands) - len(trace.bound_inputs), 0)]
            orders[frozenset(nodes)] = nodes

    def ordered(signature: Signature) -> Signature:
        keys = {node_name(port.tensor): key for key, port in signature.inputs.items()}
        nodes = orders.get(frozenset(keys), ())
        is_whole = len(nodes) == len(keys) == len(signature.inputs)
        return replace(signature, parameters=tuple(keys[x] for x in nodes if is_whole))

    return {name: ordered(signature) for name, signature in signatures.items()}


def _traces_behind_signatures(meta_graph: Proto) -> Iterator[tuple[Proto, list[str]]]:
    """A signature's function takes flat tensors. The one that it calls knows what they were.

    Each comes with the node of the graph that each of its operands is, or else with "".
    """
    functions = {each.signature.name: each for each in meta_graph.graph_def.library.function}
    traces = meta_graph.object_graph_def.concrete_functions
    for call, name in _calls(meta_graph.graph_def.node):
        if name in functions:
            outer = dict(zip((x.name for x in functions[name].signature.input_arg), call.input))
            for inner, callee in _calls(functions[name].node_def):
                if callee in traces:
                    operands = (x for x in inner.input if not x.startswith("^"))
                    yield traces[callee], [node_name(outer.get(x, "")) for x in operands]


def _calls(nodes: Proto) -> Iterator[tuple[Proto, str]]:
    return ((node, node.attr["f"].func.name) for node in nodes if node.op in CALL_OPS)


def _parts(trace: Proto) -> Iterator[str]:
    """A description for each tensor that a function takes, which is empty for a plain one."""
    for _, value in flatten(trace.canonicalized_input_signature):
        spec = value.type_spec_value
        if value.HasField("tensor_spec_value"):
            yield ""
        elif spec.type_spec_class == _SPARSE:
            yield from _SPARSE_PARTS
        elif spec.type_spec_class == _RAGGED and spec.num_flat_components:
            yield "ragged values: those of every row, end to end"
            for axis in range(1, spec.num_flat_components):
                yield f"ragged row splits of axis {axis}: 0, and then where each row ends"
        else:
            return  # What follows cannot be placed.

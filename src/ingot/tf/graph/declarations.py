"""What a graph's attributes say about the types of the tensors that a user supplies."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot.errors import Error
from ingot.tf.formats import tensors
from ingot.tf.formats.restore import VARIABLE_OPS
from ingot.tf.formats.schema import Proto
from ingot.tf.graph.library import parse_tensor

if TYPE_CHECKING:
    from ingot.tf.graph.library import Graph

# A GraphDef has no op definitions. For nearly all ops, the first of these is the result's type.
_TYPE_ATTRIBUTES = ("DstT", "out_type", "output_type", "Tout", "dtype", "Tparams", "T")
_PREDICATES = re.compile(r"(Not)?Equal|(Less|Greater)(Equal)?|Is(Nan|Inf|Finite)|InTopK.*")
_OTHER_TYPES = re.compile(
    r"Shape.*|Size|Rank|Where|Arg(Max|Min)|Bucketize|NonMaxSuppression.*|Complex.*|Real|Imag|Angle"
    r"|Bitcast|Resize.*|CropAndResize|AsString|.*Bound|Tensor(List|Array).*|Multinomial|Dequantize"
)
_LIST_READS = re.compile(r"Tensor(List(Stack|Gather|GetItem|Concat)|Array(Read|Gather|Concat)).*")
_SCALAR_SHAPES_SINCE = 22  # Before this producer, an empty shape meant an unknown one.


def _attribute(node: Proto, name: str) -> Any:
    return tensors.decode_attribute(node.attr[name]) if name in node.attr else None


def indexed(graph: Graph, op: str) -> list[str]:
    """The `_Arg` or `_Retval` nodes in order. An argument that is a variable is not fed."""
    nodes = sorted((n for n in graph.proto.node if n.op == op), key=lambda n: n.attr["index"].i)
    for position, node in enumerate(nodes):
        if node.attr["index"].i != position:
            raise Error(f"node {node.name!r} has the index {node.attr['index'].i}, not {position}")
    return [node.name for node in nodes if not _is_variable_argument(node)]


def _is_variable_argument(node: Proto) -> bool:
    return node.op == "_Arg" and _attribute(node, "T") == tensors.RESOURCE


def tensor(graph: Graph, name: str) -> tuple[np.dtype | None, tensors.Shape]:
    """The type and shape of a tensor, with None for whichever cannot be told."""
    node_name, position = parse_tensor(name)
    node = graph.node(node_name)
    if node.op.startswith("Placeholder"):
        shape = _attribute(node, "shape")
        is_vague = not shape and graph.proto.versions.producer < _SCALAR_SHAPES_SINCE
        return _attribute(node, "dtype"), None if is_vague else shape
    if _PREDICATES.fullmatch(node.op):
        return np.dtype(bool), None
    if _LIST_READS.fullmatch(node.op) and not position:
        return _attribute(node, "element_dtype" if "List" in node.op else "dtype"), None
    found = (_attribute(node, attribute) for attribute in _TYPE_ATTRIBUTES)
    dtype = next((each for each in found if each is not None), None)
    if isinstance(dtype, tuple):
        return dtype[position] if position < len(dtype) else None, None
    return None if position or _OTHER_TYPES.fullmatch(node.op) else dtype, None


def variable(graph: Graph, name: str) -> tuple[str, np.dtype | None, tensors.Shape]:
    """The node, type and shape of a variable."""
    node = graph.node(parse_tensor(name)[0])
    if node.op not in VARIABLE_OPS and not _is_variable_argument(node):
        raise Error(f"node {node.name!r} ({node.op}) is not a variable; feed it instead")
    shape = _attribute(node, "shape")
    return (
        node.name,
        _attribute(node, "dtype"),
        None if node.op == "Variable" and not shape else shape,
    )

"""Tells whether one node's translation can stand for that of others."""

from __future__ import annotations

from ingot.tf.graph.library import Graph, callees
from ingot.tf.graph.nodes import LAYERS, Body, Node
from ingot.tf.values import Function

Bundle = tuple[Node, ...]
"""A node of each lane."""

_NEED_NO_INPUT = ("Const", "NoOp", "_Arg")
"""Any other op without one may be a resource, which its node's name identifies."""


def match(graph: Graph, bundle: Bundle) -> list[Bundle] | None:
    """If the nodes are alike, their bundle and those in any different functions that they call."""
    first = bundle[0]
    # A layer is quick only with weights that are prepared for it alone.
    if first.op in LAYERS or first.op.endswith(("Switch", "Merge")):
        return None
    if not first.inputs and first.op not in _NEED_NO_INPUT:
        return None
    if any((node.op, len(node.inputs)) != (first.op, len(first.inputs)) for node in bundle):
        return None
    if not first.kernel.is_built_in or first.kernel.runs_on_host:
        return None
    kernels = first.kernel, *first.kernel.overloads.values()
    declared = {name: x for kernel in kernels for name, x in kernel.attributes.items()}
    plain = [name for name, attribute in declared.items() if Function not in attribute.kinds]
    if not all(_have_the_same(bundle, name) for name in plain):
        return None
    return [bundle] if len(plain) == len(declared) else _with_callees(graph, bundle)


def _have_the_same(bundle: Bundle, attribute: str) -> bool:
    def stated(node: Node) -> object:
        if attribute in node.given:
            return (node.given[attribute],)
        return node.protos[attribute].SerializeToString() if attribute in node.protos else None

    wanted = stated(bundle[0])
    return all(stated(node) == wanted for node in bundle[1:])


def _with_callees(graph: Graph, bundle: Bundle) -> list[Bundle] | None:
    """TensorFlow traces a new function for each loop and branch, however alike they are."""
    called, found = [[*map(graph.body_of, callees(node))] for node in bundle], [bundle]
    if len(set(map(len, called))) > 1:
        return None
    for bodies in zip(*called):
        if len(set(bodies)) == 1:
            continue
        edges = _edges(bodies[0])
        if any(_edges(body) != edges for body in bodies[1:]):
            return None
        for nodes in zip(*(body.nodes for body in bodies)):
            if (inner := match(graph, nodes)) is None:
                return None
            found += inner
    return found


def _edges(body: Body) -> list[object]:
    """The edges, between places in the running order."""
    places = {node.name: place for place, node in enumerate(body.nodes)}
    tensors = [*(node.inputs for node in body.nodes), body.results]
    data = [[(places[name], index) for name, index in each] for each in tensors]
    return [*data, *({places[name] for name in node.controls} for node in body.nodes)]

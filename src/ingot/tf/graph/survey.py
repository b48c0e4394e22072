"""Answers questions about a graph without translating it, so unsupported ops do not matter."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ingot.tf.formats.schema import Proto
from ingot.tf.graph.cutting import FlatGraph, reach, with_callees
from ingot.tf.graph.library import Graph, parse_tensor

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NOT_RESULTS = re.compile(
    r"NoOp|Const|Placeholder.*|_Arg|Assert|(Resource)?(Assign|Apply|Scatter(Add|Sub|Update)).*"
    r"|Save.*|Restore.*|MergeV2Checkpoints|Var.*|IsVariableInitialized|ReadVariableOp"
    r"|Initialize.*|LookupTableImport.*|Print.*|(Ref)?(Switch|Exit)"
)
_HOUSEKEEPING = re.compile(r"(.*/)?(save|gradients|Initializer)(_\d+)?/")
_PLUMBING = re.compile(r".*/(read|pred_id|switch_[tf])")
_RANDOM = re.compile(r"(?!.*(GetKey|GetAlg)).*(Random|Multinomial|TruncatedNormal)|Stateful[US]")


def needed(
    graph: Graph, roots: Iterable[str], feeds: Iterable[str] = (), through_controls: bool = True
) -> list[Proto]:
    """The top-level nodes that `roots` need once `feeds` are given, in the graph's order."""
    nodes = {node.name: node for node in graph.proto.node}
    names = reach(nodes, roots, feeds, through_controls)
    return [node for name, node in nodes.items() if name in names]


def random_nodes(graph: Graph, feeds: Iterable[str], fetches: Iterable[str]) -> list[Proto]:
    """The nodes that draw random numbers on the way to `fetches`."""
    fetches = list(fetches)
    flat = FlatGraph(graph, fetches)
    opened = Graph(flat.proto, {})
    ends = map(flat.resolve, fetches), map(flat.resolve, feeds)
    nodes = with_callees(opened, needed(opened, *ends, through_controls=False))
    return [node for node in nodes if is_random(node.op)]


def is_random(op: str) -> bool:
    return bool(_RANDOM.match(op))


def likely_feeds(graph: Graph, roots: Iterable[str], feeds: Iterable[str] = ()) -> list[str]:
    """The placeholders that `roots` need, besides `feeds`."""
    return [f"{node.name}:0" for node in needed(graph, roots, feeds) if node.op in _PLACEHOLDERS]


def likely_fetches(graph: Graph) -> list[str]:
    """The tensors that nothing uses, other than those for training, saving and logging."""
    nodes = [x for x in graph.proto.node if not _HOUSEKEEPING.match(x.name)]
    nodes = [x for x in nodes if not x.op.endswith("Summary")]
    users: dict[str, list[str]] = {}
    for node in nodes:
        for source in node.input:
            users.setdefault(parse_tensor(source)[0], []).append(node.name)
    pending = [node.name for node in graph.proto.node if node.op in _PLACEHOLDERS]
    fed_into = set(pending)
    for name in pending:
        further = set(users.get(name, ())) - fed_into
        fed_into |= further
        pending += further
    ends = [x.name for x in nodes if x.name not in users and not _NOT_RESULTS.fullmatch(x.op)]
    ends = [name for name in ends if not _PLUMBING.fullmatch(name)]
    return [f"{name}:0" for name in [name for name in ends if name in fed_into] or ends]

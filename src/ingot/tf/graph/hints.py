"""Finds where to cut a graph so as to get round the ops that have no kernel."""

from __future__ import annotations

import graphlib
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from ingot.errors import UnsupportedError
from ingot.tf.formats import tensors
from ingot.tf.formats.schema import Proto
from ingot.tf.graph import declarations
from ingot.tf.graph.cutting import FlatGraph, reach
from ingot.tf.graph.library import Graph, parse_tensor
from ingot.tf.graph.nodes import Tensor

_MOST_NODES = 50_000

# These take handles, or numbers that only order the ops on a handle.
_TAKES_HANDLES = re.compile(
    r"TensorList(?!From).*|TensorArray.*|RaggedTensorFromVariant|Optional.*|Iterator.*"
    r"|.*Dataset(V\d)?|LookupTable.*"
)


def refuse_with_a_cut(
    graph: Graph, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]
) -> None:
    """Raise the error for unsupported ops, with the names of tensors at which a cut works."""
    try:
        flat = FlatGraph(graph, [*fetches, *targets], _MOST_NODES)
    except UnsupportedError:
        return
    fed, fetched = (list(map(flat.resolve, names)) for names in (feeds, fetches))
    opened = Graph(flat.proto, graph.constants)
    try:
        opened.prune(fed, fetched, targets)
    except UnsupportedError as error:
        hint: list[str] = []
        with suppress(graphlib.CycleError):
            hint = _Cuts(opened, flat.unsupported(), fed, fetched).hint()
        raise UnsupportedError("\n".join([str(error), *hint])) from None


class _Cuts:
    def __init__(
        self, graph: Graph, unsupported: Sequence[str], feeds: Sequence[str], fetches: Sequence[str]
    ) -> None:
        self.graph, self.fetches = graph, list(map(parse_tensor, fetches))
        self.fed = set(map(parse_tensor, feeds))
        nodes = {node.name: node for node in graph.proto.node}
        needed = reach(nodes, fetches, feeds, through_controls=False)
        self.nodes = {name: node for name, node in nodes.items() if name in needed}
        self.depths = _depths({x: nodes[x] for x in reach(nodes, fetches, feeds, True)})
        self.users: dict[str, list[tuple[Tensor, Proto]]] = {name: [] for name in nodes}
        for node in self.nodes.values():
            for tensor in self._inputs(node):
                self.users[tensor[0]].append((tensor, node))
        self.lost = self._spread([name for name in unsupported if name in needed])

    def _inputs(self, node: Proto) -> list[Tensor]:
        found = (parse_tensor(name) for name in node.input if not name.startswith("^"))
        return [tensor for tensor in found if tensor not in self.fed]

    def _can_cross(self, tensor: Tensor, user: Proto) -> bool:
        """Whether a caller could take the place of this edge."""
        dtype, _ = declarations.tensor(self.graph, _name(tensor))
        is_handle = dtype is not None and dtype in (tensors.VARIANT, tensors.RESOURCE)
        takes_handle = _TAKES_HANDLES.fullmatch(user.op) and (
            tensor == parse_tensor(user.input[0])
            or (user.op.startswith("TensorArray") and tensor == parse_tensor(user.input[-1]))
        )
        return not (self.depths[tensor[0]] or is_handle or takes_handle)

    def _spread(self, pending: list[str]) -> set[str]:
        """These nodes, and those after them up to the first tensors that can be fed."""
        lost = set(pending)
        for name in pending:
            for tensor, user in self.users[name]:
                if user.name not in lost and not self._can_cross(tensor, user):
                    lost.add(user.name)
                    pending.append(user.name)
        return lost

    def after(self) -> list[str]:
        """The results of lost nodes that the fetches need."""
        pending, seen, found = list(self.fetches), set(self.fetches), []
        for tensor in pending:
            if tensor[0] in self.lost:
                found.append(tensor)
            elif tensor not in self.fed:
                earlier = [x for x in self._inputs(self.nodes[tensor[0]]) if x not in seen]
                seen.update(earlier)
                pending += dict.fromkeys(earlier)
        return [] if set(found) >= set(self.fetches) else sorted(map(_name, found))

    def hint(self) -> list[str]:
        if not (feeds := self.after()):
            return []
        options = shlex.join(word for feed in feeds for word in ("--feed", feed))
        return [
            f"hint: feed the tensors after them: {options}",
            f"      or in Python, give feeds={feeds} to a signature's cut or to load_graph",
        ]


def _name(tensor: Tensor) -> str:
    return f"{tensor[0]}:{tensor[1]}"


def _depths(nodes: dict[str, Proto]) -> dict[str, int]:
    """How many of TensorFlow 1's loops and conditionals each node's results are inside."""
    sources = {
        name: [parse_tensor(x.removeprefix("^"))[0] for x in node.input]
        for name, node in nodes.items()
    }

    def kind(name: str) -> str:
        return str(nodes[name].op.removeprefix("Ref"))

    forward = {
        name: [x for x in earlier if x in nodes and kind(x) != "NextIteration"]
        for name, earlier in sources.items()
    }
    depths: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(forward).static_order():
        is_of_loop = any(
            x in nodes and kind(x) in ("NextIteration", "LoopCond") for x in sources[name]
        )
        steps = {"Enter": 1, "Exit": -1} | ({} if is_of_loop else {"Switch": 1, "Merge": -1})
        depth = max((depths[x] for x in forward[name]), default=0) + steps.get(kind(name), 0)
        depths[name] = max(depth, 0)
    return depths

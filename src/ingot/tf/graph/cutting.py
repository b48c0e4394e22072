"""Opens up a signature's function calls, so that any tensor in them can be fed or fetched."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from ingot.errors import Error, UnsupportedError
from ingot.tf.formats.restore import CALL_OPS
from ingot.tf.formats.schema import Proto
from ingot.tf.graph.library import MOST_NESTED_CALLS, MOST_NODES, Graph, effects_of, parse_tensor
from ingot.tf.graph.nodes import Tensor
from ingot.tf.registry import kernels


class FlatGraph:
    """A copy of a graph in which the calls that `roots` need have been replaced by their bodies.

    A node keeps the name that it had in its function. If that is taken, the call's goes before it.
    """

    def __init__(self, graph: Graph, roots: Iterable[str], most_nodes: int = MOST_NODES) -> None:
        self._graph = graph
        self.proto = type(graph.proto)()
        self.proto.CopyFrom(graph.proto)
        self._nodes = {node.name: node for node in self.proto.node}
        self._results: dict[Tensor, str] = {}

        needed = reach(self._nodes, roots, (), through_controls=True)
        pending = [(node, 0) for node in self.proto.node if node.name in needed]
        for node, depth in pending:
            function = graph.functions.get(node.attr["f"].func.name) if "f" in node.attr else None
            # A function with attributes of its own is a template, and is left to the translator.
            if node.op in CALL_OPS and function is not None and not function.signature.attr:
                if depth == MOST_NESTED_CALLS:
                    raise UnsupportedError(f"its calls nest over {MOST_NESTED_CALLS} deep")
                pending += [(inner, depth + 1) for inner in self._inline(node, function)]
            if len(pending) > most_nodes:
                raise UnsupportedError(f"its calls come to more than {most_nodes:,} nodes")
        for node in self.proto.node:
            node.input[:] = map(self.resolve, list(node.input))

    def resolve(self, reference: str) -> str:
        """The name here of a tensor, which differs for the result of a call."""
        return self._results.get(parse_tensor(reference), reference)

    def _add(self, call: Proto, name: str) -> Proto:
        while name in self._nodes:
            name = f"{call.name}/{name}"
        self._nodes[name] = self.proto.node.add(name=name)
        return self._nodes[name]

    def _inline(self, call: Proto, function: Proto) -> list[Proto]:
        signature = function.signature
        controls = [name for name in call.input if name.startswith("^")]
        operands = [name for name in call.input if not name.startswith("^")]
        arguments = dict(zip((argument.name for argument in signature.input_arg), operands))
        originals = {node.name: node for node in function.node_def}
        copies = {name: self._add(call, name) for name in originals}

        known, outputs = kernels().keys() | self._graph.functions.keys(), defaultdict(set)
        for reference in chain(function.ret.values(), *(x.input for x in originals.values())):
            name, _, output = reference.partition(":")
            outputs[name].add(output.partition(":")[0])

        def rename(reference: str) -> str:
            name, _, output = reference.removeprefix("^").partition(":")
            if name not in arguments and name not in copies:
                raise Error(f"the function {signature.name!r} has no node named {name!r}")
            if reference.startswith("^"):
                return "^" + (
                    copies[name].name if name in copies else parse_tensor(arguments[name])[0]
                )
            if name in arguments:
                return arguments[name]
            if originals[name].op not in known:
                return self._unknown_output(copies[name], outputs[name], output)
            return f"{copies[name].name}:{self._graph.output_position(originals[name], output)}"

        for name, copy in copies.items():
            copy.MergeFrom(type(copy)(op=originals[name].op, attr=originals[name].attr))
            copy.input[:] = [*map(rename, originals[name].input), *controls]
        for position, result in enumerate(signature.output_arg):
            node = self._add(call, f"{call.name}/output_{position}")
            node.op, node.attr["T"].type = "Identity", result.type
            node.input[:] = [rename(function.ret[result.name]), f"^{call.name}"]
            self._results[call.name, position] = f"{node.name}:0"
        call.op = "NoOp"
        call.input[:] = [*(rename(f"^{name}") for name in effects_of(function)), *controls]
        return list(copies.values())

    def _unknown_output(self, node: Proto, read: Collection[str], output: str) -> str:
        """A function names an output, and only a kernel knows its position.

        So where several of a node's outputs are `read`, each gets a node that bears its name.
        """
        argument, _, index = output.partition(":")
        if len(read) == 1:
            return f"{node.name}:{index or 0}"
        name = f"{node.name}/{argument}" + f"_{index}" * (index not in ("", "0"))
        if name not in self._nodes:
            self._nodes[name] = self.proto.node.add(name=name, op=node.op, input=[node.name])
        return f"{name}:0"

    def unsupported(self) -> list[str]:
        """The nodes that have no kernel, or that call a function in which some node has none."""
        known = kernels().keys() | self._graph.functions.keys()
        return [
            node.name
            for node in self.proto.node
            if node.op != "NoOp"
            and any(inner.op not in known for inner in with_callees(self._graph, [node]))
        ]

    def cut(self, inputs: Sequence[str], feeds: Sequence[str], fetches: Sequence[str]) -> list[str]:
        """Return those of `inputs` that `fetches` still need, once `feeds` are given too.

        A call waits for all its stateful nodes. Those that can no longer run are let go.
        """
        fed = set(map(parse_tensor, feeds))
        needed = reach(self._nodes, fetches, feeds, through_controls=False)
        kept = [x for x in inputs if parse_tensor(x)[0] in needed and parse_tensor(x) not in fed]
        fed.update(map(parse_tensor, kept))

        users = defaultdict(list)
        for node in self.proto.node:
            for source in map(parse_tensor, node.input):
                if source not in fed:
                    users[source[0]].append(node.name)
        pending = [parse_tensor(name)[0] for name in inputs if parse_tensor(name) not in fed]
        pending += self.unsupported()
        lost = set()
        while pending:
            if f"^{(name := pending.pop())}" not in lost:
                lost.add(f"^{name}")
                pending += users[name]
        for node in self.proto.node:
            node.input[:] = [source for source in node.input if source not in lost]
        return kept


def with_callees(graph: Graph, nodes: Iterable[Proto]) -> Iterator[Proto]:
    """The nodes, and those of every function that they call. A function counts once."""
    pending, seen = list(nodes), set()
    for node in pending:
        yield node
        callees = (f.name for x in node.attr.values() for f in (x.func, *x.list.func))
        for name in (node.op, *callees):
            if name in graph.functions and name not in seen:
                seen.add(name)
                pending += graph.functions[name].node_def


def reach(
    nodes: Mapping[str, Proto], roots: Iterable[str], feeds: Iterable[str], through_controls: bool
) -> set[str]:
    """The names of the nodes that `roots` need, once `feeds` are given."""
    fed, reached, pending = set(map(parse_tensor, feeds)), set(), list(roots)
    while pending:
        reference = pending.pop()
        name = parse_tensor(reference.removeprefix("^"))[0]
        is_followed = through_controls or not reference.startswith("^")
        if is_followed and parse_tensor(reference) not in fed and name not in reached:
            reached.add(name)
            pending += nodes[name].input if name in nodes else ()
    return reached

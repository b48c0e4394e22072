"""A GraphDef and its functions, from which bodies are cut as they are needed."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.lazy import cached_property
from ingot.tf.formats import tensors
from ingot.tf.formats.schema import Proto
from ingot.tf.graph.frames import make_body
from ingot.tf.graph.nodes import Body, Node, Tensor, ancestors, argument
from ingot.tf.registry import kernels
from ingot.tf.values import Function

MOST_NODES = 1_000_000
MOST_NESTED_CALLS = 48

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "_Arg")

# A function that lists no control outputs predates them, and all its stateful nodes run.
_STATEFUL = re.compile(
    r"Assert|Assign|Resource(Apply|Scatter|Strided)|Stateful|If$|Case$|While$|Print"
    r"|LookupTable(Insert|Remove)"
)


def parse_tensor(name: str) -> Tensor:
    """Split `node:1`. A bare `node` is its first output."""
    node, colon, position = name.rpartition(":")
    return (node, int(position)) if colon and position.isdecimal() else (name, 0)


class Graph:
    """Nothing is parsed until something needs it, so an unused node can do no harm."""

    def __init__(self, proto: Proto, constants: Mapping[str, np.ndarray]) -> None:
        self.proto = proto
        self.constants = constants
        """Tensors whose values are given from outside, such as the paths of assets."""
        self._bodies: dict[Any, Body] = {}

    @cached_property
    def nodes(self) -> dict[str, tuple[int, Proto]]:
        """The position and the NodeDef of each top-level node."""
        return _by_name(self.proto.node)

    @cached_property
    def functions(self) -> dict[str, Proto]:
        return {function.signature.name: function for function in self.proto.library.function}

    def node(self, name: str) -> Proto:
        if name not in self.nodes:
            close = difflib.get_close_matches(name, list(self.nodes)[:5000], 3)
            hint = f"; did you mean {' or '.join(map(repr, close))}?" if close else ""
            raise Error(f"the graph has no node named {name!r}{hint}")
        return self.nodes[name][1]

    def prune(self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]) -> Body:
        """The body that computes `fetches` from `feeds`, and runs `targets`."""
        fed: dict[Tensor, Tensor] = {}
        arguments: dict[str, Node] = {}

        def cut(tensor: Tensor) -> str:
            # Other nodes keep their names, since their other outputs and effects may be needed.
            is_whole = self.node(tensor[0]).op in _PLACEHOLDERS and tensor[1] == 0
            name = tensor[0] if is_whole else f"{tensor[0]}:{tensor[1]}"
            fed[tensor] = (name, 0)
            return name

        for index, feed in enumerate(feeds):
            if parse_tensor(feed) in fed:
                raise Error(f"{feed!r} is fed twice")
            name = cut(parse_tensor(feed))
            arguments[name] = argument(name, index)
        for given, value in self.constants.items():
            if (tensor := parse_tensor(given)) not in fed and tensor[0] in self.nodes:
                name = cut(tensor)
                arguments[name] = Node(name, "Const", given={"value": value})

        def resolve(reference: str) -> Tensor:
            tensor = parse_tensor(reference)
            return fed.get(tensor, tensor)

        def find(name: str) -> Node:
            if name in arguments:
                return arguments[name]
            proto = self.node(name)
            node = self._read_node(proto, self.nodes[name][0], resolve)
            if node.op == "_Arg":
                is_variable = node.attribute("T") == tensors.RESOURCE
                node.op = "VarHandleOp" if is_variable else "Placeholder"
            return node

        results = list(map(resolve, fetches))
        roots = [name for name, _ in results] + [parse_tensor(t.lstrip("^"))[0] for t in targets]
        nodes = ancestors(roots, find)
        self._require_kernels(nodes.values())
        body = make_body("main", nodes, results)
        self._measure(body, [], {})
        return body

    def function(self, reference: Function) -> Body:
        """The body of a function of the library."""
        if reference.name not in self.functions:
            raise Error(f"the graph's library has no function named {reference.name!r}")
        attributes = sorted((k, v.SerializeToString()) for k, v in reference.attributes.items())
        key = (reference.name, *attributes)
        if key not in self._bodies:
            self._bodies[key] = self._read_function(self.functions[reference.name], reference)
        return self._bodies[key]

    def _read_node(self, proto: Proto, position: int, resolve: Callable[[str], Tensor]) -> Node:
        node = Node(proto.name, proto.op, protos=proto.attr, position=position)
        for reference in proto.input:
            if reference.startswith("^"):
                node.controls.append(reference[1:])
            else:
                node.inputs.append(resolve(reference))
        if node.op in self.functions:
            node.op, node.given = "PartitionedCall", {"f": Function(node.op, dict(proto.attr))}
        return node

    def _read_function(self, definition: Proto, reference: Function) -> Body:
        signature, protos = definition.signature, _by_name(definition.node_def)
        made = {
            parameter.name: argument(parameter.name, index, signature.name)
            for index, parameter in enumerate(signature.input_arg)
        }

        def resolve(text: str) -> Tensor:
            name, _, output = text.partition(":")
            if name in made:
                return name, 0
            return name, self.output_position(proto_of(name), output)

        def proto_of(name: str) -> Proto:
            if name not in protos:
                raise Error(f"the function {signature.name!r} has no node named {name!r}")
            return protos[name][1]

        def find(name: str) -> Node:
            if name in made:
                return made[name]
            node = self._read_node(proto_of(name), protos[name][0], resolve)
            node.function = signature.name
            if signature.attr:
                node.protos = _instantiate(node.protos, reference.attributes)
            return node

        results = []
        for result in signature.output_arg:
            if result.name not in definition.ret:
                raise Error(f"the function {signature.name!r} does not return {result.name!r}")
            declared = {"T": tensors.decode_dtype(result.type) if result.type else None}
            inputs = [resolve(definition.ret[result.name])]
            name = f"{signature.name}:{result.name}"
            made[name] = Node(name, "_Retval", inputs, given=declared, position=len(protos))
            results.append((name, 0))
        nodes = ancestors([name for name, _ in results] + effects_of(definition), find)
        return make_body(signature.name, nodes, results)

    def output_position(self, proto: Proto, output: str) -> int:
        """Where `argument:index` lies among all of a node's outputs."""
        wanted, _, index = output.partition(":")
        position = int(index) if index.isdecimal() else 0
        if proto.op in self.functions:
            declared = tuple(each.name for each in self.functions[proto.op].signature.output_arg)
        else:
            declared = kernels()[proto.op].outputs if proto.op in kernels() else ()
        for declaration in declared:
            name, _, counter = declaration.removesuffix("]").partition("[")
            if name == wanted:
                return position
            if not counter:
                position += 1
            elif counter in proto.attr:
                count = tensors.decode_attribute(proto.attr[counter])
                position += count if isinstance(count, int) else len(count)
        if declared:
            raise Error(f"node {proto.name!r} ({proto.op}) has no output named {wanted!r}")
        return position

    def _measure(
        self, body: Body, callers: list[Body], measured: dict[Body, tuple[int, int]]
    ) -> tuple[int, int]:
        """The nodes in a body and the depth of its calls, which are all translated in place."""
        if body in callers:
            raise UnsupportedError(f"the function {body.name!r} is recursive")
        if body not in measured and len(callers) <= MOST_NESTED_CALLS:
            inner = [
                self._measure(self.body_of(callee), [*callers, body], measured)
                for node in body.nodes
                for callee in callees(node)
            ]
            count = len(body.nodes) + sum(count for count, _ in inner)
            measured[body] = count, max((depth + 1 for _, depth in inner), default=0)
        count, depth = measured.get(body, (0, 0))
        if len(callers) + depth > MOST_NESTED_CALLS:
            raise UnsupportedError(f"calls nest over {MOST_NESTED_CALLS} deep, in {body.name!r}")
        if count > MOST_NODES:
            raise UnsupportedError(f"the calls in {body.name!r} come to over {MOST_NODES:,} nodes")
        return count, depth

    def body_of(self, function: Function | Body) -> Body:
        return function if isinstance(function, Body) else self.function(function)

    def nodes_within(self, function: Function | Body) -> list[Node]:
        """The nodes of a function, and those of every function that they call."""
        return self._with_callees(self.body_of(function).nodes)

    def _with_callees(self, nodes: Iterable[Node]) -> list[Node]:
        table, found, seen = kernels(), list(nodes), set()
        for node in found:
            for body in map(self.body_of, callees(node) if node.op in table else ()):
                if body not in seen:
                    seen.add(body)
                    found += body.nodes
        return found

    def _require_kernels(self, nodes: Iterable[Node]) -> None:
        """Refuse, in one message, every op here or in a called function that has no kernel."""
        missing: dict[str, list[Node]] = defaultdict(list)
        for node in self._with_callees(sorted(nodes, key=lambda node: node.position)):
            if node.op not in kernels():
                missing[node.op].append(node)
        if missing:
            raise UnsupportedError(_describe_missing(missing))


def effects_of(definition: Proto) -> list[str]:
    """The nodes of a function that run even if no result needs them."""
    return sorted(definition.control_ret.values()) or [
        node.name for node in definition.node_def if _STATEFUL.match(node.op)
    ]


def _by_name(protos: Iterable[Proto]) -> dict[str, tuple[int, Proto]]:
    found: dict[str, tuple[int, Proto]] = {}
    for position, proto in enumerate(protos):
        if found.setdefault(proto.name, (position, proto))[0] != position:
            raise Error(f"the graph has two nodes named {proto.name!r}")
    return found


def _instantiate(protos: Mapping[str, Proto], values: Mapping[str, Proto]) -> dict[str, Proto]:
    """Give the attributes that are placeholders, such as `$T`, the values from a call."""
    return {name: values.get(proto.placeholder, proto) for name, proto in protos.items()}


def callees(node: Node) -> list[Function | Body]:
    found: list[Proto] = []
    for name, declared in node.kernel.attributes.items():
        if Function in declared.kinds:
            value = node.given.get(name) or node.attribute(name)
            found += value if isinstance(value, tuple) else [value]
    return [callee for callee in found if isinstance(callee, Function | Body)]


def _describe_missing(missing: Mapping[str, list[Node]]) -> str:
    count, width = len(missing), max(map(len, missing))
    lines = [f"this model needs {count} op{'s' * (count > 1)} that ingot does not support"]
    for op, (first, *rest) in sorted(missing.items()):
        inside = f" in the function {first.function}" if first.function else ""
        more = f" and {len(rest)} more" if rest else ""
        lines.append(f"  {op:{width}}  at {first.name}{inside}{more}")
    return "\n".join(lines)

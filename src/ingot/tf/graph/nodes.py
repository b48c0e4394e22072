"""A graph's nodes, and bodies: the nodes that some results need, in the order in which they run."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.hlo import DType
from ingot.lazy import cached_property
from ingot.tf.formats import tensors
from ingot.tf.formats.schema import Proto
from ingot.tf.registry import Attribute, Kernel, kernels

Tensor = tuple[str, int]
"""A node's name, and the position of one of its outputs."""

LAYERS = {
    *("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "MatMul", "SparseMatMul"),
    *("Conv", "Conv2D", "Conv2DBackpropInput", "Conv3D", "Conv3DBackpropInputV2"),
    *("BlockLSTM", "BlockLSTMV2", "GRUBlockCell", "LSTMBlockCell"),
    *("XlaConv", "XlaConvV2", "XlaDot", "XlaDotV2", "XlaEinsum"),
}
"""The ops whose products a narrow precision may change, unlike those within a solver or an FFT."""


@dataclass(eq=False, slots=True)
class Node:
    name: str
    op: str
    inputs: list[Tensor] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    protos: Mapping[str, Proto] = field(default_factory=dict)
    """The attributes, as AttrValues."""
    given: Mapping[str, Any] = field(default_factory=dict)
    """Attributes that are Python values already, on a node that ingot made."""
    position: int = -1
    function: str = ""
    """The function that holds the node, since names are unique only within one."""

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"

    @property
    def key(self) -> str:
        return f"{self.name}@{self.function}" if self.function else self.name

    @property
    def kernel(self) -> Kernel:
        return kernels()[self.op]

    @property
    def sources(self) -> list[str]:
        """The nodes that must run first."""
        return [name for name, _ in self.inputs] + self.controls

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute as `tensors.decode_attribute` gives it."""
        return tensors.decode_attribute(self.protos[name]) if name in self.protos else default

    def attributes_for(self, kernel: Kernel) -> dict[str, Any]:
        """The attributes that `kernel` declares, in the forms that it declares."""
        found = {}
        for name, declared in kernel.attributes.items():
            if name in self.given:
                found[name] = self.given[name]
            elif name in self.protos:
                found[name] = _as_declared(tensors.decode_attribute(self.protos[name]), declared)
            elif declared.is_required:
                raise Error(f"the attribute {name!r} is missing")
        return found


def _as_declared(value: Any, declared: Attribute) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_declared(element, declared) for element in value)
    if isinstance(value, bytes) and bytes not in declared.kinds:
        return value.decode(errors="replace")
    if isinstance(value, np.dtype) and np.dtype not in declared.kinds:
        return element_type(value)
    return value


def element_type(dtype: np.dtype) -> DType:
    """The HLO type for a TensorFlow one."""
    try:
        return DType.of(dtype)
    except Error:
        raise UnsupportedError(f"ingot cannot compute this with {type_name(dtype)}") from None


def type_name(dtype: np.dtype) -> str:
    return "string" if dtype == tensors.STRING else dtype.names[0] if dtype.names else dtype.name


def naming(node: Node | str | None, error: Error) -> Error:
    """Put a node's name on an error, unless it has that of a node inside this one."""
    return error if str(error).startswith("node ") else type(error)(f"{node}: {error}")


def argument(name: str, index: int, function: str = "") -> Node:
    return Node(name, "_Arg", given={"index": index}, function=function)


@dataclass(eq=False)
class Body:
    """Nodes in running order. Arguments come in through `_Arg` nodes."""

    name: str
    nodes: list[Node]
    results: list[Tensor]

    @cached_property
    def has_switches(self) -> bool:
        return any(node.op in ("Switch", "RefSwitch") for node in self.nodes)

    @cached_property
    def last_uses(self) -> dict[str, int]:
        """For each node, the place in `nodes` of the last that reads it."""
        uses = {name: at for at, node in enumerate(self.nodes) for name, _ in node.inputs}
        return uses | {name: len(self.nodes) for name, _ in self.results}

    @cached_property
    def invariants(self) -> frozenset[int]:
        """The positions at which a result is just the argument in the same position."""
        forwarded: dict[Tensor, int] = {}
        for node in self.nodes:
            if node.op == "_Arg":
                forwarded[node.name, 0] = node.given["index"]
            elif node.op in ("Identity", "RefIdentity", "IdentityN", "_Retval"):
                for at, source in enumerate(node.inputs):
                    if source in forwarded:
                        forwarded[node.name, at] = forwarded[source]
        return frozenset(at for at, end in enumerate(self.results) if forwarded.get(end) == at)


def ancestors(roots: Iterable[str], find: Callable[[str], Node]) -> dict[str, Node]:
    """The roots and every node that they need, by name."""
    found: dict[str, Node] = {}
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name not in found:
            found[name] = find(name)
            pending += found[name].sources
    return found


def in_running_order(
    nodes: Sequence[Node], sources: Callable[[Node], list[str]] = lambda node: node.sources
) -> Iterator[Node]:
    """Yield each node after its sources. Where edges leave a choice, the earliest node is first."""
    ranked = sorted(nodes, key=lambda node: node.position)
    users: dict[str, list[int]] = {node.name: [] for node in ranked}
    waiting = []
    for rank, node in enumerate(ranked):
        names = sources(node)
        waiting.append(len(names))
        for name in names:
            users[name].append(rank)
    ready = [rank for rank, count in enumerate(waiting) if not count]
    while ready:
        node = ranked[heapq.heappop(ready)]
        yield node
        for rank in users[node.name]:
            waiting[rank] -= 1
            if not waiting[rank]:
                heapq.heappush(ready, rank)
    for node, count in zip(ranked, waiting):
        if count:
            raise Error(f"{node} waits on a cycle of nodes that is not a loop")

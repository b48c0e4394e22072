"""Works out which tensor of a checkpoint belongs to which variable or table of a graph.

A saver's restore op says so: it assigns each result of a `RestoreV2` node to a resource, in the
graph itself (TensorFlow 1) or in a function (TensorFlow 2). It is traced here, and never run.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ingot.background import Background
from ingot.errors import Error
from ingot.tf.formats import files, schema, tensors
from ingot.tf.formats.checkpoint import Checkpoint
from ingot.tf.formats.schema import Proto

VARIABLE_OPS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
CALL_OPS = frozenset({"StatefulPartitionedCall", "PartitionedCall"})

_ASSIGN_OPS = frozenset({"Assign", "AssignVariableOp", "LookupTableImportV2", "LookupTableImport"})
_MAX_CALLS = 1000


@dataclass(frozen=True)
class Stored:
    """A tensor of a checkpoint, or the part of it at `extents`."""

    key: str
    extents: tuple[tuple[int, int], ...] | None = None
    is_reshaped: bool = False
    """Whether the saver gives it the shape of its variable."""


Bindings = dict[str, tuple[Stored, ...]]
"""By node name, a variable's one tensor, or a table's keys and values."""


@dataclass
class State:
    """What a checkpoint gives a graph, by the names of nodes."""

    variables: dict[str, np.ndarray] = field(default_factory=dict)
    tables: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


def restore(meta_graph: Proto, checkpoint: Checkpoint) -> State:
    """Read the values that a checkpoint has for a graph, which need not have a saver.

    A variable that the checkpoint lacks is left out, since only some may be needed.
    """
    traced = trace_saver(meta_graph)
    bindings = {
        name: stored
        for name, stored in (_bind_by_name(meta_graph, checkpoint) | traced).items()
        if all(tensor.key in checkpoint for tensor in stored)
    }
    variables = [node.name for node in meta_graph.graph_def.node if node.op in VARIABLE_OPS]
    if variables and not bindings:
        raise Error(
            f"the checkpoint {checkpoint.prefix} holds none of this graph's variables,"
            f" such as {variables[0]!r}; it belongs to another model"
        )
    return read_state(meta_graph.graph_def, bindings, checkpoint)


def read_state(graph: Proto, bindings: Bindings, checkpoint: Checkpoint) -> State:
    """Read the bound tensors, and check each against the variable that takes it."""
    nodes = [
        (node, parts)
        for node in graph.node
        if len(parts := bindings.get(node.name, ())) == (1 if node.op in VARIABLE_OPS else 2)
    ]

    def read(stored: Stored) -> np.ndarray:
        return checkpoint.read(stored.key, stored.extents)

    # Most of the time goes on faulting in new memory, which a second thread does as well.
    with Background(read, threads=1) as reading:
        reading.add(stored for _, parts in nodes for stored in parts)
        arrays, state = iter(reading.results()), State()
    for node, parts in nodes:
        if len(parts) == 1:
            state.variables[node.name] = _fitted(node, next(arrays), parts[0])
        else:
            state.tables[node.name] = next(arrays), next(arrays)
    return state


def _fitted(node: Proto, value: np.ndarray, stored: Stored) -> np.ndarray:
    dtype = tensors.decode_dtype(node.attr["dtype"].type)
    shape = tensors.decode_shape(node.attr["shape"].shape) if "shape" in node.attr else None
    # The first `Variable` op could not tell a scalar from an unknown shape.
    if shape is None or (node.op == "Variable" and not shape):
        shape = value.shape
    sizes = [size for size in shape if size is not None]
    if stored.is_reshaped and len(sizes) == len(shape) and math.prod(sizes) == value.size:
        value = value.reshape(sizes)
    fits = len(shape) == value.ndim and all(a in (None, b) for a, b in zip(shape, value.shape))
    if dtype != value.dtype or not fits:
        raise Error(
            f"the variable {node.name!r} is {dtype}{list(shape)}, but the checkpoint holds"
            f" {value.dtype}{list(value.shape)} for it under {stored.key!r}"
        )
    return value


def node_name(reference: str) -> str:
    """Return the node in a reference such as `node:1`, `node:output:0` or `^node`."""
    return reference.removeprefix("^").partition(":")[0]


class _Scope:
    """The nodes of the graph, or of one call of a function with what its arguments stand for."""

    def __init__(
        self, nodes: Iterable[Proto], arguments: Mapping[str, str | Stored | None]
    ) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._known = dict(arguments)
        self._restored: dict[str, list[Stored]] = {}

    def resolve(self, reference: str) -> str | Stored | None:
        """Return the checkpoint tensor or the name of the node that a reference forwards."""
        chain = []
        while reference not in self._known:
            chain.append(reference)
            self._known[reference] = None  # which is what a cycle comes to
            node = self.nodes.get(node_name(reference))
            if node is not None and node.op in ("Identity", "Reshape") and node.input:
                reference = node.input[0]
            elif node is not None:
                self._known[reference] = self._origin(node, reference)
        found = self._known[reference]
        for link in reversed(chain):
            if isinstance(found, Stored) and self.nodes[node_name(link)].op == "Reshape":
                found = replace(found, is_reshaped=True)
            self._known[link] = found
        return found

    def _origin(self, node: Proto, reference: str) -> str | Stored | None:
        if node.op != "RestoreV2":
            return node.name
        if node.name not in self._restored:
            keys, slices = self._strings(node, 1), self._strings(node, 2)
            self._restored[node.name] = list(map(Stored, keys, map(_parse_slice, slices)))
        index = re.search(r":(\d{1,9})$", reference)
        position = int(index[1]) if index else 0
        return next(iter(self._restored[node.name][position : position + 1]), None)

    def _strings(self, node: Proto, position: int) -> list[str]:
        source = self.nodes.get(node_name(node.input[position])) if node.input[position:] else None
        if source is None or source.op != "Const":
            raise Error(f"the restore node {node.name!r} does not name its tensors by constants")
        proto = source.attr["value"].tensor
        strings = tensors.decode_tensor(proto)
        # Empty slice descriptions may be left implicit, but no saver has so many.
        if strings.dtype != tensors.STRING or strings.size > 2**22:
            raise Error(f"the restore node {node.name!r} does not name its tensors by strings")
        return [string.decode(errors="replace") for string in strings.flat]


def _parse_slice(text: str) -> tuple[tuple[int, int], ...] | None:
    """Parse the whole shape and then the extents, as in `10 4 0,5:-`."""
    if not text.strip():
        return None
    extents = []
    for extent in text.split()[-1].split(":"):
        if not (match := re.fullmatch(r"-|(\d{1,18}),(\d{1,18})", extent)):
            raise Error(f"the saver describes a slice as {text!r}, which is malformed")
        extents.append((0, -1) if extent == "-" else (int(match[1]), int(match[2])))
    return tuple(extents)


def trace_saver(meta_graph: Proto) -> Bindings:
    """Return what the graph's saver restores. Of several savers with none named, the first wins."""
    graph = meta_graph.graph_def
    functions = {function.signature.name: function for function in graph.library.function}
    top = _Scope(graph.node, {})
    if restore_op := meta_graph.saver_def.restore_op_name:
        pending = [(top, list(_ancestors(top.nodes, node_name(restore_op))))]
    else:
        pending = [(top, [node for node in graph.node if node.op in _ASSIGN_OPS])]

    bindings: Bindings = {}
    for scope, nodes in pending:
        for node in nodes:
            if node.op not in _ASSIGN_OPS and node.op not in CALL_OPS:
                continue
            inputs = [scope.resolve(name) for name in node.input if not name.startswith("^")]
            if node.op in _ASSIGN_OPS:
                stored = tuple(value for value in inputs[1:] if isinstance(value, Stored))
                if stored and isinstance(inputs[0], str):
                    bindings.setdefault(inputs[0], stored)
            elif function := functions.get(node.attr["f"].func.name):
                if len(pending) > _MAX_CALLS:
                    raise Error(
                        f"the restore op makes over {_MAX_CALLS} calls; it may be recursive"
                    )
                names = [argument.name for argument in function.signature.input_arg]
                inner = _Scope(function.node_def, dict(zip(names, inputs)))
                pending.append((inner, list(function.node_def)))
    return bindings


def _ancestors(nodes: Mapping[str, Proto], root: str) -> Iterator[Proto]:
    pending, seen = [root], {root}
    while pending:
        if node := nodes.get(pending.pop()):
            yield node
            fresh = [name for name in map(node_name, node.input) if name not in seen]
            seen.update(fresh)
            pending.extend(dict.fromkeys(fresh))


def _bind_by_name(meta_graph: Proto, checkpoint: Checkpoint) -> Bindings:
    """Bind as a default saver would: by node name, and `name/part_N` to a slice of `name`."""
    bindings: Bindings = {}
    regions: dict[str, list[tuple[range, ...]]] = {}
    for node in meta_graph.graph_def.node:
        if node.op not in VARIABLE_OPS:
            continue
        part = re.fullmatch(r"(.+)/part_(\d{1,9})", node.name)
        if node.name in checkpoint:
            bindings[node.name] = (Stored(node.name),)
        elif part and (key := part[1]) in checkpoint:
            if key not in regions:
                regions[key] = checkpoint.regions(key)
            for region in regions[key][int(part[2]) : int(part[2]) + 1]:
                extents = tuple((indices.start, len(indices)) for indices in region)
                bindings[node.name] = (Stored(key, extents),)

    # A MetaGraph records each part's place, which holds however the checkpoint was partitioned.
    for data in meta_graph.collection_def["variables"].bytes_list.value:
        variable = files.parse_binary(schema.VariableDef, data, "a variable of the MetaGraph")
        if (part := variable.save_slice_info_def).full_name:
            extents = tuple(zip(part.var_offset, part.var_shape))
            bindings[node_name(variable.variable_name)] = (Stored(part.full_name, extents),)
    return bindings

"""Matches the objects of a TensorFlow 2 model with those of a checkpoint.

A checkpoint's key is one of the paths to an object at the time of saving, so a checkpoint that was
written later may have other keys. Objects are the same if some path from the root leads to both.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ingot.errors import Error
from ingot.tf.formats import files, schema, tensors
from ingot.tf.formats.checkpoint import Checkpoint
from ingot.tf.formats.restore import Bindings, Stored
from ingot.tf.formats.schema import Proto
from ingot.tf.formats.signatures import captured_tensors

_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_ATTRIBUTES, _SLOT = "/.ATTRIBUTES/", "/.OPTIMIZER_SLOT/"
_VALUE = "VARIABLE_VALUE"


class _Objects:
    """Either kind of object graph. Objects are known by their positions, and 0 is the root."""

    def __init__(self, nodes: Sequence[Proto]) -> None:
        self.nodes = nodes
        self.children = [
            {x.local_name: x.node_id for x in node.children if 0 <= x.node_id < len(nodes)}
            for node in nodes
        ]
        self.slots = {
            (slot.original_variable_node_id, optimiser, slot.slot_name): slot.slot_variable_node_id
            for optimiser, node in enumerate(nodes)
            for slot in node.slot_variables
            if 0 <= slot.slot_variable_node_id < len(nodes)
        }

    def at(self, path: str) -> int | None:
        """The object at a key's path, which may be an optimiser's slot for a variable."""
        variable, is_slot, rest = path.partition(_SLOT)
        if not is_slot:
            return self._follow(path)
        optimiser, _, slot = rest.rpartition("/")
        return self.slots.get((self._follow(variable), self._follow(optimiser), _unescaped(slot)))

    def _follow(self, path: str) -> Proto:
        position = 0 if self.nodes else None
        for name in filter(None, path.split("/")):
            position = None if position is None else self.children[position].get(_unescaped(name))
        return position

    def matches_in(self, other: _Objects) -> dict[int, int]:
        """Each object's position in another graph. The shortest path decides."""
        matches = {0: 0} if self.nodes and other.nodes else {}
        pending = list(matches)
        for position in pending:
            theirs = other.children[matches[position]]
            for name, child in self.children[position].items():
                if name in theirs and child not in matches:
                    matches[child] = theirs[name]
                    pending.append(child)
        for (variable, optimiser, name), slot in self.slots.items():
            found = other.slots.get((matches.get(variable), matches.get(optimiser, -1), name))
            if found is not None:
                matches.setdefault(slot, found)
        return matches


def _unescaped(name: str) -> str:
    return re.sub(r"\.([.S])", lambda match: "." if match[1] == "." else "/", name)


def has_variables(meta_graph: Proto) -> bool:
    return any(node.HasField("variable") for node in meta_graph.object_graph_def.nodes)


def bind_objects(
    meta_graph: Proto, traced: Bindings, checkpoint: Checkpoint
) -> tuple[Bindings, dict[int, str]]:
    """Give the saver's bindings the checkpoint's keys, or make bindings if it has none.

    Also return the node of each bound object. A variable that has no node gets one.
    """
    saved, stored = _Objects(meta_graph.object_graph_def.nodes), _stored_objects(checkpoint)
    keys = {
        ours: [attribute.checkpoint_key for attribute in stored.nodes[theirs].attributes]
        for ours, theirs in saved.matches_in(stored).items()
    }
    bindings: Bindings = {}
    nodes: dict[int, str] = {}
    for node, parts in traced.items():
        bindings[node] = parts
        path, is_object, _ = parts[0].key.partition(_ATTRIBUTES)
        if is_object and (position := saved.at(path)) is not None:
            nodes[position] = node
            for key in keys.get(position, [])[:1]:
                bindings[node] = tuple(_moved(part, key) for part in parts)
    if not traced:
        for position, node, parts in _without_saver(meta_graph, keys, checkpoint):
            nodes[position], bindings[node] = node, parts
    return bindings, nodes


def _moved(part: Stored, sibling_key: str) -> Stored:
    """The same attribute, of the object that has `sibling_key`."""
    path, attribute = sibling_key.partition(_ATTRIBUTES)[0], part.key.partition(_ATTRIBUTES)[2]
    return replace(part, key=path + _ATTRIBUTES + attribute)


def _without_saver(
    meta_graph: Proto, keys: dict[int, list[str]], checkpoint: Checkpoint
) -> Iterator[tuple[int, str, tuple[Stored, ...]]]:
    captured = captured_tensors(meta_graph)
    for position, saved in enumerate(meta_graph.object_graph_def.nodes):
        own = keys.get(position, [])
        if saved.HasField("variable"):
            if not (values := [key for key in own if key.endswith(_ATTRIBUTES + _VALUE)]):
                name = saved.variable.name
                raise Error(f"the checkpoint {checkpoint.prefix} does not hold {name!r}")
            node = captured.get(position) or _add_variable(meta_graph, position, saved.variable)
            yield position, node, (Stored(values[0]),)
        elif position in captured and own:
            # A table's two tensors add a suffix to its key.
            table = re.sub("-(keys|values)$", "", own[0])
            if f"{table}-keys" in checkpoint:
                parts = Stored(f"{table}-keys"), Stored(f"{table}-values")
                yield position, captured[position], parts


def _add_variable(meta_graph: Proto, position: int, variable: Proto) -> str:
    node = meta_graph.graph_def.node.add(name=f"saved_variable/{position}", op="VarHandleOp")
    node.attr["dtype"].type = variable.dtype
    node.attr["shape"].shape.CopyFrom(variable.shape)
    return str(node.name)


def _stored_objects(checkpoint: Checkpoint) -> _Objects:
    if _GRAPH_KEY not in checkpoint:
        return _Objects([])
    stored, name = checkpoint.read(_GRAPH_KEY), f"the object graph in {checkpoint.prefix}"
    if stored.dtype != tensors.STRING or stored.size != 1:
        raise Error(f"{name} is not a string")
    return _Objects(files.parse_binary(schema.TrackableObjectGraph, stored.item(), name).nodes)

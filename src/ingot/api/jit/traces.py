"""Turns one concrete function into a function of ingot's, over the same variables and tables."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from ingot.api.entry import Entry
from ingot.api.functions import GraphFunction
from ingot.api.jit import eager
from ingot.api.jit.mirrors import Mirror, Mirrors
from ingot.api.session import Session
from ingot.api.variables import Variables
from ingot.errors import UnsupportedError
from ingot.runtime.function import Input
from ingot.runtime.options import Options
from ingot.tf.formats import schema
from ingot.tf.formats.restore import CALL_OPS

_DO_IT_OUTSIDE = "do that part outside the compiled function, and pass in what it gives"


class Trace:
    def __init__(self, concrete: Any, inputs: Sequence[Input], options: Options) -> None:
        graph, count = concrete.graph, len(concrete.inputs) - len(concrete.captured_inputs)
        proto = schema.GraphDef.FromString(graph.as_graph_def().SerializeToString())
        nodes = {node.name: node for node in proto.node}
        owners = {id(variable.handle): variable for variable in concrete.variables}

        constants, tables, mirrors = {}, {}, {}
        for inner, outer in zip(concrete.inputs[count:], concrete.captured_inputs):
            node = nodes[inner.op.name]
            if outer.dtype not in (tf.resource, tf.variant):
                constants[inner.name] = eager.to_array(outer)
            elif id(outer) in owners:
                node.op, mirrors[node.name] = "VarHandleOp", Mirror.of(owners[id(outer)])
            else:
                tables[node.name] = _make_table(node, outer, proto)

        session = Session(proto, options, constants)
        self._store = session.store
        self._store.tables = tables
        self._store.variables |= {name: mirror.variable for name, mirror in mirrors.items()}
        only_read = eager.only_read_inputs(graph)
        written = [mirror for name, mirror in mirrors.items() if name not in only_read]
        self._mirrors = Mirrors(mirrors.values(), written)
        self._unshared: list[Mirror] = []

        feeds = [tensor.name for tensor in concrete.inputs[:count]]
        fetches = [tensor.name for tensor in concrete.outputs]
        entry = Entry(session, feeds, fetches, [op.name for op in graph.control_outputs])
        self._seeding = eager.seeding()
        try:
            _ = entry.body
        except UnsupportedError as error:
            raise with_hint(error, f"{_DO_IT_OUTSIDE}, or add ops with ingot.kernel") from None
        self._function = GraphFunction(entry, inputs, None, Variables(self._store))
        self._structure = concrete.structured_outputs
        self._leaves = tf.nest.flatten(self._structure, expand_composites=True)

    def expect_other_sizes(self) -> None:
        """Make general code from the first call on, since the open sizes have varied already."""
        self._function.entry.open_sizes.has_varied = True

    def __call__(self, arrays: Sequence[np.ndarray], is_undisturbed: bool = False) -> Any:
        """`is_undisturbed` promises that nothing has used the variables since its last call."""
        if self._store.node_states and self._seeding is not eager.seeding():
            self._seeding = eager.seeding()
            self._store.restart_nodes(list(self._store.node_states))
        if not is_undisturbed:
            self._unshared = self._mirrors.prepare()
        unshared = self._unshared
        try:
            results = map(eager.to_tensor, self._function(*arrays))
        finally:  # Ctrl-C may come after the variables have been written.
            for mirror in unshared:
                mirror.publish()
        leaves = [None if leaf is None else next(results) for leaf in self._leaves]
        if leaves and self._structure is self._leaves[0]:
            return leaves[0]
        return tf.nest.pack_sequence_as(self._structure, leaves, expand_composites=True)


def with_hint(error: UnsupportedError, hint: str) -> UnsupportedError:
    """The error with other advice, for a caller who cannot follow its own."""
    problem = str(error).partition("\nhint: ")[0]
    return UnsupportedError(f"{problem}\nhint: {hint}")


def _make_table(node: Any, handle: Any, proto: Any) -> tuple[np.ndarray, np.ndarray]:
    """Turn a captured handle's node into a lookup table, and return the keys and values.

    A handle does not tell its types, so those of each look-up in the graph are tried.
    """
    bodies = proto.node, *(function.node_def for function in proto.library.function)
    finds = [each.attr for body in bodies for each in body if each.op == "LookupTableFindV2"]
    for key_type, value_type in {(find["Tin"].type, find["Tout"].type) for find in finds}:
        types = tf.as_dtype(key_type), tf.as_dtype(value_type)
        if handle.dtype == tf.resource and _is_static_table(handle, *types):
            node.op = "HashTableV2"
            node.attr["key_dtype"].type, node.attr["value_dtype"].type = key_type, value_type
            exported = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=types[0], Tvalues=types[1]
            )
            return exported.keys.numpy(), exported.values.numpy()
    raise UnsupportedError(
        f"{_describe_user(node.name, proto.node, proto.library)} uses an object that is neither a"
        " tensor, a variable nor a static lookup table, such as a mutable table or an iterator"
        f"\nhint: {_DO_IT_OUTSIDE}"
    )


def _describe_user(tensor: str, nodes: Sequence[Any], library: Any) -> str:
    """The first op that takes a tensor, looking into calls."""
    for node in (node for node in nodes if tensor in node.input):
        if node.op not in CALL_OPS:
            return f"{node.op} at {node.name}"
        callee = next(x for x in library.function if x.signature.name == node.attr["f"].func.name)
        parameter = callee.signature.input_arg[list(node.input).index(tensor)]
        return _describe_user(parameter.name, callee.node_def, library)
    return "the function"


def _is_static_table(handle: Any, key_type: Any, value_type: Any) -> bool:
    """Only a static table of these very types refuses, as unimplemented, to take no entries."""
    keys, values = tf.zeros([0], key_type), tf.zeros([0], value_type)
    with suppress(tf.errors.OpError):
        try:
            tf.raw_ops.LookupTableInsertV2(table_handle=handle, keys=keys, values=values)
        except tf.errors.UnimplementedError:
            return True
    return False

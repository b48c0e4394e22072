"""Lookup tables. One from integers to numbers is compiled in, and any other is a dictionary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Value
from ingot.lib.lookup import look_up
from ingot.tf.context import Context
from ingot.tf.formats.tensors import STRING, Shape
from ingot.tf.graph.library import Graph
from ingot.tf.host import deferred
from ingot.tf.host.declaring import Gives, boxed, defer, kind_of
from ingot.tf.host.mutable_table import Changes, MutableTable
from ingot.tf.host.table import Table, read_column, read_lines
from ingot.tf.kernels.host.tokens import packed
from ingot.tf.registry import Const, Host, Unread, Variable, kernel
from ingot.tf.values import EdgeValue, HostFunction


@dataclass(frozen=True)
class TableHandle:
    key: str
    key_dtype: np.dtype
    value_dtype: np.dtype
    is_mutable: bool

    def contents(self, context: Context) -> Table | MutableTable:
        table: Table | MutableTable | None = context.translator.store.objects.get(self.key)
        if table is None and not self.is_mutable:
            raise Error("the table is empty; name the node that fills it among the targets")
        return table or Table(np.empty(0, self.key_dtype), np.empty(0, self.value_dtype))

    def pending(self, context: Context) -> Variable:
        """What this call has changed so far, which the store commits when the call ends."""
        return context.translator.variable(self.key)

    def changes(self, context: Context) -> Host:
        return self.pending(context).get() or Host.of(boxed(Changes()))


@kernel("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2")
@kernel("MutableHashTableOfTensors", "MutableHashTableOfTensorsV2")
def hash_table(
    context: Context,
    *,
    key_dtype: np.dtype,
    value_dtype: np.dtype,
    value_shape: Shape = (),
    container: str = "",
    shared_name: str = "",
) -> TableHandle:
    store = context.translator.store
    key = _key(context, container, shared_name)
    handle = TableHandle(key, key_dtype, value_dtype, context.op.startswith("Mutable"))
    stored = store.tables.get(context.node.key)
    if handle.is_mutable and (value_shape or _has_writes(context.translator.graph)):
        _make_mutable(context, handle, value_shape, stored)
    elif key not in store.objects and stored:
        store.objects[key] = Table.of(*stored, is_mutable=True)
    return handle


@kernel("MutableDenseHashTableV2")
def dense_hash_table(
    context: Context,
    empty_key: Const,
    deleted_key: Const,
    *,
    key_dtype: np.dtype,
    value_dtype: np.dtype,
    value_shape: Shape = (),
    container: str = "",
    shared_name: str = "",
) -> TableHandle:
    """A checkpoint holds all its buckets, and two keys mark those that are vacant."""
    if empty_key.ndim:
        raise UnsupportedError("a table's keys must be scalars")
    key = _key(context, container, shared_name)
    handle = TableHandle(key, key_dtype, value_dtype, is_mutable=True)
    if stored := context.translator.store.tables.get(context.node.key):
        keys, values = stored[0].ravel(), stored[1]
        are_used = (keys != empty_key) & (keys != deleted_key)
        stored = keys[are_used], values[are_used] if value_shape else values[are_used].ravel()
    _make_mutable(context, handle, value_shape, stored)
    return handle


def _key(context: Context, container: str, shared_name: str) -> str:
    return f"table {shared_name or context.node.key}" + f" in {container}" * bool(container)


def _has_writes(graph: Graph) -> bool:
    """If not, a mutable table can be compiled in like any other."""
    bodies = [graph.proto.node, *(function.node_def for function in graph.functions.values())]
    writes = "LookupTableInsert", "LookupTableRemove"
    return any(node.op.startswith(writes) for body in bodies for node in body)


def _make_mutable(
    context: Context,
    handle: TableHandle,
    value_shape: Shape,
    stored: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    objects = context.translator.store.objects
    if not isinstance(old := objects.get(handle.key), MutableTable):
        sizes = tuple(size or 0 for size in value_shape or ())
        table = MutableTable(handle.key_dtype, handle.value_dtype, sizes)
        if entries := (old.keys, old.values) if old else stored:
            table.commit(table.insert(Changes(), *entries))
        objects[handle.key] = table


def _change(
    context: Context, handle: TableHandle, method: Callable[..., Changes], *inputs: EdgeValue
) -> None:
    table = handle.contents(context)
    if not isinstance(table, MutableTable):
        raise Error("the table is not mutable")

    def change(changes: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        return boxed(method(table, changes.item(), *arrays))

    [changes] = defer(context.translator, change, [handle.changes(context), *inputs], Gives.STRINGS)
    handle.pending(context).set(deferred.computed(context.translator, changes))


def _read(
    context: Context,
    handle: TableHandle,
    method: HostFunction,
    inputs: Sequence[EdgeValue],
    *gives: Gives,
) -> list[EdgeValue]:
    """Read a mutable table in every call, even where the inputs are constants."""
    table = handle.contents(context)

    def read(changes: np.ndarray, *arrays: np.ndarray) -> Any:
        return method(table, changes.item(), *arrays)

    return defer(
        context.translator, read, [handle.changes(context), *inputs], *gives, is_pure=False
    )


@kernel("LookupTableInsert", "LookupTableInsertV2")
def insert(context: Context, handle: TableHandle, keys: EdgeValue, values: EdgeValue) -> None:
    _change(context, handle, MutableTable.insert, keys, values)


@kernel("LookupTableRemoveV2")
def remove(context: Context, handle: TableHandle, keys: EdgeValue) -> None:
    _change(context, handle, MutableTable.remove, keys)


def _fill(
    context: Context,
    handle: TableHandle,
    entries: Callable[..., tuple[np.ndarray, np.ndarray]],
    *inputs: EdgeValue,
) -> None:
    store = context.translator.store

    def fill(*arrays: np.ndarray) -> tuple[()]:
        keys, values = entries(*arrays)
        if (keys.dtype, values.dtype) != (handle.key_dtype, handle.value_dtype):
            raise Error(f"the table does not map {keys.dtype} to {values.dtype}")
        table, old = Table.of(keys, values, handle.is_mutable), store.objects.get(handle.key)
        if old is None or not old.equals(table):
            if old is not None and not handle.is_mutable:
                raise Error("the table has been filled already, with other entries")
            store.objects[handle.key] = table
            store.changed()
        return ()

    context.on_host(fill, *(deferred.computed(context.translator, x) for x in inputs))


@kernel("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2")
def import_table(context: Context, handle: TableHandle, keys: EdgeValue, values: EdgeValue) -> None:
    if isinstance(context.translator.store.objects.get(handle.key), MutableTable):
        _change(context, handle, MutableTable.replace, keys, values)
    else:
        _fill(context, handle, lambda *entries: entries, keys, values)


@kernel("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def import_text_file(
    context: Context,
    handle: TableHandle,
    filename: EdgeValue,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
) -> None:
    assets = context.translator.store.assets
    if assets is None:
        raise Error("only a SavedModel may read a file, and only from its own folder")

    def entries(path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lines = read_lines(assets.read(path.item()), vocab_size)
        return (
            read_column(lines, key_index, handle.key_dtype, delimiter, offset),
            read_column(lines, value_index, handle.value_dtype, delimiter, offset),
        )

    _fill(context, handle, entries, filename)


@kernel("LookupTableFind", "LookupTableFindV2")
def find(context: Context, handle: TableHandle, keys: Unread, default: Unread) -> EdgeValue:
    table, coerce = handle.contents(context), context.translator.coerce
    if isinstance(table, MutableTable):
        return _read(
            context, handle, MutableTable.find, [keys, default], kind_of(handle.value_dtype)
        )
    if handle.value_dtype == STRING:
        return defer(context.translator, table.find, [keys, default], Gives.STRINGS)
    if isinstance(keys, deferred.OnHost):
        return defer(context.translator, table.find, [packed(keys), default], Gives.NUMBERS)
    return look_up(coerce(keys, Value), table.keys, table.values, coerce(default, Value))


@kernel("LookupTableSize", "LookupTableSizeV2")
def size(context: Context, handle: TableHandle) -> EdgeValue:
    table = context.translator.store.objects.get(handle.key)
    if isinstance(table, MutableTable):
        return _read(context, handle, MutableTable.size, [], Gives.NUMBERS)
    return hlo.constant(len(table.keys) if table else 0, hlo.s64)


@kernel("LookupTableExport", "LookupTableExportV2", outputs=("keys", "values"))
def export(context: Context, handle: TableHandle) -> Sequence[EdgeValue]:
    table = handle.contents(context)
    if isinstance(table, MutableTable):
        gives = (kind_of(dtype) | Gives.RAGGED for dtype in (handle.key_dtype, handle.value_dtype))
        return _read(context, handle, MutableTable.export, [], *gives)
    return table.keys, table.values

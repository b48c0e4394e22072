"""Reads an array that lies in scalar registers, at an index that is known only at run time."""

from __future__ import annotations

import functools

import numpy as np

from ingot import hlo
from ingot.cpu.lowering.scalars.elements import Elements, moved
from ingot.cpu.lowering.scalars.regions import is_tiny
from ingot.hlo import Computation, Value, ops
from ingot.passes.rewriting import inherit_origin


def select_in_registers(computation: Computation) -> Computation:
    def change(_: Value, op: Value) -> Value:
        if not isinstance(op, ops.DynamicSlice | ops.Gather) or not is_tiny(op):
            return op
        source = op.operand
        while isinstance(source, ops.Reshape):
            source = source.operand
        if not (scalars := Elements.joined_in(source)):
            return op
        table = Elements(scalars, op.operand.shape)
        result = _sliced(op, table) if isinstance(op, ops.DynamicSlice) else _gathered(op, table)
        return op if result is None else inherit_origin(result.joined(), op)

    return computation.transform(change)


def _sliced(op: ops.DynamicSlice, table: Elements) -> Elements | None:
    axes = [axis for axis, size in enumerate(op.shape) if size != table.shape[axis]]
    if len(axes) != 1:
        return None
    starts = range(table.shape[axes[0]] - op.shape[axes[0]] + 1)
    choices = [moved(op, [table], [np.array(start)] * op.rank) for start in starts]
    return _chosen([op.starts[axes[0]]] * op.size, choices)


def _gathered(op: ops.Gather, table: Elements) -> Elements | None:
    if len(op.start_index_map) != 1 or not is_tiny(op.indices):
        return None
    (axis,), indices = op.start_index_map, Elements.of(op.indices).scalars
    starts = range(table.shape[axis] - op.slice_sizes[axis] + 1)
    choices = [moved(op, [table], [np.full(op.indices.shape, start)]) for start in starts]
    numbers = np.arange(len(indices)).reshape(hlo.pick(op.shape, op.windows.batch_axes))
    numbers = np.broadcast_to(np.expand_dims(numbers, op.offset_dims), op.shape)
    return _chosen([indices[number] for number in numbers.flat], choices)


def _chosen(indices: list[Value], choices: list[Elements]) -> Elements:
    """A binary search, which also clamps each index."""

    def search(position: int, low: int, high: int) -> Value:
        if high - low == 1:
            return choices[low].scalars[position]
        middle = (low + high) // 2
        halves = search(position, low, middle), search(position, middle, high)
        return hlo.select(indices[position] < middle, *halves)

    whole = functools.partial(search, low=0, high=len(choices))
    return Elements([*map(whole, range(len(indices)))], choices[0].shape)

"""Tensors whose elements are lists. Ops can only move those about, and do so at compile time."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.lists import ListTensor, TensorList
from ingot.tf.registry import kernel
from ingot.tf.values import EdgeValue

_Lists = TensorList | ListTensor


def _numbered(inputs: list[EdgeValue], lists: list[TensorList]) -> list[EdgeValue]:
    """Put each list in `lists`, and its position there in its place."""

    def number(value: EdgeValue) -> EdgeValue:
        if isinstance(value, TensorList):
            value = ListTensor((value,), ())
        if not isinstance(value, ListTensor):
            return value
        lists.extend(value.lists)
        positions = np.arange(len(lists) - len(value.lists), len(lists), dtype=np.int32)
        return hlo.constant(positions.reshape(value.shape))

    return list(map(number, inputs))


@kernel("Shape", "Size", "Rank", on=_Lists)
def measure(context: Context, inputs: list[EdgeValue]) -> EdgeValue:
    return context.plain(*_numbered(inputs, []))


@kernel("Reshape", "ExpandDims", "Squeeze", "Tile", "StridedSlice", "GatherV2", on=_Lists)
@kernel("Pack", "Unpack", "ConcatV2", on=_Lists)
def move(context: Context, inputs: list[EdgeValue]) -> list[_Lists]:
    lists: list[TensorList] = []
    results = context.plain(*_numbered(inputs, lists))
    moved: list[_Lists] = []
    for result in results if isinstance(results, list) else [results]:
        positions = context.constant(context.translator.coerce(result, Value))
        picked = tuple(lists[position] for position in positions.flat)
        moved.append(ListTensor(picked, positions.shape) if positions.ndim else picked[0])
    return moved

"""TensorFlow 2's tensor lists, which are values: each op returns a new list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value, ops
from ingot.hlo.sizes import at_most, greatest, is_static, same
from ingot.lib.indexing import scatter_rows
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.translator import Translator
from ingot.tf.host import deferred
from ingot.tf.host.lists import HostList
from ingot.tf.kernels.joining import concat as join
from ingot.tf.kernels.operands import as_integer, size_array
from ingot.tf.lists import (
    MOST_LOOSE_ITEMS,
    Index,
    LooseList,
    PackedList,
    RaggedList,
    TensorList,
    as_index,
    merge_shapes,
    unset_items,
)
from ingot.tf.registry import Const, Sizes, kernel
from ingot.tf.values import ABSENT, EdgeValue


def _shape(context: Context, shape: Value) -> tensors.Shape:
    """A scalar means an unknown rank. A size that is not known yet is not waited for."""
    if not shape.rank:
        return None
    sizes = context.translator.folder.elements(shape)
    unknown = context.translator.unknown_symbols
    return tuple(
        None if isinstance(size, Value) or unknown([size]) or size < 0 else size for size in sizes
    )


def _needed_shape(context: Context, items: TensorList, shape: Value) -> tensors.Shape:
    """The shape for elements that were never set, waited for if there is no other to go by."""
    known, packed = merge_shapes(items.element_shape, _shape(context, shape)), items.packed()
    if (known is None or None in known) and packed and packed.buffer is None and shape.rank:
        return tuple(None if size < 0 else size for size in context.sizes(shape).tolist())
    return _shape(context, shape)


def unset(
    translator: Translator, dtype: np.dtype, shape: tensors.Shape, count: Index
) -> TensorList:
    """A list of `count` elements, none of them set."""
    count = as_index(translator, count)
    if isinstance(count, Value):
        if (most := translator.builder.upper_bound(count)) is not None:
            translator.builder.check(count >= 0, "the size ", count, " is negative")
            return PackedList(dtype, shape, count, None, greatest(most, 0))
        count = translator.sizes(count).item()
        if not is_static(count):
            return PackedList(dtype, shape, hlo.constant(count), None, count)
    if count < 0:
        raise Error(f"the size {count} is negative")
    if count > MOST_LOOSE_ITEMS and dtype != tensors.STRING:
        return PackedList(dtype, shape, count, None, count)
    return LooseList(dtype, shape, count, None, unset_items(count))


def _as_rows(translator: Translator, tensor: EdgeValue) -> Value:
    rows: Value = translator.coerce(tensor, Value)
    if not rows.rank:
        raise Error(f"it needs rows, but {rows.type} is a scalar")
    return rows


def unstacked(translator: Translator, tensor: EdgeValue, shape: tensors.Shape = None) -> PackedList:
    return PackedList.of(_as_rows(translator, tensor), shape)


def counts_up(translator: Translator, indices: Value) -> bool:
    """Whether the indices are known to be 0, 1, 2 and so on."""
    if (known := translator.folder.fold(indices)) is not None:
        return np.array_equal(known, np.arange(known.size))
    return isinstance(indices, ops.Iota) and indices.rank == 1


def has_length(translator: Translator, items: TensorList, length: int) -> bool:
    own = translator.folder.size(items.length) if isinstance(items.length, Value) else items.length
    return own is not None and same(own, length)


def gathered(
    translator: Translator, items: TensorList, indices: Value, shape: tensors.Shape
) -> EdgeValue:
    if isinstance(items, HostList):
        return items.gathered(translator, indices, shape)
    if has_length(translator, items, indices.size) and counts_up(translator, indices):
        return items.stacked(translator, shape)
    packed = items.packed()
    if packed is None or packed.buffer is None or same(packed.capacity, 0) or hlo.is_empty(indices):
        picked = [items.get(translator, int(at), shape) for at in translator.constant(indices)]
        if not picked and packed is not None and packed.buffer is not None:
            return packed.buffer[:0]
        return _holding(items, picked).stacked(translator, shape)
    if at_most(1, indices.size):
        for extreme in (hlo.reduce_min(indices), hlo.reduce_max(indices)):
            items.require_inside(translator, as_index(translator, extreme))
    else:
        are_inside = hlo.reduce_all((indices >= 0) & (indices < items.length))
        translator.builder.check(are_inside, "an index is not in [0, ", items.length, ")")
    return hlo.take(packed.buffer, indices)


def scattered(
    translator: Translator, items: TensorList, places: Value, rows: EdgeValue, grow: bool
) -> TensorList:
    if deferred.is_text(rows):
        held = HostList.of(translator, items)
        return held.scattered(translator, translator.constant(places), rows, grow)
    rows = translator.coerce(rows, Value)
    if places.rank != 1 or rows.shape[:1] != places.shape:
        raise Error(f"{places.size} indices do not match the rows of {rows.type}")
    is_shorter = isinstance(items.length, int) and at_most(items.length, places.size)
    is_covered = has_length(translator, items, places.size) or (grow and is_shorter)
    is_free = not isinstance(items, PackedList) or items.carrier is None
    if is_covered and is_free and counts_up(translator, places):
        return replace(unstacked(translator, rows, items.element_shape), limit=items.limit)
    indices = translator.constant(places)
    if rows.size and isinstance(items.length, int) and indices.max() < items.length:
        # Setting one row finds the list's element type, and any fault in it.
        items = items.set(translator, int(indices.min()), rows[0])
        if (packed := items.packed()) is not None and packed.buffer is not None:
            buffer = scatter_rows(packed.buffer, hlo.constant(indices), rows)
            return replace(packed, buffer=buffer, repeated=None)
    for at, row in zip(indices, rows):
        items = items.set(translator, int(at), row, grow)
    return items


def concatenated(
    context: Context, items: TensorList, shape: tensors.Shape, leading: Sequence[int] = ()
) -> Sequence[EdgeValue]:
    """The elements joined along their first axis, and each one's size along it."""
    if isinstance(items, HostList) or items.dtype == tensors.STRING:
        return HostList.of(context.translator, items).concatenated(context, shape)
    if isinstance(items, RaggedList):
        return items.concatenated(context.translator)
    if isinstance(items, PackedList) and items.buffer is not None and items.buffer.rank > 1:
        capacity, size, *rest = items.buffer.shape
        count = context.size(items.length, capacity)
        rows = items.buffer[:count].reshape([count * size, *rest])
        return rows, hlo.full([count], size, hlo.s64)
    loose = items.loose(context.translator)
    parts: list[EdgeValue] = [
        x if x is None else _as_rows(context.translator, x) for x in loose.items
    ]
    shapes = [part.shape for part in parts if part is not None]
    shape = merge_shapes(loose.element_shape, shape)
    if shape == ():
        raise Error("scalars cannot be concatenated")
    tail = shape and shape[1:]
    for sizes in shapes:
        tail = merge_shapes(tail, sizes[1:])

    def zeros(size: int | None) -> EdgeValue:
        return replace(loose, element_shape=None).zeros(None if tail is None else (size, *tail))

    seen = {shape[0]} if shape and shape[0] is not None else {sizes[0] for sizes in shapes}
    usual = next(iter(seen)) if len(seen) == 1 else None
    for at, part in enumerate(parts):
        if part is None:
            parts[at] = zeros(leading[at] if at < len(leading) else usual)
    counts = [hlo.as_value(part.shape[0]) for part in parts]
    lengths = hlo.stack(counts).astype(hlo.s64) if counts else hlo.full([0], 0, hlo.s64)
    return join(parts or [zeros(0)], np.array(0)), lengths


def split(tensor: Value, lengths: np.ndarray) -> list[Value]:
    if (
        lengths.ndim != 1
        or not tensor.rank
        or lengths.sum() != tensor.shape[0]
        or (lengths < 0).any()
    ):
        raise Error(f"the lengths {lengths.tolist()} do not add up to the rows of {tensor.type}")
    ends = np.cumsum(lengths).tolist()
    return [hlo.slice_axis(tensor, 0, start, end) for start, end in zip([0, *ends], ends)]


def as_limit(limit: np.ndarray) -> int | None:
    """The most elements that may be pushed, where a negative number means any."""
    most = as_integer(limit, "the limit")
    return most if most >= 0 else None


def _holding(like: TensorList, items: Sequence[EdgeValue]) -> LooseList:
    return LooseList(like.dtype, like.element_shape, len(items), like.limit, tuple(items))


def _require_type(items: TensorList, dtype: np.dtype) -> None:
    if items.dtype != dtype:
        raise Error(f"it asks for {dtype} from a list of {items.dtype}")


@kernel("EmptyTensorList")
def empty(context: Context, shape: Value, limit: Sizes, *, element_dtype: np.dtype) -> TensorList:
    return LooseList(element_dtype, _shape(context, shape), 0, as_limit(limit), ())


@kernel("TensorListReserve")
def reserve(context: Context, shape: Value, count: Value, *, element_dtype: np.dtype) -> TensorList:
    return unset(context.translator, element_dtype, _shape(context, shape), count)


@kernel("TensorListFromTensor")
def from_tensor(
    context: Context, tensor: EdgeValue, shape: Value, *, element_dtype: np.dtype
) -> TensorList:
    if deferred.is_text(tensor):
        return HostList.of_rows(context.translator, tensor, element_dtype, _shape(context, shape))
    return unstacked(context.translator, tensor, _shape(context, shape))


@kernel("TensorListLength")
def length(items: TensorList) -> Value:
    return hlo.as_value(items.length)


@kernel("TensorListElementShape")
def element_shape(items: TensorList, *, shape_type: DType) -> Value:
    shape = items.element_shape
    sizes = -1 if shape is None else size_array([-1 if size is None else size for size in shape])
    return hlo.constant(sizes, shape_type)


@kernel("TensorListPushBack")
def push_back(context: Context, items: TensorList, item: EdgeValue) -> TensorList:
    return items.push(context.translator, item)


@kernel("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop_back(
    context: Context, items: TensorList, shape: Value, *, element_dtype: np.dtype
) -> tuple[TensorList, EdgeValue]:
    _require_type(items, element_dtype)
    return items.pop(context.translator, _shape(context, shape))


@kernel("TensorListGetItem")
def get_item(
    context: Context, items: TensorList, index: Value, shape: Value, *, element_dtype: np.dtype
) -> list[EdgeValue]:
    _require_type(items, element_dtype)
    translator = context.translator
    return [items.get(translator, as_index(translator, index), _shape(context, shape))]


@kernel("TensorListSetItem")
def set_item(
    context: Context,
    items: TensorList,
    index: Value,
    item: EdgeValue,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    translator = context.translator
    return items.set(translator, as_index(translator, index), item, resize_if_index_out_of_bounds)


@kernel("TensorListStack")
def stack(
    context: Context,
    items: TensorList,
    shape: Value,
    *,
    element_dtype: np.dtype,
    num_elements: int = -1,
) -> EdgeValue:
    _require_type(items, element_dtype)
    if num_elements >= 0:
        message = "the list has ", items.length, f" elements, not {num_elements}"
        context.check(hlo.equal(items.length, num_elements), *message)
        if isinstance(items, PackedList) and at_most(num_elements, items.capacity):
            items = replace(items, length=num_elements)
    return items.stacked(context.translator, _needed_shape(context, items, shape))


@kernel("TensorListGather")
def gather(
    context: Context, items: TensorList, indices: Value, shape: Value, *, element_dtype: np.dtype
) -> EdgeValue:
    _require_type(items, element_dtype)
    return gathered(context.translator, items, indices, _needed_shape(context, items, shape))


@kernel("TensorListScatter", "TensorListScatterV2")
def scatter(
    context: Context,
    rows: EdgeValue,
    indices: Value,
    shape: Value,
    count: Sizes | None = None,
    *,
    element_dtype: np.dtype,
) -> TensorList:
    size = -1 if count is None else as_integer(count, "num_elements")
    blank = unset(context.translator, element_dtype, _shape(context, shape), greatest(size, 0))
    return scattered(context.translator, blank, indices, rows, grow=size < 0)


@kernel("TensorListScatterIntoExistingList")
def scatter_into(
    context: Context, items: TensorList, rows: EdgeValue, indices: Value
) -> TensorList:
    return scattered(context.translator, items, indices, rows, grow=True)


@kernel("TensorListConcatV2", outputs=("tensor", "lengths"))
def concat(
    context: Context, items: TensorList, shape: Value, leading: Const, *, element_dtype: np.dtype
) -> EdgeValue:
    _require_type(items, element_dtype)
    return concatenated(context, items, _shape(context, shape), leading.tolist())


@kernel("TensorListSplit")
def split_tensor(context: Context, tensor: Value, shape: Value, lengths: Const) -> TensorList:
    parts = tuple(split(tensor, lengths))
    return LooseList(tensor.dtype.numpy, _shape(context, shape), len(parts), None, parts)


@kernel("TensorListResize")
def resize(context: Context, items: TensorList, size: Const) -> TensorList:
    if size < 0:
        raise Error(f"the size {size} is negative")
    loose = items.loose(context.translator)
    return loose.with_items((*loose.items, *unset_items(int(size) - len(loose.items)))[: int(size)])


@kernel("ZerosLike", on=TensorList)
def zeros_like(context: Context, items: TensorList) -> TensorList:
    if isinstance(items, PackedList):
        buffer = None if items.buffer is None else hlo.full_like(items.buffer, 0)
        return replace(items, buffer=buffer, repeated=None, carrier=None, grown=0)

    def zeros(item: EdgeValue) -> EdgeValue:
        if isinstance(item, TensorList):
            return zeros_like(context, item)
        if item is None or item is ABSENT:
            return item
        return hlo.full_like(context.translator.coerce(item, Value), 0)

    return _holding(items, [zeros(item) for item in items.loose(context.translator).items])


@kernel("AddN", on=TensorList)
def add_n(context: Context, lists: list[TensorList]) -> TensorList:
    total, *others = lists
    for other in others:
        total = _add(context, total, other)
    return total


def _add(context: Context, first: EdgeValue, second: EdgeValue) -> EdgeValue:
    translator = context.translator
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, TensorList):
        return translator.coerce(first, Value) + translator.coerce(second, Value)
    message = "lists of ", first.length, " and ", second.length, " elements cannot be added"
    context.check(first.length is second.length or hlo.equal(first.length, second.length), *message)
    left, right = first.packed(), second.packed()
    if (isinstance(first, LooseList) and isinstance(second, LooseList)) or not (left and right):
        pairs = zip(first.loose(translator).items, second.loose(translator).items)
        return _holding(first, [_add(context, *pair) for pair in pairs])
    if left.carrier is None and right.carrier is not None:
        left, right = right, left
    buffer = _add_buffers(left.buffer, right.with_capacity(left.capacity).buffer)
    return replace(left, buffer=buffer, repeated=None)


def _add_buffers(first: Value | None, second: Value | None) -> Value | None:
    """The gradient of a read has one element set. Adding the rest would make a loop quadratic."""
    if first is None or second is None:
        return second if first is None else first
    for total, term in (first, second), (second, first):
        if isinstance(term, ops.DynamicUpdateSlice) and total.type == term.type:
            rest = hlo.literal_of(term.operand)
            if rest is not None and not rest.any():
                old = hlo.dynamic_slice(total, term.starts, term.update.shape)
                return hlo.dynamic_update_slice(total, old + term.update, term.starts)
    return first + second

"""TensorFlow 1's tensor arrays and stacks: handles to lists that ops change in place.

Each op on an array passes on a `flow`, a number whose only use is to order those ops.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Value
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.translator import Translator
from ingot.tf.kernels import tensor_lists
from ingot.tf.lists import Index, LooseList, PackedList, TensorList, as_index
from ingot.tf.registry import Const, Sizes, kernel
from ingot.tf.values import Cell, EdgeValue


class ListCell(Cell):
    def __init__(self, translator: Translator, items: TensorList, depth: int) -> None:
        super().__init__(translator.contents, lambda: items, depth)


class WriteRecord(ListCell):
    """Which elements of an array have been written: a list of flags that grows with it."""

    def mark(self, translator: Translator, index: Index, grow: bool) -> None:
        flags: TensorList = self.get()
        marked = flags.set(translator, index, hlo.constant(True), grow)
        is_new = index >= flags.length
        if is_new is not True:
            # An index past the end reads some other flag, which then does not count.
            reaching = replace(flags.packed_or_loose(translator, index), length=marked.length)
            is_free = ~reaching.get(translator, index) | is_new
            translator.builder.check(is_free, "element ", index, " has been written already")
        self.set(marked)

    def mark_all(self, translator: Translator, indices: Value, grow: bool) -> None:
        if not tensor_lists.counts_up(translator, indices):
            known = translator.constant(indices)
            if len(np.unique(known)) < len(known):
                raise Error(f"the indices {known.tolist()} would write an element twice")
        flags, true = self.get(), hlo.full(indices.shape, True)
        marked = tensor_lists.scattered(translator, flags, indices, true, grow)
        if (old := flags.packed()).buffer is not None:
            is_taken = hlo.take(old.buffer, indices) & (indices < old.length)
            translator.builder.check(
                ~hlo.reduce_any(is_taken), "an element has been written already"
            )
        self.set(marked)


class TensorArray(ListCell):
    grows = False
    accumulates = False
    """Whether writing adds to an element, as in the array that holds another's gradient."""
    split_count = 0
    """How many elements came from a split. A gradient concatenates just those."""
    record: WriteRecord | None = None
    """None for a gradient, and once something that keeps no record has written."""
    has_zeros = True
    """Whether an element that was never written reads as zeros, which takes a known shape."""

    def __init__(self, translator: Translator, items: TensorList, depth: int) -> None:
        super().__init__(translator, items, depth)
        self.gradients: dict[str, TensorArray] = {}

    @property
    def parts(self) -> tuple[Cell, ...]:
        return (self,) if self.record is None else (self, self.record)

    def write(self, translator: Translator, index: Index, item: EdgeValue) -> None:
        items: TensorList = self.get()
        if self.accumulates and not _is_known_unset(items, index):
            item = translator.coerce(item, Value)
            item += items.get(translator, index, item.shape)
        self.set(items.set(translator, index, item, self.grows))
        if self.record is not None:
            self.record.mark(translator, index, self.grows)

    def require_readable(self, translator: Translator, indices: Value) -> None:
        if self.record is not None and not self.has_zeros and not hlo.is_empty(indices):
            flags = tensor_lists.gathered(translator, self.record.get(), indices.reshape([-1]), ())
            translator.builder.check(
                hlo.reduce_all(translator.coerce(flags, Value)),
                "an element that was never written is read, and the array has no element shape",
            )


def _is_known_unset(items: TensorList, index: Index) -> bool:
    if isinstance(items, LooseList) and isinstance(index, int):
        return not 0 <= index < len(items.items) or items.items[index] is None
    return False


def _flow() -> Value:
    return hlo.constant(0.0)


@kernel("TensorArrayV3", outputs=("handle", "flow"))
def tensor_array(
    context: Context,
    size: Value,
    *,
    dtype: np.dtype,
    element_shape: tensors.Shape = None,
    dynamic_size: bool = False,
    identical_element_shapes: bool = False,
) -> tuple[TensorArray, Value]:
    translator = context.translator
    items = tensor_lists.unset(translator, dtype, element_shape, size)
    array = TensorArray(translator, items, len(translator.builder.traces))
    array.grows = dynamic_size
    flags = tensor_lists.unset(translator, np.dtype(bool), (), size)
    array.record = WriteRecord(translator, flags, array.depth)
    is_shape_given = element_shape is not None and None not in element_shape
    array.has_zeros = is_shape_given or identical_element_shapes
    return array, _flow()


@kernel("TensorArrayGradV3", outputs=("grad_handle", "flow_out"))
def gradient(
    context: Context, array: TensorArray, flow: Value, *, source: str
) -> tuple[TensorArray, Value]:
    if source not in array.gradients:
        zeros = tensor_lists.zeros_like(context, array.get())
        array.gradients[source] = TensorArray(context.translator, zeros, array.depth)
        array.gradients[source].accumulates = True
        array.gradients[source].split_count = array.split_count
    return array.gradients[source], flow


@kernel("TensorArraySizeV3")
def size(array: TensorArray, flow: Value) -> Value:
    return hlo.as_value(array.get().length)


@kernel("TensorArrayReadV3")
def read(context: Context, array: TensorArray, index: Value, flow: Value) -> list[EdgeValue]:
    item = array.get().get(context.translator, as_index(context.translator, index))
    array.require_readable(context.translator, index)
    return [item]


@kernel("TensorArrayWriteV3")
def write(
    context: Context, array: TensorArray, index: Value, item: EdgeValue, flow: Value
) -> Value:
    array.write(context.translator, as_index(context.translator, index), item)
    return flow


@kernel("TensorArrayGatherV3")
def gather(
    context: Context,
    array: TensorArray,
    indices: Value,
    flow: Value,
    *,
    element_shape: tensors.Shape = None,
) -> EdgeValue:
    rows = tensor_lists.gathered(context.translator, array.get(), indices, element_shape)
    if element_shape is None or None in element_shape:
        array.require_readable(context.translator, indices)
    return rows


@kernel("TensorArrayScatterV3")
def scatter(
    context: Context, array: TensorArray, indices: Value, rows: EdgeValue, flow: Value
) -> Value:
    translator, items = context.translator, array.get()
    if not array.accumulates:
        array.set(tensor_lists.scattered(translator, items, indices, rows, array.grows))
        if array.record is not None:
            array.record.mark_all(translator, indices, array.grows)
        return flow
    rows = translator.coerce(rows, Value)
    if (
        isinstance(items, PackedList)
        and tensor_lists.counts_up(translator, indices)
        and hlo.same_shape(rows.shape[:1] * 2, (indices.size, items.capacity))
        and (buffer := items.filled(ArrayType(rows.dtype, rows.shape[1:]))).type == rows.type
    ):
        array.set(replace(items, buffer=buffer + rows))
    else:
        for at, row in zip(context.constant(indices), rows, strict=True):
            array.write(translator, int(at), row)
    return flow


@kernel("TensorArrayConcatV3", outputs=("value", "lengths"))
def concat(
    context: Context,
    array: TensorArray,
    flow: Value,
    *,
    element_shape_except0: tensors.Shape = None,
) -> EdgeValue:
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    items = array.get()
    if array.accumulates and items.length != array.split_count:
        loose = items.loose(context.translator)
        items = loose.with_items(loose.items[: array.split_count])
    return tensor_lists.concatenated(context, items, shape)


@kernel("TensorArraySplitV3")
def split(
    context: Context, array: TensorArray, tensor: Value, lengths: Const, flow: Value
) -> Value:
    parts, length = tensor_lists.split(tensor, lengths), array.get().length
    if not array.grows:
        message = "an array of ", length, f" elements cannot take {len(parts)} parts"
        context.check(hlo.equal(length, len(parts)), *message)
    if not array.accumulates:
        array.split_count = len(parts)
    for at, part in enumerate(parts):
        array.write(context.translator, at, part)
    return flow


@kernel("StackV2")
def stack(context: Context, limit: Sizes, *, elem_type: np.dtype) -> ListCell:
    translator = context.translator
    items = LooseList(elem_type, None, 0, tensor_lists.as_limit(limit), ())
    return ListCell(translator, items, len(translator.builder.traces))


@kernel("StackPushV2")
def push(context: Context, handle: ListCell, item: EdgeValue) -> list[EdgeValue]:
    handle.set(handle.get().push(context.translator, item))
    return [item]


@kernel("StackPopV2")
def pop(context: Context, handle: ListCell) -> list[EdgeValue]:
    rest, item = handle.get().pop(context.translator)
    handle.set(rest)
    return [item]


@kernel("TensorArrayCloseV3", "StackCloseV2")
def close(handle: ListCell) -> None:
    return None

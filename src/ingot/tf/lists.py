"""Lists of tensors, which also stand behind TensorFlow 1's tensor arrays and stacks.

A list is loose while its length and indices are known, and may then hold anything. For loops and
run-time indices it is packed into one array, which a step updates in place.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Value, s32
from ingot.hlo.sizes import Size, greatest, presume_at_most, same
from ingot.lib import indexing
from ingot.tf.formats import tensors
from ingot.tf.graph.builder import Unstructured
from ingot.tf.graph.evaluator import Evaluator
from ingot.tf.graph.nodes import Node, element_type
from ingot.tf.host import deferred
from ingot.tf.values import ABSENT, Aggregate, EdgeValue, Host, describe

Index = int | Value
"""An index or a length that varies is a scalar, even if it is a symbolic size."""

MOST_LOOSE_ITEMS = 1 << 16
"""A longer list starts packed."""
_MOST_UNSET_ITEMS = 1 << 24
_LARGEST_ROW_BYTES = 1 << 20
"""In a ragged list, every element takes the memory of the largest that there can be."""


def unset_items(count: int) -> tuple[None, ...]:
    if count > _MOST_UNSET_ITEMS:
        raise Error(f"this list may grow by {_MOST_UNSET_ITEMS:,} elements at most, not {count:,}")
    return (None,) * count


def merge_shapes(first: tensors.Shape, second: tensors.Shape) -> tensors.Shape:
    """All that two partial shapes say together."""
    if first is None or second is None:
        return second if first is None else first
    pairs = list(zip(first, second))
    if len(first) != len(second) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise Error(f"the element shapes {list(first)} and {list(second)} are incompatible")
    return tuple(b if a is None else a for a, b in pairs)


def _is_alike(item: Value, type: ArrayType) -> bool:
    return item.dtype is type.dtype and hlo.same_shape(item.shape, type.shape)


def _is_ragged(translator: Evaluator, item: EdgeValue) -> bool:
    """Whether its first size is found within the loops that are being traced."""
    builder = translator.builder
    if not isinstance(item, Value) or not item.rank or not builder.traces:
        return False
    return not same(builder.bound_in_scope(item.shape[0], builder.traces[0]), item.shape[0])


def as_index(translator: Evaluator, index: Index) -> Index:
    if isinstance(index, int):
        return index
    index = hlo.as_value(index)
    known = translator.folder.fold(index)
    return index.reshape([]).astype(hlo.s32) if known is None else int(known.item())


def known_index(translator: Evaluator, index: Index) -> int:
    return index if isinstance(index, int) else int(translator.constant(index))


def require(translator: Evaluator, ok: bool | Value, *message: object) -> None:
    """Fail now if the condition is known to be false, and otherwise check it at run time."""
    if ok is False:
        raise Error("".join(str(piece) for piece in message))
    translator.builder.check(ok, *message)


@dataclass(frozen=True, eq=False)
class TensorList(Aggregate):
    """An element that was never set reads as zeros, if its shape can be told."""

    dtype: np.dtype
    element_shape: tensors.Shape
    length: Index
    limit: int | None
    """The most elements that may be pushed."""

    def components(self) -> Iterable[object]:
        return ()

    @abstractmethod
    def loose(self, translator: Evaluator) -> LooseList: ...

    @abstractmethod
    def packed(self) -> PackedList | None:
        """The list as one array, unless its elements differ in type or are not plain tensors."""

    def packed_or_loose(self, translator: Evaluator, index: Index) -> TensorList:
        """The form that can take `index`, if there is one."""
        return (None if isinstance(index, int) else self.packed()) or self

    def get(self, translator: Evaluator, index: Index, shape: tensors.Shape = None) -> EdgeValue:
        self.require_inside(translator, index)
        return self.packed_or_loose(translator, index)._get(translator, index, shape)

    def set(
        self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool = False
    ) -> TensorList:
        if grow:
            require(translator, index >= 0, "index ", index, " is negative")
        else:
            self.require_inside(translator, index)
        self._require_fit(item)
        return self.packed_or_loose(translator, index)._set(translator, index, item, grow)

    def push(self, translator: Evaluator, item: EdgeValue) -> TensorList:
        if self.limit is not None:
            message = "the list is full, at its limit of ", self.limit, " elements"
            require(translator, self.length < as_index(translator, self.limit), *message)
        self._require_fit(item)
        return self._set(translator, self.length, item, grow=True)

    def pop(
        self, translator: Evaluator, shape: tensors.Shape = None
    ) -> tuple[TensorList, EdgeValue]:
        require(translator, self.length > 0, "the list is empty")
        last = self.length - 1
        return self._shortened(last), self._get(translator, last, shape)

    def require_inside(self, translator: Evaluator, index: Index) -> None:
        is_inside = (index >= 0) & (index < self.length)
        require(translator, is_inside, "index ", index, " is not in [0, ", self.length, ")")

    @abstractmethod
    def stacked(self, translator: Evaluator, shape: tensors.Shape = None) -> EdgeValue:
        """The elements along a new first axis. `shape` adds to what is known of theirs."""

    @abstractmethod
    def _get(self, translator: Evaluator, index: Index, shape: tensors.Shape) -> EdgeValue: ...

    @abstractmethod
    def _set(
        self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool
    ) -> TensorList: ...

    @abstractmethod
    def _shortened(self, length: Index) -> TensorList: ...

    def _require_fit(self, item: EdgeValue) -> None:
        if self.dtype == tensors.VARIANT or not isinstance(item, Value):
            return
        if item.dtype.numpy != self.dtype:
            raise Error(f"a list of {self.dtype} cannot hold {describe(item)}")
        merge_shapes(self.element_shape, item.shape)

    def zeros(self, *shapes: tensors.Shape) -> EdgeValue:
        """An element that was never set, given what else is known of its shape."""
        if self.dtype == tensors.VARIANT:
            return ABSENT
        shape = self.element_shape
        for other in shapes:
            if shape is None or None in shape:
                shape = merge_shapes(shape, other)
        sizes = [size for size in shape or () if size is not None]
        if shape is None or len(sizes) < len(shape):
            raise Error(f"an element that was never set has the unknown shape {shape}")
        if self.dtype == tensors.STRING:
            return Host.of(np.full(sizes, b"", object))
        return hlo.full(sizes, 0, element_type(self.dtype))


@dataclass(frozen=True, eq=False)
class LooseList(TensorList):
    items: tuple[EdgeValue, ...]
    """None stands for an element that was never set."""

    def components(self) -> Iterable[object]:
        return self.items

    def with_items(self, items: Sequence[EdgeValue]) -> LooseList:
        return replace(self, items=tuple(items), length=len(items))

    def loose(self, translator: Evaluator) -> LooseList:
        return self

    def packed(self) -> PackedList | None:
        given = [item for item in self.items if item is not None and item is not ABSENT]
        if not all(isinstance(x, Value) and _is_alike(x, given[0].type) for x in given):
            return None
        count = len(self.items)
        packed = PackedList(self.dtype, self.element_shape, count, self.limit, count)
        if not given:
            return packed
        packed = replace(packed, buffer=packed.filled(given[0].type))
        if len(given) * 2 > count:
            zeros = hlo.full_like(given[0], 0)
            rows = [item if isinstance(item, Value) else zeros for item in self.items]
            return replace(packed, buffer=hlo.stack(rows))
        for index, item in enumerate(self.items):
            if isinstance(item, Value):
                packed = replace(packed, buffer=packed.with_row(index, item))
        return packed

    def stacked(self, translator: Evaluator, shape: tensors.Shape = None) -> EdgeValue:
        items = self.filled_in(translator, shape)
        if self.dtype == tensors.STRING and not items:
            return Host.of(np.empty((0, *self.zeros(shape).shape), object))
        if items and all(isinstance(item, Host) for item in items):
            return translator.run_python(lambda *rows: [np.stack(rows)], items)[0]
        if not items:
            return hlo.expand_dims(self.zeros(shape), 0)[:0]
        if any(item.shape != items[0].shape for item in items):
            shapes = sorted({tuple(map(int, item.shape)) for item in items})
            raise Error(f"elements of different shapes cannot be stacked: {shapes}")
        return hlo.stack(items)

    def filled_in(self, translator: Evaluator, shape: tensors.Shape = None) -> list[EdgeValue]:
        """The elements, with zeros for those that were never set."""
        items = [deferred.computed(translator, item) for item in self.items]
        if all(item is not None for item in items):
            return items
        zeros = self.zeros(shape, *(item.shape for item in items if isinstance(item, Value | Host)))
        return [zeros if item is None else item for item in items]

    def _get(self, translator: Evaluator, index: Index, shape: tensors.Shape) -> EdgeValue:
        item = self.items[known_index(translator, index)]
        if item is not None:
            return item
        return self.zeros(shape, *(x.shape for x in self.items if isinstance(x, Value)))

    def _set(self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool) -> TensorList:
        at = known_index(translator, index)
        gap = unset_items(at - len(self.items))
        return self.with_items((*self.items[:at], *gap, item, *self.items[at + 1 :]))

    def _shortened(self, length: Index) -> TensorList:
        assert isinstance(length, int), "a list of separate items knows its length"
        return self.with_items(self.items[:length])


@dataclass(eq=False)
class Carrier:
    """The loop that carries a list. The list's capacity is fixed for all its iterations."""

    loop: Node
    most_grown: Size = 0
    """The most elements that one iteration may add, to the list or to any made from it."""


@dataclass(frozen=True, eq=False)
class PackedList(TensorList):
    capacity: Size
    buffer: Value | None = None
    """`capacity` elements, or None while none has been set."""
    repeated: Value | None = None
    """A short constant that every element equals. Gradients keep shapes in lists."""
    carrier: Carrier | None = None
    grown: int = 0
    """The most elements that may have been added in the current iteration of a loop."""

    @staticmethod
    def of(rows: Value, element_shape: tensors.Shape = None) -> PackedList:
        merge_shapes(element_shape, rows.shape[1:])
        length = rows.shape[0] if isinstance(rows.shape[0], int) else hlo.constant(rows.shape[0])
        return PackedList(rows.dtype.numpy, element_shape, length, None, rows.shape[0], rows)

    def components(self) -> Iterable[object]:
        return self.buffer, self.length

    def filled(self, element: ArrayType) -> Value:
        """The buffer, made now if there is none yet."""
        if self.buffer is not None:
            return self.buffer
        return hlo.full((self.capacity, *element.shape), 0, element.dtype)

    def with_row(self, index: Index, item: Value) -> Value:
        buffer = self.filled(item.array_type)
        return hlo.dynamic_update_axis(buffer, hlo.expand_dims(item, 0), 0, index)

    def for_sizes(self) -> PackedList:
        """A list of integers with none set, which is otherwise like this one."""
        return replace(self, dtype=s32.numpy, element_shape=(), buffer=None, repeated=None)

    def grown_to(self, grown: int) -> PackedList:
        if self.carrier is not None:
            self.carrier.most_grown = greatest(self.carrier.most_grown, grown)
        return replace(self, grown=grown)

    def with_capacity(self, capacity: int) -> PackedList:
        if self.buffer is None or same(capacity, self.capacity):
            return replace(self, capacity=capacity)
        buffer = hlo.pad_axis(self.buffer, 0, 0, 0, capacity - self.capacity)
        return replace(self, capacity=capacity, buffer=buffer)

    def loose(self, translator: Evaluator) -> LooseList:
        length = int(min(known_index(translator, self.length), self.capacity))
        items = [None if self.buffer is None else self.buffer[at] for at in range(length)]
        return LooseList(self.dtype, self.element_shape, length, self.limit, tuple(items))

    def packed(self) -> PackedList:
        return self

    def stacked(self, translator: Evaluator, shape: tensors.Shape = None) -> EdgeValue:
        buffer = self.filled(self.zeros(shape).type) if self.buffer is None else self.buffer
        return translator.builder.leading(buffer, self.length)

    def _get(self, translator: Evaluator, index: Index, shape: tensors.Shape) -> EdgeValue:
        if self.repeated is not None:
            return self.repeated
        if self.buffer is None:
            return self.zeros(shape)
        buffer = self.with_capacity(greatest(self.capacity, 1)).buffer
        assert buffer is not None
        return hlo.squeeze(hlo.dynamic_slice_axis(buffer, 0, index, 1), 0)

    def _set(self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool) -> TensorList:
        if not deferred.is_text(item):
            item = deferred.computed(translator, item)
        if item is ABSENT and self.buffer is not None:
            item = hlo.full(self.buffer.shape[1:], 0, self.buffer.dtype)
        if self.carrier is not None and self.buffer is None and _is_ragged(translator, item):
            return RaggedList.of(self, self.for_sizes())._set(translator, index, item, grow)
        if not isinstance(item, Value) or not self._takes(item):
            if self.carrier is not None:
                raise Unstructured
            return self.loose(translator)._set(translator, index, item, grow)
        enlarged = self._reaching(translator, index) if grow else self
        enlarged = enlarged.with_capacity(greatest(enlarged.capacity, 1))
        repeated = self._still_repeated(translator, item) if index is self.length else None
        return replace(enlarged, buffer=enlarged.with_row(index, item), repeated=repeated)

    def _takes(self, item: Value) -> bool:
        buffer = self.buffer
        return buffer is None or (buffer.dtype, buffer.shape[1:]) == (item.dtype, item.shape)

    def _still_repeated(self, translator: Evaluator, item: Value) -> Value | None:
        is_first = isinstance(self.length, int) and self.length == 0
        if (
            not item.dtype.is_integer
            or item.rank > 1
            or not (is_first or self.repeated is not None)
        ):
            return None
        known = translator.folder.sizes(item)
        if known is None or translator.unknown_symbols(known.flat):
            return None
        if self.repeated is None:
            return hlo.constant(known, item.dtype)
        earlier = np.asarray(translator.folder.sizes(self.repeated))
        return (
            self.repeated
            if hlo.same_shape(*(x.ravel().tolist() for x in (known, earlier)))
            else None
        )

    def _reaching(self, translator: Evaluator, index: Index) -> PackedList:
        """The list made long enough to have `index`."""
        is_push = index is self.length
        if isinstance(index, int) and isinstance(self.length, int):
            length: Index = max(self.length, index + 1)
        else:
            length = index + 1 if is_push else hlo.maximum(self.length, index + 1)
        longer = replace(self, length=length)
        if self.carrier is not None:
            has_space = hlo.as_value(index, hlo.s32).astype(hlo.s64) < self.capacity
            translator.builder.check_capacity(has_space, self.carrier.loop)
            return longer.grown_to(self.grown + 1)
        if isinstance(index, int):
            most = index
        elif is_push:
            most = self.capacity
        else:
            most = translator.builder.upper_bound(index)  # type: ignore[assignment]
            most = translator.sizes(index).item() if most is None else most
        return longer.with_capacity(greatest(self.capacity, most + 1))

    def _shortened(self, length: Index) -> TensorList:
        return replace(self, length=length)


@dataclass(frozen=True, eq=False)
class RaggedList(TensorList):
    """What a loop fills with arrays whose first size depends on data, such as detected boxes."""

    rows: PackedList
    """The elements, padded to their bound."""
    sizes: PackedList
    """One more than the first size of each, so that 0 marks an element that was never set."""

    @staticmethod
    def of(rows: PackedList, sizes: PackedList) -> RaggedList:
        return RaggedList(rows.dtype, rows.element_shape, rows.length, rows.limit, rows, sizes)

    def components(self) -> Iterable[object]:
        return self.rows, self.sizes

    def packed(self) -> None:
        return None

    def loose(self, translator: Evaluator) -> LooseList:
        length = known_index(translator, self.length)
        items = tuple(self._get(translator, at, None) for at in range(length))
        return LooseList(self.dtype, self.element_shape, length, self.limit, items)

    def stacked(self, translator: Evaluator, shape: tensors.Shape = None) -> EdgeValue:
        sizes = self.sizes.stacked(translator) - 1
        most = hlo.reduce_max(sizes)
        are_alike = hlo.reduce_all(hlo.equal(sizes, most)) & (most >= 0)
        if translator.guess(are_alike, "the elements differ in shape"):
            return translator.builder.leading(self.rows.stacked(translator), most, 1)
        return self.loose(translator).stacked(translator, shape)

    def concatenated(self, translator: Evaluator) -> tuple[Value, Value]:
        """The elements joined along their first axis, and each one's size along it."""
        rows, sizes = self.rows.stacked(translator), self.sizes.stacked(translator) - 1
        _require_set(translator, sizes)
        is_kept = hlo.iota(s32, rows.shape[:2], 1) < sizes[:, None]
        places, count = indexing.true_positions(is_kept.reshape([is_kept.size]))
        flat = rows.reshape([is_kept.size, *rows.shape[2:]])
        joined = indexing.take_rows(flat, translator.builder.leading(places, count))
        return joined, sizes.astype(hlo.s64)

    def _get(self, translator: Evaluator, index: Index, shape: tensors.Shape) -> EdgeValue:
        size = self.sizes._get(translator, index, ()) - 1
        _require_set(translator, size)
        return translator.builder.leading(self.rows._get(translator, index, None), size)

    def _set(self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool) -> TensorList:
        if self.rows.carrier is None or not translator.builder.traces:
            return self.loose(translator)._set(translator, index, item, grow)
        if not isinstance(item, Value) or not item.rank:
            raise Unstructured
        builder = translator.builder
        bound = builder.bound_in_scope(item.shape[0], builder.traces[0])
        padded = hlo.pad_axis(item, 0, 0, 0, bound - item.shape[0])
        if not presume_at_most(padded.array_type.nbytes, _LARGEST_ROW_BYTES):
            raise Unstructured
        rows = self.rows._set(translator, index, padded, grow)
        at = self.sizes.length if index is self.length else index
        sizes = self.sizes._set(translator, at, hlo.constant(item.shape[0] + 1), grow)
        assert isinstance(rows, PackedList) and isinstance(sizes, PackedList)
        return RaggedList.of(rows, replace(sizes, repeated=None))

    def _shortened(self, length: Index) -> TensorList:
        return RaggedList.of(*(replace(x, length=length) for x in (self.rows, self.sizes)))


def _require_set(translator: Evaluator, sizes: Value) -> None:
    message = "an element that was never set has an unknown shape"
    translator.builder.check(hlo.reduce_all(sizes >= 0), message)


@dataclass(frozen=True, eq=False)
class ListTensor:
    """A tensor of lists, in row-major order. A `TensorList` by itself is a scalar."""

    lists: tuple[TensorList, ...]
    shape: hlo.Shape

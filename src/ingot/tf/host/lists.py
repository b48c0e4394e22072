"""Tensor lists that Python holds: those of strings, and those that a loop on the host carries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.evaluator import Evaluator
from ingot.tf.host.declaring import Gives, boxed, defer, elements
from ingot.tf.lists import Index, LooseList, TensorList, as_index, known_index, merge_shapes
from ingot.tf.values import EdgeValue, HostFunction

_Writes: TypeAlias = "tuple[int, np.ndarray, _Writes] | None"


@dataclass(frozen=True, eq=False)
class _Contents:
    """A list's elements during a call. It never changes, yet a write takes constant time."""

    initial: Sequence[np.ndarray | None]
    writes: _Writes = None
    """A linked list, with the latest first."""

    def _written(self) -> Iterator[tuple[int, np.ndarray]]:
        writes = self.writes
        while writes is not None:
            index, item, writes = writes
            yield index, item

    def _initially(self, index: int) -> np.ndarray | None:
        return self.initial[index] if index < len(self.initial) else None

    def get(self, index: int) -> np.ndarray | None:
        return next((item for at, item in self._written() if at == index), self._initially(index))

    def pick(self, indices: Iterable[int]) -> list[np.ndarray | None]:
        latest = dict(reversed(list(self._written())))
        return [latest.get(index, self._initially(index)) for index in indices]

    def flattened(self) -> _Contents:
        end = max((index + 1 for index, _ in self._written()), default=0)
        return _Contents(self.pick(range(max(end, len(self.initial))))) if end else self


def _of_rows(tensor: np.ndarray) -> np.ndarray:
    if not tensor.ndim:
        raise Error("it needs rows, but got a scalar")
    return boxed(_Contents([tensor[at, ...] for at in range(len(tensor))]))


def _count(contents: np.ndarray) -> np.ndarray:
    return np.array(len(contents.item().initial), np.int32)


def _write(contents: np.ndarray, index: np.ndarray, item: np.ndarray) -> np.ndarray:
    old: _Contents = contents.item()
    return boxed(_Contents(old.initial, (index.item(), item, old.writes)))


def _flatten(contents: np.ndarray) -> np.ndarray:
    return boxed(contents.item().flattened())


def _defer(
    translator: Evaluator, function: HostFunction, *inputs: EdgeValue, gives: Gives
) -> EdgeValue:
    return defer(translator, function, inputs, gives)[0]


@dataclass(frozen=True, eq=False)
class HostList(TensorList):
    """Its elements may differ in shape, and no code is specialised on their number."""

    contents: EdgeValue
    """An opaque scalar on the host."""

    @staticmethod
    def of_rows(
        translator: Evaluator, tensor: EdgeValue, dtype: np.dtype, element_shape: tensors.Shape
    ) -> HostList:
        contents = _defer(translator, _of_rows, tensor, gives=Gives.STRINGS)
        count = _defer(translator, _count, contents, gives=Gives.NUMBERS | Gives.DENSE)
        return HostList(dtype, element_shape, as_index(translator, count), None, contents)

    @staticmethod
    def of(translator: Evaluator, items: TensorList) -> HostList:
        """Any list, in a form whose elements are read in constant time."""
        function: Callable[..., np.ndarray]
        if isinstance(items, HostList):
            function, inputs = _flatten, [items.contents]
        elif isinstance(items, LooseList):
            function = _placing([item is not None for item in items.items])
            inputs = [item for item in items.items if item is not None]
        elif (packed := items.packed()) is not None and packed.buffer is not None:
            function, inputs = _of_rows, [packed.buffer]
        else:
            function, inputs = _placing([]), []
        contents = _defer(translator, function, *inputs, gives=Gives.STRINGS)
        return HostList(items.dtype, items.element_shape, items.length, items.limit, contents)

    @property
    def _holds_objects(self) -> bool:
        return self.dtype in (tensors.STRING, tensors.VARIANT)

    @property
    def _gives(self) -> Gives:
        return Gives.STRINGS if self._holds_objects else Gives.NUMBERS

    def loose(self, translator: Evaluator) -> LooseList:
        length = known_index(translator, self.length)
        items = tuple(self._get(translator, index, None) for index in range(length))
        return LooseList(self.dtype, self.element_shape, length, self.limit, items)

    def packed(self) -> None:
        return None

    def stacked(self, translator: Evaluator, shape: tensors.Shape = None) -> EdgeValue:
        def stack(contents: np.ndarray, length: np.ndarray) -> np.ndarray:
            return self._stack(contents.item().pick(range(length)), shape)

        return self._read(translator, stack, hlo.as_value(self.length))

    def gathered(
        self, translator: Evaluator, indices: EdgeValue, shape: tensors.Shape
    ) -> EdgeValue:
        def gather(contents: np.ndarray, length: np.ndarray, indices: np.ndarray) -> np.ndarray:
            if np.any(outside := (indices < 0) | (indices >= length)):
                raise Error(f"index {indices[outside][0]} is not in [0, {length})")
            return self._stack(contents.item().pick(elements(indices)), shape)

        return self._read(translator, gather, hlo.as_value(self.length), indices)

    def scattered(
        self, translator: Evaluator, indices: np.ndarray, rows: EdgeValue, grow: bool
    ) -> TensorList:
        def scatter(contents: np.ndarray, rows: np.ndarray) -> np.ndarray:
            if indices.ndim != 1 or rows.shape[:1] != indices.shape:
                raise Error(f"{indices.size} indices do not match the shape {list(rows.shape)}")
            for position, index in enumerate(indices):
                contents = _write(contents, index, rows[position, ...])
            return _flatten(contents)

        if indices.size and indices.min() < 0:
            raise Error(f"index {indices.min()} is negative")
        last = int(indices.max(initial=-1))
        if not grow and indices.size:
            self.require_inside(translator, last)
        contents = _defer(translator, scatter, self.contents, rows, gives=Gives.STRINGS)
        return replace(
            self, contents=contents, length=self._reaching(last) if grow else self.length
        )

    def concatenated(self, context: Context, shape: tensors.Shape) -> list[EdgeValue]:
        def concatenate(contents: np.ndarray, length: np.ndarray) -> list[np.ndarray]:
            items = contents.item().pick(range(length))
            parts = [self._zeros(items, shape) if item is None else item for item in items]
            lengths = np.array([len(part) for part in parts], np.int64)
            if not parts:
                tail = (merge_shapes(self.element_shape, shape) or ())[1:]
                parts = [replace(self, element_shape=None)._zeros([], (0, *tail))]
            return [np.concatenate(parts), lengths]

        inputs = self.contents, hlo.as_value(self.length)
        return defer(
            context.translator, concatenate, inputs, self._gives | Gives.RAGGED, Gives.NUMBERS
        )

    def _get(self, translator: Evaluator, index: Index, shape: tensors.Shape) -> EdgeValue:
        def get(contents: np.ndarray, length: np.ndarray, index: np.ndarray) -> np.ndarray:
            item = contents.item().get(index.item())
            return self._zeros(contents.item().pick(range(length)), shape) if item is None else item

        return self._read(translator, get, hlo.as_value(self.length), hlo.as_value(index))

    def _set(self, translator: Evaluator, index: Index, item: EdgeValue, grow: bool) -> TensorList:
        inputs = self.contents, hlo.as_value(index), item
        contents = _defer(translator, _write, *inputs, gives=Gives.STRINGS)
        return replace(
            self, contents=contents, length=self._reaching(index) if grow else self.length
        )

    def _reaching(self, index: Index) -> Index:
        """The length once the list has grown to have `index`."""
        if isinstance(index, int) and isinstance(self.length, int):
            return max(self.length, index + 1)
        return hlo.maximum(self.length, index + 1)

    def _shortened(self, length: Index) -> TensorList:
        return replace(self, length=length)

    def _read(self, translator: Evaluator, function: HostFunction, *inputs: EdgeValue) -> EdgeValue:
        return _defer(translator, function, self.contents, *inputs, gives=self._gives | Gives.DENSE)

    def _zeros(self, items: Sequence[np.ndarray | None], shape: tensors.Shape) -> np.ndarray:
        """An element that was never set."""
        shape = merge_shapes(self.element_shape, shape)
        for item in items if shape is None or None in shape else ():
            shape = shape if item is None else merge_shapes(shape, item.shape)
        sizes = [size for size in shape or () if size is not None]
        if shape is None or len(sizes) < len(shape):
            raise Error(f"an element that was never set has the unknown shape {shape}")
        return np.full(sizes, b"", object) if self._holds_objects else np.zeros(sizes, self.dtype)

    def _stack(self, items: Sequence[np.ndarray | None], shape: tensors.Shape) -> np.ndarray:
        given = [item for item in items if item is not None]
        if len(shapes := {item.shape for item in given}) > 1:
            raise Error(f"elements of different shapes cannot be stacked: {sorted(shapes)}")
        if given and len(given) == len(items):
            return np.stack(given)
        zeros = self._zeros(items, shape)
        return np.stack([zeros, *(zeros if item is None else item for item in items)])[1:]


def _placing(are_set: Sequence[bool]) -> Callable[..., np.ndarray]:
    def place(*items: np.ndarray) -> np.ndarray:
        rest = iter(items)
        return boxed(_Contents([next(rest) if is_set else None for is_set in are_set]))

    return place

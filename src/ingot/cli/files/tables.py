"""Files with an example in each row, which can go through a model in batches."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ingot.cli.files import arrays
from ingot.cli.files.sources import Source
from ingot.errors import Error
from ingot.runtime.inputs import Input, as_array

Row = TypeVar("Row")


def is_batched(port: Input) -> bool:
    return port.shape is None or port.shape[:1] == (None,)


def example_shape(port: Input) -> tuple[int | None, ...] | None:
    """That of what one row gives. An input with no open batch size takes a row to a call."""
    return port.shape[1:] if port.shape and is_batched(port) else port.shape


def example_size(port: Input) -> int | None:
    shape = example_shape(port)
    return None if shape is None or None in shape else math.prod(filter(None, shape))


def plain_name(name: str) -> str:
    """Equal for names that differ only as people type them."""
    return re.sub(r"[\s-]+", "_", name.strip().removesuffix(":0").casefold())


class Table(Generic[Row]):
    ports: Sequence[Input]
    """The inputs that it gives."""
    has_examples = True
    """Otherwise all the rows together are one value."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each with the number of its line."""
        raise NotImplementedError

    def stack(self, port: Input, rows: Sequence[tuple[int, Row]]) -> np.ndarray:
        """What the rows hold for an input, along the first axis."""
        raise NotImplementedError

    @property
    def has_a_call_for_each_row(self) -> bool:
        return self.has_examples and not all(map(is_batched, self.ports))

    def batches(self, size: int | None) -> Iterator[tuple[range, dict[str, np.ndarray]]]:
        """The lines of each batch, and its inputs. With no `size` there is one batch."""
        rows, count = self.rows(), 0
        while batch := list(itertools.islice(rows, size)):
            count += 1
            values = {x.name: self._shaped(x, self.stack(x, batch)) for x in self.ports}
            yield range(batch[0][0], batch[-1][0] + 1), values
        if not count:
            raise Error(f"{self.source.name} has no rows of data")

    def _shaped(self, port: Input, stacked: np.ndarray) -> np.ndarray:
        shape = example_shape(port)
        if shape is None or not self.has_examples:
            return stacked
        is_flat = stacked.ndim <= 2 and stacked.ndim - 1 != len(shape)
        if is_flat and (stacked[0].size == example_size(port) or shape == (None,)):
            stacked = stacked.reshape(len(stacked), *(size or -1 for size in shape))
        return stacked if is_batched(port) or len(stacked) > 1 else stacked[0, ...]


class JsonLines(Table[Any]):
    """A line is an object of inputs by name, whose other keys are ignored, or one input's value."""

    def __init__(self, source: Source, ports: Sequence[Input]) -> None:
        super().__init__(source)
        _, first = next(self.rows(), (0, None))
        self._keys: dict[str, str] = {}
        self.ports = ports
        if isinstance(first, dict):
            keys = {plain_name(key): key for key in first}
            for port in ports:
                if key := port.name if port.name in first else keys.get(plain_name(port.name)):
                    self._keys[port.name] = key
            if not self._keys and len(ports) == len(first) == 1:
                self._keys[ports[0].name] = next(iter(first))
            self.ports = [port for port in ports if port.name in self._keys]
            if not self.ports:
                raise Error(f"{source.name} has the keys {listed(first)}, but {wanted(ports)}")
        elif len(ports) != 1 and first is not None:
            raise Error(f"the lines of {source.name} must be objects, since {wanted(ports)}")

    def rows(self) -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(self.source.lines(), 1):
            if line.strip():
                yield number, arrays.parse_json(line, f"line {number} of {self.source.name}")

    def stack(self, port: Input, rows: Sequence[tuple[int, Any]]) -> np.ndarray:
        values = [self._value(port, *row) for row in rows]
        try:
            return as_array(values, port.numpy_dtype, None, "")
        except Error:
            raise self._fault(port, [number for number, _ in rows], values) from None

    def _value(self, port: Input, number: int, row: Any) -> Any:
        if (key := self._keys.get(port.name)) is None:
            return row
        if not (isinstance(row, dict) and key in row):
            raise Error(f"line {number} of {self.source.name} has no key {key!r}")
        return row[key]

    def _fault(self, port: Input, numbers: Sequence[int], values: Sequence[Any]) -> Error:
        """Find the line that keeps the values from being one array."""
        places = [f"{port.name!r} on line {number} of {self.source.name}" for number in numbers]
        shapes = [as_array(x, port.numpy_dtype, None, at).shape for x, at in zip(values, places)]
        at = next((at for at, shape in enumerate(shapes) if shape != shapes[0]), 0)
        return Error(
            f"{places[at]} has the shape {list(shapes[at])}, and on line {numbers[0]} it has"
            f" {list(shapes[0])}; pad them alike, or give `ingot run` --batch-size 1"
        )


def listed(names: Any) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:20]) + ", ..." * (len(shown) > 20)


def wanted(ports: Sequence[Input]) -> str:
    names = listed(port.name for port in ports)
    return f"the inputs to give are {names}" if ports else "there is no input left to give"

"""Reads a command's INPUT arguments, and gives the inputs of each call that they come to."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.cli.files import arrays
from ingot.cli.files.sources import Kind, Source, is_literal
from ingot.cli.files.spreadsheets import Spreadsheet
from ingot.cli.files.tables import JsonLines, Table, is_batched
from ingot.cli.ports import port_named
from ingot.errors import Error
from ingot.runtime.inputs import Input

_TABLES = {Kind.CSV: Spreadsheet, Kind.JSON_LINES: JsonLines}
_REQUEST_KEYS = ("inputs", "instances")


class Arguments:
    """The INPUT arguments. Each is opened and parsed once, since it may be a pipe."""

    def __init__(
        self,
        words: Sequence[str],
        format: str | None,
        encoding: str,
        pixel_range: tuple[float, float] | None,
        opened: ExitStack,
    ) -> None:
        self.words, self.pixel_range = words, pixel_range
        self._open = functools.partial(Source, format=format, encoding=encoding, opened=opened)
        self._requests: dict[str, Source] = {}
        self.contents = functools.cache(arrays.read)

    def source(self, argument: str) -> Source:
        return self._requests.pop(argument, None) or self._open(argument)

    def signatures(self) -> Iterator[str]:
        """Those that TensorFlow Serving requests name. A file's faults are reported later."""
        for word in self.words:
            if word == "-" or is_literal(word) or os.path.isfile(word):
                source = self._requests[word] = self.source(word)
                with suppress(Error):
                    is_arrays = source.kind(takes_strings=False) is Kind.ARRAYS
                    if is_arrays and _names_signature(value := self.contents(source)):
                        yield from filter(None, [value["signature_name"]])


def _names_signature(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and any(value.keys() == {"signature_name", key} for key in _REQUEST_KEYS)
        and isinstance(value["signature_name"], str)
    )


@dataclass(frozen=True)
class Call:
    inputs: dict[str, np.ndarray]
    place: str = ""
    """The lines of a table that it holds, if it is one of several."""
    rows: int | None = None
    """How many those are, unless the inputs have no batch axis."""
    fraction: float = 1
    """How much of the table has been read."""


class Feeder:
    """Each argument is a file or JSON, after `NAME=` unless the name is plain from elsewhere."""

    def __init__(self, ports: Sequence[Input], arguments: Arguments) -> None:
        self._ports, self._pixel_range = ports, arguments.pixel_range
        self._values: dict[str, Any] = {}
        self._tables: list[Table[Any]] = []
        examples: dict[str, list[Any]] = defaultdict(list)
        tables = []
        for name, argument in (_split_name(ports, word) for word in arguments.words):
            port = port_named(ports, name) if name or len(ports) == 1 else None
            takes_strings = port is not None and port.numpy_dtype == np.dtype(object)
            source = arguments.source(argument)
            if (kind := source.kind(takes_strings)) in _TABLES:
                tables.append((_TABLES[kind], source, port if name else None))
            elif kind is Kind.ARRAYS:
                self._add_arrays(source, arguments.contents(source), name)
            else:
                port = port_named(ports, name)
                examples[port.name].append(self._example(source, kind, port))
        for name, files in examples.items():
            self._add(name, _stacked(port_named(ports, name), files))
        # A table without a name gives the inputs that nothing else does.
        for read, source, port in sorted(tables, key=lambda table: table[2] is None):
            rest = [x for x in ports if x.name not in self._given]
            self._tables.append(read(source, [self._require_new(port)] if port else rest))

    @property
    def _given(self) -> set[str]:
        return {*self._values, *(port.name for table in self._tables for port in table.ports)}

    def _require_new(self, port: Input) -> Input:
        if port.name in self._given:
            raise Error(f"the input {port.name!r} is given twice")
        return port

    def _add(self, name: str | None, value: Any) -> None:
        port = self._require_new(port_named(self._ports, name))
        self._values[port.name] = _fitted(port, value)

    def _add_arrays(self, source: Source, value: Any, name: str | None) -> None:
        if _names_signature(value):
            value = {key: value[key] for key in _REQUEST_KEYS if key in value}
        if isinstance(value, dict) and len(value) == 1:
            ((key, inner),) = value.items()
            if key in _REQUEST_KEYS and key not in (port.name for port in self._ports):
                value = arrays.from_serving_request(key, inner)
            elif name is not None or (key == "arr_0" and len(self._ports) == 1):
                value = inner
        if isinstance(value, dict) and name is not None:
            raise Error(f"{source.name} holds several arrays by name, so give it without {name}=")
        for pair in value.items() if isinstance(value, dict) else [(name, value)]:
            self._add(*pair)

    def _example(self, source: Source, kind: Kind, port: Input) -> np.ndarray:
        if kind is Kind.BYTES:
            return np.array(source.read(), object)
        from ingot.cli.files import media

        if kind is Kind.SOUND:
            return media.read_sound(source, port)
        return media.read_picture(source, port, self._pixel_range)

    def calls(self, batch_size: int | None) -> Iterator[Call]:
        """A table is split only if no other input could have a value for each of its rows."""
        others = [port for port in self._ports if port.name in self._values]
        has_rows = any(is_batched(port) and self._values[port.name].ndim for port in others)
        if len(self._tables) != 1 or has_rows or not self._tables[0].has_examples:
            wholes = [values for table in self._tables for _, values in table.batches(None)]
            yield Call(self._with({name: x for values in wholes for name, x in values.items()}))
            return
        (table,) = self._tables
        has_axis = all(is_batched(x) or (x.shape or ())[:1] == (1,) for x in table.ports)
        for lines, values in table.batches(1 if table.has_a_call_for_each_row else batch_size):
            span = f"lines {lines[0]} to {lines[-1]}" if lines[1:] else f"line {lines[0]}"
            place = f"{span} of {table.source.name}"
            try:
                inputs = self._with(values)
            except Error as error:
                raise Error(f"{place}: {error}") from None
            rows = len(inputs[table.ports[0].name]) if has_axis else None
            yield Call(inputs, place, rows, table.source.fraction_read())

    def _with(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        ports = (port for port in self._ports if port.name in values)
        return self._values | {port.name: _fitted(port, values[port.name]) for port in ports}


def _stacked(port: Input, examples: Sequence[np.ndarray]) -> np.ndarray:
    """Several files for one input make a batch."""
    if len({example.shape for example in examples}) > 1:
        shapes = ", ".join(dict.fromkeys(str(list(example.shape)) for example in examples))
        raise Error(f"the files for {port.name!r} cannot be one batch, with the shapes {shapes}")
    stacked = np.stack(examples)
    if stacked.ndim == 1 and port.shape and port.shape[1:] == (1,):
        return stacked[:, None]
    return stacked if len(examples) > 1 else examples[0]


def _fitted(port: Input, value: Any) -> np.ndarray:
    """The value as the input takes it, with a batch axis added if that is all it lacks."""
    if port.shape and port.shape[0] in (None, 1):
        array = Input(port.name, port.dtype, None).convert(value)
        lacks_axis = array.ndim == len(port.shape) - 1
        fits = all(size in (None, given) for size, given in zip(port.shape[1:], array.shape))
        value = array[None] if lacks_axis and fits else array
    return port.convert(value)


def _split_name(ports: Sequence[Input], argument: str) -> tuple[str | None, str]:
    """A name or a path may itself hold `=`, so the inputs' own names are tried first."""
    for port in sorted(ports, key=lambda port: -len(port.name)):
        for name in (port.name, port.name.removesuffix(":0")):
            if argument.startswith(f"{name}="):
                return port.name, argument[len(name) + 1 :]
    name, equals, rest = argument.partition("=")
    is_name = equals and re.fullmatch(r"[\w:-]+", name) and "/" not in rest.partition(".")[0]
    return (name, rest) if is_name else (None, argument)

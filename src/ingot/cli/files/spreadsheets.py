"""Reads CSV as spreadsheets save it: columns that are named after inputs, or one matrix."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from ingot.cli import output
from ingot.cli.files.numerals import Numerals, is_number
from ingot.cli.files.sources import Source
from ingot.cli.files.tables import Table, example_shape, example_size, listed, plain_name, wanted
from ingot.errors import Error
from ingot.runtime.inputs import Input

Row = tuple[int, list[str]]

_DELIMITERS = "\t;|,"
"""The comma is last, since it may also stand inside numbers."""
_SAMPLED_ROWS, _MOST_TITLE_ROWS = 1024, 20
_MOST_CELL_LENGTH = 1 << 24
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.DOTALL)
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum):?\s*", re.IGNORECASE)
_NUMBERED = re.compile(r"(.*)_(0|[1-9]\d*)")


class Spreadsheet(Table[list[str]]):
    def __init__(self, source: Source, ports: Sequence[Input]) -> None:
        super().__init__(source)
        csv.field_size_limit(_MOST_CELL_LENGTH)
        lines = list(itertools.islice(source.lines(), 2 * _MOST_TITLE_ROWS))
        self._delimiter = _delimiter_of(lines, ports)
        self._is_padded = any(f"{self._delimiter} " in line for line in lines[:1])
        sample = list(itertools.islice(self._all_rows(), _SAMPLED_ROWS))
        if not sample:
            raise Error(f"{source.name} is empty")
        self._header = _header_among(sample[:_MOST_TITLE_ROWS], ports)
        self._columns = self._named_columns(ports) if self._header else self._matrix(ports, sample)
        self.ports = [port for port in ports if port.name in self._columns]
        self._first_line = self._header[0] + 1 if self._header else 0
        data = [cells for number, cells in sample if number >= self._first_line]
        used = [at for columns in self._columns.values() for at in columns]
        self._width = max(max(used) + 1, _width_of(self._header[1]) if self._header else 0)
        numeric = [at for x in self.ports if not _takes_strings(x) for at in self._columns[x.name]]
        cells = (row[at] for row in data for at in numeric if at < len(row))
        self._numerals = Numerals(cells, self._delimiter)

    def _all_rows(self) -> Iterator[Row]:
        """Those that are not blank."""
        lines, number = self.source.lines(), 1
        reader = csv.reader(
            lines, delimiter=self._delimiter, skipinitialspace=self._is_padded, strict=True
        )
        try:
            for cells in reader:
                is_declaration = number == 1 and _DECLARATION.fullmatch(self._delimiter.join(cells))
                if any(map(str.strip, cells)) and not is_declaration:
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise Error(
                f"{self._line(number)} is not valid CSV; check its quotes: {error}"
            ) from None

    def _named_columns(self, ports: Sequence[Input]) -> dict[str, list[int]]:
        assert self._header
        number, names = self._header
        columns = {x.name: found for x in ports if (found := _columns_for(x, names))}
        for port in (port for port in ports if port.name in columns):
            headings = [names[at] for at in columns[port.name]]
            if len(set(map(plain_name, headings))) < len(headings):
                raise Error(f"{self._line(number)} names {port.name!r} more than once")
            if (size := example_size(port)) not in (None, len(headings)):
                if len(headings) > 1 or example_shape(port) != port.shape:
                    raise Error(
                        f"the input {port.name!r} takes {output.count(size or 0, 'value')} from"
                        f" each row, but {self.source.name} has {listed(headings)} for it"
                    )
                self.has_examples = False
        if missing := [x for x in ports if x.name not in columns and x.default is None]:
            raise self._mismatch(names, missing)
        return columns

    def _matrix(self, ports: Sequence[Input], sample: Sequence[Row]) -> dict[str, list[int]]:
        """Every column goes to the one input. The rows before the first number are headings."""
        needed = [port for port in ports if port.default is None] or ports
        if len(needed) != 1 or _takes_strings(needed[0]):
            raise self._mismatch(
                max((x for _, x in sample[:_MOST_TITLE_ROWS]), key=_width_of), needed
            )
        (port,) = needed
        start = _first_with_data([cells for _, cells in sample])
        data = [cells for _, cells in sample[start:]]
        columns = sorted({at for cells in data for at, cell in enumerate(cells) if cell.strip()})
        if not columns:
            raise Error(f"{self.source.name} has no rows of numbers")
        if start:
            number, names = self._header = sample[start - 1]
            output.show_note(f"taking the columns of {self._line(number)} in order, as {port.name}")
            named = [at for at, name in enumerate(names) if name.strip()]
            if (len(named) >= len(columns) - 1 and len(named) > 1) or named == columns[1:]:
                columns = named  # What has no name is an index, as pandas writes one.
        elif _counts_up(data[0]):
            if not all(cell.strip().isdecimal() for cells in data for cell in cells):
                raise Error(
                    f"{self._line(sample[0][0])} could be data, or the numbers of the columns;"
                    " delete it, or put a row of names above it"
                )
            output.show_note(f"taking {self._line(sample[0][0])} as data")
        shape, size = example_shape(port), example_size(port)
        self.has_examples = shape is None or shape == (None,) or size == len(columns)
        is_whole = port.shape and (port.shape[-1] in (None, len(columns)) or len(columns) == 1)
        if not (self.has_examples or is_whole):
            raise Error(
                f"{self.source.name} has {output.count(len(columns), 'column')}, but the input"
                f" {port.name!r} is {output.tensor_type(port.numpy_dtype, port.shape)}; remove the"
                f" others, or name those that it takes {_plain(port)}_0, {_plain(port)}_1 and so on"
            )
        return {port.name: columns}

    def _mismatch(self, names: Sequence[str], ports: Sequence[Input]) -> Error:
        return Error(f"{self.source.name} has the columns {listed(names)}, but {wanted(ports)}")

    def rows(self) -> Iterator[Row]:
        number, cells = 0, [""]
        for number, cells in self._all_rows():
            if number >= self._first_line:
                if len(cells) < self._width or any(map(str.strip, cells[self._width :])):
                    count = _width_of(cells) if len(cells) > self._width else len(cells)
                    raise Error(
                        f"{self._line(number)} has {output.count(count, 'cell')}, not {self._width}"
                    )
                yield number, cells
        if _TOTAL.fullmatch(cells[0]) and not any(0 in x for x in self._columns.values()):
            raise Error(
                f"{self._line(number)} could be an example, or the total of the others; delete it,"
                f" or give it another label than {cells[0]!r}"
            )

    def stack(self, port: Input, rows: Sequence[Row]) -> np.ndarray:
        columns = self._columns[port.name]
        cells = [row[at] for _, row in rows for at in columns]
        values = (
            np.array(cells, object) if _takes_strings(port) else self._numbers(port, cells, rows)
        )
        is_one_column = len(columns) == 1 and (self.has_examples or len(port.shape or ()) == 1)
        return values if is_one_column else values.reshape(len(rows), len(columns))

    def _numbers(self, port: Input, cells: Sequence[str], rows: Sequence[Row]) -> np.ndarray:
        dtype = np.dtype(np.float32) if port.numpy_dtype is None else port.numpy_dtype
        if (plain := self._numerals.parse_plain(cells, dtype)) is not None:
            return plain
        numbers = []
        for (number, row), at in itertools.product(rows, self._columns[port.name]):
            try:
                numbers.append(self._numerals.parse(row[at], dtype))
            except ValueError as error:
                names = self._header[1] if self._header else []
                column = repr(names[at]) if at < len(names) else at + 1
                raise Error(f"column {column} on {self._line(number)} {error}") from None
        return np.array(numbers, dtype if dtype.kind in "iu" else np.float64)

    def _line(self, number: int) -> str:
        return f"line {number} of {self.source.name}"


def _takes_strings(port: Input) -> bool:
    return port.numpy_dtype is not None and port.numpy_dtype.hasobject


def _plain(port: Input) -> str:
    return port.name.removesuffix(":0")


def _width_of(cells: Sequence[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _delimiter_of(lines: Sequence[str], ports: Sequence[Input]) -> str:
    """The one that a header of inputs needs, or else the first that splits most lines."""
    if lines and (declared := _DECLARATION.fullmatch(lines[0])):
        return declared[1]
    tables = {x: _parsed(lines, x) for x in _DELIMITERS}
    headers = {x: _header_among(list(enumerate(rows)), ports) for x, rows in tables.items()}
    if named := {x: header[1] for x, header in headers.items() if header}:
        # With a single column, commas between digits are more likely decimal than delimiters.
        return max(named, key=lambda x: (_count_named(named[x], ports), len(named[x])))
    splitting = (
        x for x, rows in tables.items() if 2 * sum(len(row) > 1 for row in rows) > len(rows)
    )
    return next(splitting, ",")


def _parsed(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows += [cells] if cells else []
    return rows


def _header_among(rows: Sequence[Row], ports: Sequence[Input]) -> Row | None:
    """The first of the rows that name the most inputs."""
    best = max(rows, key=lambda row: _count_named(row[1], ports), default=None)
    return best if best and _count_named(best[1], ports) else None


def _count_named(names: Sequence[str], ports: Sequence[Input]) -> int:
    return sum(bool(_columns_for(port, names)) for port in ports)


def _columns_for(port: Input, names: Sequence[str]) -> list[int]:
    """The column that has the input's name, or else those that have it with _0, _1 and so on."""
    if exact := [at for at, name in enumerate(names) if name.strip() in (port.name, _plain(port))]:
        return exact
    target, plain = plain_name(port.name), list(map(plain_name, names))
    if target in plain:
        return [at for at, name in enumerate(plain) if name == target]
    matches = ((_NUMBERED.fullmatch(name), at) for at, name in enumerate(plain))
    return [at for _, at in sorted((int(x[2]), at) for x, at in matches if x and x[1] == target)]


def _first_with_data(rows: Sequence[Sequence[str]]) -> int:
    """Skip rows with no number, and the header that pandas gives a matrix with an index."""
    for at, cells in enumerate(rows[:_MOST_TITLE_ROWS]):
        if any(map(is_number, cells)) and not (cells[0] == "" and _counts_up(cells[1:])):
            return at
    return len(rows)


def _counts_up(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(cell == str(at) for at, cell in enumerate(cells))

"""Writes results to a file. Tables are written a batch at a time, and the rest all at once."""

from __future__ import annotations

import csv
import io
import json
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from ingot.cli import output
from ingot.cli.files.arrays import to_json
from ingot.cli.files.numerals import is_number
from ingot.errors import Error

Arrays = Mapping[str, np.ndarray]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def require_writable(path: Path, names: Sequence[str]) -> None:
    if path.suffix not in _WRITERS:
        raise Error(f"{path} must end in .npy, .npz, .json, .jsonl or .csv")
    if path.suffix == ".npy" and len(names) != 1:
        raise Error(f"a .npy file holds one array, but there are {len(names)} outputs; use .npz")


def write(path: Path, batches: Iterable[Arrays]) -> None:
    with output.replacing(path) as file:
        _WRITERS[path.suffix](file, batches)


def joined(batches: Iterable[Arrays]) -> Arrays:
    first, *rest = batches
    if not rest:
        return first
    for name, array in first.items():
        if any(batch[name].shape[1:] != array.shape[1:] for batch in rest):
            raise Error(f"the output {name!r} changes its shape between batches; use -o FILE.jsonl")
    return {name: np.concatenate([batch[name] for batch in (first, *rest)]) for name in first}


def _write_json(file: IO[bytes], batches: Iterable[Arrays]) -> None:
    file.write(json.dumps({name: to_json(x) for name, x in joined(batches).items()}).encode())


def _write_array(file: IO[bytes], batches: Iterable[Arrays]) -> None:
    (array,) = joined(batches).values()
    np.save(file, _storable(array))


def _write_archive(file: IO[bytes], batches: Iterable[Arrays]) -> None:
    """`np.savez` would take an output that is named `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in joined(batches).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(array))


def _storable(array: np.ndarray) -> np.ndarray:
    """NumPy's files have no bfloat16, and hold objects only as pickles."""
    if not array.dtype.hasobject:
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array
    if any(item.endswith(b"\0") for item in array.flat):
        raise Error("NumPy's files would drop the zero bytes that end a string; use .json")
    return array.astype(bytes)


def _write_json_lines(file: IO[bytes], batches: Iterable[Arrays]) -> None:
    for batch in map(_by_rows, batches):
        rows = zip(*map(to_json, batch.values()))
        file.writelines(f"{json.dumps(dict(zip(batch, row)))}\n".encode() for row in rows)


def _write_csv(file: IO[bytes], batches: Iterable[Arrays]) -> None:
    header: list[str] | None = None
    for batch in map(_by_rows, batches):
        blocks = {name: _cells(name, array) for name, array in batch.items()}
        names = [x for name, block in blocks.items() for x in _headings(name, block.shape[1])]
        text = io.StringIO()
        writer = csv.writer(text)
        if header is None:
            writer.writerow(map(_as_text, header := names))
        elif names != header:
            raise Error("the outputs change their shapes between batches; use -o FILE.jsonl")
        writer.writerows(np.hstack(list(blocks.values())).tolist())
        file.write(text.getvalue().encode())


def _by_rows(batch: Arrays) -> Arrays:
    """Scalars make one row."""
    rows = {name: np.atleast_1d(array) for name, array in batch.items()}
    if len(set(map(len, rows.values()))) != 1:
        shapes = ", ".join(f"{name} is {list(array.shape)}" for name, array in batch.items())
        raise Error(
            f"a table needs outputs with equally many rows, but {shapes}; use .json or .npz"
        )
    return rows


def _headings(name: str, count: int) -> Iterator[str]:
    name = name.removesuffix(":0")
    return (name if count == 1 else f"{name}_{at}" for at in range(count))


def _cells(name: str, array: np.ndarray) -> np.ndarray:
    """A matrix of strings. A float has the fewest digits that give it back."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    array = array.reshape(len(array), math.prod(array.shape[1:]))
    if not array.dtype.hasobject:
        return _storable(array).astype(str).astype(object)
    try:
        return np.frompyfunc(lambda data: _as_text(data.decode()), 1, 1)(array)
    except UnicodeDecodeError:
        raise Error(f"the output {name!r} holds bytes that are not text; use .jsonl") from None


def _as_text(text: str) -> str:
    """A spreadsheet would run what looks like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) and not is_number(text) else text


_WRITERS: dict[str, Callable[[IO[bytes], Iterable[Arrays]], Any]] = {
    ".npy": _write_array,
    ".npz": _write_archive,
    ".json": _write_json,
    ".jsonl": _write_json_lines,
    ".csv": _write_csv,
}

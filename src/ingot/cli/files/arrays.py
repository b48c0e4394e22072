"""Reads arrays from NumPy's files and JSON, shows them as text and JSON, and makes some up."""

from __future__ import annotations

import base64
import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingot.cli.files.sources import Source
from ingot.errors import Error

_NUMPY_STARTS = (np.lib.format.MAGIC_PREFIX, b"PK")
_DAMAGED = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read(source: Source) -> Any:
    """An array, nested lists, or a dict of those."""
    if not source.read(8).startswith(_NUMPY_STARTS):
        try:
            return parse_json(source.read(), source.name)
        except Error as error:
            hint = "if it is a table, a picture or a recording, give it that suffix or --format"
            raise Error(f"{error}\nhint: {hint}") if source.is_file else error from None
    try:
        source.file.seek(0)
        loaded = np.load(source.file)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except _DAMAGED as error:
        hint = "; pickled objects are never loaded" * ("allow_pickle" in str(error))
        raise Error(f"{source.name} cannot be read as NumPy arrays: {error}{hint}") from None


def parse_json(data: str | bytes, name: str) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_json_object)
    except (ValueError, RecursionError) as error:
        raise Error(f"{name} is not valid JSON: {error}") from None


def _json_object(pairs: Sequence[tuple[str, Any]]) -> Any:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    is_bytes = list(found) == ["b64"] and isinstance(found["b64"], str)
    return base64.b64decode(found["b64"], validate=True) if is_bytes else found


def from_serving_request(key: str, value: Any) -> Any:
    """TensorFlow Serving takes `inputs` by column, or `instances` by row."""
    if key == "inputs" or not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return value
    for number, row in enumerate(value):
        if not isinstance(row, dict) or row.keys() != value[0].keys():
            raise Error(f"instance {number} does not have the same keys as the first")
    return {name: [row[name] for row in value] for name in value[0]}


def to_text(array: np.ndarray) -> str:
    """Rounded, and abridged if it is large. Small floats show as 0 only beside larger ones."""
    has_large = array.dtype.kind == "f" and bool((abs(array) >= 0.01).any())
    return np.array2string(array, max_line_width=100, precision=4, suppress_small=has_large)


def to_json(array: np.ndarray) -> Any:
    """Nested lists. A float has the fewest digits that give it back."""
    if array.dtype.kind == "c":
        return to_json(np.stack([array.real, array.imag], -1))
    if array.dtype.kind in "biu":
        return array.tolist()
    if array.dtype.hasobject:
        return _mapped(_text, array)
    digits = (array if array.dtype.kind == "f" else array.astype(np.float32)).astype(str)
    return _mapped(_number, digits)


def _mapped(function: Callable[[Any], Any], array: np.ndarray) -> Any:
    return np.fromiter(map(function, array.flat), object, array.size).reshape(array.shape).tolist()


def _text(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(data).decode()}


def _number(digits: str) -> float | str:
    """JSON has no NaN or infinity, so they become the strings that JavaScript would print."""
    number = float(digits)
    return number if math.isfinite(number) else json.dumps(number)


def make_up(random: np.random.Generator, dtype: np.dtype | None, shape: Sequence[int]) -> Any:
    """Values that nearly any model accepts: floats in [0, 1), integers 0 or 1, and the text 1."""
    try:
        values = random.random(tuple(shape), np.float32)
    except (MemoryError, ValueError):
        raise Error(f"an array of the shape {list(shape)} does not fit in memory") from None
    if dtype is not None and dtype.hasobject:
        return np.full(shape, b"1", object)
    return values < 0.5 if dtype is not None and dtype.kind in "biu" else values

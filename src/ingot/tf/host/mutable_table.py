"""A lookup table that calls write to.

A call sees the table through its own changes, which are applied only once it has succeeded.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import elements


@dataclass(frozen=True)
class Changes:
    entries: dict[Any, Any] = field(default_factory=dict)
    """None stands for the value of a key that was removed."""
    clears: bool = False


@dataclass(eq=False)
class MutableTable:
    key_dtype: np.dtype
    value_dtype: np.dtype
    value_shape: tuple[int, ...]
    entries: dict[Any, Any] = field(default_factory=dict)

    def __copy__(self) -> MutableTable:
        return MutableTable(self.key_dtype, self.value_dtype, self.value_shape, dict(self.entries))

    def commit(self, changes: Changes) -> None:
        self.entries = _changed(self.entries, changes)

    def insert(self, changes: Changes, keys: np.ndarray, values: np.ndarray) -> Changes:
        if values.shape != (wanted := keys.shape + self.value_shape):
            raise Error(f"the values must have the shape {list(wanted)}, not {list(values.shape)}")
        rows = values.reshape(keys.size, *self.value_shape).tolist()
        return Changes(changes.entries | dict(zip(elements(keys), rows)), changes.clears)

    def replace(self, changes: Changes, keys: np.ndarray, values: np.ndarray) -> Changes:
        return self.insert(Changes(clears=True), keys, values)

    def remove(self, changes: Changes, keys: np.ndarray) -> Changes:
        return Changes(changes.entries | dict.fromkeys(elements(keys)), changes.clears)

    def find(self, changes: Changes, keys: np.ndarray, default: np.ndarray) -> np.ndarray:
        earlier = {} if changes.clears else self.entries
        found = [changes.entries.get(key, earlier.get(key)) for key in elements(keys)]
        are_found = np.array([value is not None for value in found], bool).reshape(keys.shape)
        result = np.empty(keys.shape + self.value_shape, self.value_dtype)
        result[...] = default
        result[are_found] = self._values(list(itertools.compress(found, are_found.flat)))
        return result

    def size(self, changes: Changes) -> np.ndarray:
        earlier = {} if changes.clears else self.entries
        added = ((value is not None) - (key in earlier) for key, value in changes.entries.items())
        return np.array(len(earlier) + sum(added), np.int64)

    def export(self, changes: Changes) -> tuple[np.ndarray, np.ndarray]:
        entries = _changed(dict(self.entries), changes)
        return np.fromiter(entries, self.key_dtype), self._values(list(entries.values()))

    def _values(self, rows: list[Any]) -> np.ndarray:
        return np.array(rows, self.value_dtype).reshape(len(rows), *self.value_shape)


def _changed(entries: dict[Any, Any], changes: Changes) -> dict[Any, Any]:
    """Apply changes, in place if they do not clear the table."""
    entries = {} if changes.clears else entries
    for key, value in changes.entries.items():
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value
    return entries

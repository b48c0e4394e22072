"""Keeps part of an unpickled object as bytes until it is needed, along with what that imports."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ingot.lazy import cached_property

Held = TypeVar("Held")


class Deferred(Generic[Held]):
    _pickled: np.ndarray | None = None
    _buffers: Sequence[np.ndarray] = ()
    """Arrays stay outside the bytes, so that the disk cache can store each only once."""

    def __init__(self, value: Held) -> None:
        self.value = value

    @cached_property
    def value(self) -> Held:
        assert self._pickled is not None
        value: Held = pickle.loads(self._pickled.data, buffers=self._buffers)
        return value

    def __getstate__(self) -> dict[str, Any]:
        if self._pickled is not None:
            return {"_pickled": self._pickled, "_buffers": self._buffers}
        pickled, buffers = pickled_apart(self.value)
        return {"_pickled": pickled, "_buffers": buffers}


def pickled_apart(
    value: object, pickler: Callable[..., pickle.Pickler] = pickle.Pickler
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A pickle's bytes, and those of its arrays, which come back read-only."""
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler(file, 5, buffer_callback=buffers.append).dump(value)
    arrays = [np.frombuffer(buffer.raw().toreadonly(), np.uint8) for buffer in buffers]
    return np.frombuffer(file.getvalue(), np.uint8), arrays

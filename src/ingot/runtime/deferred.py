"""Keeps part of an unpickled object as bytes until it is needed, along with what that imports."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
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
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(self.value, 5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(buffer.raw().toreadonly(), np.uint8) for buffer in buffers]
        return {"_pickled": np.frombuffer(pickled, np.uint8), "_buffers": arrays}

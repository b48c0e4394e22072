"""Keeps part of an unpickled object as bytes until it is needed, along with what that imports."""

from __future__ import annotations

import pickle
from typing import Any, Generic, TypeVar

import numpy as np

from ingot.lazy import cached_property

Held = TypeVar("Held")


class Deferred(Generic[Held]):
    _pickled: np.ndarray | None = None

    def __init__(self, value: Held) -> None:
        self.value = value

    @cached_property
    def value(self) -> Held:
        assert self._pickled is not None
        value: Held = pickle.loads(self._pickled.data)
        return value

    def __getstate__(self) -> dict[str, Any]:
        if self._pickled is not None:
            return {"_pickled": self._pickled}
        return {"_pickled": np.frombuffer(pickle.dumps(self.value, 5), np.uint8)}

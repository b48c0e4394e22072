"""Support code that a process loads once and for good, from the disk cache if that has it."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

from ingot.background import Background
from ingot.runtime import locks
from ingot.runtime.cache import Cache
from ingot.runtime.loader import Linked

Loaded = TypeVar("Loaded")
_NO_CACHE = Cache(None)


class Resident(Generic[Loaded]):
    """`builder` imports whatever is needed to make the object code, and gives what makes it."""

    def __init__(
        self,
        name: str,
        builder: Callable[[], Callable[[], bytes]],
        load: Callable[[Linked], Loaded],
    ) -> None:
        self._name, self._builder, self._load = name, builder, load
        self._building: Background[Callable[[], bytes], bytes] | None = None
        self._code: Linked | None = None
        self._folders: set[Path | None] = set()

    def __call__(self, cache: Cache = _NO_CACHE) -> Loaded:
        if cache.folder not in self._folders:
            with locks.compiling:
                stored = cache.get(self._name)
                if not self._code:
                    code = stored or self._build()
                    self._loaded = self._load(code)
                    self._code = code
                    # Threads may be running this code until the very end of the process.
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._loaded))
                if stored is None:
                    cache.put(self._name, self._code)
                self._folders |= {cache.folder, None}
        return self._loaded

    def _build(self) -> Linked:
        from ingot.runtime.linker import link

        return link(self._building.results()[0] if self._building else self._builder()())

    @contextmanager
    def loading(self, cache: Cache) -> Iterator[None]:
        """Load it by the end of a block. If it must be built, another thread does so meanwhile."""
        with locks.compiling, Background[Callable[[], bytes], bytes](operator.call) as building:
            if not (self._code or self._building or cache.get(self._name)):
                building.add([self._builder()])
                self._building = building
            try:
                yield
                self(cache)
            finally:
                if self._building is building:
                    self._building = None

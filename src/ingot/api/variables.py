"""A model's variables, as users read and assign them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ingot.api.state import State
from ingot.errors import Error
from ingot.runtime.inputs import as_array


class Variables(Mapping[str, np.ndarray]):
    """Variables by name. Reading gives a copy, and assigning changes what later calls see."""

    def __init__(self, store: State, keys: Mapping[str, str] | None = None) -> None:
        self._store, self._keys = store, keys

    def of(self, store: State) -> Variables:
        """The same names, for a clone's variables."""
        return Variables(store, self._keys)

    def keys_by_name(self) -> Mapping[str, str]:
        return {key: key for key in self._store} if self._keys is None else self._keys

    def _key(self, name: str) -> str:
        key = name if self._keys is None else self._keys.get(name)
        if key is None or key not in self._store:
            raise MissingName("variable", name, self)
        return key

    def __getitem__(self, name: str) -> np.ndarray:
        return self._store.read(self._key(name))

    def __setitem__(self, name: str, value: Any) -> None:
        store, key = self._store, self._key(name)
        if key in store.strings:
            strings = as_array(value, np.dtype(object), None, f"the variable {name!r}")
            store.replace(key, strings.copy())
        else:
            store.assign(key, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys_by_name())

    def __len__(self) -> int:
        return len(self.keys_by_name())


class MissingName(Error, KeyError):
    """A `KeyError` too, so that mappings behave as Python expects."""

    def __str__(self) -> str:
        kind, name, known = self.args
        names = list(map(repr, known))
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        return f"there is no {kind} {name!r}; " + (
            f"there are {listed}" if names else "there are none"
        )

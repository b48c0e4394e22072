"""What a model keeps from one call to the next."""

from __future__ import annotations

import hashlib
import os
import platform
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from ingot.halves import Half
    from ingot.hlo import ArrayType
    from ingot.tf.formats.saved_model import Assets

STATE_SUFFIX = ":state"
"""Ends the key of what a node keeps for itself. No node's name has a colon."""

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's `shared_name` for sharing none
_DEFAULT_CONTAINER = "localhost"


class Held(Protocol):
    """The memory of a variable, which the runtime provides."""

    @property
    def type(self) -> ArrayType: ...

    def read(self) -> np.ndarray: ...

    def assign(self, array: np.ndarray) -> None: ...


class Store:
    """Variables by key, which is the name of the node that first had a value."""

    def __init__(self, hold: Callable[[np.ndarray], Held]) -> None:
        self._hold = hold
        self.variables: dict[str, Held] = {}
        self.halves: dict[str, Half] = {}
        """Loaded weights that 16 bits hold exactly. Code relies on it, until one may be written."""
        self.strings: dict[str, np.ndarray] = {}
        """Variables of strings, which a translation takes as constants."""
        self.keys: dict[str, str] = {}
        """The key for each `shared_name`."""
        self.node_states: dict[str, np.ndarray | None] = {}
        """The first value of what each node keeps for itself. None is for an op with no seed."""
        self.tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """The keys and values that a checkpoint gave for tables, by node name."""
        self.assets: Assets | None = None
        self.objects: dict[str, Any] = {}
        """Whatever else must outlive a translation."""
        self.is_repeatable = False
        """Whether random ops that have no seed must draw the same numbers in every process."""
        self.architecture = platform.machine().lower().replace("amd64", "x86_64")
        """Where the code will run, since TensorFlow's casts differ from one to another."""
        self.on_change: list[Callable[[], None]] = []
        """Each is called when something changes that translations have relied on."""

    def __contains__(self, key: str) -> bool:
        return key in self.variables or key in self.strings

    def __iter__(self) -> Iterator[str]:
        """The keys of the graph's own variables."""
        return (key for key in [*self.variables, *self.strings] if not key.endswith(STATE_SUFFIX))

    def key_for(self, node_key: str, container: str, shared_name: str) -> str:
        """The key of the variable that a node stands for."""
        name = shared_name.replace(_ANONYMOUS, "") or node_key
        place = "" if container in ("", _DEFAULT_CONTAINER) else f" in {container}"
        shared = self.keys.setdefault(name + place, node_key)
        return node_key if node_key in self else shared

    def read(self, key: str) -> np.ndarray:
        return self.strings[key].copy() if key in self.strings else self.variables[key].read()

    def create(self, key: str, array: np.ndarray) -> None:
        """Add a variable that no translation can have seen."""
        if array.dtype.hasobject:
            self.strings[key] = array
        else:
            self.variables[key] = self._hold(array)

    @property
    def unseeded(self) -> list[str]:
        """The keys of the random streams that no two copies of a model may have in common."""
        return [key for key, initial in self.node_states.items() if initial is None]

    def add_node_state(self, node_key: str, initial: np.ndarray | None) -> str:
        key = node_key + STATE_SUFFIX
        is_new_stream = initial is None and key not in self.node_states
        self.node_states[key] = initial
        if is_new_stream or key not in self:
            self.create(key, self.initial_state(key))
        return key

    def initial_state(self, key: str) -> np.ndarray:
        """A stream with no seed is three random s64, for its counter and its key."""
        if (initial := self.node_states[key]) is not None:
            return np.array(initial)
        seed = key.encode() if self.is_repeatable else os.urandom(24)
        return np.frombuffer(hashlib.blake2b(seed, digest_size=24).digest(), np.int64).copy()

    def replace(self, key: str, array: np.ndarray) -> None:
        """Give a variable its first value or one of another shape, or a table its changes."""
        if key in self.objects:
            self.objects[key].commit(array.item())
        else:
            self.create(key, array)
            self.changed()
            self.halves.pop(key, None)

    def changed(self) -> None:
        for forget in self.on_change:
            forget()

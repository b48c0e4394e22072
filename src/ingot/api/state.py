"""A model's variables and tables, as they are cloned, pickled and recognised.

Clones share every variable that nothing has written. Whoever is about to write a shared variable
first takes a copy of its own, so a shared one never changes.
"""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ingot.runtime import locks
from ingot.runtime.deferred import Deferred
from ingot.runtime.variable import Variable, in_turn
from ingot.tf.graph.store import Store

if TYPE_CHECKING:
    from ingot.runtime.executable import Executable
    from ingot.tf.formats.saved_model import Assets

_living: weakref.WeakSet[State] = weakref.WeakSet()


def new_identity() -> str:
    return os.urandom(16).hex()


class State(Store):
    variables: dict[str, Variable]  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__(Variable.adopt)
        self.lineage = new_identity()
        """Equal in states that differ at most in the values of variables."""
        self.executables: weakref.WeakKeyDictionary[Executable, tuple[str, Sequence[str]]]
        self.executables = weakref.WeakKeyDictionary()
        """What this state and its clones have compiled, with its name and its variables' keys."""
        self.stored_versions: weakref.WeakKeyDictionary[Variable, int] | None = None
        """If the disk cache holds this lineage, the version of each variable that it holds."""
        self.staged_calls = threading.RLock()
        self._shared: set[str] = set()
        self._writable: set[str] = set()
        _living.add(self)

    @property
    def assets(self) -> Assets | None:
        return self._assets.value

    @assets.setter
    def assets(self, assets: Assets | None) -> None:
        self._assets = Deferred(assets)

    @property
    def has_writers(self) -> bool:
        return bool(self._writable)

    def changed(self) -> None:
        self.lineage, self.stored_versions = new_identity(), None
        super().changed()

    def mark_as_stored(self) -> None:
        versions = {variable: variable.version for variable in self.variables.values()}
        self.stored_versions = weakref.WeakKeyDictionary(versions)

    def make_writable(self, keys: Iterable[str]) -> None:
        """Call this before binding variables to code that writes them."""
        with locks.compiling:
            self._writable.update(keys)
            self._unshare(self._writable)

    def assign(self, key: str, value: Any) -> None:
        if key in self._shared:
            with locks.compiling:
                self._unshare({key})
        self.variables[key].assign(value)

    def _unshare(self, keys: set[str]) -> None:
        if shared := keys & self._shared:
            self.variables |= {key: Variable(self.variables[key].storage) for key in shared}
            self._shared -= shared
            super().changed()  # Code is bound to the old variables, but stays valid for the new.

    def clone(self) -> State:
        twin = State()
        with self.staged_calls, locks.compiling:
            twin.__dict__ |= {name: _copied(value) for name, value in self.__getstate__().items()}
            twin.objects = {key: copy.copy(held) for key, held in self.objects.items()}
            twin.executables, twin.stored_versions = self.executables, self.stored_versions
            written = {key: self.variables[key] for key in self._writable}
            twin.variables |= in_turn(
                list(written.values()),
                lambda: {key: Variable(variable.storage) for key, variable in written.items()},
            )
            self._shared = self.variables.keys() - self._writable
            twin._shared = set(self._shared)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        names = "variables", "strings", "keys", "tables", "objects", "lineage", "_assets", "_shared"
        return {name: self.__dict__[name] for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        State.__init__(self)
        self.__dict__ |= state


def _copied(value: Any) -> Any:
    return dict(value) if isinstance(value, dict) else value


def _free_locks_of_lost_threads() -> None:
    for state in _living:
        state.staged_calls = threading.RLock()


os.register_at_fork(after_in_child=_free_locks_of_lost_threads)

"""A model's variables and tables, as they are cloned, pickled and recognised.

Clones share every variable that nothing has written. Whoever is about to write a shared variable
first takes a copy of its own, so a shared one never changes.
"""

from __future__ import annotations

import copy
import functools
import os
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ingot.runtime import locks
from ingot.runtime.deferred import Deferred
from ingot.runtime.variable import Variable, in_turn
from ingot.tf.graph.store import STATE_SUFFIX, Store

if TYPE_CHECKING:
    from ingot.runtime.executable import Executable
    from ingot.tf.formats.saved_model import Assets

_CARRIED = (
    *("variables", "halves", "strings", "keys", "node_states", "tables", "objects"),
    *("lineage", "_assets", "_shared"),
)
"""What a clone or a pickle takes along."""
_living: weakref.WeakSet[State] = weakref.WeakSet()


def new_identity() -> str:
    return os.urandom(16).hex()


class Additions(NamedTuple):
    """What translation leaves in a state, and code that skips it will expect to find."""

    node_states: dict[str, np.ndarray | None]
    keys: dict[str, str]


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
        self.stored_as: str | None = None
        """The key that it holds them under."""
        self.stored_objects: dict[str, type] = {}
        """The tables that it holds with them."""
        self.revision = 0
        """Grows whenever code that is bound to this state must be dropped."""
        self._table_lock = Variable(False)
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
        self._drop_code()

    def _drop_code(self) -> None:
        self.revision += 1
        super().changed()

    def replace(self, key: str, array: np.ndarray) -> None:
        replace = functools.partial(super().replace, key, array)
        if key in self.objects:
            in_turn([self._table_lock], replace, written=[self._table_lock])
        else:
            with locks.compiling:
                self._shared.discard(key)
                replace()

    def lockable(self, keys: Collection[str] | None = None) -> set[Variable]:
        """What to take a turn at, for the variables and tables with these keys or for all."""
        if keys is None:
            return {*self.variables.values(), self._table_lock}
        tables = {self._table_lock for key in keys if key in self.objects}
        return tables | {self.variables[key] for key in keys if key in self.variables}

    def mark_as_stored(self, key: str) -> None:
        self.stored_as = key
        self.stored_objects = {name: type(held) for name, held in self.objects.items()}
        versions = {variable: variable.version for variable in self.variables.values()}
        self.stored_versions = weakref.WeakKeyDictionary(versions)

    def take_variables_of(self, stored: State) -> None:
        """Those that the disk cache maps take memory only while they are read."""
        if stored.lineage == self.lineage:  # Another process may have stored its own meanwhile.
            self.variables = stored.variables
            self._drop_code()

    @property
    def additions(self) -> Additions:
        return Additions(dict(self.node_states), dict(self.keys))

    def add(self, additions: Additions) -> None:
        """Catch up with another copy of this model, on which a translation has run."""
        self.keys = additions.keys | self.keys
        for key, initial in additions.node_states.items():
            if key not in self.node_states:
                self.add_node_state(key.removesuffix(STATE_SUFFIX), initial)

    def make_writable(self, keys: Iterable[str]) -> None:
        """Call this before binding variables to code that writes them."""
        with locks.compiling:
            self._writable.update(keys)
            self._unshare(self._writable)
            self._forget_halves(self._writable)

    def assign(self, key: str, value: Any) -> None:
        def assign_if_own() -> bool:
            """A clone or a replacement may come while this waits for its turn."""
            is_own = key not in self._shared and self.variables[key] is variable
            if is_own:
                variable.assign(value)
            return is_own

        if key in self.halves:
            with locks.compiling:  # All at once, so that assigning the others compiles no more.
                self._forget_halves(set(self.halves))
        while True:
            if key in self._shared:
                with locks.compiling:
                    self._unshare({key})
            variable = self.variables[key]
            if in_turn([variable], assign_if_own, written=[variable]):
                return

    def restart_nodes(self, keys: Iterable[str]) -> None:
        """Put what nodes keep for themselves back to its start, which is new if it has no seed."""
        for key in keys:
            self.assign(key, self.initial_state(key))

    def _forget_halves(self, keys: set[str]) -> None:
        """Retire all code, which would round the new values of these variables."""
        if not keys.isdisjoint(self.halves):
            self.changed()  # First, since whoever finds a key gone writes without waiting.
            self.halves = {key: half for key, half in self.halves.items() if key not in keys}

    def _unshare(self, keys: set[str]) -> None:
        if shared := keys & self._shared:
            self.variables |= {key: Variable(self.variables[key].storage) for key in shared}
            self._shared -= shared
            self._drop_code()  # It is bound to the old variables, but stays valid for the new.

    def clone(self) -> State:
        twin = State.__new__(State)

        def share() -> dict[str, Any]:
            self._shared = self.variables.keys() - self._writable
            return self.__getstate__()

        with locks.compiling:
            twin.__setstate__(in_turn(self.lockable(), share))
            twin.executables, twin.stored_versions = self.executables, self.stored_versions
            twin.stored_as, twin.stored_objects = self.stored_as, self.stored_objects
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """What calls write is copied in one turn, so that it agrees."""

        def snapshot() -> dict[str, Any]:
            state = {name: _copied(self.__dict__[name]) for name in _CARRIED}
            state["objects"] = {key: copy.copy(held) for key, held in self.objects.items()}
            for key in self._writable:
                state["variables"][key] = Variable(self.variables[key].storage)
            return state

        with locks.compiling:
            return in_turn(self.lockable(), snapshot)

    def __setstate__(self, state: dict[str, Any]) -> None:
        State.__init__(self)
        self.__dict__ |= state
        for key in self.unseeded:
            self._shared.discard(key)
            self.create(key, self.initial_state(key))


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, dict | set) else value


def _draw_other_numbers() -> None:
    for state in list(_living):
        state.restart_nodes(state.unseeded)


os.register_at_fork(after_in_child=_draw_other_numbers)

"""Puts staged code in the disk cache, with the Python that it runs between its stages.

What belongs to the model goes by name, and is found again in whichever copy of it reads the entry.
Code that holds anything else with a state of its own is not stored, and is translated again.
"""

from __future__ import annotations

import functools
import io
import itertools
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ingot.api import restart
from ingot.api.state import State
from ingot.runtime.closures import ClosurePickler
from ingot.runtime.deferred import pickled_apart
from ingot.runtime.options import Options
from ingot.runtime.variable import Variable

Reference = tuple[str, Any]
"""A kind of thing, and what tells one of them from another."""


def keep(
    state: State,
    name: str,
    options: Options,
    codes: object,
    refer: Callable[[Any], Reference | None],
) -> None:
    """`refer` gives a reference for whatever of the caller's own is not to be copied."""
    if restart.is_stored(state):
        # What a kernel holds may refuse to be pickled with any kind of error.
        with suppress(Exception):
            pickled = pickled_apart(codes, functools.partial(_Pickler, state, refer))
            restart.keep(state, name, options, pickled)


def find(
    state: State, name: str, options: Options, finders: Mapping[str, Callable[[Any], object]]
) -> Any:
    """`finders` turn each kind of the caller's references back into an object."""
    if (found := restart.find(state, name, options)) is None:
        return None
    pickled, buffers = found
    unpickler = _Unpickler(io.BytesIO(pickled), buffers, {**finders, "table": state.objects.get})
    with suppress(ImportError):  # An extra that it uses has been removed since.
        return unpickler.load()
    return None


class _Pickler(ClosurePickler):
    def __init__(
        self, state: State, refer: Callable[[Any], Reference | None], *given: Any, **named: Any
    ) -> None:
        from ingot.tf.graph.evaluator import Evaluator
        from ingot.tf.graph.library import Graph
        from ingot.tf.values import Absent, Cell

        super().__init__(*given, **named)
        self._state, self._refer = state, refer
        self._tables = {id(table): key for key, table in state.objects.items()}
        self._refused = Absent, Cell, Evaluator, Graph, State, Variable, itertools.count

    def persistent_id(self, thing: Any) -> Reference | None:
        if (key := self._tables.get(id(thing))) is not None:
            if self._state.stored_objects.get(key) is type(thing):
                return "table", key
            if hasattr(thing, "commit"):
                raise pickle.PicklingError("calls may have changed it since it was made")
        if (reference := self._refer(thing)) is None and isinstance(thing, self._refused):
            raise pickle.PicklingError(f"a copy of {thing!r} would not do")
        return reference


class _Unpickler(pickle.Unpickler):
    def __init__(
        self, file: io.BytesIO, buffers: Any, finders: Mapping[str, Callable[[Any], object]]
    ) -> None:
        super().__init__(file, buffers=buffers)
        self._finders = finders

    def persistent_load(self, reference: Reference) -> object:
        kind, which = reference
        return self._finders[kind](which)

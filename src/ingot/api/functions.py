"""A part of a TensorFlow graph as the callable that users hold."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ingot.api.entry import Entry, EntryFunction, as_names
from ingot.api.session import GraphDef, Session
from ingot.api.variables import Variables
from ingot.runtime.function import Input

if TYPE_CHECKING:
    pass

_GraphDef = GraphDef
"""Pickles of version 1 look for it here, as they do for `Entry`, `Session` and `Variables`."""


class Order(enum.Enum):
    """Where the order of a function's inputs comes from."""

    NAMES = "names"
    """They are sorted, which tells a caller nothing, so they have no positions."""
    PARAMETERS = "parameters"
    """They are in the order of the function behind a signature."""
    GIVEN = "given"


class GraphFunction(EntryFunction):
    """A signature of a SavedModel, or the function from a graph's feeds to its fetches."""

    def __init__(
        self,
        entry: Entry,
        inputs: Sequence[Input],
        outputs: Sequence[str] | None,
        variables: Variables,
        order: Order = Order.NAMES,
    ) -> None:
        super().__init__(entry, inputs, outputs)
        self.order = Order.GIVEN if outputs is None else order  # Only a graph has no outputs.
        self.has_order = self.order is not Order.NAMES
        self.variables = variables

    @property
    def session(self) -> Session:
        return self.entry.session

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (self.entry, self.inputs, self.outputs, self.variables, self.order)

    def clone(self) -> GraphFunction:
        """A function with its own state. It shares code, and the variables that no call writes."""
        return self.within(self.session.clone())

    def within(self, session: Session) -> GraphFunction:
        entry = Entry(session, self.entry.feeds, self.entry.fetches, self.entry.targets)
        variables = self.variables.of(session.store)
        return GraphFunction(entry, self.inputs, self.outputs, variables, self.order)

    def in_order_of_names(self) -> GraphFunction:
        """A signature with its inputs sorted, as a built model takes them."""
        if self.order is not Order.PARAMETERS:
            return self
        pairs = sorted(zip(self.inputs, self.entry.feeds), key=lambda pair: pair[0].name)
        inputs, feeds = zip(*pairs)
        entry = Entry(self.session, feeds, self.entry.fetches, self.entry.targets)
        return GraphFunction(entry, inputs, self.outputs, self.variables)

    def cut(self, feeds: Iterable[str] = (), fetches: Iterable[str] = ()) -> GraphFunction:
        """A function that also takes the tensors `feeds`, and gives `fetches` if any are named.

        They may be inside called functions. Inputs that are no longer needed are dropped.
        """
        from ingot.api.cutting import cut

        whole, fetches = self.in_order_of_names(), list(dict.fromkeys(as_names(fetches)))
        entry, kept, added = cut(whole.entry, whole.inputs, as_names(feeds), fetches)
        order = whole.order if len(kept) > 1 else Order.GIVEN
        return GraphFunction(entry, kept + added, fetches or self.outputs, self.variables, order)

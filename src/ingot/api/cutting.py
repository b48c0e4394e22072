"""Makes a function from part of another: from inner tensors, or as far as inner tensors."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from ingot.api.functions import Entry, GraphFunction, Order, Session
from ingot.api.graphs import as_names
from ingot.runtime.function import Input
from ingot.tf.graph import declarations
from ingot.tf.graph.cutting import FlatGraph
from ingot.tf.graph.library import Graph


def cut(function: GraphFunction, feeds: Iterable[str], fetches: Iterable[str]) -> GraphFunction:
    """See `GraphFunction.cut`."""
    function = function.in_order_of_names()
    entry, feeds, fetches = function.entry, as_names(feeds), list(dict.fromkeys(as_names(fetches)))
    flat = FlatGraph(entry.session.graph, entry.fetches + entry.targets)
    fed, fetched = (list(map(flat.resolve, names)) for names in (feeds, fetches or entry.fetches))
    ports = dict(zip(map(flat.resolve, entry.feeds), function.inputs))
    kept = flat.cut(list(ports), fed, fetched)

    session = _session_of(flat, entry.session)
    inputs = [ports[tensor] for tensor in kept]
    inputs += [Input(name, *declarations.tensor(session.graph, x)) for name, x in zip(feeds, fed)]
    part = Entry(session, kept + fed, fetched, () if fetches else entry.targets)
    _ = part.body  # Wrong names and unsupported ops are reported now.
    order = function.order if len(kept) > 1 else Order.GIVEN
    return GraphFunction(part, inputs, fetches or function.outputs, function.variables, order)


def _session_of(flat: FlatGraph, original: Session) -> Session:
    """The same variables and tables, under the opened graph."""
    session = copy.copy(original)
    session.proto, session.graph = flat.proto, Graph(flat.proto, original.constants)
    return session

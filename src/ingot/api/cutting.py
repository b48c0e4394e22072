"""Makes an entry from part of another: from inner tensors, or as far as inner tensors."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ingot.api.entry import Entry
from ingot.api.session import Session
from ingot.runtime.function import Input
from ingot.tf.graph import declarations
from ingot.tf.graph.cutting import FlatGraph
from ingot.tf.graph.library import Graph


def cut(
    entry: Entry, inputs: Sequence[Input], feeds: Sequence[str], fetches: Sequence[str]
) -> tuple[Entry, list[Input], list[Input]]:
    """The part, with those of the inputs that it still needs, and the inputs for `feeds`."""
    flat = FlatGraph(entry.session.graph, entry.fetches + entry.targets)
    fed, fetched = (list(map(flat.resolve, names)) for names in (feeds, fetches or entry.fetches))
    ports = dict(zip(map(flat.resolve, entry.feeds), inputs))
    kept = flat.cut(list(ports), fed, fetched)

    session = _session_of(flat, entry.session)
    added = [Input(name, *declarations.tensor(session.graph, x)) for name, x in zip(feeds, fed)]
    part = Entry(session, kept + fed, fetched, () if fetches else entry.targets)
    _ = part.body  # Wrong names and unsupported ops are reported now.
    return part, [ports[tensor] for tensor in kept], added


def _session_of(flat: FlatGraph, original: Session) -> Session:
    """The same variables and tables, under the opened graph."""
    session = copy.copy(original)
    session.proto, session.graph = flat.proto, Graph(flat.proto, original.constants)
    return session

"""Loads a GraphDef or a MetaGraph."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot.api import restart
from ingot.api.entry import Entry, as_names
from ingot.api.functions import GraphFunction
from ingot.api.session import Session
from ingot.api.variables import Variables
from ingot.errors import Error
from ingot.precision import Precision
from ingot.runtime import locks
from ingot.runtime.digests import digest
from ingot.runtime.function import Input
from ingot.runtime.inputs import as_array
from ingot.runtime.options import Options

if TYPE_CHECKING:
    from ingot.tf.formats import files


def load_graph(
    source: files.Source,
    feeds: Iterable[str] | None = None,
    fetches: Iterable[str] | None = None,
    targets: Iterable[str] = (),
    variables: Mapping[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    precision: str = "float32",
    keep_float32: str | Iterable[str] = (),
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> GraphFunction:
    """Make a function from the tensors `feeds` to a tuple of the tensors `fetches`.

    `targets` are nodes to run for their effect. `variables` gives initial values by node name, and
    overrides `checkpoint`. By default the graph's `_Arg` and `_Retval` nodes are fed and fetched.
    """
    options = Options(threads, cpu, cache_dir, Precision.of(precision, keep_float32))
    fed, fetched = (None if given is None else as_names(given) for given in (feeds, fetches))
    run = as_names(targets)

    def read() -> GraphFunction:
        return _read(source, fed, fetched, run, variables, checkpoint, options)

    def describe() -> str:
        text = digest(source) if isinstance(source, bytes) else restart.describe_file(Path(source))
        values = {name: _describe_value(value) for name, value in (variables or {}).items()}
        return repr((text, fed, fetched, run, values, _describe_weights(checkpoint)))

    with locks.compiling:
        return restart.loaded(read, describe, options)


def _describe_value(value: object) -> str:
    array = np.asarray(value)
    if array.dtype.kind in "OSTU":
        raise ValueError("its bytes are not its value")
    contents = hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()
    return f"{type(value)} {array.dtype!r} {array.shape} {contents}"


def _describe_weights(checkpoint: str | os.PathLike[str] | None) -> str:
    if checkpoint is None:
        return ""
    from ingot.tf.formats.checkpoint import find_prefix

    return restart.describe_checkpoint(Path(find_prefix(os.fspath(checkpoint))))


def _read(
    source: files.Source,
    feeds: list[str] | None,
    fetches: list[str] | None,
    targets: list[str],
    variables: Mapping[str, Any] | None,
    checkpoint: str | os.PathLike[str] | None,
    options: Options,
) -> GraphFunction:
    # A start from the disk cache imports none of these.
    from ingot.tf.formats import restore
    from ingot.tf.formats.checkpoint import Checkpoint
    from ingot.tf.formats.graph_def import read_meta_graph
    from ingot.tf.graph import declarations

    meta_graph = read_meta_graph(source)
    session = Session(meta_graph.graph_def, options)
    graph = session.graph
    feeds = declarations.indexed(graph, "_Arg") if feeds is None else feeds
    fetches = declarations.indexed(graph, "_Retval") if fetches is None else fetches
    if not fetches and not targets:
        raise Error("there is nothing to compute; name some tensors in fetches=")

    state = restore.State()
    if checkpoint is not None:
        state = restore.restore(meta_graph, Checkpoint(checkpoint))
    for name, value in (variables or {}).items():
        node, dtype, shape = declarations.variable(graph, name)
        state.variables[node] = np.array(as_array(value, dtype, shape, f"the variable {name!r}"))
    session.add_variables(state.variables)
    session.store.tables = state.tables

    entry = Entry(session, feeds, fetches, targets)
    _ = entry.body  # Wrong names and unsupported ops are reported now.
    inputs = [Input(name, *declarations.tensor(graph, name)) for name in feeds]
    return GraphFunction(entry, inputs, None, Variables(session.store))

"""Loads a SavedModel."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from ingot.api import keras_files, restart
from ingot.api.entry import Entry
from ingot.api.functions import GraphFunction, Order
from ingot.api.session import Session
from ingot.api.variables import MissingName, Variables
from ingot.precision import Precision
from ingot.runtime import locks
from ingot.runtime.function import Input
from ingot.runtime.options import Options

if TYPE_CHECKING:
    from ingot.tf.formats.saved_model import SavedModel
    from ingot.tf.formats.signatures import Signature


class Signatures(dict[str, GraphFunction]):
    def __missing__(self, name: str) -> GraphFunction:
        raise MissingName("signature", name, self)


class Model:
    """A SavedModel's signatures, and the variables that they share."""

    signatures: Mapping[str, GraphFunction]

    def __init__(self, saved: SavedModel, options: Options) -> None:
        paths = {tensor: np.array(path, object) for tensor, path in saved.assets.paths.items()}
        self.session = Session(saved.graph, options, paths)
        self.session.add_variables(saved.state.variables)
        self.session.store.assets, self.session.store.tables = saved.assets, saved.state.tables
        self.variables = Variables(self.session.store, saved.variable_names)
        self.signatures = Signatures(
            {name: self._function(signature) for name, signature in saved.signatures.items()}
        )
        # Most models' init op does nothing, and is not worth waking the translator for.
        idle = {node.name for node in saved.graph.node if node.op == "NoOp" and not node.input}
        if not idle.issuperset(saved.init_ops):
            Entry(self.session, (), (), saved.init_ops)(())()

    def _function(self, signature: Signature) -> GraphFunction:
        names = signature.parameters or list(signature.inputs)
        ports = {name: signature.inputs[name] for name in names}
        inputs = [Input(name, x.dtype, x.shape, x.default) for name, x in ports.items()]
        feeds, fetches = ([x.tensor for x in side.values()] for side in (ports, signature.outputs))
        entry = Entry(self.session, feeds, fetches, signature.targets)
        order = Order.PARAMETERS if signature.parameters else Order.NAMES
        if signature.is_in_order:
            order = Order.GIVEN
        return GraphFunction(entry, inputs, list(signature.outputs), self.variables, order)

    def clone(self) -> Model:
        """A model with its own state. It shares code, and the variables that no call writes."""
        twin = copy.copy(self)
        twin.session = self.session.clone()
        twin.variables = self.variables.of(twin.session.store)
        twin.signatures = Signatures(
            {name: function.within(twin.session) for name, function in self.signatures.items()}
        )
        return twin

    def __repr__(self) -> str:
        return f"<Model with the signatures {list(self.signatures)}>"


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    *,
    precision: str = "float32",
    keep_float32: str | Iterable[str] = (),
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Model:
    """Read a SavedModel or a Keras file. Each signature is compiled when it is first called."""
    options = Options(threads, cpu, cache_dir, Precision.of(precision, keep_float32))
    wanted = None if tags is None else [tags] if isinstance(tags, str) else list(tags)

    def read() -> Model:
        from ingot.tf.formats.saved_model import read_saved_model

        with keras_files.as_saved_model(path) as folder:
            return Model(read_saved_model(folder, wanted), options)

    is_keras = keras_files.is_keras_file(path)
    describe = keras_files.describe if is_keras else restart.describe_saved_model
    with locks.compiling:
        return restart.loaded(read, lambda: f"{describe(path)} {wanted}", options)

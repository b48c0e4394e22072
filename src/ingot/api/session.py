"""A graph with its variables, and the code for its stages."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ingot.api.stage_code import StageCode, StageSource
from ingot.api.state import State, new_identity
from ingot.halves import exact_half
from ingot.lazy import cached_property
from ingot.runtime.function import Specialisation
from ingot.runtime.options import Options
from ingot.runtime.recent import with_latest
from ingot.runtime.variable import Variable

if TYPE_CHECKING:
    from ingot.tf.graph.library import Graph
    from ingot.tf.graph.stages import Stage

_MOST_STAGES = 256


class GraphDef:
    """A graph that can be pickled and recognised afterwards. It is parsed again only on use."""

    def __init__(self, proto: Any) -> None:
        self.proto, self.identity = proto, new_identity()
        self._serialised: np.ndarray | None = None

    @cached_property
    def proto(self) -> Any:
        from ingot.tf.formats import schema

        assert self._serialised is not None
        return schema.GraphDef.FromString(self._serialised.tobytes())

    def __getstate__(self) -> dict[str, Any]:
        serialised = self._serialised
        if serialised is None:
            serialised = np.frombuffer(self.proto.SerializeToString(), np.uint8)
        return {"_serialised": serialised, "identity": self.identity}


class Session:
    """A graph with its variables, which all of a model's functions share.

    The translator is imported only when something must be translated.
    """

    def __init__(
        self, proto: Any, options: Options, constants: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.proto, self.options, self.constants = proto, options, constants or {}
        self.store = State()
        self._stages: dict[Hashable, Specialisation] = {}

    @property
    def proto(self) -> Any:
        return self.graph_def.proto

    @proto.setter
    def proto(self, proto: Any) -> None:
        self.graph_def = GraphDef(proto)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in self.__dict__.items() if name != "graph"}
        return kept | {"_stages": {}}

    def clone(self) -> Session:
        twin = copy.copy(self)
        twin.store = self.store.clone()
        return twin

    @cached_property
    def graph(self) -> Graph:
        from ingot.tf.graph.library import Graph

        if self.options.precision.keep_float32:
            bodies = self.proto.node, *(each.node_def for each in self.proto.library.function)
            self.options.precision.check_names({node.name for body in bodies for node in body})
        return Graph(self.proto, self.constants)

    def add_variables(self, values: Mapping[str, np.ndarray]) -> None:
        """Take over arrays as the values of the nodes with those names."""
        for node in self.proto.node:
            if node.name in values:
                self.store.create(node.name, values[node.name])
                if half := exact_half(values[node.name]):
                    self.store.halves[node.name] = half
                container, shared_name = (
                    node.attr[name].s.decode(errors="replace") if name in node.attr else ""
                    for name in ("container", "shared_name")
                )
                self.store.key_for(node.name, container, shared_name)

    def variables_of(self, stage: Stage) -> list[Variable]:
        self.store.make_writable(stage.written)
        return [self.store.variables[key] for key in stage.variables]

    def compile_once(self, stage: Stage) -> Specialisation:
        return self.code_for(StageSource.of(stage))

    def code_for(self, source: StageSource) -> Specialisation:
        """Calls that part ways often come to the same stages later, as do a loop's iterations."""
        self.store.make_writable(source.written)
        key = (source.name, *(self.store.variables[key] for key in source.variables))
        code = self._stages.get(key) or StageCode(source, self.store, self.options)
        self._stages = with_latest(self._stages, key, code, _MOST_STAGES)
        return code

"""Translates a body for given types of input, as far as the last stage and what to do after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Value
from ingot.hlo.sizes import Guards
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.evaluator import CallFailed
from ingot.tf.graph.library import Graph
from ingot.tf.graph.nodes import Body, element_type
from ingot.tf.graph.stages import Runner, Source, Stage
from ingot.tf.graph.store import Store
from ingot.tf.graph.translator import Translator
from ingot.tf.host import deferred
from ingot.tf.lists import TensorList
from ingot.tf.values import EdgeValue, Host, Variable, describe


@dataclass(frozen=True)
class Strings:
    """The type of an input of strings."""

    shape: hlo.Shape


InputType = ArrayType | Strings


def type_of(array: np.ndarray) -> InputType:
    if array.dtype == object:
        return Strings(array.shape)
    return ArrayType(element_type(array.dtype), array.shape)


def read_output(source: Source, slots: Sequence[np.ndarray]) -> np.ndarray:
    """A result for the caller to keep. Constants and strings may be shared, and are copied."""
    array = read_source(source, slots)
    return array if array.dtype != object and isinstance(source, int) else array.copy()


def read_source(source: Source, slots: Sequence[np.ndarray]) -> np.ndarray:
    return slots[source] if isinstance(source, int) else source


@dataclass(frozen=True)
class Translation:
    stage: Stage
    outputs: tuple[Source, ...]
    replaced: dict[str, Source]
    """The variables that get their first value, or one of another shape."""

    @property
    def writes(self) -> bool:
        return bool(self.stage.program.updates or self.replaced)

    def is_whole(self, input_count: int) -> bool:
        """Whether the last stage takes just the call's inputs, and gives just its results."""
        stage, count = self.stage, len(self.stage.program.result_types)
        takes_all = len(stage.inputs) == input_count and not stage.sizes and not stage.is_empty
        gives_all = count == len(self.outputs) and all(isinstance(x, int) for x in self.outputs)
        return takes_all and gives_all and not self.replaced


def translate(
    graph: Graph,
    body: Body,
    types: Sequence[InputType],
    store: Store,
    guards: Guards,
    assumptions: Assumptions,
    runner: Runner | None = None,
) -> Translation:
    """Any earlier stages go to `runner` as they are found. Without one, they are refused.

    The translation holds under `guards`, whose example has a value for each symbol in `types`.
    """
    translator = Translator(graph, store, guards, assumptions, runner)
    stager = translator.stager
    try:
        with guards.recording():
            arguments = [
                Host(x.shape, slot=stager.new_slot())
                if isinstance(x, Strings)
                else stager.slot_parameter(x)
                for x in types
            ]
            return _Ending(translator).finish(body, translator.call(body, arguments))
    except CallFailed as failure:
        raise failure.args[0] from None
    except Error as error:
        assumptions.doubt_guesses()
        with guards.recording():
            raise translator.with_true_sizes(error) from error.__cause__
    finally:
        guards.find = guards.before_equality = None


class _Ending:
    """Gathers the results of the last stage."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self.results: list[Value] = []

    def finish(self, body: Body, values: Sequence[EdgeValue]) -> Translation:
        translator = self.translator
        tensors = [self._as_tensor(value, name) for value, (name, _) in zip(values, body.results)]
        updates: dict[Value, Value] = {}
        replacements: dict[str, Any] = {}
        for key, variable in translator.variables.items():
            if (
                variable in translator.contents
                and (new := variable.get()) is not variable.initial()
            ):
                old = variable.initial()
                if isinstance(old, Value) and isinstance(new, Value) and old.type == new.type:
                    updates[old] = new
                else:
                    replacements[key] = new
        outputs = tuple(map(self._output, tensors))
        replaced = {key: self._replacement(new) for key, new in replacements.items()}
        effects = translator.builder.take_effects()
        stage = translator.stager.program(self.results, effects, updates)
        return Translation(stage, outputs, replaced)

    def _as_tensor(self, value: EdgeValue, name: str) -> Value | Host:
        value = deferred.computed(self.translator, value)
        try:
            if isinstance(value, Variable):
                value = value.read()
            if isinstance(value, TensorList):
                value = value.stacked(self.translator)
            if not isinstance(value, Value | Host):
                raise Error(f"{describe(value)} is not a tensor")
        except Error as error:
            raise type(error)(f"node {name!r} cannot be fetched: {error}") from None
        return value

    def _replacement(self, value: Value | Host) -> Source:
        """Constants need no code, which spares an init op the compiler."""
        known = self.translator.folder.fold(value) if isinstance(value, Value) else None
        return self._output(value) if known is None else known

    def _output(self, value: Value | Host) -> Source:
        if isinstance(value, Host):
            return self.translator.source_of(value)
        self.results.append(value)
        return self.translator.stager.new_slot()

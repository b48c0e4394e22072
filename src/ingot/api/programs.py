"""Gives a TensorFlow function as one HLO program, for ahead-of-time builds and for tools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingot import hlo
from ingot.api.functions import GraphFunction
from ingot.api.variables import Variables
from ingot.errors import UnsupportedError
from ingot.hlo.sizes import Guards
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.translation import translate


@dataclass(frozen=True)
class WholeProgram:
    """The program's parameters are the function's inputs, in order, and then `variables`."""

    program: hlo.Program
    variables: Mapping[str, np.ndarray]
    """The present value of each, by the name of its node."""


def to_program(
    function: GraphFunction, types: Sequence[hlo.ArrayType], guards: Guards | None = None
) -> WholeProgram:
    """Translate a signature, or what `load_graph` returned, for inputs of the given types.

    If those have symbols, `guards` gives an example of each, and records where the outcome holds.
    """
    guards = guards or Guards({})
    entry, store = function.entry, function.entry.session.store
    translation = translate(entry.session.graph, entry.body, types, store, guards, Assumptions())
    for key in translation.replaced:
        raise UnsupportedError(
            f"the variable {key!r} starts with no value or changes its shape, so the model cannot"
            " be one program; give it a value of its final shape"
        )
    for name, output in zip(entry.fetches, translation.outputs):
        if not isinstance(output, int):
            raise UnsupportedError(
                f"{name!r} holds strings, so it cannot be a result of one program; fetch a tensor"
                " before it"
            )
    stage = translation.stage
    program = replace(stage.program, guards=tuple(guards.conditions))
    return WholeProgram(program, Variables(store, {key: key for key in stage.variables}))

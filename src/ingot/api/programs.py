"""Gives a TensorFlow function as one HLO program, for ahead-of-time builds and for tools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.api.functions import GraphFunction
from ingot.errors import UnsupportedError
from ingot.hlo.sizes import Guards
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.translation import translate


@dataclass(frozen=True)
class WholeProgram:
    """The program's parameters are the function's inputs, in order, and then `variables`."""

    program: hlo.Program
    variables: dict[str, np.ndarray]
    """The present value of each, by the name of its node."""


def to_program(function: GraphFunction, types: Sequence[hlo.ArrayType]) -> WholeProgram:
    """Translate a signature, or what `load_graph` returned, for inputs of the given types."""
    entry, store = function.entry, function.entry.session.store
    translation = translate(
        entry.session.graph, entry.body, types, store, Guards({}), Assumptions()
    )
    for key in translation.replaced:
        raise UnsupportedError(
            f"the variable {key!r} starts with no value or changes its shape, so the model cannot"
            " be one program; give it a value of its final shape"
        )
    for name, output in zip(entry.fetches, translation.outputs):
        if not isinstance(output, int) or translation.stage.program.has_result_sizes:
            raise UnsupportedError(
                f"{name!r} holds strings or has a size that depends on the data, so it cannot be a"
                " result of one program; pad it to a fixed size, or fetch a tensor before it"
            )
    stage = translation.stage
    return WholeProgram(stage.program, {key: store.read(key) for key in stage.variables})

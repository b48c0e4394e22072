"""Measures what a narrow precision costs a model, beside ingot's own float32."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingot.api.functions import GraphFunction
from ingot.cli.comparison import is_inexact
from ingot.cli.profiling import stages_run
from ingot.cpu.lowering.precision import narrowing_for
from ingot.hlo import Program
from ingot.passes.switches import with_switches
from ingot.precision import Precision
from ingot.runtime.options import Options
from ingot.runtime.variable import Variable
from ingot.runtime.variants import executable_for

TOLERANCES = {"int8": 0.1, "bfloat16": 0.02}


@dataclass(frozen=True)
class Loss:
    error: float
    """For floats the relative root mean square difference, and otherwise the share that differ."""
    same_top_class: float | None = None
    """The share of rows of floats whose largest element is in the same place."""


def loss_of(narrow: np.ndarray, plain: np.ndarray) -> Loss:
    if narrow.shape != plain.shape:
        return Loss(1)
    if not plain.size:
        return Loss(0)
    if not is_inexact(plain):
        return Loss(float(np.mean(narrow != plain)))
    loss = Loss(_relative_error(narrow, plain))
    if plain.dtype.kind == "c" or not plain.ndim or plain.shape[-1] == 1:
        return loss
    return replace(loss, same_top_class=float(np.mean(narrow.argmax(-1) == plain.argmax(-1))))


def _relative_error(narrow: np.ndarray, plain: np.ndarray) -> float:
    """At most 1, which is also what a number that only one side has as finite counts for."""
    is_finite = np.isfinite(plain)
    if (np.isfinite(narrow) != is_finite).any():
        return 1
    wide = np.complex128 if plain.dtype.kind == "c" else np.float64
    ours, theirs = narrow[is_finite].astype(wide), plain[is_finite].astype(wide)
    distance = float(np.linalg.norm(ours - theirs))
    return distance and distance / max(float(np.linalg.norm(theirs)), distance)


def layer_errors(
    plain: GraphFunction, arrays: Sequence[np.ndarray], precision: Precision
) -> dict[str, float]:
    """From the largest, the error in the results if each layer alone is narrow.

    In a call with several stages, they are the results of the layer's own stage.
    """
    errors: dict[str, float] = {}
    for program, parameters, _ in stages_run(plain, arrays):
        found = _stage_errors(program, parameters, precision, plain.session.options)
        errors |= {name: max(error, errors.get(name, 0)) for name, error in found}
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


def _stage_errors(
    program: Program, parameters: Sequence[np.ndarray], precision: Precision, options: Options
) -> Iterable[tuple[str, float]]:
    narrowing = narrowing_for(precision, options.target)
    assert narrowing is not None
    switched, layers = with_switches(program, narrowing)
    if not layers:
        return
    first = min(program.weights, default=len(parameters))
    choice, inputs = Variable(np.int32(-1)), parameters[:first]
    variables = [*map(Variable, parameters[first:]), choice]
    executable = executable_for(switched, variables, options, inputs)
    plain = executable(*inputs)
    for number, layer in enumerate(layers):
        choice.assign(np.int32(number))
        losses = map(loss_of, executable(*inputs), plain)
        yield layer, max((loss.error for loss in losses), default=0)


def shares(errors: Mapping[str, float]) -> dict[str, float]:
    """Errors that are independent add up in their squares."""
    total = math.fsum(error**2 for error in errors.values())
    return {name: total and error**2 / total for name, error in errors.items()}

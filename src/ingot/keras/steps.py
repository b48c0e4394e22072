"""The functions that Keras's loops call for each batch, with a compiled step inside.

Keras gets them from the model's `make_train_function` and its kin. Everything around the step,
from the input pipeline to the callbacks, stays Keras's own.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from ingot.api.jit.eager import elements_of, is_taping
from ingot.api.jit.function import Jitted, Tracing, require_tensorflow_backend
from ingot.api.jit.traces import with_hint
from ingot.errors import UnsupportedError
from ingot.keras.streaks import Streak, fit_with
from ingot.runtime.options import Options

_HINT = (
    "move that part into the input pipeline, add ops with ingot.kernel, or leave this model to"
    " TensorFlow with ingot.keras.disable(model)"
)


def stand_ins(model: Any, stages: Sequence[str], options: Options) -> dict[str, Any]:
    """For the model's `fit` and its `make_..._function` methods, by name."""
    require_tensorflow_backend(model)
    _require_one_device(model)
    for name in (f"make_{stage}_function" for stage in stages):
        if _package_of(getattr(type(model), name)) not in _STEPS:
            raise UnsupportedError(
                f"{type(model).__name__} has its own {name}, which ingot would replace; put"
                " ingot.jit on the step inside it"
            )
    streak = Streak()
    methods: dict[str, Any] = {
        f"make_{stage}_function": functools.partial(_make_function, model, stage, options, streak)
        for stage in stages
    }
    if (package := _package_of(type(model).fit)) in _STEPS:
        methods["fit"] = fit_with(streak, model, sys.modules[package])
    return methods


def _package_of(method: Any) -> str:
    return str(method.__module__).partition(".")[0]


def _require_one_device(model: Any) -> None:
    if getattr(model.distribute_strategy, "num_replicas_in_sync", 1) > 1:
        raise UnsupportedError("ingot runs a step on one device, so it cannot use tf.distribute")


def _make_function(
    model: Any, stage: str, options: Options, streak: Streak, force: bool = False
) -> Any:
    original, attribute = getattr(type(model), f"make_{stage}_function"), f"{stage}_function"
    if model.run_eagerly or tf.config.functions_run_eagerly():
        return original(model, force=force)
    if force or getattr(model, attribute) is None:
        steps = _STEPS[_package_of(original)](model, stage, options, streak)
        setattr(model, attribute, steps.predict if stage == "predict" else steps.run)
    return getattr(model, attribute)


class _Steps:
    """One of Keras 3's stages. A call runs as many steps as `steps_per_execution` says."""

    uses_autograph = False

    def __init__(self, model: Any, stage: str, options: Options, streak: Streak) -> None:
        self.model, self.stage, self._streak = model, stage, streak
        traced = tf.function(self.step, autograph=self.uses_autograph)
        self._compiled = Jitted(traced, options, Tracing(reduce_retracing=True))

    def step(self, data: Any) -> Any:
        return getattr(self.model, f"{self.stage}_step")(data)

    def run(self, iterator: Iterator[Any]) -> Any:
        """Gives the last step's logs."""
        return self._run_each(self.take(iterator), iterator)[-1]

    def predict(self, batches: Any) -> Any:
        """Gives the outputs of all the steps, joined."""
        first, *rest = self._run_each(batches, object())
        return tf.nest.map_structure(_concatenate, first, *rest) if rest else first

    def take(self, iterator: Iterator[Any]) -> Iterator[Any]:
        return itertools.islice(elements_of(iterator), self.model.steps_per_execution)

    def _run_each(self, batches: Iterable[Any], source: object) -> list[Any]:
        try:
            results = [self._run_one(_without_optionals(batch), source) for batch in batches]
        except UnsupportedError as error:
            raise with_hint(error, _HINT) from None
        if not results:
            raise StopIteration  # This is how Keras learns that the data has run out.
        return results

    def _run_one(self, batch: Any, source: object) -> Any:
        if not tf.executing_eagerly() or is_taping():
            return self._compiled(batch)
        trace, arrays = self._compiled.trace_for((batch,), {})
        return trace(arrays, is_undisturbed=self._streak.extends(source, trace))


class _LegacySteps(_Steps):
    """The same for `tf_keras`, which counts steps in variables, and predicts from an iterator."""

    uses_autograph = True

    def step(self, data: Any) -> Any:
        outputs = getattr(self.model, f"{self.stage}_step")(data)
        getattr(self.model, f"_{self.stage}_counter").assign_add(1)
        return outputs

    def predict(self, batches: Any) -> Any:
        return super().predict(self.take(batches))

    def take(self, iterator: Iterator[Any]) -> Iterator[Any]:
        count = self.model._steps_per_execution
        return itertools.islice(elements_of(iterator), 1 if count is None else int(count.numpy()))


_STEPS = {"keras": _Steps, "tf_keras": _LegacySteps}


def _without_optionals(data: Any) -> Any:
    """A dataset carries an input that was left out as an empty `Optional`."""
    if any(isinstance(leaf, tf.experimental.Optional) for leaf in tf.nest.flatten(data)):
        return tf.nest.map_structure(
            lambda leaf: None if isinstance(leaf, tf.experimental.Optional) else leaf, data
        )
    return data


def _concatenate(*parts: Any) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], tf.SparseTensor):
        return tf.sparse.concat(0, parts)
    return tf.stack(parts) if parts[0].shape.rank == 0 else tf.concat(parts, 0)

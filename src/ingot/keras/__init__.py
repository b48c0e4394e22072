"""Makes a Keras model's `fit`, `evaluate` and `predict` run compiled."""

from __future__ import annotations

import os
from typing import TypeVar

from ingot.errors import Error
from ingot.runtime.options import Options

__all__ = ["disable", "enable"]

Model = TypeVar("Model")

_STAGES = ("train", "test", "predict")


def enable(
    model: Model,
    *,
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Model:
    """Compile the steps of a model of Keras 3 on TensorFlow, or of `tf_keras`, and return it.

    This may come before or after `model.compile`. It is not saved or copied with the model.
    """
    _require_model(model)
    from ingot.keras.steps import stand_ins

    disable(model)
    vars(model).update(stand_ins(model, _STAGES, Options(threads, cpu, cache_dir)))
    return model


def disable(model: Model) -> Model:
    """Leave a model's steps to TensorFlow again, and return it."""
    _require_model(model)
    vars(model).pop("fit", None)
    for stage in _STAGES:
        vars(model).pop(f"make_{stage}_function", None)
        setattr(model, f"{stage}_function", None)
    return model


def _require_model(model: object) -> None:
    if isinstance(model, type) or not hasattr(model, "make_predict_function"):
        raise Error(f"expected a Keras model, not {model!r}; see also ingot.jit and ingot.load")

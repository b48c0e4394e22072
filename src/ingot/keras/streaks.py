"""Tells when nothing can have touched the variables since the last step of `fit`.

A step otherwise asks TensorFlow about each variable, which takes longer than a small model's
arithmetic. Between two steps of an epoch, only the input pipeline and the callbacks' hooks for
batches run. With arrays for input and no such hooks, that is all Keras's own code.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from types import MethodType, ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Streak:
    """Steps of one trace, over one iterator, in one epoch."""

    def __init__(self) -> None:
        self.is_possible = False
        self._last: tuple[object, object] = None, None

    def extends(self, iterator: object, trace: object) -> bool:
        """Note a step, and say whether it comes straight after another of the streak."""
        last, self._last = self._last, (iterator, trace) if self.is_possible else (None, None)
        return last[0] is iterator and last[1] is trace

    def end(self) -> None:
        self._last = None, None


def fit_with(streak: Streak, model: Any, library: ModuleType) -> Callable[..., Any]:
    """A stand-in for the model's `fit`. `library` is `keras` or `tf_keras`."""
    original = type(model).fit

    @functools.wraps(original)
    def fit(*positional: Any, **named: Any) -> Any:
        call = inspect.signature(original).bind(*positional, **named)
        before, streak.is_possible = streak.is_possible, _is_plain(call.arguments, library)
        if streak.is_possible:
            watcher = library.callbacks.LambdaCallback(on_epoch_begin=lambda *_, **__: streak.end())
            call.arguments["callbacks"] = [*_callbacks_in(call.arguments), watcher]
        streak.end()
        try:
            return original(*call.args, **call.kwargs)
        finally:
            streak.is_possible = before
            streak.end()

    return MethodType(fit, model)


def _callbacks_in(arguments: Mapping[str, Any]) -> list[Any]:
    return list(tf.nest.flatten(arguments.get("callbacks") or []))


def _is_plain(arguments: Mapping[str, Any], library: ModuleType) -> bool:
    base = library.callbacks.Callback
    hooks = (
        (getattr(x, name, None), name) for x in _callbacks_in(arguments) for name in _BATCH_HOOKS
    )
    are_idle = all(getattr(hook, "__func__", None) is getattr(base, name) for hook, name in hooks)
    inputs = tf.nest.flatten(arguments.get("x"))
    return are_idle and all(isinstance(x, np.ndarray | tf.Tensor) for x in inputs)

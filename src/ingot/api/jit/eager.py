"""The few things that are needed from beneath TensorFlow's public API."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework.ops import EagerTensor

__all__ = ["EagerTensor", "is_taping", "reader_of", "to_array", "to_tensor"]

is_taping: Callable[[], bool] = record.could_possibly_record


def seeding() -> object:
    """Something that each `tf.random.set_seed` replaces, even if the seed is the same."""
    return getattr(context.context(), "_rng", None)


def to_array(tensor: Any) -> np.ndarray:
    """A view of the tensor's memory, where `tensor.numpy()` would copy it."""
    value = tensor._numpy()
    return np.asarray(value, object if type(value) is bytes else None)


def to_tensor(array: np.ndarray) -> Any:
    """A tensor that takes over an aligned array, where `tf.constant` would copy it."""
    return EagerTensor(array, _processor())


@functools.cache
def _processor() -> str:
    return str(tf.config.list_logical_devices("CPU")[0].name)


def reader_of(variables: Sequence[Any]) -> Callable[[], list[Any]]:
    """A function that reads many variables in one op, which costs far less than an op for each."""
    handles, count = [variable.handle for variable in variables], len(variables)
    attributes = "N", count, "dtypes", [variable.dtype.as_datatype_enum for variable in variables]
    return lambda: execute.quick_execute(
        b"_ReadVariablesOp", count, handles, attributes, context.context()
    )

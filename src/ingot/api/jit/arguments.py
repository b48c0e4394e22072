"""Splits a call's nested arguments into tensors, and a pattern that says which trace it needs."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ingot.api.jit import eager

_TENSORS = (eager.EagerTensor, np.ndarray, np.generic)
_TENSOR = object()
_PLAIN = frozenset([type(None), bool, int, str, bytes])
_BY_VALUE = (complex, range, frozenset, np.dtype, tf.DType, tf.TensorShape, types.MethodType)


def split(value: Any, arrays: list[np.ndarray]) -> object:
    """Add a value's tensors to `arrays`. Values with equal patterns differ only in those."""
    kind = type(value)
    if isinstance(value, _TENSORS):
        arrays.append(eager.to_array(value) if kind is eager.EagerTensor else np.asarray(value))
        return _TENSOR
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return kind, value.hex()  # Tells 0.0 from -0.0, and makes NaN equal to itself.
    if isinstance(value, tuple | list):
        return kind, *[split(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return kind, *[(key, split(item, arrays)) for key, item in value.items()]
    if _is_composite(value):
        spec = tf.type_spec_from_value(value)
        return spec, split(tf.nest.flatten(value, expand_composites=True), arrays)
    if tf.nest.is_nested(value):
        return kind, split(tf.nest.flatten(value), arrays)
    if _is_array_like(value):
        return split(np.asarray(value), arrays)
    return (kind, value) if isinstance(value, _BY_VALUE) else _Same(value)


def rebuild(value: Any, tensors: Iterator[Any]) -> Any:
    """A copy of a value with other tensors, which come in the order that `split` gave."""
    if isinstance(value, _TENSORS) or _is_array_like(value):
        return next(tensors)
    if isinstance(value, Mapping):
        return {key: rebuild(item, tensors) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [rebuild(item, tensors) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if _is_composite(value) or tf.nest.is_nested(value):
        expand = _is_composite(value)
        parts = rebuild(tf.nest.flatten(value, expand_composites=expand), tensors)
        return tf.nest.pack_sequence_as(value, parts, expand_composites=expand)
    return value


def _is_array_like(value: Any) -> bool:
    """Such as a data frame. A variable has `__array__` too, but is traced as itself."""
    kind = type(value)
    is_traced = hasattr(kind, "__tf_tracing_type__") or tf.is_tensor(value)
    return hasattr(kind, "__array__") and not (is_traced or tf.nest.is_nested(value))


def _is_composite(value: Any) -> bool:
    kinds = tf.RaggedTensor, tf.SparseTensor, tf.IndexedSlices, tf.experimental.ExtensionType
    return isinstance(value, kinds)


class _Same:
    """Any other argument, such as a variable or a model, which a trace is tied to."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

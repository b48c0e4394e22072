"""Matches a call's arguments to the names and the types that a function declares."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ingot.api.jit import arguments
from ingot.errors import Error

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    """A `tf.TypeSpec` binds its argument. A Keras model's input only says which sizes may vary."""

    def __init__(self, target: Callable[..., Any], given: Sequence[Any] | None) -> None:
        self._names = _positional_names(target)
        self._positional: Sequence[Any] = given or getattr(target, "input_signature", None) or ()
        named: Mapping[str, Any] = {}
        if given is not None:
            _require_specs(given)
        elif isinstance(target, tf.types.experimental.ConcreteFunction):
            self._positional, named = target.structured_input_signature or ((), {})
        self._named = {**dict(zip(self._names, self._positional)), **named}
        self._is_binding = bool(self._positional or self._named)
        self._target = target

    def convert(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, Any]:
        """Make tensors of the Python values that are given for declared tensors."""
        if not self._is_binding:
            return positional, named
        values = [_converted(*each) for each in self._match(positional, named)]
        return tuple(values[: len(positional)]), dict(zip(named, values[len(positional) :]))

    def specs(
        self, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[str], tuple[Any, ...]]:
        """The name of each tensor, and its type. A size that is declared open stays open."""
        found = [pair for each in self._match(positional, named) for pair in _tensors(*each)]
        return [name for name, _ in found], tuple(spec for _, spec in found)

    def _match(
        self, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> Iterator[tuple[str, Any, Any]]:
        """Each argument's name, its value, and what is declared of it."""
        declared = self._positional if self._is_binding else _keras_inputs(self._target)
        for at, value in enumerate(positional):
            name = self._names[at] if at < len(self._names) else f"args[{at}]"
            yield name, value, declared[at] if at < len(declared) else None
        for name, value in named.items():
            yield name, value, self._named.get(name)


def _positional_names(target: Any) -> list[str]:
    if isinstance(target, tf.types.experimental.ConcreteFunction):
        return list(target.function_type.parameters)
    try:
        parameters = inspect.signature(target.call if _is_keras(target) else target).parameters
    except (TypeError, ValueError):  # Some functions of C have none.
        return []
    return [name for name, parameter in parameters.items() if parameter.kind in _POSITIONAL]


def _is_keras(target: Any) -> bool:
    return hasattr(target, "layers") and hasattr(target, "call")


def _keras_inputs(target: Any) -> list[Any]:
    """The shapes for the one argument of a model that was built from `Input`s."""
    inputs = getattr(target, "inputs", None) if _is_keras(target) else None
    if not inputs:
        return []
    structure = inputs[0] if len(inputs) == 1 else target.input
    return [tf.nest.map_structure(lambda tensor: tf.TensorShape(tensor.shape), structure)]


def _require_specs(signature: Any) -> None:
    leaves = tf.nest.flatten(signature) if isinstance(signature, tuple | list) else [None]
    if not all(isinstance(leaf, tf.TypeSpec) for leaf in leaves):
        raise Error(
            "input_signature must be a list of tf.TensorSpec, with an item for each argument,"
            f" not {signature!r}"
        )


def _items(name: str, value: Any, declared: Any) -> Iterator[tuple[str, Any, Any]]:
    """The same triple for each item of a mapping or a sequence."""
    if isinstance(declared, tuple | list):
        declared = dict(enumerate(declared))
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        if isinstance(declared, Mapping):
            yield f"{name}[{key!r}]", item, declared.get(key)
        else:
            yield f"{name}[{key!r}]", item, declared if len(value) == 1 else None


def _converted(name: str, value: Any, declared: Any) -> Any:
    if isinstance(declared, tf.TensorSpec):
        if declared.dtype == tf.resource or tf.is_tensor(value):
            return value
        try:
            return tf.convert_to_tensor(value, declared.dtype)
        except (TypeError, ValueError) as error:
            problem = f"cannot be made {declared.dtype.name}: {error}"
            raise Error(f"the argument {name!r} {problem}") from None
    if isinstance(declared, Mapping | tuple | list) and type(value) in (dict, tuple, list):
        items = [_converted(*each) for each in _items(name, value, declared)]
        return dict(zip(value, items)) if type(value) is dict else type(value)(items)
    return value


def _tensors(name: str, value: Any, declared: Any) -> Iterator[tuple[str, Any]]:
    """In the order of `arguments.split`."""
    if isinstance(value, Mapping | tuple | list):
        for each in _items(name, value, declared):
            yield from _tensors(*each)
        return
    arrays: list[np.ndarray] = []
    arguments.split(value, arrays)
    specs = [tf.TensorSpec(array.shape, _tensor_type(array)) for array in arrays]
    if arrays and isinstance(declared, tf.TypeSpec):
        actual = tf.type_spec_from_value(value) if tf.is_tensor(value) or arrays[1:] else specs[0]
        if not declared.is_compatible_with(actual):
            raise Error(f"the argument {name!r} must be {_show(declared)}, not {_show(actual)}")
        parts = tf.nest.flatten(declared, expand_composites=True)
        shapes = [part.shape for part in parts]
    else:
        shapes = [declared] if isinstance(declared, tf.TensorShape) else []
    for at, spec in enumerate(specs):
        is_open = len(shapes) == len(specs) and shapes[at].is_compatible_with(spec.shape)
        part = f"{name} (part {at})" if specs[1:] else name
        yield part, tf.TensorSpec(shapes[at], spec.dtype) if is_open else spec


def _tensor_type(array: np.ndarray) -> Any:
    return tf.string if array.dtype.kind in "OSUT" else tf.as_dtype(array.dtype)


def _show(spec: Any) -> str:
    if not isinstance(spec, tf.TensorSpec):
        return repr(spec)
    sizes = ["..."] if spec.shape.rank is None else ["?" if x is None else x for x in spec.shape]
    return f"{spec.dtype.name}[{', '.join(map(str, sizes))}]"

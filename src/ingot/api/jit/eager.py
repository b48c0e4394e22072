"""The few things that are needed from beneath TensorFlow's public API."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.util import structure
from tensorflow.python.eager import context, execute, record
from tensorflow.python.framework import auto_control_deps_utils
from tensorflow.python.framework.ops import EagerTensor

is_taping: Callable[[], bool] = record.could_possibly_record


def seeding() -> object:
    """Something that each `tf.random.set_seed` replaces, even if the seed is the same."""
    return getattr(context.context(), "_rng", None)


def to_array(tensor: Any) -> np.ndarray:
    """A view of the tensor's memory, where `tensor.numpy()` would copy it."""
    value = tensor._numpy()
    return np.asarray(value, object if type(value) is bytes else None)


def view_of(tensor: Any) -> np.ndarray:
    """As `to_array`, for numbers. It does not copy a scalar either, unless that is a bfloat16."""
    try:
        return np.asarray(tensor)
    except ValueError:
        return to_array(tensor)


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


def writer_of(variables: Sequence[Any]) -> Callable[[list[Any]], object]:
    """The same for assigning tensors to them."""
    handles = [variable.handle for variable in variables]

    def assign(*values: Any) -> None:
        for handle, value in zip(handles, values):
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)

    @functools.cache
    def traced() -> Any:
        specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in variables]
        return tf.function(assign, autograph=False).get_concrete_function(*specs)

    on_this_thread = "executor_type", "SINGLE_THREADED_EXECUTOR"
    return lambda values: execute.quick_execute(
        traced().name, 0, values + handles, on_this_thread, context.context()
    )


def elements_of(iterator: Any) -> Iterator[Any]:
    """A dataset's `next` makes a new executor each time, which only asynchronous mode needs."""
    if type(iterator) is not OwnedIterator or context.is_async():
        return iterator
    types, shapes = iterator._flat_output_types, iterator._flat_output_shapes

    def elements() -> Iterator[Any]:
        with suppress(tf.errors.OutOfRangeError):
            while True:
                parts = tf.raw_ops.IteratorGetNext(
                    iterator=iterator._iterator_resource, output_types=types, output_shapes=shapes
                )
                yield structure.from_compatible_tensor_list(iterator.element_spec, parts)

    return elements()


def only_read_inputs(graph: Any) -> set[str]:
    """The names of the resources that a function's graph takes, and certainly does not write."""
    positions = auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph)
    return {graph.inputs[position].op.name for position in positions}

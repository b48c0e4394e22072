"""Making, reading and assigning variables: resources, and TensorFlow 1's references."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.nodes import type_name
from ingot.tf.registry import Host, Variable, kernel
from ingot.tf.values import EdgeValue


@kernel("VarHandleOp", "VariableV2", "Variable")
def variable(context: Context, *, container: str = "", shared_name: str = "") -> Variable:
    translator = context.translator
    key = translator.store.key_for(context.node.key, container, shared_name)
    handle = translator.variable(key)
    handle.is_reference = context.op != "VarHandleOp"
    return handle


@kernel("ReadVariableOp")
def read_variable(handle: Variable, *, dtype: np.dtype) -> Value:
    value = handle.read()
    held = tensors.STRING if isinstance(value, Host) else value.dtype.numpy
    if held != dtype:
        raise Error(f"it reads {type_name(dtype)}, but {handle.name!r} holds {type_name(held)}")
    return value


@kernel("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(handle: Variable) -> Value:
    return hlo.constant(handle.get() is not None)


@kernel("VariableShape")
def variable_shape(handle: Variable, *, out_type: DType = hlo.s32) -> Value:
    return hlo.constant(handle.read().shape, out_type)


def _assign(context: Context, handle: Variable, value: EdgeValue, validate_shape: bool) -> None:
    if not isinstance(value, Host):
        value = context.translator.coerce(value, Value)
    old = handle.get()
    if validate_shape and old is not None:
        _require_shape(handle, value)
    handle.write(value)


def _require_shape(handle: Variable, value: Value) -> None:
    if (shape := handle.read().shape) != value.shape:
        raise Error(f"{handle.name!r} has the shape {list(shape)}, not {list(value.shape)}")


@kernel("AssignVariableOp")
def assign_variable(
    context: Context, handle: Variable, value: EdgeValue, *, validate_shape: bool = False
) -> None:
    _assign(context, handle, value, validate_shape)


@kernel("Assign")
def assign(
    context: Context, handle: Variable, value: EdgeValue, *, validate_shape: bool = True
) -> Variable:
    _assign(context, handle, value, validate_shape)
    return handle


@kernel("AssignAddVariableOp", "AssignAdd")
def assign_add(handle: Variable, value: Value) -> Variable | None:
    _require_shape(handle, value)
    handle.write(handle.read() + value)
    return handle if handle.is_reference else None


@kernel("AssignSubVariableOp", "AssignSub")
def assign_sub(handle: Variable, value: Value) -> Variable | None:
    _require_shape(handle, value)
    handle.write(handle.read() - value)
    return handle if handle.is_reference else None


@kernel("DisableCopyOnRead")
def disable_copy_on_read(handle: Variable) -> None:
    return None

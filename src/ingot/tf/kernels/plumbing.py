"""Ops that bring values in, pass them along, and take them out."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.nodes import type_name
from ingot.tf.registry import Host, Unread, Variable, kernel
from ingot.tf.values import ABSENT, EdgeValue, describe


@kernel("Const", "HostConst")
def const(*, value: np.ndarray) -> np.ndarray:
    return value


@kernel("Placeholder", "PlaceholderV2")
def placeholder() -> None:
    raise Error("the results depend on this input, so it must be fed")


@kernel("_Arg")
def argument(context: Context, *, index: int) -> list[object]:
    arguments = context.translator.scopes[-1].arguments
    if index >= len(arguments):
        raise Error(f"it is argument {index} of a call that passes {len(arguments)}")
    return [arguments[index]]


@kernel("_Retval")
def result(value: EdgeValue, *, T: np.dtype | None) -> list[object]:
    if T is not None and T != tensors.VARIANT and value is not ABSENT:
        match value:
            case Value(dtype=dtype):
                found = dtype.numpy
            case Variable() if T != tensors.RESOURCE:
                return result(value.read(), T=T)
            case Host():
                found = tensors.STRING
            case _:
                found = tensors.RESOURCE
        if found != T:
            raise Error(
                f"it must be {type_name(T)}, but it is {type_name(found)}: {describe(value)}"
            )
    return [value]


# TensorFlow's Identity shares the memory of a reference variable, so what takes its output sees
# assignments that came in between. Passing the variable on unread gives the same results.
@kernel("Identity", "RefIdentity", "StopGradient", "PreventGradient", "GuaranteeConst")
@kernel("PlaceholderWithDefault", "DebugGradientIdentity")
def identity(x: Unread) -> list[object]:
    return [x]


@kernel("Snapshot", "DeepCopy")
def snapshot(x: EdgeValue) -> list[object]:
    return [x]


@kernel("IdentityN", "_ListToArray", "_ArrayToList")
def identity_n(values: list[Unread]) -> list[object]:
    return values


@kernel("NoOp", "ControlTrigger")
def no_op() -> None:
    return None


# Gradients of conditionals use these for what a branch keeps. Only the branch that made a value
# reads it, so an optional can be the value itself.
@kernel("FakeParam", "OptionalNone")
def absent() -> object:
    return ABSENT


@kernel("OptionalFromValue")
def optional_from_value(components: list[EdgeValue]) -> list[object]:
    if len(components) != 1:
        raise UnsupportedError("an optional must hold exactly one tensor")
    return components


@kernel("OptionalGetValue")
def optional_get_value(optional: EdgeValue) -> list[object]:
    """It may be absent still, since nested conditionals keep optionals in optionals."""
    return [optional]


@kernel("DeviceIndex")
def device_index(*, device_names: tuple[str, ...]) -> Value:
    return hlo.constant([*device_names, "CPU"].index("CPU"))

"""Ops that look at tensors on the host, or pass them along."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingot import hlo
from ingot.tf.context import Context
from ingot.tf.host import deferred
from ingot.tf.host.declaring import Gives, defer, string_array
from ingot.tf.host.deferred import Deferred, OnHost
from ingot.tf.kernels.host.conversion import Template
from ingot.tf.registry import Host, Unread, kernel
from ingot.tf.values import EdgeValue

_INT32 = np.dtype(np.int32)
_MEASURES: dict[str, Any] = {"Shape": np.shape, "Size": np.size, "Rank": np.ndim}


@kernel(*_MEASURES, on=OnHost)
def measure(context: Context, x: Unread, *, out_type: np.dtype = _INT32) -> EdgeValue:
    function = _MEASURES[context.op]
    if deferred.varies(x):
        return defer(
            context.translator,
            lambda array: np.array(function(array), out_type),
            [x],
            Gives.NUMBERS,
        )
    shape = deferred.computed(context.translator, x).shape
    stand_in = hlo.full(shape, False)
    return context.plain(stand_in)


@kernel("_Retval", on=Deferred)
def result(value: Unread) -> list[object]:
    return [value]


@kernel("Assign", "AssignVariableOp", on=Deferred)
def assign(context: Context, variable: Unread, value: Unread) -> EdgeValue:
    return context.plain(variable, deferred.computed(context.translator, value))


@kernel("Assert", on=Deferred)
def assert_(context: Context, condition: Unread, data: list[Unread]) -> EdgeValue:
    """What is needed only for the message is not worth computing in every call."""

    def quoted(item: object) -> object:
        if not isinstance(item, Deferred):
            return item
        function = item.step.function
        return Host.of(string_array([function.text if isinstance(function, Template) else b"..."]))

    return context.plain(condition, *map(quoted, data))

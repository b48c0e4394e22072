"""Reductions over axes, and running totals along one."""

import math
from collections.abc import Callable

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, f64, s64, u64
from ingot.hlo.sizes import greatest
from ingot.lib.precision import halves_in_f32
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_rank
from ingot.tf.registry import Const, kernel


def _mean(x: Value, axes: Shape) -> Value:
    count = math.prod(hlo.pick(x.shape, axes))
    if x.dtype.is_integer:
        total = hlo.reduce_sum(x.astype(s64 if x.dtype.is_signed else u64), axes)
        return (total / greatest(count, 1)).astype(x.dtype)
    return hlo.reduce_sum(x, axes) / (greatest(count, 1) if x.dtype.is_complex else count)


def _euclidean_norm(x: Value, axes: Shape) -> Value:
    total = hlo.reduce_sum(x * hlo.conjugate(x), axes)
    return hlo.sqrt(total.astype(f64)).astype(x.dtype) if x.dtype.is_integer else hlo.sqrt(total)


_REDUCTIONS: dict[str, Callable[[Value, Shape], Value]] = {
    "All": hlo.reduce_all,
    "Any": hlo.reduce_any,
    "EuclideanNorm": halves_in_f32(_euclidean_norm),
    "Max": hlo.reduce_max,
    "Mean": halves_in_f32(_mean),
    "Min": hlo.reduce_min,
    "Prod": halves_in_f32(hlo.reduce_product),
    "Sum": halves_in_f32(hlo.reduce_sum),
}


def _register_reduction(op: str, function: Callable[[Value, Shape], Value]) -> None:
    @kernel(op)
    def reduction(x: Value, indices: Const, *, keep_dims: bool = False) -> Value:
        axes = hlo.wrap_axes(indices.ravel().tolist(), x.rank)
        if len(set(axes)) < len(axes):
            raise Error(f"the axes {indices.tolist()} name a dimension of {x.type} twice")
        result = function(x, axes)
        return hlo.expand_dims(result, axes) if keep_dims else result


for _op, _function in _REDUCTIONS.items():
    _register_reduction(_op, _function)


def _one_axis(x: Value, axis: np.ndarray) -> int:
    require_rank(axis, 0, "the axis")
    return hlo.wrap_axis(int(axis), x.rank)


def _searched_axis(context: Context, x: Value, dimension: np.ndarray) -> int:
    axis = _one_axis(x, dimension)
    context.require_at_most(1, x.shape[axis], f"axis {axis} of ", x.type, " is empty")
    return axis


@kernel("ArgMax")
def arg_max(context: Context, x: Value, dimension: Const, *, output_type: DType = s64) -> Value:
    return hlo.argmax(x, _searched_axis(context, x, dimension), output_type)


@kernel("ArgMin")
def arg_min(context: Context, x: Value, dimension: Const, *, output_type: DType = s64) -> Value:
    return hlo.argmin(x, _searched_axis(context, x, dimension), output_type)


def _log_add_exp(x: Value, y: Value) -> Value:
    high, low = hlo.maximum(x, y), hlo.minimum(x, y)
    return hlo.select(hlo.is_finite(high), high + hlo.log1p(hlo.exp(low - high)), high)


def _register_scan(op: str, combiner: Callable[[Value, Value], Value], identity: float) -> None:
    @kernel(op)
    @halves_in_f32
    def scan(x: Value, axis: Const, *, exclusive: bool = False, reverse: bool = False) -> Value:
        along = _one_axis(x, axis)
        if hlo.is_empty(x):
            return x
        if exclusive:
            shift = -1 if reverse else 1
            x = hlo.pad_axis(x, identity, along, shift, -shift)
        return hlo.cumulative(x, identity, combiner, along, reverse)


_register_scan("Cumsum", hlo.add, 0)
_register_scan("Cumprod", hlo.multiply, 1)
_register_scan("CumulativeLogsumexp", _log_add_exp, -math.inf)

"""Elementwise ops and reductions on strings, and on numbers whose count varies between calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, belongs_on_host, defer, elements, host_overload
from ingot.tf.host.deferred import OnHost
from ingot.tf.host.words import Words
from ingot.tf.kernels.host.ragged import require_within
from ingot.tf.kernels.host.tokens import packed
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue, HostFunction


def _binary(function: HostFunction) -> Callable[[np.ndarray, np.ndarray], Any]:
    return lambda x, y: function(x, y)


_ELEMENTWISE = {
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "NotEqual": np.not_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
}
for _op, _function in _ELEMENTWISE.items():
    host_overload(_op, gives=Gives.NUMBERS)(_binary(_function))


@kernel("Equal", on=OnHost)
def equal(context: Context, x: Unread, y: Unread) -> EdgeValue:
    """Keras compares every word with its mask token, which must not unpack them."""

    def compare(x: np.ndarray | Words, y: np.ndarray) -> np.ndarray:
        return x.equal(y) if isinstance(x, Words) and not y.ndim else np.equal(x, y)

    if not belongs_on_host(context, [x, y]):
        return NotImplemented
    return defer(context.translator, compare, [packed(x), y], Gives.NUMBERS)


@host_overload("Add", "AddV2")
def add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Strings add by joining. Without `out`, two scalar ones would give bare bytes."""
    are_scalar_strings = x.dtype == object and x.ndim == y.ndim == 0
    return np.add(x, y, out=np.empty((), object) if are_scalar_strings else None)


def _dividing(function: np.ufunc) -> Callable[[np.ndarray, np.ndarray], Any]:
    def divide(x: np.ndarray, y: np.ndarray) -> Any:
        if y.dtype.kind in "iu" and x.size and not y.all():
            raise Error("integer division by zero")
        return function(x, y)

    return divide


host_overload("FloorMod")(_dividing(np.mod))


@host_overload("FloorDiv")
def floor_div(x: np.ndarray, y: np.ndarray) -> Any:
    return _dividing(np.floor_divide)(x, y) if x.dtype.kind in "iu" else np.floor(x / y)


@host_overload("RealDiv")
def real_div(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype.kind not in "iu":
        return x / y
    return _dividing(np.floor_divide)(x - np.fmod(x, y), y)


def _unary(function: HostFunction) -> Callable[[np.ndarray], Any]:
    return lambda x: np.asarray(function(x), x.dtype)


_UNARY: dict[str, HostFunction] = {
    "LogicalNot": np.logical_not,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
}
for _op, _one in _UNARY.items():
    host_overload(_op)(_unary(_one))


@host_overload("Cast")
def cast(x: np.ndarray, *, DstT: np.dtype) -> np.ndarray:
    return x.astype(DstT, copy=False)


def _reduction(function: np.ufunc, identity: Callable[[np.dtype], Any]) -> HostFunction:
    def reduce(x: np.ndarray, axes: np.ndarray, *, keep_dims: bool = False) -> Any:
        along, start = tuple(elements(axes)), identity(x.dtype)
        return function.reduce(x, along, x.dtype, keepdims=keep_dims, initial=start)

    return reduce


@functools.cache
def _lowest(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


@functools.cache
def _highest(dtype: np.dtype) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


host_overload("Max")(_reduction(np.maximum, _lowest))
host_overload("Min")(_reduction(np.minimum, _highest))
host_overload("Any")(_reduction(np.logical_or, lambda _: False))
host_overload("Sum")(_reduction(np.add, lambda _: 0))
host_overload("Prod")(_reduction(np.multiply, lambda _: 1))
host_overload("All")(_reduction(np.logical_and, lambda _: True))


def _by_segment(function: np.ufunc, identity: Callable[[np.dtype], Any]) -> HostFunction:
    def reduce(x: np.ndarray, ids: np.ndarray, count: np.ndarray) -> np.ndarray:
        """A negative id drops its element."""
        result = np.full((count.item(), *x.shape[ids.ndim :]), identity(x.dtype), x.dtype)
        kept = ids >= 0
        require_within(ids[kept], len(result), "segment_ids")
        function.at(result, ids[kept], x[kept])
        return result

    return reduce


def _limits(dtype: np.dtype) -> Any:
    import ml_dtypes  # Slow to import, and few models need it.

    return np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.finfo(dtype)


host_overload("UnsortedSegmentSum")(_by_segment(np.add, lambda _: 0))
host_overload("UnsortedSegmentProd")(_by_segment(np.multiply, lambda _: 1))
host_overload("UnsortedSegmentMax")(_by_segment(np.maximum, lambda dtype: _limits(dtype).min))
host_overload("UnsortedSegmentMin")(_by_segment(np.minimum, lambda dtype: _limits(dtype).max))


@host_overload("Cumsum")
def cumulative_sum(
    x: np.ndarray, axis: np.ndarray, *, exclusive: bool = False, reverse: bool = False
) -> np.ndarray:
    if reverse:
        backwards = cumulative_sum(np.flip(x, axis.item()), axis, exclusive=exclusive)
        return np.flip(backwards, axis.item())
    sums = np.add.accumulate(x, axis.item(), x.dtype)
    if exclusive:
        sums = np.roll(sums, 1, axis.item())
        np.moveaxis(sums, axis.item(), 0)[:1] = 0
    return sums


@host_overload("Range")
def arange(start: np.ndarray, limit: np.ndarray, delta: np.ndarray) -> np.ndarray:
    if (limit < start) if delta > 0 else (limit > start):
        raise Error(f"steps of {delta} do not lead from {start} to {limit}")
    return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)

"""Pooling and its gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, Window, s64
from ingot.hlo.sizes import is_static
from ingot.lib import indexing, pooling
from ingot.lib.constants import min_finite_value
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_each, is_within
from ingot.tf.kernels.operands import require_shape
from ingot.tf.kernels.windows import DataFormat, Ints, read_sizes, sliding_window
from ingot.tf.registry import Attributes, Const, Sizes, kernel

_LONG_WINDOW = 1024
"""A longer one is trimmed even where that ties the code to the input's size."""


@dataclass(frozen=True)
class _Pool(Attributes):
    ksize: Ints
    strides: Ints
    padding: str
    explicit_paddings: Ints = ()
    data_format: str = "NHWC"

    def window(self, shape: Shape) -> Window:
        layout = DataFormat.of(self.data_format)
        if len(shape) != layout.rank:
            raise Error(f"the input must have rank {layout.rank}, but has the shape {list(shape)}")
        taps, steps = layout.steps("ksize", self.ksize), layout.steps("strides", self.strides)
        edges = layout.edges(self.padding, self.explicit_paddings)
        window = sliding_window(layout.spatial(shape), taps, steps, edges)
        if self.explicit_paddings and any(max(x) >= size for x, size in zip(window.pad, taps)):
            raise Error(f"the padding {list(window.pad)} must be less than the window {list(taps)}")
        return layout.over_all_axes(_trimmed(window, layout.spatial(shape)))


@dataclass(frozen=True)
class _VolumePool(_Pool):
    data_format: str = "NDHWC"


@dataclass(frozen=True)
class _FedPool(Attributes):
    """For the ops that take the window and the strides as inputs."""

    padding: str
    data_format: str = "NHWC"

    def given(self, ksize: Const, strides: Const) -> _Pool:
        taps, steps = read_sizes("ksize", ksize, 4, 1), read_sizes("strides", strides, 4, 1)
        return _Pool(taps, steps, self.padding, (), self.data_format)


def _trimmed(window: Window, shape: Shape) -> Window:
    """Drop the taps that only ever see padding, so that work is bounded by the input's size."""
    counts, taps, pads = window.positions(shape), list(window.size), list(window.pad)
    for axis, (low, high) in enumerate(window.pad):
        is_worthwhile = is_static(shape[axis]) or (taps[axis] > _LONG_WINDOW and any(pads[axis]))
        if is_worthwhile and counts[axis] and shape[axis]:
            front = int(max(low - (counts[axis] - 1) * window.stride[axis], 0))
            back = int(max(taps[axis] - low - shape[axis], 0))
            taps[axis], pads[axis] = taps[axis] - front - back, (low - front, high - back)
    return Window.of(taps, window.stride, pads)


def _maximum(x: Value, window: Window) -> Value:
    """TensorFlow starts from the lowest finite value and keeps whatever is greater."""
    return pooling.maximum(x, window, min_finite_value(None, x.dtype))


def _max_over_channels(x: Value, ksize: Ints, strides: Ints, axis: int) -> Value:
    size = ksize[axis]
    if math.prod(ksize) != size or strides[axis] != size or x.shape[axis] % size:
        raise Error(
            f"to pool the channels of {x.type}, ksize {list(ksize)} must be 1 on the other axes, "
            f"divide the channels, and equal their stride {strides[axis]}"
        )
    return _maximum(x, Window.of(ksize, ksize))


@kernel("MaxPool")
def max_pool(x: Value, *, pool: _Pool) -> Value:
    axis = DataFormat.of(pool.data_format).channel_axis
    if x.rank == len(pool.ksize) == len(pool.strides) == 4 and pool.ksize[axis] > 1:
        return _max_over_channels(x, pool.ksize, pool.strides, axis)
    return _maximum(x, pool.window(x.shape))


@kernel("MaxPoolV2")
def max_pool_v2(x: Value, ksize: Const, strides: Const, *, pool: _FedPool) -> Value:
    return max_pool(x, pool=pool.given(ksize, strides))


@kernel("MaxPool3D")
def max_pool_3d(x: Value, *, pool: _VolumePool) -> Value:
    return _maximum(x, pool.window(x.shape))


@kernel("MaxPoolWithArgmax", outputs=("output", "argmax"))
def max_pool_with_argmax(
    x: Value, *, pool: _Pool, Targmax: DType = s64, include_batch_in_index: bool = False
) -> tuple[Value, Value]:
    window = pool.window(x.shape)
    counted = x.shape if include_batch_in_index else x.shape[1:]
    places = hlo.broadcast_to(hlo.iota(Targmax, [math.prod(counted)]).reshape(counted), x.shape)
    return pooling.first_maximum(x, window, places)


def _require_pooled(x: Value, window: Window, **arrays: Value) -> None:
    for name, array in arrays.items():
        require_shape(array, window.positions(x.shape), name)


@kernel("MaxPoolGradWithArgmax")
def max_pool_grad_with_argmax(
    context: Context,
    x: Value,
    gradient: Value,
    argmax: Value,
    *,
    pool: _Pool,
    include_batch_in_index: bool = False,
) -> Value:
    _require_pooled(x, pool.window(x.shape), grad=gradient, argmax=argmax)
    each, places = math.prod(x.shape[1:]), argmax.astype(s64)
    firsts = hlo.iota(s64, argmax.shape, 0) * each
    places = places - firsts if include_batch_in_index else places
    check_each(context, is_within(places, each), argmax, "argmax", "is outside its image")
    totals = indexing.scatter_rows(
        hlo.full([x.size], 0, x.dtype), firsts + places, gradient, hlo.add
    )
    return totals.reshape(x.shape)


@kernel("MaxPoolGrad")
def max_pool_grad(x: Value, maxima: Value, gradient: Value, *, pool: _Pool) -> Value:
    window = pool.window(x.shape)
    _require_pooled(x, window, orig_output=maxima, grad=gradient)
    return pooling.maximum_gradient(x, window, gradient)


@kernel("MaxPoolGradV2")
def max_pool_grad_v2(
    x: Value, maxima: Value, gradient: Value, ksize: Const, strides: Const, *, pool: _FedPool
) -> Value:
    return max_pool_grad(x, maxima, gradient, pool=pool.given(ksize, strides))


@kernel("MaxPool3DGrad")
def max_pool_3d_grad(x: Value, maxima: Value, gradient: Value, *, pool: _VolumePool) -> Value:
    """Unlike the two-dimensional op, this one gives the gradient to every element that ties."""
    window = pool.window(x.shape)
    _require_pooled(x, window, orig_output=maxima, grad=gradient)
    return pooling.shared_maximum_gradient(
        widen(x), window, widen(maxima), widen(gradient), tolerance=1e-5
    ).astype(gradient.dtype)


@kernel("MaxPoolGradGrad")
def max_pool_grad_grad(x: Value, maxima: Value, gradient: Value, *, pool: _Pool) -> Value:
    window = pool.window(x.shape)
    _require_pooled(x, window, orig_output=maxima)
    require_shape(gradient, x.shape, "grad")
    return pooling.first_match(x, window, maxima, gradient)


@kernel("MaxPoolGradGradV2")
def max_pool_grad_grad_v2(
    x: Value, maxima: Value, gradient: Value, ksize: Const, strides: Const, *, pool: _FedPool
) -> Value:
    return max_pool_grad_grad(x, maxima, gradient, pool=pool.given(ksize, strides))


@kernel("MaxPool3DGradGrad")
def max_pool_3d_grad_grad(x: Value, maxima: Value, gradient: Value, *, pool: _VolumePool) -> Value:
    return max_pool_grad_grad(x, maxima, gradient, pool=pool)


@kernel("AvgPool")
def avg_pool(x: Value, *, pool: _Pool) -> Value:
    return pooling.average(widen(x), pool.window(x.shape)).astype(x.dtype)


@kernel("AvgPool3D")
def avg_pool_3d(x: Value, *, pool: _VolumePool) -> Value:
    return avg_pool(x, pool=pool)


@kernel("AvgPoolGrad")
def avg_pool_grad(input_shape: Sizes, gradient: Value, *, pool: _Pool) -> Value:
    shape = read_sizes("orig_input_shape", input_shape, len(pool.data_format))
    window = pool.window(shape)
    require_shape(gradient, window.positions(shape), "grad")
    return pooling.average_gradient(shape, window, widen(gradient)).astype(gradient.dtype)


@kernel("AvgPool3DGrad")
def avg_pool_3d_grad(input_shape: Sizes, gradient: Value, *, pool: _VolumePool) -> Value:
    return avg_pool_grad(input_shape, gradient, pool=pool)

"""Pooling and its gradients."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, Window, s64
from ingot.hlo.sizes import is_static
from ingot.lib import indexing, pooling
from ingot.lib.constants import min_finite_value
from ingot.lib.precision import widen
from ingot.tf.kernels.index_checks import check_each, is_within
from ingot.tf.kernels.operands import require_shape
from ingot.tf.kernels.windows import Ints, Layout, read_sizes, sliding_window
from ingot.tf.registry import Const, Context, Sizes, kernel

_LONG_WINDOW = 1024
"""A longer one is trimmed even where that ties the code to the input's size."""


def _window(
    shape: Shape,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Window:
    layout = Layout.of(data_format)
    if len(shape) != layout.rank:
        raise Error(f"the input must have rank {layout.rank}, but has the shape {list(shape)}")
    taps, steps = layout.steps("ksize", ksize), layout.steps("strides", strides)
    edges = layout.edges(padding, explicit_paddings)
    window = sliding_window(layout.spatial(shape), taps, steps, edges)
    if padding == "EXPLICIT" and any(max(x) >= size for x, size in zip(window.pad, taps)):
        raise Error(f"the padding {list(window.pad)} must be less than the window {list(taps)}")
    return layout.over_all_axes(_trimmed(window, layout.spatial(shape)))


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


def _attributes(ksize: Const, strides: Const) -> tuple[Ints, Ints]:
    return read_sizes("ksize", ksize, 4, least=1), read_sizes("strides", strides, 4, least=1)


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
def max_pool(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    axis = Layout.of(data_format).channel_axis
    if x.rank == len(ksize) == len(strides) == 4 and ksize[axis] > 1:
        return _max_over_channels(x, ksize, strides, axis)
    window = _window(x.shape, ksize, strides, padding, data_format, explicit_paddings)
    return _maximum(x, window)


@kernel("MaxPoolV2")
def max_pool_v2(
    x: Value, ksize: Const, strides: Const, *, padding: str, data_format: str = "NHWC"
) -> Value:
    taps, steps = _attributes(ksize, strides)
    return max_pool(x, ksize=taps, strides=steps, padding=padding, data_format=data_format)


@kernel("MaxPool3D")
def max_pool_3d(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Value:
    return _maximum(x, _window(x.shape, ksize, strides, padding, data_format))


@kernel("MaxPoolWithArgmax", outputs=("output", "argmax"))
def max_pool_with_argmax(
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = s64,
    include_batch_in_index: bool = False,
) -> tuple[Value, Value]:
    window = _window(x.shape, ksize, strides, padding, "NHWC")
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
    ksize: Ints,
    strides: Ints,
    padding: str,
    include_batch_in_index: bool = False,
) -> Value:
    _require_pooled(
        x, _window(x.shape, ksize, strides, padding, "NHWC"), grad=gradient, argmax=argmax
    )
    each, places = math.prod(x.shape[1:]), argmax.astype(s64)
    firsts = hlo.iota(s64, argmax.shape, 0) * each
    places = places - firsts if include_batch_in_index else places
    check_each(context, is_within(places, each), argmax, "argmax", "is outside its image")
    totals = indexing.scatter_rows(
        hlo.full([x.size], 0, x.dtype), firsts + places, gradient, hlo.add
    )
    return totals.reshape(x.shape)


@kernel("MaxPoolGrad")
def max_pool_grad(
    x: Value,
    maxima: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "NHWC",
) -> Value:
    window = _window(x.shape, ksize, strides, padding, data_format, explicit_paddings)
    _require_pooled(x, window, orig_output=maxima, grad=gradient)
    return pooling.maximum_gradient(x, window, gradient)


@kernel("MaxPoolGradV2")
def max_pool_grad_v2(
    x: Value,
    maxima: Value,
    gradient: Value,
    ksize: Const,
    strides: Const,
    *,
    padding: str,
    data_format: str = "NHWC",
) -> Value:
    taps, steps = _attributes(ksize, strides)
    return max_pool_grad(
        x, maxima, gradient, ksize=taps, strides=steps, padding=padding, data_format=data_format
    )


@kernel("MaxPool3DGrad")
def max_pool_3d_grad(
    x: Value,
    maxima: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
) -> Value:
    """Unlike the two-dimensional op, this one gives the gradient to every element that ties."""
    window = _window(x.shape, ksize, strides, padding, data_format)
    _require_pooled(x, window, orig_output=maxima, grad=gradient)
    return pooling.shared_maximum_gradient(
        widen(x), window, widen(maxima), widen(gradient), tolerance=1e-5
    ).astype(gradient.dtype)


@kernel("MaxPoolGradGrad")
def max_pool_grad_grad(
    x: Value,
    maxima: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
) -> Value:
    window = _window(x.shape, ksize, strides, padding, data_format)
    _require_pooled(x, window, orig_output=maxima)
    require_shape(gradient, x.shape, "grad")
    return pooling.first_match(x, window, maxima, gradient)


@kernel("MaxPoolGradGradV2")
def max_pool_grad_grad_v2(
    x: Value,
    maxima: Value,
    gradient: Value,
    ksize: Const,
    strides: Const,
    *,
    padding: str,
    data_format: str = "NHWC",
) -> Value:
    taps, steps = _attributes(ksize, strides)
    return max_pool_grad_grad(
        x, maxima, gradient, ksize=taps, strides=steps, padding=padding, data_format=data_format
    )


@kernel("MaxPool3DGradGrad")
def max_pool_3d_grad_grad(
    x: Value,
    maxima: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
) -> Value:
    return max_pool_grad_grad(
        x, maxima, gradient, ksize=ksize, strides=strides, padding=padding, data_format=data_format
    )


@kernel("AvgPool")
def avg_pool(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC"
) -> Value:
    window = _window(x.shape, ksize, strides, padding, data_format)
    return pooling.average(widen(x), window).astype(x.dtype)


@kernel("AvgPool3D")
def avg_pool_3d(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str = "NDHWC"
) -> Value:
    return avg_pool(x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@kernel("AvgPoolGrad")
def avg_pool_grad(
    input_shape: Sizes,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
) -> Value:
    shape = read_sizes("orig_input_shape", input_shape, len(data_format))
    window = _window(shape, ksize, strides, padding, data_format)
    require_shape(gradient, window.positions(shape), "grad")
    return pooling.average_gradient(shape, window, widen(gradient)).astype(gradient.dtype)


@kernel("AvgPool3DGrad")
def avg_pool_3d_grad(
    input_shape: Sizes,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str = "NDHWC",
) -> Value:
    return avg_pool_grad(
        input_shape,
        gradient,
        ksize=ksize,
        strides=strides,
        padding=padding,
        data_format=data_format,
    )

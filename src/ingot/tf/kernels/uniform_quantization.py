"""The `Uniform*` ops, on integers that stand for `(level - zero) * scale`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value, f32, f64, s8, s32, s64
from ingot.hlo.sizes import ceil_divide, greatest
from ingot.tf.context import Context
from ingot.tf.formats import xla_schema
from ingot.tf.registry import kernel

_S32 = np.iinfo(np.int32)


class _Grid(NamedTuple):
    """Shaped to broadcast with the array that it describes."""

    scale: Value
    zero: Value


def _along(values: Value, like: Sequence[int], axis: int) -> Value:
    """One value, if `axis` is -1, or else one for each index along it."""
    if not -1 <= axis < len(like):
        raise Error(f"the quantization axis {axis} must be -1 or below {len(like)}")
    wanted = () if axis == -1 else (like[axis],)
    if values.shape != wanted:
        raise Error(f"with the axis {axis}, {values.type} must have the shape {list(wanted)}")
    return values.reshape([size if at == axis else 1 for at, size in enumerate(like)])


def _grid(context: Context, scales: Value, zeros: Value, like: Sequence[int], axis: int) -> _Grid:
    context.check(hlo.reduce_all(scales > 0), "a scale is not positive")
    return _Grid(_along(scales, like, axis), _along(zeros, like, axis))


def _levels(x: Value, density: Value, zero: Value, low: int, high: int) -> Value:
    nearest = hlo.floor(x * density + 0.5).astype(s32).astype(s64)
    return hlo.clamp(low, nearest + zero.astype(s64), high)


def _rescaled(levels: Value, factor: Value) -> Value:
    """Multiply s32 by an f64 that is first rounded to 31 bits, as TensorFlow does."""
    bits = hlo.bitcast(factor, s64)
    digits = ((bits & (2**52 - 1) | 2**52) + 2**21) >> 22
    carry = digits >> 31
    digits, exponent = digits >> carry, (bits >> 52) - 1022 + carry
    digits = hlo.select(exponent < -31, 0, hlo.select(exponent > 30, _S32.max, digits))
    dropped = 31 - hlo.clamp(-31, exponent, 30)
    rounded = (levels.astype(s64) * digits + (1 << (dropped - 1))) >> dropped
    return hlo.clamp(_S32.min, rounded, _S32.max).astype(s32)


def _on_grid(levels: Value, scale: Value, grid: _Grid) -> Value:
    """Levels whose zero is 0, in the steps of another grid."""
    return _rescaled(levels, scale.astype(f64) / grid.scale.astype(f64))


@kernel("UniformQuantize")
def quantize(
    context: Context,
    x: Value,
    scales: Value,
    zeros: Value,
    *,
    Tout: DType,
    quantization_min_val: int,
    quantization_max_val: int,
    quantization_axis: int = -1,
) -> Value:
    scale, zero = _grid(context, scales, zeros, x.shape, quantization_axis)
    return _levels(x, 1 / scale, zero, quantization_min_val, quantization_max_val).astype(Tout)


@kernel("UniformDequantize")
def dequantize(
    context: Context, x: Value, scales: Value, zeros: Value, *, quantization_axis: int = -1
) -> Value:
    scale, zero = _grid(context, scales, zeros, x.shape, quantization_axis)
    return (x.astype(s32) - zero).astype(f32) * scale


@kernel("UniformRequantize")
def requantize(
    context: Context,
    x: Value,
    scales: Value,
    zeros: Value,
    output_scales: Value,
    output_zeros: Value,
    *,
    Tout: DType,
    output_quantization_min_val: int,
    output_quantization_max_val: int,
    input_quantization_axis: int = -1,
    output_quantization_axis: int = -1,
) -> Value:
    scale, zero = _grid(context, scales, zeros, x.shape, input_quantization_axis)
    output = _grid(context, output_scales, output_zeros, x.shape, output_quantization_axis)
    levels = _on_grid(x.astype(s32) - zero, scale, output) + output.zero
    return hlo.clamp(output_quantization_min_val, levels, output_quantization_max_val).astype(Tout)


@kernel("UniformQuantizedClipByValue")
def clip(
    x: Value, low: Value, high: Value, _scales: Value, _zeros: Value, *, quantization_axis: int = -1
) -> Value:
    low, high = (_along(end, x.shape, quantization_axis) for end in (low, high))
    return hlo.minimum(hlo.maximum(x, low), high)


@kernel("UniformQuantizedAdd")
def add(
    context: Context,
    lhs: Value,
    rhs: Value,
    lhs_scales: Value,
    lhs_zeros: Value,
    rhs_scales: Value,
    rhs_zeros: Value,
    output_scales: Value,
    output_zeros: Value,
    *,
    output_quantization_min_val: int,
    output_quantization_max_val: int,
    lhs_quantization_axis: int = -1,
    rhs_quantization_axis: int = -1,
    output_quantization_axis: int = -1,
) -> Value:
    left = _grid(context, lhs_scales, lhs_zeros, lhs.shape, lhs_quantization_axis)
    right = _grid(context, rhs_scales, rhs_zeros, rhs.shape, rhs_quantization_axis)
    output = _grid(
        context, output_scales, output_zeros, (lhs + rhs).shape, output_quantization_axis
    )
    total = _on_grid(lhs - left.zero, left.scale, output) + output.zero
    total += _on_grid(rhs - right.zero, right.scale, output)
    return hlo.clamp(output_quantization_min_val, total, output_quantization_max_val)


class _Product(NamedTuple):
    """A dot or a convolution of bytes, and the axes that have the examples and the channels."""

    multiply: Callable[[Value, Value], Value]
    pad: Callable[[Value, Value], Value]
    """Takes the inputs and their zero."""
    input_batch: int
    weight_channel: int
    output_batch: int
    output_channel: int

    def sums(self, x: Value, zero: Value, weights: Value, weight_zeros: Value) -> Value:
        """Of the products of both sides less their zeros, which are one or one for each row."""
        padded = self.pad(x, zero)
        sums = self.multiply(padded, weights)
        others = hlo.other_axes(weights.rank, [self.weight_channel])
        terms = math.prod(hlo.pick(weights.shape, others))
        zero = self.for_examples(zero, sums)
        totals = self.for_channels(hlo.reduce_sum(weights.astype(s32), others), sums)
        # Weights' zeros are nearly always a constant 0, and then this product is never made.
        inputs = self.multiply(padded, hlo.full_like(weights, 1)) - zero * terms
        return sums - zero * totals - inputs * self.for_channels(weight_zeros, sums)

    def for_examples(self, values: Value, result: Value) -> Value:
        return hlo.broadcast(values, result.shape, [self.output_batch] * values.rank)

    def for_channels(self, values: Value, result: Value) -> Value:
        return hlo.broadcast(values, result.shape, [self.output_channel] * values.rank)

    def check(self, context: Context, weights: Value, scales: Value, zeros: Value) -> None:
        _grid(context, scales, zeros, weights.shape, self.weight_channel if scales.rank else -1)

    def quantized(self, context: Context, inputs: Sequence[Value], low: int, high: int) -> Value:
        x, weights, scale, zero, weight_scales, weight_zeros, output_scales, output_zeros = inputs
        _grid(context, scale, zero, x.shape, -1)
        self.check(context, weights, weight_scales, weight_zeros)
        sums = self.sums(x, zero, weights, weight_zeros)
        axis = self.output_channel if output_scales.rank else -1
        output = _grid(context, output_scales, output_zeros, sums.shape, axis)
        product = scale.astype(f64) * self.for_channels(weight_scales, sums).astype(f64)
        return hlo.clamp(low, _on_grid(sums, product, output) + output.zero, high)

    def hybrid(self, context: Context, inputs: Sequence[Value]) -> Value:
        """Each example of floats is quantised over its own range."""
        x, weights, weight_scales, weight_zeros = inputs
        self.check(context, weights, weight_scales, weight_zeros)
        others = hlo.other_axes(x.rank, [self.input_batch])
        low = hlo.minimum(hlo.reduce_min(x, others), 0).astype(f64)
        high = hlo.maximum(hlo.reduce_max(x, others), 0).astype(f64)
        scale, density = ((high - low) / 255).astype(f32), (255 / (high - low)).astype(f32)
        is_blank = hlo.equal(scale, 0) | hlo.is_infinite(density)
        below, above = -low / scale.astype(f64), high / scale.astype(f64)
        zero = hlo.select(128 + below < 127 + above, below - 128, 127 - above)
        zero = hlo.select(
            is_blank, 0, hlo.round_nearest_away(hlo.clamp(-128, zero, 127)).astype(s32)
        )
        density = hlo.select(is_blank, 0, density)
        spread = (hlo.broadcast(each, x.shape, [self.input_batch]) for each in (density, zero))
        levels = _levels(x, next(spread), next(spread), -128, 127).astype(s8)
        sums = self.sums(levels, zero, weights, weight_zeros).astype(f32)
        return sums * self.for_examples(scale, sums) * self.for_channels(weight_scales, sums)


def _dot(lhs: Value, rhs: Value) -> _Product:
    if lhs.rank != 2 or rhs.rank != 2:
        raise Error(f"both sides must be matrices, not {lhs.type} and {rhs.type}")
    return _Product(lambda a, b: hlo.matmul(a, b, s32), lambda x, _: x, 0, 1, 0, 1)


@kernel("UniformQuantizedDot", "UniformQuantizedDotHybrid")
def dot(
    context: Context,
    inputs: list[Value],
    *,
    output_quantization_min_val: int = 0,
    output_quantization_max_val: int = 0,
) -> Value:
    limits = output_quantization_min_val, output_quantization_max_val
    return _applied(context, _dot(*inputs[:2]), inputs, *limits)


@kernel("UniformQuantizedConvolution", "UniformQuantizedConvolutionHybrid")
def convolution(
    context: Context,
    inputs: list[Value],
    *,
    padding: str,
    window_strides: Sequence[int] = (),
    explicit_padding: Sequence[int] = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    batch_group_count: int = 1,
    feature_group_count: int = 1,
    dimension_numbers: bytes = b"",
    output_quantization_min_val: int = 0,
    output_quantization_max_val: int = 0,
) -> Value:
    image, filters = inputs[:2]
    digits = "".join(map(str, range(image.rank - 2)))
    labels = f"bf{digits}", f"oi{digits}", f"bf{digits}"
    if dimension_numbers:
        labels = xla_schema.convolution_labels("UniformConvolutionNumbers", dimension_numbers)
    strides, spacings, dilations = (
        given or [1] * len(digits) for given in (window_strides, lhs_dilation, rhs_dilation)
    )
    if padding == "EXPLICIT" and len(explicit_padding) != 2 * len(digits):
        raise Error(f"explicit_padding must be {2 * len(digits)} sizes, not {explicit_padding}")
    if batch_group_count > 1 and image.dtype.is_float:
        raise Error("a hybrid convolution's batch_group_count must be 1")
    edges = [(0, 0, 0)] * image.rank
    for at, digit in enumerate(digits):
        axis, amounts = labels[0].index(digit), tuple(explicit_padding[2 * at : 2 * at + 2])
        if padding == "SAME":
            size = (image.shape[axis] - 1) * spacings[at] + 1
            reach = (filters.shape[labels[1].index(digit)] - 1) * dilations[at] + 1
            total = greatest((ceil_divide(size, strides[at]) - 1) * strides[at] + reach - size, 0)
            amounts = total // 2, total - total // 2
        before, after = amounts or (0, 0)
        edges[axis] = before, after, spacings[at] - 1

    def pad(x: Value, zero: Value) -> Value:
        padded, is_inside = hlo.pad(x, 0, edges), hlo.pad(hlo.full(x.shape, True), False, edges)
        fill = hlo.broadcast(zero.astype(s8), padded.shape, [labels[0].index("b")] * zero.rank)
        return hlo.select(is_inside, padded, fill)

    def multiply(x: Value, weights: Value) -> Value:
        groups, order = (feature_group_count, batch_group_count), "{}_{}->{}".format(*labels)
        return hlo.convolution(x, weights, strides, None, None, dilations, order, *groups, s32)

    axes = labels[0].index("b"), labels[1].index("o"), *map(labels[2].index, "bf")
    limits = output_quantization_min_val, output_quantization_max_val
    return _applied(context, _Product(multiply, pad, *axes), inputs, *limits)


def _applied(
    context: Context, product: _Product, inputs: Sequence[Value], low: int, high: int
) -> Value:
    if inputs[0].dtype.is_float:
        return product.hybrid(context, inputs)
    return product.quantized(context, inputs, low, high)

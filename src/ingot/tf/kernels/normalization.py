"""Batch normalisation, local response normalisation, and their gradients."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, Window, f32, f64
from ingot.hlo.sizes import at_most, greatest
from ingot.lib.precision import widen
from ingot.lib.resampling import along
from ingot.tf.context import Context
from ingot.tf.kernels.operands import has_elements, require_rank, require_shape
from ingot.tf.kernels.windows import DataFormat
from ingot.tf.registry import kernel


class _Channels:
    """Moves between an image and vectors that hold a number for each of its channels."""

    def __init__(self, x: Value, data_format: str, **vectors: Value) -> None:
        if x.rank not in (4, 5):
            raise Error(f"the input must have rank 4 or 5, but is {x.type}")
        self._image = x
        self._axis = 1 if DataFormat.of(data_format).channel_axis == 1 else x.rank - 1
        self._others = hlo.other_axes(x.rank, [self._axis])
        self.population = math.prod(hlo.pick(x.shape, self._others))
        for name, vector in vectors.items():
            require_shape(vector, (x.shape[self._axis],), name)

    def spread(self, vector: Value) -> Value:
        return along(vector, self._image, self._axis)

    def sum(self, x: Value) -> Value:
        return hlo.reduce_sum(x, self._others)


_FORWARD = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2")
_BACKWARD = ("x_backprop", "scale_backprop", "offset_backprop")


@kernel("FusedBatchNorm", "FusedBatchNormV2", outputs=_FORWARD)
@kernel("FusedBatchNormV3", outputs=(*_FORWARD, "reserve_space_3"))
def fused_batch_norm(
    context: Context,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    reads_averages = not is_training or exponential_avg_factor != 1
    averages = {"mean": mean, "variance": variance} if reads_averages else {}
    channels = _Channels(x, data_format, scale=scale, offset=offset, **averages)
    wide, count = widen(x), channels.population

    def moving_average(old: Value, new: Value) -> Value:
        factor = exponential_avg_factor
        return widen(old) * (1 - factor) + new * factor if reads_averages else new

    used_mean = channels.sum(wide) / count if is_training else widen(mean)
    centred = wide - channels.spread(used_mean)
    used_variance = channels.sum(centred * centred) / count if is_training else widen(variance)
    gain = hlo.rsqrt(used_variance + epsilon) * widen(scale)
    y = centred * channels.spread(gain) + channels.spread(widen(offset))
    if is_training:
        unbiasing = hlo.constant(count, f64) / greatest(count - 1, 1)
        mean = moving_average(mean, used_mean)
        variance = moving_average(variance, used_variance * unbiasing.astype(wide.dtype))
    if not at_most(1, x.size):
        mean, variance = (hlo.select(has_elements(x), y, math.nan) for y in (mean, variance))
    statistics = [mean, variance, used_mean, used_variance]
    if context.op == "FusedBatchNormV3":
        statistics.append(hlo.constant(0.0))
    return [y.astype(x.dtype), *(statistic.astype(scale.dtype) for statistic in statistics)]


@kernel(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    outputs=(*_BACKWARD, "reserve_space_3", "reserve_space_4"),
)
@kernel("FusedBatchNormGradV3", outputs=(*_BACKWARD, "reserve_space_4", "reserve_space_5"))
def fused_batch_norm_grad(
    gradient: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    reserved: Value | None = None,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    channels = _Channels(x, data_format, scale=scale, mean=mean, variance=variance)
    require_shape(gradient, x.shape, "the gradient")
    gradient, centred = widen(gradient), widen(x) - channels.spread(mean)
    inverse_deviation = hlo.rsqrt(variance + epsilon)
    total, correlation = channels.sum(gradient), channels.sum(gradient * centred)
    if is_training:  # The mean and the variance then depend on the input too.
        slope = correlation / (variance + epsilon) / channels.population
        gradient -= channels.spread(total / channels.population) + centred * channels.spread(slope)
    x_gradient = gradient * channels.spread(scale * inverse_deviation)
    scale_gradient = hlo.select(has_elements(x), correlation * inverse_deviation, correlation)
    return [x_gradient.astype(x.dtype), scale_gradient, total, *[hlo.full([0], 0, f32)] * 2]


def _sum_neighbours(x: Value, radius: int) -> Value:
    require_rank(x, 4, "the input")
    if radius < 0:
        raise Error(f"depth_radius must not be negative, but is {radius}")
    radius = radius if radius <= x.shape[3] else int(x.shape[3])
    window = Window.of([1, 1, 1, 2 * radius + 1], pad=[(0, 0)] * 3 + [(radius, radius)])
    return hlo.reduce_window(x, 0, hlo.add, window)


def _inverse_power(x: Value, exponent: float) -> Value:
    """The exponents that networks use are roots, which cost far less than a general power."""
    if exponent == 0.5:
        return hlo.rsqrt(x)
    if exponent == 0.75:
        return hlo.rsqrt(x * hlo.sqrt(x))
    return 1 / x if exponent == 1 else x**-exponent


@kernel("LRN")
def local_response_normalization(
    x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    wide = widen(x)
    norm = _sum_neighbours(wide * wide, depth_radius) * alpha + bias
    return (wide * _inverse_power(norm, beta)).astype(x.dtype)


@kernel("LRNGrad")
def local_response_normalization_grad(
    gradient: Value,
    x: Value,
    y: Value,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    require_shape(gradient, x.shape, "the gradient")
    require_shape(y, x.shape, "the output")
    wide, gradient = widen(x), widen(gradient)
    norm = _sum_neighbours(wide * wide, depth_radius) * alpha + bias
    shared = _sum_neighbours(gradient * widen(y) / norm, depth_radius)
    result = gradient * _inverse_power(norm, beta) - wide * shared * (2 * alpha * beta)
    return result.astype(x.dtype)

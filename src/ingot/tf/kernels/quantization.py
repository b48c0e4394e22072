"""Ops that round floats to the levels of a quantised type, or turn levels back into floats."""

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value, f32
from ingot.lib.constants import max_finite_value
from ingot.lib.precision import halves_in_f32
from ingot.tf.context import Context
from ingot.tf.kernels.operands import as_integer, require_one_shape
from ingot.tf.registry import Const, kernel

_GRADIENTS = "backprops_wrt_input", "backprop_wrt_min", "backprop_wrt_max"
_LAST_FLOAT_IN_S32 = 2.0**31 - 128


def _channel(x: Value, axis: int) -> list[int]:
    """The axis that has a range for each index, if any. TensorFlow writes none as -1."""
    if not -1 <= axis < x.rank:
        raise Error(f"axis {axis} must be -1 or a dimension of {x.type}")
    return [] if axis == -1 else [axis]


def _last(x: Value) -> list[int]:
    return [hlo.wrap_axis(-1, x.rank)]


def _ranges(x: Value, channel: list[int], low: Value, high: Value) -> list[Value]:
    """The ends of the ranges, shaped to broadcast with `x`."""
    wanted = hlo.pick(x.shape, channel)
    if not all(end.shape == wanted if channel else end.size == 1 for end in (low, high)):
        raise Error(
            f"the ends of the range for {x.type} must have the shape {list(wanted)}, "
            f"but are {low.type} and {high.type}"
        )
    shape = [size if axis in channel else 1 for axis, size in enumerate(x.shape)]
    return [low.reshape(shape), high.reshape(shape)]


class _Levels:
    """Evenly spaced levels over a range, which is nudged so that zero is one of them."""

    def __init__(
        self, x: Value, channel: list[int], low: Value, high: Value, bits: int, narrow: bool
    ) -> None:
        if not 2 <= bits <= 16:
            raise Error(f"num_bits is {bits}, but must be in [2, 16]")
        self.x, self.others = x, hlo.other_axes(x.rank, channel)
        low, high = _ranges(x, channel, low, high)
        first, last = int(narrow), 2**bits - 1
        self.step, self.density = (high - low) / (last - first), (last - first) / (high - low)
        zero = hlo.round_nearest_away(hlo.clamp(first, first - low / self.step, last))
        self.low, self.high = (first - zero) * self.step, (last - zero) * self.step
        self.below_zero = zero - first
        self.is_unset = hlo.equal(low, 0) & hlo.equal(high, 0)

    def round(self, divides: bool = False) -> Value:
        """A tie falls as in TensorFlow, where one op divides by the step and others multiply."""
        offset = hlo.clamp(self.low, self.x, self.high) - self.low
        level = offset / self.step if divides else offset * self.density
        return hlo.select(self.is_unset, 0, hlo.floor(level - self.below_zero + 0.5) * self.step)

    def gradients(self, gradient: Value) -> tuple[Value, ...]:
        """By the input, the low end and the high end."""
        require_one_shape(gradient, self.x)
        is_inside = self.is_unset | ((self.x >= self.low) & (self.x <= self.high))
        sides = self.x < self.low, self.x > self.high
        ends = [hlo.reduce_sum(gradient * side.astype(f32), self.others) for side in sides]
        return gradient * is_inside.astype(f32), *ends


def _fixed_levels(x: Value, low: float, high: float, bits: int, narrow: bool) -> _Levels:
    if not low < high:
        raise Error(f"min {low} must be less than max {high}")
    return _Levels(x, [], hlo.constant(low), hlo.constant(high), bits, narrow)


@kernel("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _fixed_levels(x, min, max, num_bits, narrow_range).round()


@kernel("FakeQuantWithMinMaxArgsGradient")
def fake_quant_args_gradient(
    gradient: Value,
    x: Value,
    *,
    min: float = -6.0,
    max: float = 6.0,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> Value:
    return _fixed_levels(x, min, max, num_bits, narrow_range).gradients(gradient)[0]


@kernel("FakeQuantWithMinMaxVars")
def fake_quant_vars(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _Levels(x, [], low, high, num_bits, narrow_range).round(divides=True)


@kernel("FakeQuantWithMinMaxVarsGradient", outputs=_GRADIENTS)
def fake_quant_vars_gradient(
    gradient: Value,
    x: Value,
    low: Value,
    high: Value,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> tuple[Value, ...]:
    return _Levels(x, [], low, high, num_bits, narrow_range).gradients(gradient)


@kernel("FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_channels(
    x: Value, low: Value, high: Value, *, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    return _Levels(x, _last(x), low, high, num_bits, narrow_range).round()


@kernel("FakeQuantWithMinMaxVarsPerChannelGradient", outputs=_GRADIENTS)
def fake_quant_channels_gradient(
    gradient: Value,
    x: Value,
    low: Value,
    high: Value,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
) -> tuple[Value, ...]:
    return _Levels(x, _last(x), low, high, num_bits, narrow_range).gradients(gradient)


def _scales(first: float, last: float, low: Value, high: Value) -> tuple[Value, Value]:
    """The most by which each end of a range can be scaled and stay within the levels."""
    unbounded = max_finite_value(None, low.dtype)
    return (
        hlo.select(first * low > 0, first / low, unbounded),
        hlo.select(last * high > 0, last / high, unbounded),
    )


@kernel("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
@halves_in_f32
def quantize_and_dequantize(
    context: Context,
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    if not 0 < num_bits < 63 - signed_input:
        raise Error(f"num_bits is {num_bits}, but must be in [1, {62 - signed_input}]")
    channel = _channel(x, axis)
    if range_given:
        low, high = _ranges(x, channel, low, high)
        if not channel:
            ends = low.reshape([]), high.reshape([])
            context.check(
                ends[0] <= ends[1], "the range from ", ends[0], " to ", ends[1], " is empty"
            )
    else:
        others = hlo.other_axes(x.rank, channel)
        low, high = (end(x, others, keepdims=True) for end in (hlo.reduce_min, hlo.reduce_max))
    first = float(narrow_range - 2 ** (num_bits - 1) if signed_input else 0)
    last = float(2 ** (num_bits - signed_input) - 1)
    # The range is symmetric about zero, so the end that is further out sets the scale.
    low_scale, high_scale = _scales(first, last, low, high)
    low_decides = low_scale < high_scale
    step = hlo.select(low_decides, low / first, high / last)
    if range_given:
        x = hlo.minimum(x, hlo.select(low_decides, last * step, high))
        x = hlo.maximum(x, hlo.select(low_decides, low, first * step))
    level = x * hlo.minimum(low_scale, high_scale)
    rounded = hlo.floor(level + 0.5) if round_mode == "HALF_UP" else hlo.round_nearest_even(level)
    return rounded * step


@kernel("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    context: Context,
    x: Value,
    low: Value,
    high: Value,
    num_bits: Const,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    return quantize_and_dequantize(
        context,
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=as_integer(num_bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@kernel("Dequantize")
def dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = f32,
) -> Value:
    low, high = _ranges(x, _channel(x, axis), low, high)
    limits, level = np.iinfo(x.dtype.numpy), x.astype(f32)
    if mode == "SCALED":
        step = high / limits.max
        if x.dtype.is_signed:
            step = hlo.maximum(step, low / (limits.min + narrow_range))
        return (level * step).astype(dtype)
    step = (high - low) / (limits.max - limits.min)
    if mode == "MIN_FIRST":
        low = hlo.select(hlo.equal(low, high), low, hlo.round_nearest_away(low / step) * step)
    return ((level - limits.min) * step + low).astype(dtype)


@kernel("QuantizeV2", outputs=("output", "output_min", "output_max"))
def quantize(
    context: Context,
    x: Value,
    low: Value,
    high: Value,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> tuple[Value, Value, Value]:
    """The range is widened to hold zero, and is returned as it was used."""
    channel = _channel(x, axis)
    low, high = _ranges(x, channel, low, high)
    context.check(~hlo.reduce_any(high < low), "max_range is less than min_range")
    least_width = hlo.maximum(hlo.maximum(abs(low), abs(high)), 1) * ensure_minimum_range
    low = hlo.minimum(low, 0)
    high = hlo.maximum(hlo.maximum(high, low + least_width), 0)
    limits = np.iinfo(T.numpy)
    first, last = float(limits.min), float(limits.max)
    density = ((last - first) / (high - low).astype(hlo.f64)).astype(f32)
    if mode == "SCALED":
        first += narrow_range
        density = hlo.minimum(*_scales(first, last, low, high))
        low, high = first / density, last / density
        nearest = hlo.round_nearest_even if round_mode == "HALF_TO_EVEN" else hlo.round_nearest_away
        level = nearest(hlo.clamp(low, x, high) * density)
    elif mode == "MIN_FIRST":
        level = hlo.round_nearest_away(x * density) - (
            hlo.round_nearest_away(low * density) - first
        )
        level = hlo.clamp(first, level, min(last, _LAST_FLOAT_IN_S32))
    else:
        level = (hlo.clamp(low, x, high) - low) * density
        level = hlo.round_nearest_away(level + first) if T.is_signed else level + 0.5
    shape = hlo.pick(x.shape, channel)
    return level.astype(T), low.reshape(shape), high.reshape(shape)

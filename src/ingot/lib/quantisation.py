"""Products, convolutions and look-ups of float32 arrays, worked out on their nearest bytes.

Each row of an operand has its own step. Sums of bytes are exact in s32, and are then scaled by the
steps of both sides. A row that holds a NaN or an infinity has NaN for its step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ingot import hlo
from ingot.hlo import Value, f32, ops, other_axes, s8, s32, u8, u32

LONGEST_SUM = 2**31 // (255 * 127)
"""How many products of bytes are sure to fit in an s32."""

_ROUNDER = 1.5 * 2**23
"""Adding this rounds a float to a whole number, and leaves that number in its lowest bits."""
_SIGN = 1 << 31
_GROUPS, _LEAST_GROUPED_SUM = 4, 2048


class SmallPairs:
    """Marks a product whose signed weights pair up along the last summed axis, such that neither a
    weight nor the sum of a pair exceeds 128 in size. A pair times unsigned bytes then fits an s16.
    """


class DotOfSmallPairs(ops.Dot, SmallPairs):
    pass


class ConvolutionOfSmallPairs(ops.Convolution, SmallPairs):
    pass


class Quantised(NamedTuple):
    """An array as `(codes - zero) * step`. `step` and `zero` lack the axes that share them."""

    codes: Value
    step: Value
    zero: Value | None = None


Quantiser = Callable[[Value, Sequence[int]], Quantised]


def signed(x: Value, axes: Sequence[int]) -> Quantised:
    """Codes from -127 to 127."""
    step = _usable(hlo.maximum(_highest(x, axes), -_lowest(x, axes)) * (1 / 127))
    return Quantised(_codes(x, step, axes, s8), step)


def in_small_pairs(x: Value, axes: Sequence[int]) -> Quantised:
    """Signed codes that keep the promise of `SmallPairs`. It costs under half a bit."""
    axis = axes[-1]
    padded = hlo.pad_axis(x, 0, axis, 0, x.shape[axis] % 2)
    a, b = (hlo.slice_axis(padded, axis, first, padded.shape[axis], 2) for first in (0, 1))
    twice_largest = hlo.bitcast(abs(a) + abs(b) + abs(a + b), u32)  # Of a, b and a + b.
    step = _usable(hlo.bitcast(hlo.reduce_max(twice_largest, axes), f32) * (1 / 254))
    return Quantised(_codes(x, step, axes, s8), step)


def unsigned(x: Value, axes: Sequence[int]) -> Quantised:
    """Codes from 0 to 255, for an array with no negative number."""
    step = _usable(hlo.maximum(hlo.reduce_max(x, axes), 0) * (1 / 255))
    return Quantised(_codes(x, step, axes, u8), step)


def shifted(x: Value, axes: Sequence[int]) -> Quantised:
    """Codes from 0 to 255 that span each row's own range. Zero has an exact code."""
    lowest = _lowest(x, axes)
    # The code of zero and the highest number may both round up, so one code is left spare.
    step = _usable(_highest(x, axes) * (1 / 254) - lowest * (1 / 254))
    rounder = _ROUNDER - lowest * (1 / step)
    codes = _codes(x, step, axes, u8, _along(rounder, x, axes))
    return Quantised(codes, step, hlo.bitcast(rounder, s32) & 255)


def _highest(x: Value, axes: Sequence[int]) -> Value:
    """At least 0. Floats are compared as integers, which is quicker and lets NaN win."""
    return hlo.bitcast(hlo.maximum(hlo.reduce_max(hlo.bitcast(x, s32), axes), 0), f32)


def _lowest(x: Value, axes: Sequence[int]) -> Value:
    """At most 0."""
    return hlo.bitcast(hlo.maximum(hlo.reduce_max(hlo.bitcast(x, u32), axes), _SIGN), f32)


def _usable(step: Value) -> Value:
    """A step whose reciprocal is finite, or NaN in place of an infinite one."""
    return hlo.maximum(step, f32.tiny) + (step - step)


def _along(per_row: Value, x: Value, shared: Sequence[int]) -> Value:
    return hlo.broadcast(per_row, x.shape, other_axes(x.rank, shared))


def _codes(
    x: Value, step: Value, axes: Sequence[int], dtype: hlo.DType, rounder: hlo.Operand = _ROUNDER
) -> Value:
    return hlo.bitcast(x * _along(1 / step, x, axes) + rounder, s32).astype(dtype)


def _summing_in_s32(op: Value) -> dict[str, Any]:
    return {**op.attributes, "result_dtype": s32}


def dot(op: ops.Dot, weight_side: int, quantise_input: Quantiser) -> Value:
    """`weight_side` is the number of the operand that takes the part of the weights."""
    summed = op.lhs_contracting_dims, op.rhs_contracting_dims
    rows = [op.lhs_batch_dims + op.lhs_free_dims, op.rhs_batch_dims + op.rhs_free_dims]
    places = [
        range(len(rows[0])),
        [*range(len(op.rhs_batch_dims)), *range(len(rows[0]), op.rank)],
    ]

    def spread(per_row: Value, side: int) -> Value:
        axes = [place for _, place in sorted(zip(rows[side], places[side]))]
        return hlo.broadcast(per_row, op.shape, axes)

    input_side = 1 - weight_side
    weights = in_small_pairs(op.operands[weight_side], summed[weight_side])
    inputs = quantise_input(op.operands[input_side], summed[input_side])
    lhs, rhs = (inputs, weights) if weight_side else (weights, inputs)
    sums: Value = DotOfSmallPairs(lhs.codes, rhs.codes, **_summing_in_s32(op))
    if inputs.zero is not None:
        totals = hlo.reduce_sum(weights.codes.astype(s32), summed[weight_side])
        sums -= spread(inputs.zero, input_side) * spread(totals, weight_side)
    return sums.astype(f32) * spread(inputs.step, input_side) * spread(weights.step, weight_side)


def balanced(op: ops.Dot, readers: Sequence[ops.Dot]) -> ops.Dot:
    """The same product, with the inputs that meet small weights made smaller, and those larger.

    A transformer has a few channels whose numbers are huge, and which would set the step of every
    row. Training gives them small weights. `readers` are all the layers that take this input, which
    can then share its codes. Each has one summed axis, and its weights on the right.
    """
    sizes = [
        hlo.reduce_sum(abs(x.rhs), other_axes(x.rhs.rank, x.rhs_contracting_dims)) for x in readers
    ]
    size = sum(sizes[1:], sizes[0])
    smallness = hlo.reduce_sum(size) / size.size / size
    root = hlo.select(smallness > 1, hlo.minimum(smallness, 2), 1)
    factor = root * root
    return op.replace(
        lhs=op.lhs * hlo.broadcast(1 / factor, op.lhs.shape, op.lhs_contracting_dims),
        rhs=op.rhs * hlo.broadcast(factor, op.rhs.shape, op.rhs_contracting_dims),
    )


def groups(op: ops.Dot) -> list[ops.Dot]:
    """Products that add up to this one. A huge number then coarsens only its own group's step.

    Each group costs a pass over the result, so only a long sum is cut, and never finely.
    """
    if len(op.lhs_contracting_dims) != 1:
        return [op]
    (left,), (right,) = op.lhs_contracting_dims, op.rhs_contracting_dims
    depth = op.lhs.shape[left]
    if depth < _LEAST_GROUPED_SUM:
        return [op]
    length = -(-depth // (_GROUPS * 64)) * 64
    spans = [(start, min(start + length, depth)) for start in range(0, depth, length)]
    return [
        op.replace(
            lhs=hlo.slice_axis(op.lhs, left, *span), rhs=hlo.slice_axis(op.rhs, right, *span)
        )
        for span in spans
    ]


def convolution(op: ops.Convolution, quantise_input: Quantiser) -> Value:
    """A window spans many pixels, so each image has one step. Its zero must have the code 0."""
    (_, *image_axes), (*kernel_axes, _), (batch, *_, features) = op.orders
    image, kernel = quantise_input(op.lhs, image_axes), in_small_pairs(op.rhs, kernel_axes)
    assert image.zero is None
    sums = ConvolutionOfSmallPairs(image.codes, kernel.codes, **_summing_in_s32(op)).astype(f32)
    sums *= hlo.broadcast(image.step, op.shape, [batch])
    return sums * hlo.broadcast(kernel.step, op.shape, [features])


def look_up(op: ops.Gather) -> Value:
    """The gather must take whole rows, each of which gets its own step."""
    table = signed(op.operand, op.windows.spanned)
    sizes = (1,) * op.operand.rank
    steps = hlo.expand_dims(table.step, op.windows.spanned)
    steps = hlo.squeeze(op.replace(operand=steps, slice_sizes=sizes), op.offset_dims)
    return op.replace(operand=table.codes).astype(f32) * _along(steps, op, op.offset_dims)

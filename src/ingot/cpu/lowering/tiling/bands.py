"""Says which rows of its operands an op needs, for a band of its own rows."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from ingot.hlo import ArrayType, Value, Window, ops
from ingot.hlo.sizes import Size, exact_quotient, greatest, is_static, least
from ingot.passes.axis_labels import axis_labels

_UNDERSTOOD = (
    ops.BitcastConvert,
    ops.Broadcast,
    ops.Concatenate,
    ops.Convolution,
    ops.Dot,
    ops.Elementwise,
    ops.Gather,
    ops.Iota,
    ops.Pad,
    ops.Reduce,
    ops.ReduceWindow,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
)


class Band(NamedTuple):
    """The rows of an array that are needed for `count` rows of a region's result, from `start`.

    They begin at `start * scale + offset`, and there are `count * scale + extra` of them. Rows
    that lie outside the array hold nothing in particular.
    """

    axis: int
    scale: Fraction | int = 1
    offset: int = 0
    extra: int = 0

    def rows(self, count: int) -> int:
        return count * self.scale.numerator // self.scale.denominator + self.extra

    def union(self, other: Band) -> Band | None:
        if (self.axis, self.scale) != (other.axis, other.scale):
            return None
        offset = least(self.offset, other.offset)
        end = greatest(self.offset + self.extra, other.offset + other.extra)
        return Band(self.axis, self.scale, offset, end - offset)


def operand_bands(op: Value, band: Band) -> list[Band | None] | None:
    """The band of each operand that gives `band` of `op`, with None for one that is needed whole.

    The answer is None if the op cannot be computed a band at a time.
    """
    if not isinstance(op, _UNDERSTOOD) or not isinstance(op.type, ArrayType):
        return None
    if isinstance(op, ops.Iota) and op.dtype.is_integer:
        return []
    if (sliding := sliding_of(op, band.axis)) is not None:
        window, dimension, axis = sliding
        stride, span = (
            window.stride[dimension],
            (window.size[dimension] - 1) * window.rhs_dilate[dimension] + 1,
        )
        offset = band.offset * stride - window.pad[dimension][0]
        return [Band(axis, band.scale * stride, offset, (band.extra - 1) * stride + span), None]
    labels = axis_labels(op)
    if labels is None or (label := labels[1][band.axis]) is None:
        return None
    bands: list[Band | None] = []
    for operand, own in zip(op.operands, labels[0]):
        if label not in own:
            bands.append(None)
            continue
        axis = list(own).index(label)
        ratio = _ratio(operand.shape[axis], op.shape[band.axis])
        if ratio is None or (ratio != 1 and (band.offset or band.extra)):
            return None
        bands.append(Band(axis, band.scale * ratio, band.offset, band.extra))
    return bands


def _ratio(a: Size, b: Size) -> Fraction | int | None:
    """`a / b`, if that is a number. An integer is much quicker to work with."""
    if is_static(a, b):
        return Fraction(a, b) if a % b else a // b
    times = exact_quotient(a, b)
    return times if times is not None and is_static(times) else None


def sliding_of(op: Value, axis: int) -> tuple[Window, int, int] | None:
    """If a window slides along `axis`: the window, its dimension, and the operand's axis."""
    if isinstance(op, ops.Convolution):
        image, _, result = op.orders
        dimension = result.index(axis) - 1
        if 0 <= dimension < len(op.window.size) and op.window.lhs_dilate[dimension] == 1:
            return op.window, dimension, image[dimension + 1]
    if isinstance(op, ops.ReduceWindow) and op.window.lhs_dilate[axis] == 1:
        return op.window, axis, axis
    return None

"""Follows a band of rows back through ops, and builds the computation of one such band."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from ingot import hlo
from ingot.cpu.ops import Tiled
from ingot.hlo import ArrayType, Computation, Value, Window, ops, with_item
from ingot.hlo.sizes import Size, at_most, exact_quotient, greatest, is_static, least
from ingot.passes.axis_labels import axis_labels, resized_attributes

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
    scale: Fraction = Fraction(1)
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
    if (sliding := _sliding(op, band.axis)) is not None:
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
        bands.append(band._replace(axis=axis, scale=band.scale * ratio))
    return bands


def _ratio(a: Size, b: Size) -> Fraction | None:
    """`a / b`, if that is a number."""
    if is_static(a, b):
        return Fraction(a, b)
    times = exact_quotient(a, b)
    return Fraction(times) if times is not None and is_static(times) else None


def _sliding(op: Value, axis: int) -> tuple[Window, int, int] | None:
    """If a window slides along `axis`: the window, its dimension, and the operand's axis."""
    if isinstance(op, ops.Convolution):
        image, _, result = op.orders
        dimension = result.index(axis) - 1
        if 0 <= dimension < len(op.window.size) and op.window.lhs_dilate[dimension] == 1:
            return op.window, dimension, image[dimension + 1]
    if isinstance(op, ops.ReduceWindow) and op.window.lhs_dilate[axis] == 1:
        return op.window, axis, axis
    return None


def tile_region(
    root: Value, bands: dict[Value, Band], count: Size, cycles: Size, new: Mapping[Value, Value]
) -> Tiled:
    """Compute `root` in bands of `count` rows.

    `bands` has the ops of the region, users first, and `new` what now stands for those outside it.
    """
    writer = _BandWriter(root.shape[bands[root].axis], count, new)
    for op, band in reversed(bands.items()):
        writer.add(op, band)
    parameters = (writer.start, *writer.captures.values())
    body = Computation("tile", parameters, hlo.make_tuple([writer.tiles[root][0]]))
    tiled = Tiled(tuple(writer.captures), body, bands[root].axis, writer.total, cycles)
    tiled.origin = root.origin
    return tiled


class _BandWriter:
    def __init__(self, total: int, count: int, new: Mapping[Value, Value]) -> None:
        self.total, self.count, self.new = total, count, new
        self.start = ops.Parameter(0, ArrayType(hlo.s64))
        self.captures: dict[Value, Value] = {}
        self.tiles: dict[Value, tuple[Value, Band]] = {}

    def add(self, op: Value, band: Band) -> None:
        needed = operand_bands(op, band)
        assert needed is not None
        operands = [
            self._whole(x) if part is None else self._part(x, part)
            for x, part in zip(op.operands, needed)
        ]
        rows, axis = band.rows(self.count), band.axis
        shape = with_item(op.shape, axis, rows)
        fields = _resized(op, axis, shape, needed)
        if (sliding := _sliding(op, axis)) is not None:
            window, dimension, _ = sliding
            pad = (*window.pad[:dimension], (0, 0), *window.pad[dimension + 1 :])
            fields["window"] = dataclasses.replace(window, pad=pad)
            is_zero_outside = isinstance(op, ops.Convolution) and op.lhs not in self.tiles
            is_padded = not all(at_most(amount, 0) for amount in window.pad[dimension])
            if is_padded and not is_zero_outside and needed[0] is not None:
                fill = 0 if isinstance(op, ops.Convolution) else operands[1]
                operands[0] = self._filled_outside(operands[0], op.operands[0], needed[0], fill)
        self.tiles[op] = op.with_operands(operands, **fields), band

    def _whole(self, op: Value) -> Value:
        if isinstance(op, ops.Constant):
            return op
        return self.captures.setdefault(
            self.new[op], ops.Parameter(len(self.captures) + 1, op.type)
        )

    def _first_row(self, band: Band) -> Value:
        return self.start * band.scale.numerator / band.scale.denominator + band.offset

    def _part(self, op: Value, band: Band) -> Value:
        rows = band.rows(self.count)
        if op in self.tiles:
            tile, held = self.tiles[op]
            return hlo.slice_axis(
                tile, band.axis, band.offset - held.offset, band.offset - held.offset + rows
            )
        before = greatest(0, -band.offset)
        after = greatest(0, band.offset + band.rows(self.total) - op.shape[band.axis])
        padded = hlo.pad_axis(self._whole(op), 0, band.axis, before, after)
        return hlo.dynamic_slice_axis(padded, band.axis, self._first_row(band) + before, rows)

    def _filled_outside(self, tile: Value, whole: Value, band: Band, fill: hlo.Operand) -> Value:
        rows = hlo.iota(hlo.s64, [tile.shape[band.axis]]) + self._first_row(band)
        is_inside = (rows >= 0) & (rows < whole.shape[band.axis])
        return hlo.select(hlo.broadcast(is_inside, tile.shape, [band.axis]), tile, fill)


def _resized(
    op: Value, axis: int, shape: hlo.Shape, needed: list[Band | None]
) -> dict[str, object]:
    """The attributes of `op` that state its size along `axis`, for a result of `shape`."""

    def changed(sizes: hlo.Shape, at: int) -> hlo.Shape:
        return with_item(sizes, at, shape[axis])

    match op, needed:
        case ops.Slice(), _:
            return {"limits": changed(op.limits, axis)}
        case ops.Gather(), [Band(at), _] if at not in op.operand_batching_dims:
            return {"slice_sizes": changed(op.slice_sizes, at)}
    return resized_attributes(op, shape)

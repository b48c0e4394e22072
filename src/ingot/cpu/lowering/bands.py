"""Follows a band of rows back through ops, and builds the computation of one such band."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from ingot import hlo
from ingot.cpu.ops import Cut, Tiled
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
    if isinstance(op, ops.Iota) and op.dtype.is_integer:
        return []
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
    region: Sequence[Value],
    cuts: Mapping[Cut, Mapping[Value, Band]],
    heights: Sequence[Size],
    cycles: Size,
    new: Mapping[Value, Value],
) -> Tiled:
    """Compute the last op of a region in bands.

    For each cut, there is the band of every op that it runs through, and the height of the body's
    result: an integer, or a symbol for the body to define. `new` has what now stands for the ops
    outside the region.
    """
    writer = _BandWriter(cuts, heights, new)
    for op in region:
        writer.add(op)
    own = [x for cutter in writer.cutters for x in (cutter.start, cutter.count)]
    sizes = (ops.DefineSize(x.count, x.height) for x in writer.cutters if not is_static(x.height))
    result = hlo.make_tuple([writer.tiles[region[-1]]])
    body = Computation("tile", (*own, *writer.captures.values()), result, tuple(sizes))
    tiled = Tiled(tuple(writer.captures), body, tuple(cuts), cycles)
    tiled.origin = region[-1].origin
    return tiled


class _Cutter:
    """One cut, as the body sees it."""

    def __init__(self, number: int, rows: Size, height: Size, bands: Mapping[Value, Band]) -> None:
        self.rows, self.height, self.bands = rows, height, bands
        self.start, self.count = (ops.Parameter(2 * number + n, ArrayType(hlo.s64)) for n in (0, 1))

    def needs(self, op: Value) -> list[Band | None]:
        needed = operand_bands(op, self.bands[op]) if op in self.bands else None
        return needed or [None] * len(op.operands)

    def part(self, x: Value, held: Band | None, band: Band) -> Value:
        """Take `band` from `x`, which is the band `held` of some array, or else all of it."""
        rows = band.rows(self.height)
        if held is not None:
            start = band.offset - held.offset
            return hlo.slice_axis(x, band.axis, start, start + rows)
        before = greatest(0, -band.offset)
        after = greatest(0, band.offset + band.rows(self.rows) - x.shape[band.axis])
        padded = hlo.pad_axis(x, 0, band.axis, before, after)
        return hlo.dynamic_slice_axis(padded, band.axis, self.first_row(band) + before, rows)

    def first_row(self, band: Band) -> Value:
        return self.start * band.scale.numerator / band.scale.denominator + band.offset

    def filled_outside(self, tile: Value, whole: Value, band: Band, fill: hlo.Operand) -> Value:
        rows = hlo.iota(hlo.s64, [tile.shape[band.axis]]) + self.first_row(band)
        is_inside = (rows >= 0) & (rows < whole.shape[band.axis])
        return hlo.select(hlo.broadcast(is_inside, tile.shape, [band.axis]), tile, fill)


class _BandWriter:
    def __init__(
        self,
        cuts: Mapping[Cut, Mapping[Value, Band]],
        heights: Sequence[Size],
        new: Mapping[Value, Value],
    ) -> None:
        self.cutters = [
            _Cutter(number, cut.rows, height, cuts[cut])
            for number, (cut, height) in enumerate(zip(cuts, heights))
        ]
        self.new = new
        self.captures: dict[Value, Value] = {}
        self.tiles: dict[Value, Value] = {}

    def add(self, op: Value) -> None:
        needs = [cutter.needs(op) for cutter in self.cutters]
        operands = [self._part(x, parts) for x, parts in zip(op.operands, zip(*needs))]
        shape, fields = op.shape, dict(op.attributes)
        for cutter, needed in zip(self.cutters, needs):
            if (band := cutter.bands.get(op)) is None:
                continue
            shape = with_item(shape, band.axis, band.rows(cutter.height))
            fields |= _resized(op, fields, band.axis, shape, needed)
            if (sliding := _sliding(op, band.axis)) is not None:
                window, dimension = fields["window"], sliding[1]
                pad = (*window.pad[:dimension], (0, 0), *window.pad[dimension + 1 :])
                fields["window"] = dataclasses.replace(window, pad=pad)
                image, is_convolution = op.operands[0], isinstance(op, ops.Convolution)
                is_zero_outside = is_convolution and image not in cutter.bands
                is_padded = not all(at_most(amount, 0) for amount in window.pad[dimension])
                if is_padded and not is_zero_outside and needed[0] is not None:
                    fill = 0 if is_convolution else operands[1]
                    operands[0] = cutter.filled_outside(operands[0], image, needed[0], fill)
        self.tiles[op] = op.with_operands(operands, **fields)
        for cutter in self.cutters:
            band = cutter.bands.get(op)
            if isinstance(op, ops.Iota) and band and band.axis == op.iota_dimension:
                self.tiles[op] += cutter.first_row(band).astype(op.dtype)

    def _whole(self, op: Value) -> Value:
        if isinstance(op, ops.Constant):
            return op
        number = 2 * len(self.cutters) + len(self.captures)
        return self.captures.setdefault(self.new[op], ops.Parameter(number, op.type))

    def _part(self, op: Value, parts: Sequence[Band | None]) -> Value:
        held = [cutter.bands.get(op) for cutter in self.cutters]
        is_enough = all(have is None or want is not None for have, want in zip(held, parts))
        if op in self.tiles and is_enough:
            x = self.tiles[op]
        else:
            x, held = self._whole(op), [None] * len(parts)
        for cutter, have, want in zip(self.cutters, held, parts):
            x = x if want is None else cutter.part(x, have, want)
        return x


def _resized(
    op: Value, fields: Mapping[str, Any], axis: int, shape: hlo.Shape, needed: list[Band | None]
) -> dict[str, object]:
    """Those of `fields` that state the size of `op` along `axis`, for a result of `shape`."""

    def changed(name: str, at: int) -> dict[str, object]:
        return {name: with_item(fields[name], at, shape[axis])}

    match op, needed:
        case ops.Slice(), _:
            return changed("limits", axis)
        case ops.Gather(), [Band(at), _] if at not in op.operand_batching_dims:
            return changed("slice_sizes", at)
    return resized_attributes(op, shape)

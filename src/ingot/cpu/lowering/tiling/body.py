"""Builds the computation of one band of a region."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ingot import hlo
from ingot.codegen.ops import Cut, Tiled
from ingot.cpu.lowering.tiling.bands import Band, operand_bands, sliding_of
from ingot.hlo import ArrayType, Computation, Value, ops, with_item
from ingot.hlo.sizes import Size, at_most, greatest, is_static
from ingot.passes.axis_labels import resized_attributes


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
            if (sliding := sliding_of(op, band.axis)) is not None:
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

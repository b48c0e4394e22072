"""Resizing along one axis at a time, by nearest, linear, cubic or area sampling.

Positions are worked out in float32, since their rounding decides which pixels are read.
"""

from __future__ import annotations

from dataclasses import dataclass

from ingot import hlo
from ingot.hlo import Size, Value, f32, f64, s32
from ingot.hlo.sizes import ceil_divide, greatest, is_static, least
from ingot.lib.filters import cubic
from ingot.lib.resampling import Taps, along, read, tabulated

_CUBIC_PHASES = 1024
"""Cubic weights are those of the nearest of this many steps between two pixels."""


@dataclass(frozen=True)
class Grid:
    """Where the pixels of a resized axis lie among those of the original."""

    inputs: Size
    outputs: Size
    align_corners: bool = False
    half_pixel_centers: bool = False

    @property
    def _ratio(self) -> tuple[Size, Size]:
        ends = least(self.inputs - 1, self.outputs - 1, 1) if self.align_corners else 0
        return self.inputs - ends, greatest(self.outputs - ends, 1)

    @property
    def _scale(self) -> Value:
        return hlo.divide(*(hlo.constant(size, f32) for size in self._ratio))

    def _positions(self, offset: float) -> Value:
        """As a column."""
        return (hlo.iota(f32, [self.outputs, 1]) + offset) * self._scale

    def _centres(self) -> Value:
        return tabulated(
            self._positions(0.5) - 0.5 if self.half_pixel_centers else self._positions(0)
        )

    def _inside(self, indices: Value) -> Value:
        return hlo.clamp(0, indices.astype(s32), self.inputs - 1)

    def nearest(self) -> Taps:
        positions = self._positions(0.5 if self.half_pixel_centers else 0)
        rounded = hlo.round_nearest_away if self.align_corners else hlo.floor
        return Taps.of(self._inside(rounded(positions)))

    def neighbours(self) -> tuple[Value, Value, Value]:
        """Vectors of the pixel before each position, the one after, and how far between it is."""
        centres = self._centres()[:, 0]
        below = hlo.floor(centres)
        low, high = (tabulated(self._inside(x)) for x in (below, hlo.ceil(centres)))
        return low, high, tabulated(centres - below)

    def linear(self) -> Taps:
        low, high, fraction = self.neighbours()
        return Taps.of(hlo.stack([low, high], 1), hlo.stack([1 - fraction, fraction], 1))

    def cubic(self) -> Taps:
        centres, offsets = self._centres(), hlo.iota(s32, [4]) - 1
        below = hlo.floor(centres)
        phase = hlo.round_nearest_even((centres - below) * _CUBIC_PHASES) / _CUBIC_PHASES
        indices = below.astype(s32) + offsets
        sharpness = 0.5 if self.half_pixel_centers else 0.75
        weights = cubic(0, sharpness).weight(abs(offsets.astype(f64) - phase.astype(f64)))
        if self.half_pixel_centers:  # Edges are not repeated: the other taps make up for them.
            weights = hlo.select(hlo.equal(indices, self._inside(indices)), weights, 0)
            weights /= hlo.reduce_sum(weights, 1, keepdims=True)
        return Taps.of(self._inside(indices), weights)

    def area(self) -> Taps:
        starts, ends = (self._positions(offset).astype(f64) for offset in (0, 1))
        if is_static(self.inputs, self.outputs):
            width = int(hlo.evaluate(hlo.ceil(ends) - hlo.floor(starts)).max())
        else:  # An interval may cut a pixel at each end, and rounding may widen it.
            width = ceil_divide(*self._ratio) + 2
        indices = hlo.floor(starts) + hlo.iota(f64, [width])
        covered = hlo.minimum(indices + 1, ends) - hlo.maximum(indices, starts)
        return Taps.of(self._inside(indices), covered / self._scale.astype(f64), covered > 0)


def interpolate(low: Value, high: Value, fraction: Value) -> Value:
    """This form, unlike a weighted sum, is exact where both ends are equal."""
    return low + (high - low) * fraction


def resize_linearly(x: Value, axis: int, grid: Grid) -> Value:
    *sides, fraction = grid.neighbours()
    low, high = (read(x, axis, Taps(indices)) for indices in sides)
    resized = interpolate(low, high, along(fraction, low, axis))
    if is_static(grid.inputs - grid.outputs):
        return resized
    # An axis that keeps its size keeps its infinities.
    return hlo.select(hlo.equal(hlo.constant(grid.inputs), grid.outputs), low, resized)

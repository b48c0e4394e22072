"""Ops on the diagonals of matrices.

Diagonal d holds the elements whose column less their row is d. Several diagonals are packed as the
rows of one array, highest first, with the shorter ones padded on the side that `align` gives.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Shape, Value, s32, s64
from ingot.hlo.sizes import greatest, least
from ingot.lib.indexing import strided
from ingot.tf.context import Context
from ingot.tf.kernels.operands import (
    as_integer,
    as_integers,
    require_least_rank,
    require_rank,
    require_shape,
)
from ingot.tf.registry import Const, Sizes, kernel


@dataclass(frozen=True)
class _Band:
    """Diagonals `low` to `high` of a matrix, and how they are packed."""

    rows: int
    columns: int
    low: int
    high: int
    align: str

    def __post_init__(self) -> None:
        if self.align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
            raise Error(f"align must be like RIGHT_LEFT, but is {self.align!r}")

    @property
    def longest(self) -> int:
        return least(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def packed_shape(self) -> Shape:
        count = self.high - self.low + 1
        return (self.longest,) if count == 1 else (count, self.longest)

    def unpack(self, packed: Value, outside: Value) -> Value:
        """Matrices that hold the packed diagonals, and `outside` elsewhere."""
        batch = packed.shape[: -len(self.packed_shape)]
        if hlo.is_empty(packed):
            return hlo.broadcast_to(outside, (*batch, self.rows, self.columns))
        row, column = (hlo.iota(s32, [self.rows, self.columns], axis) for axis in (0, 1))
        diagonal = column - row
        if self.low == self.high:
            before = max(self.low, 0)
            by_column = hlo.pad_axis(packed, 0, -1, before, self.columns - before - self.longest)
            return hlo.select(hlo.equal(diagonal, self.low), by_column[..., None, :], outside)
        places = hlo.minimum(row, column) + self._indent(diagonal)
        flat = packed.reshape([*batch, math.prod(self.packed_shape)])
        inside = hlo.take(flat, (self.high - diagonal) * self.longest + places, -1)
        return hlo.select((diagonal >= self.low) & (diagonal <= self.high), inside, outside)

    def pack(self, matrices: Value, padding: Value) -> Value:
        batch = matrices.shape[:-2]
        if hlo.is_empty(matrices):
            return hlo.full((*batch, *self.packed_shape), padding)
        flat = matrices.reshape([*batch, self.rows * self.columns])
        if self.low == self.high:
            start = self.low if self.low >= 0 else -self.low * self.columns
            return strided(flat, start, self.columns + 1, self.longest)
        diagonal = self.high - hlo.iota(s32, self.packed_shape, 0)
        places = hlo.iota(s32, self.packed_shape, 1) - self._indent(diagonal)
        row, column = places - hlo.minimum(diagonal, 0), places + hlo.maximum(diagonal, 0)
        is_inside = (places >= 0) & (row < self.rows) & (column < self.columns)
        return hlo.select(is_inside, hlo.take(flat, row * self.columns + column, -1), padding)

    def _indent(self, diagonal: Value) -> Value:
        """How much padding comes before each diagonal."""
        above, below = (side == "RIGHT" for side in self.align.split("_"))
        length = hlo.minimum(
            self.rows + hlo.minimum(diagonal, 0), self.columns - hlo.maximum(diagonal, 0)
        )
        is_right = ((diagonal >= 0) & above) | ((diagonal <= 0) & below)
        return hlo.select(is_right, self.longest - length, 0)


def _diagonal_range(k: np.ndarray | None) -> tuple[int, int]:
    ends = (0,) if k is None else as_integers(k, "k")
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise Error(f"k must be one diagonal, or the lowest and the highest, but is {list(ends)}")
    return ends[0], ends[-1]


def _alignment(context: Context, align: str) -> str:
    """The ops before V3 lack the attribute, and do not behave as its default does."""
    return align if context.op.endswith("V3") else "LEFT_LEFT"


def _padding(padding: Value | None, like: Value) -> Value:
    if padding is None:
        return hlo.constant(0, like.dtype)
    require_rank(padding, 0, "padding_value")
    return padding


@kernel("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    context: Context,
    packed: Value,
    k: Const | None = None,
    num_rows: Sizes | None = None,
    num_cols: Sizes | None = None,
    padding: Value | None = None,
    *,
    align: str = "RIGHT_LEFT",
) -> Value:
    low, high = _diagonal_range(k)
    require_least_rank(packed, 1 if low == high else 2, "diagonal")
    least_rows, least_columns = packed.shape[-1] - min(high, 0), packed.shape[-1] + max(low, 0)
    rows = -1 if num_rows is None else as_integer(num_rows, "num_rows")
    columns = -1 if num_cols is None else as_integer(num_cols, "num_cols")
    if rows == columns == -1:
        rows = columns = greatest(least_rows, least_columns)
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    if least(rows - least_rows, columns - least_columns) != 0:
        raise Error(
            f"diagonals {low} to {high} of a {rows} by {columns} matrix are not"
            f" {packed.shape[-1]} long"
        )
    if low < high and packed.shape[-2] != high - low + 1:
        raise Error(f"{packed.type} does not hold the {high - low + 1} diagonals {low} to {high}")
    band = _Band(rows, columns, low, high, _alignment(context, align))
    return band.unpack(packed, _padding(padding, packed))


@kernel("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    context: Context,
    x: Value,
    k: Const | None = None,
    padding: Value | None = None,
    *,
    align: str = "RIGHT_LEFT",
) -> Value:
    return _band_of(x, k, _alignment(context, align)).pack(x, _padding(padding, x))


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(
    context: Context, x: Value, packed: Value, k: Const | None = None, *, align: str = "RIGHT_LEFT"
) -> Value:
    band = _band_of(x, k, _alignment(context, align))
    require_shape(packed, x.shape[:-2] + band.packed_shape, "diagonal")
    return band.unpack(packed, x)


def _band_of(x: Value, k: np.ndarray | None, align: str) -> _Band:
    require_least_rank(x, 2, "input")
    band = _Band(x.shape[-2], x.shape[-1], *_diagonal_range(k), align)
    for diagonal in band.low, band.high:
        if diagonal and not -band.rows < diagonal < band.columns:
            raise Error(f"a {band.rows} by {band.columns} matrix has no diagonal {diagonal}")
    return band


@kernel("MatrixBandPart")
def matrix_band_part(context: Context, x: Value, num_lower: Value, num_upper: Value) -> Value:
    require_least_rank(x, 2, "input")

    def reach(count: Value, size: int, name: str) -> Value:
        require_rank(count, 0, name)
        context.check(
            count.astype(s64) <= size, f"{name} must be at most ", size, ", but is ", count
        )
        return hlo.select(count < 0, size, count).astype(s32)

    lower = reach(num_lower, x.shape[-2], "num_lower")
    upper = reach(num_upper, x.shape[-1], "num_upper")
    diagonal = hlo.iota(s32, x.shape[-2:], 1) - hlo.iota(s32, x.shape[-2:], 0)
    return hlo.select((diagonal >= -lower) & (diagonal <= upper), x, 0)


@kernel("Diag")
def diag(x: Value) -> Value:
    require_least_rank(x, 1, "diagonal")
    band = _Band(x.size, x.size, 0, 0, "LEFT_LEFT")
    return band.unpack(x.reshape([x.size]), _padding(None, x)).reshape(x.shape * 2)


@kernel("DiagPart")
def diag_part(x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    if not half or x.shape != half * 2:
        raise Error(f"the shape must be the same sizes twice over, but is {list(x.shape)}")
    return strided(x.reshape([x.size]), 0, math.prod(half) + 1, math.prod(half)).reshape(half)

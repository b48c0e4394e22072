"""Sparse linear maps along one axis: each output is a weighted sum of a few inputs.

Resizing, and the gradients of resizing and pooling, apply one such map to each spatial axis. A
map's tables are constants where its sizes are, and are otherwise computed in each call.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.hlo import Size, Value, s32
from ingot.hlo.sizes import is_static
from ingot.lib.indexing import scatter_rows

_MOST_UNROLLED = 8


def tabulated(table: Value) -> Value:
    """An array that depends only on sizes, as a constant if those are."""
    if isinstance(table, hlo.ops.Constant):
        return table
    varies = any(op.symbols for op in hlo.post_order([table]))
    return table if varies else hlo.constant(hlo.evaluate(table))


@dataclass(frozen=True)
class Taps:
    """Output i is the sum over j of `weights[i, j] * input[indices[i, j]]`, where `is_read[i, j]`.

    Indices are clamped. None stands for weights of 1, and for reading every tap.
    """

    indices: Value
    weights: Value | None = None
    is_read: Value | None = None

    @staticmethod
    def of(indices: Value, weights: Value | None = None, is_read: Value | None = None) -> Taps:
        weights, is_read = (None if x is None else tabulated(x) for x in (weights, is_read))
        known = None if is_read is None else hlo.literal_of(is_read)
        is_whole = known is not None and known.all()
        return Taps(tabulated(indices.astype(s32)), weights, None if is_whole else is_read)

    def column(self, number: int) -> Taps:
        def pick(table: Value | None) -> Value | None:
            return None if table is None else table[:, number]

        return Taps.of(self.indices[:, number], pick(self.weights), pick(self.is_read))

    def as_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The three tables of a map whose sizes are constant."""
        shape = self.indices.shape
        weights = np.ones(shape) if self.weights is None else hlo.evaluate(self.weights)
        is_read = np.ones(shape, bool) if self.is_read is None else hlo.evaluate(self.is_read)
        return hlo.evaluate(self.indices), weights, is_read


def along(table: Value, x: Value, axis: int) -> Value:
    """Broadcast a table over `x`, with its first dimension on `axis`."""
    return hlo.broadcast(table, x.shape, range(axis, axis + table.rank))


def read(x: Value, axis: int, taps: Taps, fill: hlo.Operand = 0) -> Value:
    """The weighted inputs, with the tables' axes in place of `axis`. Unread taps give `fill`."""
    if hlo.is_empty(x):
        shape = (*x.shape[:axis], *taps.indices.shape, *x.shape[axis + 1 :])
        return hlo.full(shape, fill, x.dtype)
    taken = _weighted(hlo.take(x, taps.indices, axis), axis, taps)
    if taps.is_read is None:
        return taken
    return hlo.select(along(taps.is_read, taken, axis), taken, fill)


def _weighted(x: Value, axis: int, taps: Taps) -> Value:
    if taps.weights is None:
        return x
    return x * along(tabulated(taps.weights.astype(x.dtype)), x, axis)


def resample(x: Value, axis: int, taps: Taps) -> Value:
    width = taps.indices.shape[1]
    if not is_static(width) or width > _MOST_UNROLLED:
        return hlo.reduce_sum(read(x, axis, taps), axis + 1)
    return functools.reduce(hlo.add, (read(x, axis, taps.column(at)) for at in range(width)))


def resample_gradient(gradient: Value, axis: int, taps: Taps, inputs: Size) -> Value:
    """Carry a gradient from a map's outputs back to its inputs."""
    if is_static(inputs) and hlo.literal_of(taps.indices) is not None:
        return resample(gradient, axis, _transposed(taps, inputs))
    rows = hlo.move_axis(gradient, axis, 0)
    shares = hlo.broadcast_to(rows[:, None], (*taps.indices.shape, *rows.shape[1:]))
    targets = hlo.clamp(0, taps.indices, inputs - 1)
    targets = targets if taps.is_read is None else hlo.select(taps.is_read, targets, -1)
    zeros = hlo.full((inputs, *rows.shape[1:]), 0, rows.dtype)
    return hlo.move_axis(scatter_rows(zeros, targets, _weighted(shares, 0, taps), hlo.add), 0, axis)


def _transposed(taps: Taps, inputs: int) -> Taps:
    """With tables in hand, each input can gather its shares, which beats scattering them."""
    old_indices, old_weights, was_read = taps.as_arrays()
    rows, columns = np.nonzero(was_read)
    sources = old_indices[rows, columns].clip(0, inputs - 1)
    order = np.argsort(sources, kind="stable")
    rows, columns, sources = rows[order], columns[order], sources[order]
    slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
    indices = np.full((inputs, slots.max(initial=0) + 1), -1)
    weights = np.zeros(indices.shape, old_weights.dtype)
    indices[sources, slots], weights[sources, slots] = rows, old_weights[rows, columns]
    scales = None if taps.weights is None else hlo.constant(weights)
    return Taps.of(hlo.constant(indices), scales, hlo.constant(indices >= 0))

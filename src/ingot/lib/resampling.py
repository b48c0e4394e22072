"""Sparse linear maps along one axis: each output is a weighted sum of a few inputs.

Resizing, and the gradients of resizing and pooling, apply one such map to each spatial axis.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.hlo import Value, s32

HOLE = -1
"""The index of a tap that reads nothing."""

_MOST_UNROLLED = 8


@dataclass(frozen=True)
class Taps:
    """Output i is the sum over j of `weights[i, j] * input[indices[i, j]]`."""

    indices: np.ndarray
    weights: np.ndarray

    def transposed(self, inputs: int) -> Taps:
        """The map that carries a gradient from the outputs back to the inputs."""
        rows, columns = np.nonzero(self.indices != HOLE)
        order = np.argsort(self.indices[rows, columns], kind="stable")
        rows, columns = rows[order], columns[order]
        sources = self.indices[rows, columns]
        slots = np.arange(len(sources)) - np.searchsorted(sources, sources)
        indices = np.full((inputs, slots.max(initial=0) + 1), HOLE)
        weights = np.zeros(indices.shape, self.weights.dtype)
        indices[sources, slots], weights[sources, slots] = rows, self.weights[rows, columns]
        return Taps(indices, weights)


def along(table: Value, x: Value, axis: int) -> Value:
    """Broadcast a table over `x`, with its first dimension on `axis`."""
    return hlo.broadcast(table, x.shape, range(axis, axis + table.rank))


def read(x: Value, axis: int, indices: np.ndarray, fill: hlo.Operand = 0) -> Value:
    """Index one axis by a table. Holes read as `fill`."""
    taken = hlo.take(x, hlo.constant(np.maximum(indices, 0), s32), axis)
    if (indices == HOLE).any():
        return hlo.select(along(hlo.constant(indices != HOLE), taken, axis), taken, fill)
    return taken


def resample(x: Value, axis: int, taps: Taps) -> Value:
    def weighted(indices: np.ndarray, weights: np.ndarray) -> Value:
        taken = read(x, axis, indices)
        if (weights[indices != HOLE] == 1).all():
            return taken
        return taken * along(hlo.constant(weights, x.dtype), taken, axis)

    if not x.shape[axis]:
        return hlo.pad_axis(x, 0, axis, 0, len(taps.indices))
    if taps.indices.shape[1] > _MOST_UNROLLED:
        return hlo.reduce_sum(weighted(taps.indices, taps.weights), axis + 1)
    return functools.reduce(hlo.add, map(weighted, taps.indices.T, taps.weights.T))

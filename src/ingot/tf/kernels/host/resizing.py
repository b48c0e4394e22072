"""Resizing a picture that was decoded on the host, so that no code is compiled for its size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.lib.resampling import Taps
from ingot.lib.resize import Grid
from ingot.tf.context import Context
from ingot.tf.host import deferred
from ingot.tf.host.declaring import Gives, defer
from ingot.tf.kernels.resize import Alignment, target_size
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue


# Pictures come in a few usual sizes, and making a table costs about as much as applying it.
@functools.lru_cache(256)
def _tables(method: Callable[[Grid], Taps], grid: Grid) -> tuple[np.ndarray, ...]:
    return method(grid).as_arrays()


def _nearest(images: np.ndarray, *grids: Grid) -> np.ndarray:
    rows, columns = (_tables(Grid.nearest, grid)[0][:, 0] for grid in grids)
    return images.take(rows, 1).take(columns, 2)


def _bilinear(images: np.ndarray, rows: Grid, columns: Grid) -> np.ndarray:
    """Only the pixels that are read become floats. Channels are folded into the columns."""
    count, height, _, depth = images.shape
    (lines, down, _), (sides, across, _) = (_tables(Grid.linear, x) for x in (rows, columns))
    left, right = ((indices[:, None] * depth + np.arange(depth)).ravel() for indices in sides.T)
    fractions = across[:, 1].repeat(depth)

    def line(indices: np.ndarray) -> np.ndarray:
        picked = images.reshape(count, height, images.shape[2] * depth).take(indices, 1)
        low, high = (picked.take(side, 2).astype(np.float32, copy=False) for side in (left, right))
        return low + (high - low) * fractions

    top, bottom = map(line, lines.T)
    result = top + (bottom - top) * down[:, 1:]
    return result.reshape(count, rows.outputs, columns.outputs, depth)


def _by_taps(method: Callable[[Grid], Taps]) -> Callable[..., np.ndarray]:
    def resize(images: np.ndarray, *grids: Grid) -> np.ndarray:
        for axis, grid in enumerate(grids, 1):
            shape = (-1, *[1] * (3 - axis))
            total: Any = np.float32(0)
            for indices, weights, is_read in zip(*(table.T for table in _tables(method, grid))):
                taken = images.take(indices, axis).astype(np.float32, copy=False)
                taken.swapaxes(0, axis)[~is_read] = 0
                total = total + taken * weights.astype(np.float32).reshape(shape)
            images = total
        return images

    return resize


_METHODS: dict[str, Callable[..., np.ndarray]] = {
    "ResizeNearestNeighbor": _nearest,
    "ResizeBilinear": _bilinear,
    "ResizeBicubic": _by_taps(Grid.cubic),
    "ResizeArea": _by_taps(Grid.area),
}


@kernel(*_METHODS, on=deferred.Deferred)
def resize(context: Context, images: Unread, size: Unread, *, alignment: Alignment) -> EdgeValue:
    method = _METHODS[context.op]

    def apply(images: np.ndarray, size: np.ndarray) -> np.ndarray:
        if images.ndim != 4 or 0 in images.shape[1:3]:
            raise Error(f"it needs [batch, rows, columns, channels], not {list(images.shape)}")
        pairs = zip(images.shape[1:3], target_size(size))
        return method(images, *(alignment.grid(*x) for x in pairs))

    if not deferred.varies(images):
        return NotImplemented
    gives = Gives.RAGGED if deferred.varies(size) else Gives.DENSE
    return defer(context.translator, apply, [images, size], Gives.NUMBERS | gives)

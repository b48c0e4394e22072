"""Resizing a picture that was decoded on the host, so that no code is compiled for its size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.lib.resampling import HOLE, Taps
from ingot.lib.resize import Grid
from ingot.tf.host import deferred
from ingot.tf.host.declaring import Gives, defer
from ingot.tf.kernels.resize import target_size
from ingot.tf.registry import Context, kernel


def _nearest(images: np.ndarray, rows: Grid, columns: Grid) -> np.ndarray:
    return images.take(rows.nearest().indices[:, 0], 1).take(columns.nearest().indices[:, 0], 2)


def _bilinear(images: np.ndarray, rows: Grid, columns: Grid) -> np.ndarray:
    """Only the pixels that are read become floats. Channels are folded into the columns."""
    count, height, _, depth = images.shape
    down, across = rows.linear(), columns.linear()
    left, right = (
        (indices[:, None] * depth + np.arange(depth)).ravel() for indices in across.indices.T
    )
    fractions = across.weights[:, 1].repeat(depth)

    def line(indices: np.ndarray) -> np.ndarray:
        picked = images.reshape(count, height, images.shape[2] * depth).take(indices, 1)
        low, high = (picked.take(side, 2).astype(np.float32, copy=False) for side in (left, right))
        return low + (high - low) * fractions

    top, bottom = map(line, down.indices.T)
    result = top + (bottom - top) * down.weights[:, 1:]
    return result.reshape(count, rows.outputs, columns.outputs, depth)


def _by_taps(method: Callable[[Grid], Taps]) -> Callable[..., np.ndarray]:
    def resize(images: np.ndarray, *grids: Grid) -> np.ndarray:
        for axis, taps in enumerate(map(method, grids), 1):
            shape = (-1, *[1] * (3 - axis))
            total: Any = np.float32(0)
            for indices, weights in zip(taps.indices.T, taps.weights.astype(np.float32).T):
                taken = images.take(indices, axis).astype(np.float32, copy=False)
                taken.swapaxes(0, axis)[indices == HOLE] = 0
                total = total + taken * weights.reshape(shape)
            images = total
        return images

    return resize


_METHODS = {
    "ResizeNearestNeighbor": _nearest,
    "ResizeBilinear": _bilinear,
    "ResizeBicubic": _by_taps(Grid.cubic),
    "ResizeArea": _by_taps(Grid.area),
}


@kernel(*_METHODS, on=deferred.Deferred)
def resize(
    context: Context,
    images: object,
    size: object,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Any:
    method = _METHODS[context.op]

    def apply(images: np.ndarray, size: np.ndarray) -> np.ndarray:
        if images.ndim != 4 or 0 in images.shape[1:3]:
            raise Error(f"it needs [batch, rows, columns, channels], not {list(images.shape)}")
        pairs = zip(images.shape[1:3], target_size(size))
        return method(images, *(Grid(*x, align_corners, half_pixel_centers) for x in pairs))

    if not deferred.varies(images):
        return NotImplemented
    gives = Gives.RAGGED if deferred.varies(size) else Gives.DENSE
    return defer(context, apply, [images, size], Gives.NUMBERS | gives)

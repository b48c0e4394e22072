"""Ops that move blocks of an image between its spatial dimensions and its batch or depth."""

from __future__ import annotations

import math
import operator

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Shape, Value
from ingot.tf.kernels.operands import as_integers, as_margins, require_least_rank, require_rank
from ingot.tf.registry import Const, Sizes, kernel

_CHANNEL_VECTOR = 4
"""The size of the last dimension in the format NCHW_VECT_C."""


@kernel("SpaceToBatchND")
def space_to_batch_nd(x: Value, block_shape: Const, paddings: Sizes) -> Value:
    block = _block(x, block_shape)
    count, rest = len(block), x.shape[len(block) + 1 :]
    x = hlo.pad(x, 0, [(0, 0), *as_margins(paddings, count, "paddings"), *[(0, 0)] * len(rest)])
    grid = _grid(x.shape[1 : count + 1], block)
    split = x.reshape([x.shape[0], *(n for pair in zip(grid, block) for n in pair), *rest])
    moved = hlo.transpose(split, _blocks_first(count, split.rank))
    return moved.reshape([x.shape[0] * math.prod(block), *grid, *rest])


@kernel("BatchToSpaceND")
def batch_to_space_nd(x: Value, block_shape: Const, crops: Sizes) -> Value:
    block = tuple(_block(x, block_shape))
    count, rest = len(block), x.shape[len(block) + 1 :]
    batch, leftover = divmod(x.shape[0], math.prod(block))
    if leftover:
        raise Error(f"the batch of {x.type} does not divide into blocks of {list(block)}")
    if (whole := _as_dilated_convolution(x, block)) is None:
        split = x.reshape([*block, batch, *x.shape[1:]])
        whole = hlo.transpose(split, np.argsort(_blocks_first(count, split.rank)).tolist())
    x = whole.reshape([batch, *(n * size for n, size in zip(x.shape[1:], block)), *rest])
    for axis, (before, after) in enumerate(as_margins(crops, count, "crops"), start=1):
        if before + after > x.shape[axis]:
            raise Error(f"cannot crop {before} and {after} from a dimension of {x.shape[axis]}")
        x = hlo.slice_axis(x, axis, before, x.shape[axis] - after)
    return x


def _as_dilated_convolution(x: Value, block: hlo.Shape) -> Value | None:
    """TensorFlow writes a dilated convolution as a plain one between the two ops. Undo that."""
    convolution, count = _before_reshapes(x), len(block)
    if not isinstance(convolution, hlo.ops.Convolution) or convolution.batch_group_count > 1:
        return None
    moved, window = _before_reshapes(convolution.lhs), convolution.window
    if (
        not isinstance(moved, hlo.ops.Transpose)
        or moved.rank != 2 * count + 2
        or x.rank != count + 2
    ):
        return None
    units = (1,) * (convolution.rank - x.rank)  # A 1-D convolution arrives as a 2-D one.
    batch, *grid, channels = moved.shape[count:]
    is_the_pair = (
        (list(moved.dimensions), moved.shape[:count])
        == (list(_blocks_first(count, moved.rank)), block)
        and convolution.lhs.shape == (x.shape[0], *units, *grid, channels)
        and convolution.shape == (x.shape[0], *units, *x.shape[1:])
        and convolution.dim_labels == hlo.ops.channels_last_labels(len(window.size))
        and window == hlo.Window.of(window.size)
    )
    if not is_the_pair:
        return None
    image = moved.operand.reshape([batch, *units, *map(operator.mul, grid, block), channels])
    return convolution.replace(
        lhs=image, window=hlo.Window.of(window.size, rhs_dilate=units + block)
    )


def _before_reshapes(x: Value) -> Value:
    while isinstance(x, hlo.ops.Reshape):
        x = x.operand
    return x


@kernel("SpaceToBatch")
def space_to_batch(x: Value, paddings: Sizes, *, block_size: int) -> Value:
    require_rank(x, 4, "input")
    return space_to_batch_nd(x, np.full(2, block_size), paddings)


@kernel("BatchToSpace")
def batch_to_space(x: Value, crops: Sizes, *, block_size: int) -> Value:
    require_rank(x, 4, "input")
    return batch_to_space_nd(x, np.full(2, block_size), crops)


@kernel("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    x = _channels_last(x, block_size, data_format)
    batch, *image, depth = x.shape
    rows, columns = _grid(tuple(image), (block_size, block_size))
    split = x.reshape([batch, rows, block_size, columns, block_size, depth])
    return _merged(split, [batch, rows, columns, depth * block_size**2], data_format)


@kernel("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str = "NHWC") -> Value:
    x = _channels_last(x, block_size, data_format)
    batch, rows, columns, channels = x.shape
    depth, leftover = divmod(channels, block_size**2)
    if leftover:
        raise Error(f"a depth of {channels} does not divide into blocks of {block_size**2}")
    split = x.reshape([batch, rows, columns, block_size, block_size, depth])
    return _merged(split, [batch, rows * block_size, columns * block_size, depth], data_format)


def _block(x: Value, block_shape: np.ndarray) -> Shape:
    block = as_integers(block_shape, "block_shape")
    require_least_rank(x, len(block) + 1, "input")
    if min(block, default=1) < 1:
        raise Error(f"block sizes must be positive, but are {list(block)}")
    return block


def _grid(sizes: Shape, block: Shape) -> Shape:
    """How many blocks lie along each dimension."""
    if any(size % step for size, step in zip(sizes, block)):
        raise Error(f"the sizes {list(sizes)} do not divide into blocks of {list(block)}")
    return tuple(size // step for size, step in zip(sizes, block))


def _blocks_first(count: int, rank: int) -> Shape:
    """The order that takes (batch, grid, block, grid, block, ...) to (block, block, batch, ...)."""
    within_block = range(2, 2 * count + 1, 2)
    return (*within_block, *hlo.other_axes(rank, within_block))


def _channels_last(x: Value, block_size: int, data_format: str) -> Value:
    if data_format not in ("NHWC", "NCHW", "NCHW_VECT_C"):
        raise Error(f"data_format must be NHWC, NCHW or NCHW_VECT_C, but is {data_format!r}")
    if block_size < 2:
        raise Error(f"block_size must be at least 2, but is {block_size}")
    require_rank(x, 5 if data_format == "NCHW_VECT_C" else 4, "input")
    x = x if data_format == "NHWC" else hlo.move_axis(x, 1, 3)
    return x.reshape([*x.shape[:3], math.prod(x.shape[3:])])


def _merged(split: Value, shape: list[int], data_format: str) -> Value:
    """Swap the rows within a block with the columns of blocks, and restore the format."""
    if data_format == "NCHW_VECT_C":
        if shape[3] % _CHANNEL_VECTOR:
            raise Error(f"a depth of {shape[3]} does not divide into vectors of {_CHANNEL_VECTOR}")
        shape = [*shape[:3], shape[3] // _CHANNEL_VECTOR, _CHANNEL_VECTOR]
    x = hlo.transpose(split, [0, 1, 3, 2, 4, 5]).reshape(shape)
    return x if data_format == "NHWC" else hlo.move_axis(x, 3, 1)

"""Ops that report a shape, or give the same elements another one."""

from __future__ import annotations

import math

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, s32
from ingot.hlo.sizes import exact_quotient, is_static, same
from ingot.tf.kernels.operands import as_integer, as_integers, as_sizes, require_rank, size_array
from ingot.tf.registry import Const, Sizes, kernel


@kernel("Shape")
def shape_of(x: Value, *, out_type: DType = s32) -> Value:
    return hlo.constant(size_array(x.shape), out_type)


@kernel("ShapeN")
def shapes_of(values: list[Value], *, out_type: DType = s32) -> list[Value]:
    return [shape_of(x, out_type=out_type) for x in values]


@kernel("Size")
def size_of(x: Value, *, out_type: DType = s32) -> Value:
    return hlo.constant(x.size, out_type)


@kernel("Rank")
def rank_of(x: Value) -> Value:
    return hlo.constant(x.rank, s32)


@kernel("EnsureShape")
def ensure_shape(x: Value, *, shape: tuple[int | None, ...] | None) -> Value:
    if shape is not None and (
        len(shape) != x.rank or any(size not in (None, n) for size, n in zip(shape, x.shape))
    ):
        raise Error(f"the shape {list(x.shape)} does not match the expected {list(shape)}")
    return x


@kernel("Reshape")
def reshape(x: Value, shape: Sizes) -> Value:
    return x.reshape(resolve_shape(x.shape, as_integers(shape, "shape")))


def resolve_shape(old: Shape, new: Shape) -> Shape:
    """The shape `new`, with any size of -1 inferred, for the elements of the shape `old`."""
    unknown = [axis for axis, size in enumerate(new) if size == -1]
    if len(unknown) > 1:
        raise Error(f"only one size may be -1, but sizes {unknown[0]} and {unknown[1]} both are")
    for axis, size in enumerate(new):
        if size < -1:
            raise Error(f"size {axis} must not be negative, but is {size}")
    count = math.prod(old)
    if unknown:
        # Zeros on both sides would leave the size open, so TensorFlow leaves them out.
        given = math.prod(size for axis, size in enumerate(new) if axis != unknown[0])
        if not is_static(count) and (exact := exact_quotient(count, given)) is not None:
            # Were `given` zero, TensorFlow would leave zeros out, and come to the same size.
            return hlo.with_item(new, unknown[0], exact)
        ignores_zeros = 0 in new and 0 in old
        available = math.prod(size for size in old if size) if ignores_zeros else count
        rest = math.prod(size for size in new if size > 0)
        if available % rest and not ignores_zeros:
            raise Error(
                f"the input has {count} elements, but the shape {list(new)} needs a multiple"
                f" of {rest}"
            )
        new = tuple(available // rest if size == -1 else size for size in new)
    if math.prod(new) != count:
        raise Error(
            f"the input has {count} elements, but the shape {list(new)} has {math.prod(new)}"
        )
    return new


@kernel("ExpandDims")
def expand_dims(x: Value, axis: Const) -> Value:
    return hlo.expand_dims(x, as_integer(axis, "dim"))


@kernel("Squeeze")
def squeeze(x: Value, *, squeeze_dims: tuple[int, ...] = ()) -> Value:
    axes = hlo.wrap_axes(squeeze_dims, x.rank)
    for axis in axes:
        if x.shape[axis] != 1:
            raise Error(f"cannot squeeze dimension {axis} of {x.type}, whose size is not 1")
    return hlo.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@kernel("BroadcastTo")
def broadcast_to(x: Value, shape: Sizes) -> Value:
    return hlo.broadcast_to(x, as_sizes(shape, "shape"))


@kernel("BroadcastArgs")
def broadcast_args(first: Sizes, second: Sizes, *, T: DType = s32) -> Value:
    return hlo.constant(size_array(_broadcast(first, second)), T)


@kernel("BroadcastGradientArgs", outputs=("r0", "r1"))
def broadcast_gradient_args(first: Sizes, second: Sizes, *, T: DType = s32) -> list[np.ndarray]:
    """The axes over which each operand's gradient is summed. Equal shapes have none.

    A size that varies and is not stretched is left out even where it is 1, which changes no sum.
    """
    common, shapes = _broadcast(first, second), (first.tolist(), second.tolist())
    if hlo.same_shape(*shapes):
        return [np.empty(0, T.numpy)] * 2
    aligned = ([1] * (len(common) - len(shape)) + shape for shape in shapes)
    return [
        np.flatnonzero([same(n, 1) or n != to for n, to in zip(shape, common)]).astype(T.numpy)
        for shape in aligned
    ]


def _broadcast(first: np.ndarray, second: np.ndarray) -> Shape:
    require_rank(first, 1, "s0")
    require_rank(second, 1, "s1")
    if (common := hlo.broadcast_shapes(first.tolist(), second.tolist())) is None:
        raise Error(f"the shapes {first.tolist()} and {second.tolist()} do not broadcast together")
    return common

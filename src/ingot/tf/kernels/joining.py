"""Ops that join arrays, repeat them, or cut them into parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, s32
from ingot.hlo.sizes import same
from ingot.tf.kernels.operands import (
    as_integer,
    as_integers,
    as_sizes,
    require_few_parts,
    require_shape,
)
from ingot.tf.registry import Const, Sizes, kernel


@kernel("ConcatV2")
def concat(values: list[Value], axis: Const) -> Value:
    along = _concat_axis([x.shape for x in values], axis)
    return hlo.concatenate([x for x in values if not same(x.shape[along], 0)] or values[:1], along)


@kernel("Concat")
def concat_axis_first(axis: Const, values: list[Value]) -> Value:
    return concat(values, axis)


@kernel("ConcatOffset")
def concat_offset(axis: Const, shapes: list[Sizes], *, shape_type: DType = s32) -> list[Value]:
    along = _concat_axis([as_integers(shape, "shape") for shape in shapes], axis)
    offsets = np.zeros(np.shape(shapes), object)
    offsets[1:, along] = [*itertools.accumulate(shape.tolist()[along] for shape in shapes[:-1])]
    return [hlo.constant(offset, shape_type) for offset in offsets]


def _concat_axis(shapes: Sequence[Shape], axis: np.ndarray) -> int:
    first = shapes[0]
    if not first:
        raise Error("scalars cannot be concatenated; stack them instead")
    along = hlo.wrap_axis(as_integer(axis, "axis"), len(first))
    others = hlo.other_axes(len(first), [along])
    for number, shape in enumerate(shapes):
        if len(shape) != len(first) or hlo.pick(shape, others) != hlo.pick(first, others):
            raise Error(
                f"inputs may differ only in dimension {along}, but input 0 has the shape"
                f" {list(first)} and input {number} has {list(shape)}"
            )
    return along


@kernel("Pack")
def pack(values: list[Value], *, axis: int = 0) -> Value:
    for number, x in enumerate(values):
        require_shape(x, values[0].shape, f"input {number}")
    return hlo.stack(values, axis)


@kernel("Unpack")
def unpack(x: Value, *, num: int, axis: int = 0) -> list[Value]:
    axis = hlo.wrap_axis(axis, x.rank)
    if x.shape[axis] != num:
        raise Error(f"dimension {axis} of {x.type} does not have {num} parts")
    require_few_parts(num)
    return [hlo.squeeze(part, axis) for part in _cut(x, axis, [1] * num)]


@kernel("Split")
def split(axis: Const, x: Value, *, num_split: int) -> list[Value]:
    along = hlo.wrap_axis(as_integer(axis, "split_dim"), x.rank)
    if num_split < 1 or x.shape[along] % num_split:
        raise Error(f"dimension {along} of {x.type} does not divide into {num_split} equal parts")
    require_few_parts(num_split)
    return _cut(x, along, [x.shape[along] // num_split] * num_split)


@kernel("SplitV")
def split_by_sizes(x: Value, size_splits: Sizes, axis: Const, *, num_split: int) -> list[Value]:
    along = hlo.wrap_axis(as_integer(axis, "split_dim"), x.rank)
    require_shape(size_splits, (num_split,), "size_splits")
    given = size_splits.tolist()
    if given.count(-1) > 1:
        raise Error(f"only one of size_splits may be -1, but they are {given}")
    rest = x.shape[along] - sum(size for size in given if size != -1)
    sizes = [rest if size == -1 else size for size in given]
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[along]:
        raise Error(f"size_splits {given} do not add up to dimension {along} of {x.type}")
    return _cut(x, along, sizes)


def _cut(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    edges = itertools.accumulate(sizes, initial=0)
    return [hlo.slice_axis(x, axis, start, limit) for start, limit in itertools.pairwise(edges)]


@kernel("Tile")
def tile(x: Value, multiples: Sizes) -> Value:
    require_shape(multiples, (x.rank,), "multiples")
    pairs = list(zip(as_sizes(multiples, "multiples"), x.shape))
    shape = [count * size for count, size in pairs]
    if all(same(count, 1) or same(size, 1) for count, size in pairs):
        return hlo.broadcast_to(x, shape)
    interleaved = list(itertools.chain.from_iterable(pairs))
    return hlo.broadcast(x, interleaved, range(1, 2 * x.rank, 2)).reshape(shape)

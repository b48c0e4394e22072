"""Ops that move elements about in a pattern that depends only on sizes."""

from __future__ import annotations

import math

import numpy as np

from ingot.errors import Error
from ingot.hlo.ops.basic import require_sizes
from ingot.hlo.sizes import greatest
from ingot.hlo.types import ArrayType, Shape, Type
from ingot.hlo.value import Value, other_axes, pick, require, require_axes, with_item


class Broadcast(Value):
    """Dimension i of the operand becomes `dimensions[i]` of the result. These increase."""

    name = "broadcast"
    operand: Value
    sizes: Shape
    dimensions: Shape = ()

    def infer(self) -> Type:
        require_sizes(self.sizes)
        require_axes(self.dimensions, len(self.sizes))
        is_sorted = list(self.dimensions) == sorted(self.dimensions)
        if not is_sorted or pick(self.sizes, self.dimensions) != self.operand.shape:
            raise Error(f"it is not dimensions {list(self.dimensions)} of {list(self.sizes)}")
        return ArrayType(self.operand.dtype, self.sizes)

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        added = other_axes(self.rank, self.dimensions)
        return np.broadcast_to(np.expand_dims(operand, added), self.sizes)


class Reshape(Value):
    name = "reshape"
    operand: Value
    sizes: Shape

    def infer(self) -> Type:
        require_sizes(self.sizes)
        if math.prod(self.sizes) != self.operand.size:
            raise Error(f"{self.operand.size} elements cannot have the shape {list(self.sizes)}")
        return ArrayType(self.operand.dtype, self.sizes)

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand.reshape(self.sizes)


class Transpose(Value):
    name = "transpose"
    operand: Value
    dimensions: Shape

    def infer(self) -> Type:
        if sorted(self.dimensions) != list(range(self.operand.rank)):
            raise Error(f"{list(self.dimensions)} is not a permutation of the dimensions")
        return ArrayType(self.operand.dtype, pick(self.operand.shape, self.dimensions))

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand.transpose(self.dimensions)


class Reverse(Value):
    name = "reverse"
    operand: Value
    dimensions: Shape

    def infer(self) -> Type:
        require_axes(self.dimensions, self.operand.rank)
        return self.operand.type

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return np.flip(operand, self.dimensions)


class Slice(Value):
    name = "slice"
    operand: Value
    starts: Shape
    limits: Shape
    strides: Shape

    def infer(self) -> Type:
        lengths = {len(self.starts), len(self.limits), len(self.strides)}
        require(lengths == {self.operand.rank}, "each dimension needs a start, limit and stride")
        shape = []
        for size, *bounds in zip(self.operand.shape, self.starts, self.limits, self.strides):
            start, limit, stride = bounds
            if not (0 <= start <= limit <= size and stride > 0):
                raise Error(f"[{start}:{limit}:{stride}] does not fit a dimension of {size}")
            shape.append(-((start - limit) // stride))
        return ArrayType(self.operand.dtype, tuple(shape))

    def evaluate(self, operand: np.ndarray) -> np.ndarray:
        return operand[tuple(map(slice, self.starts, self.limits, self.strides))]


class Concatenate(Value):
    name = "concatenate"
    parts: tuple[Value, ...]
    dimension: int

    def infer(self) -> Type:
        require(self.parts, "it needs an operand")
        first, axis = self.parts[0], self.dimension
        require_axes([axis], first.rank)
        kinds = [(x.dtype, x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in self.parts]
        are_alike = all(kind == kinds[0] for kind in kinds)
        require(are_alike, f"the operands may differ only in dimension {axis}")
        total = sum(part.shape[axis] for part in self.parts)
        return ArrayType(first.dtype, with_item(first.shape, axis, total))

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.dimension)


Padding = tuple[tuple[int, int, int], ...]
"""For each dimension, how many elements go before, after and between. The edges may be negative."""


def padded_size(size: int, low: int, high: int, interior: int) -> int:
    return low + size + (interior and greatest(size - 1, 0) * interior) + high


def pad_array(array: np.ndarray, fill: object, padding: Padding) -> np.ndarray:
    if not any(map(any, padding)):
        return array
    shape = [padded_size(size, *amounts) for size, amounts in zip(array.shape, padding)]
    result = np.full_like(array, fill, shape=[max(size, 0) for size in shape])
    sources, targets = [], []
    for size, total, (low, _, interior) in zip(array.shape, shape, padding):
        step = interior + 1
        first = max(0, -(low // step))
        count = max(0, min(size, -((low - total) // step)) - first)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    result[tuple(targets)] = array[tuple(sources)]
    return result


class Pad(Value):
    name = "pad"
    operand: Value
    fill: Value
    padding: Padding

    def infer(self) -> Type:
        dtype = self.operand.dtype
        require(self.fill.type == ArrayType(dtype), "the fill must be a scalar of the same type")
        require(len(self.padding) == self.operand.rank, "each dimension needs its padding")
        require(all(between >= 0 for *_, between in self.padding), "interior padding is negative")
        shape = tuple(
            padded_size(n, *amounts) for n, amounts in zip(self.operand.shape, self.padding)
        )
        require_sizes(shape)
        return ArrayType(dtype, shape)

    def evaluate(self, operand: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return pad_array(operand, fill, self.padding)

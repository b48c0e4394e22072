"""Sums of products. Operands are converted to the result's type; halves are summed in float32."""

from __future__ import annotations

import math
import re

import numpy as np

from ingot.hlo.ops.elementwise import widened
from ingot.hlo.ops.window import Window
from ingot.hlo.types import ArrayType, DType, Shape, Type
from ingot.hlo.value import Value, other_axes, pick, require, require_axes


class Dot(Value):
    """The result has the batch dimensions, then the rest of `lhs`, then the rest of `rhs`."""

    name = "dot"
    lhs: Value
    rhs: Value
    lhs_contracting_dims: Shape
    rhs_contracting_dims: Shape
    lhs_batch_dims: Shape
    rhs_batch_dims: Shape
    result_dtype: DType
    is_precise: bool = False
    """Whether its operands keep their type when a program is given a narrow precision."""

    @property
    def lhs_free_dims(self) -> Shape:
        return other_axes(self.lhs.rank, self.lhs_batch_dims, self.lhs_contracting_dims)

    @property
    def rhs_free_dims(self) -> Shape:
        return other_axes(self.rhs.rank, self.rhs_batch_dims, self.rhs_contracting_dims)

    def infer(self) -> Type:
        lhs, rhs = self.lhs.shape, self.rhs.shape
        require_axes(self.lhs_batch_dims + self.lhs_contracting_dims, len(lhs))
        require_axes(self.rhs_batch_dims + self.rhs_contracting_dims, len(rhs))
        batch, summed = pick(lhs, self.lhs_batch_dims), pick(lhs, self.lhs_contracting_dims)
        require(batch == pick(rhs, self.rhs_batch_dims), "the batch dimensions differ")
        require(summed == pick(rhs, self.rhs_contracting_dims), "the contracted dimensions differ")
        shape = batch + pick(lhs, self.lhs_free_dims) + pick(rhs, self.rhs_free_dims)
        return ArrayType(self.result_dtype, shape)

    def evaluate(self, lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        def matrices(x: np.ndarray, *groups: Shape) -> np.ndarray:
            sizes = [math.prod(pick(x.shape, group)) for group in groups]
            return (
                widened(x.astype(self.dtype.numpy, copy=False))
                .transpose(sum(groups, ()))
                .reshape(sizes)
            )

        left = matrices(lhs, self.lhs_batch_dims, self.lhs_free_dims, self.lhs_contracting_dims)
        right = matrices(rhs, self.rhs_batch_dims, self.rhs_contracting_dims, self.rhs_free_dims)
        return (left @ right).reshape(self.shape)


def channels_last_labels(spatial_rank: int) -> str:
    spatial = "".join(map(str, range(spatial_rank)))
    return f"b{spatial}f_{spatial}io->b{spatial}f"


class Convolution(Value):
    """A correlation: the kernel is not flipped. `dim_labels` is as in `b01f_01io->b01f`."""

    name = "convolution"
    lhs: Value
    rhs: Value
    window: Window
    dim_labels: str
    feature_group_count: int
    batch_group_count: int
    result_dtype: DType
    is_precise: bool = False

    @property
    def orders(self) -> list[Shape]:
        """The transposes that put the input, the kernel and the result in channels-last order."""
        given, wanted = (
            re.split("_|->", labels)
            for labels in (self.dim_labels, channels_last_labels(len(self.window.size)))
        )
        require([*map(sorted, given)] == [*map(sorted, wanted)], f"bad labels {self.dim_labels!r}")
        return [tuple(map(have.index, want)) for have, want in zip(given, wanted)]

    def infer(self) -> Type:
        lhs_order, rhs_order, result_order = self.orders
        rank = len(lhs_order)
        require(self.lhs.rank == self.rhs.rank == rank, f"the operands must have rank {rank}")
        batch, *spatial, features = pick(self.lhs.shape, lhs_order)
        *taps, inputs, outputs = pick(self.rhs.shape, rhs_order)
        groups, batch_groups = self.feature_group_count, self.batch_group_count
        require(min(groups, batch_groups) == 1, "group counts are positive, and one must be 1")
        require(tuple(taps) == self.window.size, "the window must be the size of the kernel")
        require(features == inputs * groups, f"the input must have {inputs * groups} features")
        divides = outputs % (groups * batch_groups) == 0 and batch % batch_groups == 0
        require(divides, "the group count must divide what it groups")
        sizes = (batch // batch_groups, *self.window.positions(tuple(spatial)), outputs)
        return ArrayType(self.result_dtype, tuple(n for _, n in sorted(zip(result_order, sizes))))

    def evaluate(self, lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        lhs_order, rhs_order, result_order = self.orders
        image = widened(lhs.astype(self.dtype.numpy)).transpose(lhs_order)
        kernel = widened(rhs.astype(self.dtype.numpy)).transpose(rhs_order)
        groups = self.feature_group_count * self.batch_group_count
        images = np.split(image, groups, 0 if self.batch_group_count > 1 else -1)
        parts = [
            sum(seen @ weights[tap] for tap, seen in self.window.taps(np.moveaxis(part, 0, -2), 0))
            for part, weights in zip(images, np.split(kernel, groups, -1))
        ]
        return np.moveaxis(np.concatenate(parts, -1), -2, 0).transpose(np.argsort(result_order))

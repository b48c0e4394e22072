"""An array as a list of scalars, and what each op makes of such lists."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ingot import hlo
from ingot.cpu.target import Target
from ingot.hlo import Shape, Value, ops, other_axes
from ingot.passes.rules.algebra import number_in, starts_at_identity

_Item = TypeVar("_Item")

_LONGEST_CHAIN = 4
"""A longer sum is added up in halves, to shorten its latency."""


class Elements(NamedTuple):
    scalars: list[Value]
    """In row-major order."""
    shape: Shape

    @staticmethod
    def of(array: Value) -> Elements:
        if not array.rank:
            return Elements([array], ())
        if isinstance(array, ops.Constant | ops.Iota):
            numbers = hlo.evaluate(array).ravel()
            return Elements([ops.Constant(np.asarray(x)) for x in numbers], array.shape)
        if isinstance(array, ops.Broadcast):
            return moved(array, [Elements.of(array.operand)])
        flat = array.reshape([array.size])
        scalars = Elements.joined_in(array) or [
            ops.Reshape(ops.Slice(flat, (at,), (at + 1,), (1,)), ()) for at in range(array.size)
        ]
        return Elements(scalars, array.shape)

    def joined(self) -> Value:
        if not self.shape:
            return self.scalars[0]
        parts = tuple(ops.Reshape(scalar, (1,)) for scalar in self.scalars)
        return ops.Concatenate(parts, 0).reshape(self.shape)

    @staticmethod
    def joined_in(array: Value) -> list[Value]:
        """The scalars that `joined` made an array from, or none."""
        flat = array.operand if isinstance(array, ops.Reshape) else array
        parts = flat.parts if isinstance(flat, ops.Concatenate) else ()
        scalars = [x.operand for x in parts if isinstance(x, ops.Reshape) and not x.operand.rank]
        return scalars if len(scalars) == len(parts) else []

    def grouped(self, *groups: Shape) -> list[list[list[Value]]]:
        """The scalars in a table with one dimension for each of three groups of axes."""
        places = np.arange(len(self.scalars)).reshape(self.shape).transpose(sum(groups, ()))
        table = places.reshape([math.prod(hlo.pick(self.shape, axes)) for axes in groups])
        return [[[self.scalars[at] for at in row] for row in plane] for plane in table]


def on_elements(op: Value, operands: Sequence[Elements], target: Target) -> list[Elements]:
    """The elements of each array that an op gives."""
    match op:
        case ops.Elementwise():
            columns = zip(*(operand.scalars for operand in operands))
            return [Elements([op.with_operands(column) for column in columns], op.shape)]
        case ops.Dot():
            return [_dot(op, operands[0], operands[1], target)]
        case ops.Reduce():
            return _reduce(op, operands)
    count = {ops.Gather: 1, ops.DynamicUpdateSlice: 2}.get(type(op), len(operands))
    return [moved(op, operands[:count], [*map(hlo.evaluate, op.operands[count:])])]


def moved(op: Value, operands: Sequence[Elements], indices: Sequence[np.ndarray] = ()) -> Elements:
    """An op that only moves elements is evaluated on their numbers."""
    scalars: list[Value] = []
    numbered = []
    for operand in operands:
        numbered.append(len(scalars) + np.arange(len(operand.scalars)).reshape(operand.shape))
        scalars += operand.scalars
    places = op.evaluate(*numbered, *indices)
    return Elements([scalars[at] for at in np.ravel(places)], op.shape)


def _dot(op: ops.Dot, lhs: Elements, rhs: Elements, target: Target) -> Elements:
    """The last term that counts is added last, since in a table of stages it is ready last."""

    def total(pairs: list[tuple[Value, Value]], is_whole: bool = False) -> Value:
        if len(pairs) > _LONGEST_CHAIN and not is_whole:
            return total(pairs[: len(pairs) // 2]) + total(pairs[len(pairs) // 2 :])
        x, y = (factor.astype(op.dtype) for factor in pairs[-1])
        if len(pairs) == 1:
            return ops.Multiply(x, y)
        is_fused = op.dtype.is_float and target.has_fma
        return ops.Fma(x, y, total(pairs[:-1])) if is_fused else total(pairs[:-1]) + x * y

    left = lhs.grouped(op.lhs_batch_dims, op.lhs_free_dims, op.lhs_contracting_dims)
    right = rhs.grouped(op.rhs_batch_dims, op.rhs_free_dims, op.rhs_contracting_dims)
    lines = ((x, y) for rows, columns in zip(left, right) for x in rows for y in columns)
    sums = (sorted(zip(x, y), key=lambda pair: 0 not in map(number_in, pair)) for x, y in lines)
    return Elements([total(pairs, is_whole=True) for pairs in sums], op.shape)


def _reduce(op: ops.Reduce, operands: Sequence[Elements]) -> list[Elements]:
    def combine(first: Sequence[Value], second: Sequence[Value]) -> Sequence[Value]:
        return hlo.leaves(op.to_apply.inline([*first, *second])[0])

    count, shape = len(op.inputs), op.inputs[0].shape
    kept = other_axes(len(shape), op.dimensions)
    tables = [x.grouped((), kept, op.dimensions)[0] for x in operands[:count]]
    start: list[Sequence[Value]] = [] if starts_at_identity(op) else [op.initial]
    results = [_in_halves(combine, [*start, *zip(*lines)]) for lines in zip(*tables)]
    return [Elements(list(scalars), hlo.pick(shape, kept)) for scalars in zip(*results)]


def _in_halves(combine: Callable[[_Item, _Item], _Item], items: Sequence[_Item]) -> _Item:
    if len(items) <= 2:
        return functools.reduce(combine, items)
    middle = len(items) // 2
    return combine(_in_halves(combine, items[:middle]), _in_halves(combine, items[middle:]))

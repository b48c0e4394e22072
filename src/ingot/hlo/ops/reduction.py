"""Ops that combine or order elements with a computation on scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.hlo.computation import Computation
from ingot.hlo.interpreter import interpret, interpret_elementwise
from ingot.hlo.ops.elementwise import Add, And, Maximum, Minimum, Or
from ingot.hlo.ops.selection import total_order_key
from ingot.hlo.ops.window import Window
from ingot.hlo.types import ArrayType, Shape, TupleType, Type, pred, s32
from ingot.hlo.value import Value, other_axes, pick, require, require_axes

_UFUNCS: dict[type[Value], np.ufunc] = {
    Add: np.add,
    And: np.bitwise_and,
    Or: np.bitwise_or,
    Maximum: np.maximum,
    Minimum: np.minimum,
}
"""Combiners that NumPy can reduce with by itself, which is many times quicker."""


def one_or_tuple(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def type_of_results(inputs: Sequence[Value], shape: Shape) -> Type:
    """A variadic op gives an array for one input, and a tuple for several."""
    types = tuple(ArrayType(x.dtype, shape) for x in inputs)
    return types[0] if len(types) == 1 else TupleType(types)


def have_one_shape(arrays: Sequence[Value]) -> bool:
    return bool(arrays) and all(x.shape == arrays[0].shape for x in arrays[1:])


def _scalar_types(inputs: Sequence[Value]) -> list[ArrayType]:
    require(have_one_shape(inputs), "it needs operands of one shape")
    return [ArrayType(x.dtype) for x in inputs]


def require_combiner(combiner: Computation, inputs: Sequence[Value]) -> None:
    combiner.require_signature("combiner", _scalar_types(inputs) * 2, type_of_results(inputs, ()))


class Reduction(Value):
    """The combiner must be associative, and the initial values must be its identity."""

    inputs: tuple[Value, ...]
    initial: tuple[Value, ...]
    to_apply: Computation

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.to_apply,)

    def infer(self) -> Type:
        matched = [x.type for x in self.initial] == _scalar_types(self.inputs)
        require(matched, "each operand needs an initial scalar of its own type")
        require_combiner(self.to_apply, self.inputs)
        return type_of_results(self.inputs, self.reduced_shape(self.inputs[0].shape))

    def reduced_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError


class Reduce(Reduction):
    name = "reduce"
    dimensions: Shape

    def reduced_shape(self, shape: Shape) -> Shape:
        require_axes(self.dimensions, len(shape))
        return pick(shape, other_axes(len(shape), self.dimensions))

    def evaluate(self, *operands: np.ndarray) -> Any:
        root, (first, start, *_) = self.to_apply.root, operands
        is_plain = type(root) in _UFUNCS and set(root.operands) == set(self.to_apply.parameters)
        if is_plain and not root.dtype.is_complex:
            wide = np.float64 if isinstance(root, Add) and root.dtype.is_float else first.dtype
            return _UFUNCS[type(root)].reduce(first, self.dimensions, wide, initial=start)
        count, shape = len(self.inputs), self.inputs[0].shape
        kept, length = self.reduced_shape(shape), math.prod(pick(shape, self.dimensions))
        order = (*sorted(self.dimensions), *other_axes(len(shape), self.dimensions))
        rows = [
            np.concatenate(
                [np.broadcast_to(first, (1, *kept)), x.transpose(order).reshape(length, *kept)]
            )
            for x, first in zip(operands[:count], operands[count:])
        ]
        while len(rows[0]) > 1:  # Neighbours are paired, which keeps both order and accuracy.
            even = len(rows[0]) // 2 * 2
            halves = [x[side:even:2] for side in (0, 1) for x in rows]
            pairs = interpret_elementwise(self.to_apply, *halves)
            rows = [np.concatenate([paired, x[even:]]) for paired, x in zip(pairs, rows)]
        return one_or_tuple([x[0, ...] for x in rows])


class ReduceWindow(Reduction):
    name = "reduce-window"
    window: Window

    def reduced_shape(self, shape: Shape) -> Shape:
        return self.window.positions(shape)

    def evaluate(self, *operands: np.ndarray) -> Any:
        inputs, initial = operands[: len(self.inputs)], operands[len(self.inputs) :]
        results = list(initial)
        for taps in zip(*map(self.window.taps, inputs, initial)):
            results = interpret_elementwise(self.to_apply, *results, *(seen for _, seen in taps))
        return one_or_tuple(results)


class SelectAndScatter(Value):
    """Each element of `source` goes to the element of the operand that its window selects."""

    name = "select-and-scatter"
    operand: Value
    source: Value
    initial: Value
    window: Window
    select: Computation
    scatter: Computation

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.select, self.scatter)

    def infer(self) -> Type:
        positions = self.window.positions(self.operand.shape)
        require(self.source.shape == positions, f"the source must have the shape {list(positions)}")
        require(self.initial.type == ArrayType(self.source.dtype), "the initial value is mistyped")
        self.select.require_signature(
            "selector", _scalar_types([self.operand]) * 2, ArrayType(pred)
        )
        require_combiner(self.scatter, [self.source])
        return ArrayType(self.source.dtype, self.operand.shape)

    def evaluate(self, operand: np.ndarray, source: np.ndarray, initial: np.ndarray) -> np.ndarray:
        places = np.arange(operand.size).reshape(operand.shape)
        best, chosen = np.zeros(source.shape, operand.dtype), np.full(source.shape, -1)
        for (_, seen), (_, at) in zip(self.window.taps(operand, 0), self.window.taps(places, -1)):
            (stays,) = interpret_elementwise(self.select, best, seen)
            moves = (at >= 0) & ((chosen < 0) | ~stays)
            best, chosen = np.where(moves, seen, best), np.where(moves, at, chosen)
        result = np.full(operand.size, initial)
        for at, element in zip(chosen[chosen >= 0], source[chosen >= 0]):
            result[at] = interpret(self.scatter, np.asarray(result[at]), np.asarray(element))
        return result.reshape(operand.shape)


class Sort(Value):
    """A stable sort. `to_apply(a0, b0, a1, b1, ...)` says whether a goes strictly before b."""

    name = "sort"
    inputs: tuple[Value, ...]
    to_apply: Computation
    dimension: int

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.to_apply,)

    def infer(self) -> Type:
        pairs = [scalar for scalar in _scalar_types(self.inputs) for _ in range(2)]
        self.to_apply.require_signature("comparator", pairs, ArrayType(pred))
        require_axes([self.dimension], self.inputs[0].rank)
        return type_of_results(self.inputs, self.inputs[0].shape)

    def evaluate(self, *inputs: np.ndarray) -> Any:
        moved = [np.moveaxis(x, self.dimension, -1) for x in inputs]
        order: np.ndarray = np.empty(moved[0].shape, np.int64)
        for row in np.ndindex(order.shape[:-1]):
            order[row] = self._order([x[row] for x in moved])
        order = np.moveaxis(order, -1, self.dimension)
        return one_or_tuple([np.take_along_axis(x, order, self.dimension) for x in inputs])

    def _order(self, rows: Sequence[np.ndarray]) -> list[int]:
        def compare(a: int, b: int) -> int:
            pairs = [row[at, ...] for row in rows for at in (a, b)]
            return -1 if interpret(self.to_apply, *pairs) else 0

        return sorted(range(len(rows[0])), key=functools.cmp_to_key(compare))


class TopK(Value):
    """The first k of the last dimension in total order, and their indices. Ties keep order."""

    name = "topk"
    operand: Value
    k: int
    largest: bool = True

    def infer(self) -> Type:
        shape, dtype = self.operand.shape, self.operand.dtype
        require(shape and 0 <= self.k <= shape[-1], f"the last dimension cannot give {self.k}")
        require(not dtype.is_complex, "complex numbers have no order")
        return TupleType(tuple(ArrayType(t, (*shape[:-1], self.k)) for t in (dtype, s32)))

    def evaluate(self, operand: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        key = total_order_key(operand)
        order = np.argsort(~key if self.largest else key, kind="stable")[..., : self.k]
        return np.take_along_axis(operand, order, -1), order.astype(np.int32)

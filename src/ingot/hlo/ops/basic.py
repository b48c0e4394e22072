"""Leaves and tuples."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo.sizes import is_static
from ingot.hlo.types import ArrayType, TupleType, Type, leaf_types
from ingot.hlo.value import Value, require_axes

MOST_ELEMENTS = 2**58
"""So that the count of any array's bytes fits in a signed 64-bit integer."""


def require_sizes(shape: tuple[int, ...]) -> None:
    if any(size < 0 for size in shape):
        raise Error(f"the shape {list(shape)} has a negative size")
    if math.prod(size for size in shape if is_static(size) and size) > MOST_ELEMENTS:
        raise Error(f"the shape {list(shape)} has too many elements")


class Parameter(Value):
    name, maps_over_arrays = "parameter", True
    number: int
    result_type: Type

    def infer(self) -> Type:
        for leaf in leaf_types(self.result_type):
            require_sizes(leaf.shape)
        return self.result_type

    def evaluate(self) -> Any:
        raise Error(f"parameter {self.number} has no value at compile time")


class Constant(Value):
    name, maps_over_arrays = "constant", True
    literal: np.ndarray

    def infer(self) -> Type:
        return ArrayType.of(self.literal)

    def evaluate(self) -> np.ndarray:
        return self.literal


class Iota(Value):
    name = "iota"
    result_type: ArrayType
    iota_dimension: int

    def infer(self) -> Type:
        require_sizes(self.result_type.shape)
        require_axes([self.iota_dimension], self.result_type.rank)
        return self.result_type

    def evaluate(self) -> np.ndarray:
        counts = np.arange(self.shape[self.iota_dimension]).astype(self.dtype.numpy)
        trailing = (1,) * (self.rank - self.iota_dimension - 1)
        return np.broadcast_to(counts.reshape(counts.shape + trailing), self.shape)


class Tuple(Value):
    name, maps_over_arrays = "tuple", True
    elements: tuple[Value, ...]

    def infer(self) -> Type:
        return TupleType(tuple(element.type for element in self.elements))

    def evaluate(self, *elements: Any) -> tuple[Any, ...]:
        return elements


class GetTupleElement(Value):
    name, maps_over_arrays = "get-tuple-element", True
    operand: Value
    index: int

    def infer(self) -> Type:
        source = self.operand.type
        if not (isinstance(source, TupleType) and 0 <= self.index < len(source.elements)):
            raise Error(f"there is no element {self.index}")
        return source.elements[self.index]

    def evaluate(self, operand: tuple[Any, ...]) -> Any:
        return operand[self.index]

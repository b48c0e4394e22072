"""Making constants and tuples, and bringing operands to one type and shape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo import ops
from ingot.hlo.sizes import Size, Symbolic, is_static, same
from ingot.hlo.types import ArrayType, DType, DTypeLike, Kind, Shape, as_shape, c64, f32, s32, s64
from ingot.hlo.value import Operand, Value, require

_PYTHON_TYPES = {"f": f32, "i": s32, "c": c64}


def constant(literal: Any, dtype: DTypeLike | None = None) -> Value:
    """A constant array. Python's own floats and integers default to f32 and s32."""
    if isinstance(literal, Symbolic):
        return _size_value(literal, DType.of(dtype or s32))
    array = np.asarray(literal)
    if array.dtype == object and isinstance(literal, np.ndarray) and is_static(*array.flat):
        array = np.array(array.tolist())
    if array.dtype == object and not is_static(*array.flat):
        elements = tuple(ops.Reshape(constant(x, dtype), (1,)) for x in array.flat)
        return ops.Reshape(ops.Concatenate(elements, 0), array.shape)
    kind = array.dtype.kind
    if dtype is None:
        is_typed = isinstance(literal, np.ndarray | np.generic)
        dtype = array.dtype if is_typed or kind not in _PYTHON_TYPES else _PYTHON_TYPES[kind]
    target = DType.of(dtype)
    if isinstance(literal, int) and kind == "O":  # Too large for any of NumPy's integers.
        require(target.kind in Kind.INEXACT, f"{literal} does not fit in {target}")
        return constant(float(literal), target)
    if kind in "OSUMm":
        raise Error(f"{literal!r} is not a number or an array of numbers")
    loses_fraction = kind not in "biu" and target.kind in Kind.BITS
    if array.size and (loses_fraction or (kind == "c" and not target.is_complex)):
        raise Error(f"{literal!r} would be truncated in {target}")
    with np.errstate(over="ignore"):
        converted = array.astype(target.numpy, order="C")
    if target.kind in Kind.BITS and not np.array_equal(converted, array):
        raise Error(f"{literal!r} does not fit in {target}")
    return ops.Constant(converted)


def _size_value(size: Symbolic, dtype: DType) -> Value:
    if not dtype.is_integer:
        return ops.Convert(ops.SizeValue(size, s64), dtype)
    limits = np.iinfo(dtype.numpy)
    require(dtype is s64 or limits.min <= size <= limits.max, f"{size} does not fit in {dtype}")
    return ops.SizeValue(size, dtype)


def as_value(operand: Operand, dtype: DType | None = None) -> Value:
    """Leave a value as it is, and make anything else a constant."""
    return operand if isinstance(operand, Value) else constant(operand, dtype)


def as_values(*operands: Operand) -> list[Value]:
    """Make constants in the type of the first operand that is a value already."""
    dtype = next((x.dtype for x in operands if isinstance(x, Value)), None)
    return [as_value(operand, dtype) for operand in operands]


def literal_of(value: Value) -> np.ndarray | None:
    """The elements of a constant, or the one element of a broadcast scalar constant."""
    if isinstance(value, ops.Broadcast) and not value.dimensions:
        value = value.operand
    return value.literal if isinstance(value, ops.Constant) else None


def full(shape: Sequence[int], fill: Operand, dtype: DTypeLike | None = None) -> Value:
    return broadcast_to(fill if isinstance(fill, Value) else constant(fill, dtype), shape)


def full_like(prototype: Value, fill: Operand) -> Value:
    return full(prototype.shape, fill, prototype.dtype)


def iota(dtype: DTypeLike, shape: Sequence[int], axis: int = 0) -> Value:
    """Each element's own index along `axis`."""
    return ops.Iota(ArrayType(DType.of(dtype), as_shape(shape)), wrap_axis(axis, len(shape)))


def make_tuple(elements: Iterable[Operand]) -> Value:
    return ops.Tuple(tuple(map(as_value, elements)))


def get_tuple_element(source: Value, index: int) -> Value:
    element = ops.GetTupleElement(source, index)
    return source.elements[index] if isinstance(source, ops.Tuple) else element


def leaves(value: Value) -> list[Value]:
    """The arrays in a value, with nested tuples flattened."""
    if isinstance(value.type, ArrayType):
        return [value]
    return [leaf for element in value for leaf in leaves(element)]


def wrap_axis(axis: int, rank: int) -> int:
    """Count a negative axis from the end."""
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is not in [{-rank}, {rank})")
    return int(axis) % rank


def wrap_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all."""
    if axes is None:
        return tuple(range(rank))
    return tuple(wrap_axis(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes]))


def broadcast(x: Value, shape: Sequence[int], dimensions: Sequence[int] = ()) -> Value:
    """Make dimension i of `x` dimension `dimensions[i]` of `shape`. Sizes of 1 stretch."""
    shape, dimensions = as_shape(shape), as_shape(dimensions)
    if len(dimensions) == x.rank and all(0 <= axis < len(shape) for axis in dimensions):
        kept = [(to, n) for to, n in zip(dimensions, x.shape) if not _stretches(n, shape[to])]
        if len(kept) < x.rank:
            x = ops.Reshape(x, tuple(n for _, n in kept))
        order = tuple(sorted(range(len(kept)), key=lambda axis: kept[axis][0]))
        if order != tuple(range(len(kept))):
            x = ops.Transpose(x, order)
        dimensions = tuple(kept[axis][0] for axis in order)
    result = ops.Broadcast(x, shape, dimensions)
    return x if x.rank == len(shape) else result


def _stretches(size: Size, to: Size) -> bool:
    """Whether a dimension is repeated. Equal sizes never need to be told apart from 1."""
    return not same(size, to) and (same(size, 1) or (size != to and size == 1))


def is_empty(x: Value) -> bool:
    """Whether it has no elements, whatever its symbols are. Others may have none too."""
    return any(same(size, 0) for size in x.shape)


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """Whether two shapes are equal for all values of their symbols."""
    return len(a) == len(b) and all(map(same, a, b))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """Broadcast by NumPy's rule, matching dimensions from the last."""
    shape = as_shape(shape)
    if same_shape(x.shape, shape):
        return x
    pairs = zip(x.shape[::-1], shape[::-1])
    if x.rank > len(shape) or not all(same(n, 1) or n == to or n == 1 for n, to in pairs):
        raise Error(f"cannot broadcast {x.type} to {list(shape)}")
    return broadcast(x, shape, range(len(shape) - x.rank, len(shape)))


def broadcast_together(name: str, *values: Value) -> Sequence[Value]:
    """Broadcast the operands of the op `name` to their common shape."""
    if all(same_shape(x.shape, values[0].shape) for x in values[1:]):
        return values
    shape = broadcast_shapes(*(x.shape for x in values))
    if shape is None:
        types = ", ".join(str(x.type) for x in values)
        raise Error(f"{name}({types}): the shapes do not broadcast together")
    return [broadcast_to(x, shape) for x in values]


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape | None:
    """The common shape by NumPy's rule, if there is one."""
    common: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(common) - len(shape)):
            if same(size, 1):
                continue
            if same(common[axis], 1) or _stretches(common[axis], size):
                common[axis] = size
            elif size != common[axis] and size != 1:
                return None
    return tuple(common)

"""Checks on the shapes of a kernel's inputs, and constant inputs as Python's integers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Shape, Value
from ingot.hlo.sizes import Size, as_size, is_static

_RANK_NAMES = {0: "a scalar", 1: "a vector", 2: "a matrix"}

MOST_PARTS = 65_536


def require_few_parts(count: int) -> None:
    """For ops with a number of outputs, each of which gets code of its own."""
    if count > MOST_PARTS:
        raise UnsupportedError(f"an op may have {MOST_PARTS:,} outputs at most, not {count:,}")


def require_rank(x: Value | np.ndarray, rank: int, name: str) -> None:
    if len(x.shape) != rank:
        wanted = _RANK_NAMES.get(rank, f"of rank {rank}")
        raise Error(f"{name} must be {wanted}, but has the shape {list(x.shape)}")


def require_least_rank(x: Value, rank: int, name: str) -> None:
    if x.rank < rank:
        raise Error(f"{name} must have a rank of {rank} or more, but has the shape {list(x.shape)}")


def require_shape(x: Value | np.ndarray, shape: Shape, name: str) -> None:
    if x.shape != shape:
        raise Error(f"{name} must have the shape {list(shape)}, but has {list(x.shape)}")


def require_one_shape(*operands: Value) -> None:
    """For elementwise ops that do not broadcast."""
    if any(x.shape != operands[0].shape for x in operands):
        types = ", ".join(str(x.type) for x in operands)
        raise Error(f"the inputs must have one shape, but are {types}")


def require_leading_shape(x: Value, shape: Shape, name: str) -> None:
    if x.shape[: len(shape)] != shape:
        raise Error(f"the shape of {name} must start with {list(shape)}, but is {list(x.shape)}")


def has_elements(x: Value) -> Value:
    """A scalar that says so, for an array whose size may depend on data."""
    return hlo.constant(x.size, hlo.s64) > 0


def size_array(sizes: Sequence[Size]) -> np.ndarray:
    """A vector as a `Sizes` input has it."""
    return np.array(sizes, np.int64 if is_static(*sizes) else object)


def as_integer(constant: np.ndarray, name: str) -> int:
    """The one element of an array. Old graphs hold vectors where scalars are meant."""
    if constant.size != 1:
        raise Error(f"{name} must be one number, but has the shape {list(constant.shape)}")
    return as_size(constant.item())


def as_count(constant: np.ndarray, name: str) -> int:
    count = as_integer(constant, name)
    if count < 0:
        raise Error(f"{name} must not be negative, but is {count}")
    return count


def as_integers(constant: np.ndarray, name: str) -> Shape:
    """The elements of a vector. A scalar counts as one element."""
    require_rank(np.atleast_1d(constant), 1, name)
    return tuple(map(as_size, constant.flat))


def as_sizes(constant: np.ndarray, name: str) -> Shape:
    sizes = as_integers(constant, name)
    if any(size < 0 for size in sizes):
        raise Error(f"{name} must have no negative size, but is {list(sizes)}")
    return sizes


def as_margins(constant: np.ndarray, count: int, name: str) -> list[tuple[int, int]]:
    """The amounts before and after each of `count` dimensions."""
    require_shape(constant, (count, 2), name)
    if (constant < 0).any():
        raise Error(f"{name} must not be negative, but are {constant.tolist()}")
    return [(before, after) for before, after in constant.tolist()]

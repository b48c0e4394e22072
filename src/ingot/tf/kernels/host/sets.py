"""Ops on tensors whose last axis holds sets."""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.host.declaring import Gives, elements, host_kernel
from ingot.tf.kernels.host.ragged import SPARSE
from ingot.tf.kernels.host.sparse import require_sparse

_OPERATIONS = {
    "a-b": operator.sub,
    "b-a": lambda a, b: b - a,
    "intersection": operator.and_,
    "union": operator.or_,
}
_OUTPUTS = ("result_indices", "result_values", "result_shape")

_Sets = tuple[defaultdict[tuple[int, ...], set[Any]], tuple[int, ...]]
"""The set at each index, and the shape that those index."""


def _dense_sets(x: np.ndarray) -> _Sets:
    _require_sets(x.ndim)
    sets = {index: set(elements(x[index])) for index in np.ndindex(x.shape[:-1])}
    return defaultdict(set, sets), x.shape[:-1]


def _sparse_sets(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray, validate: bool
) -> _Sets:
    require_sparse(indices, values, shape)
    _require_sets(len(shape))
    listed = list(map(tuple, indices.tolist()))
    if validate and any(itertools.starmap(operator.ge, itertools.pairwise(listed))):
        raise Error("indices are repeated or out of order")
    sets = defaultdict(set)
    for index, value in zip(listed, elements(values)):
        sets[index[:-1]].add(value)
    return sets, tuple(elements(shape[:-1]))


def _require_sets(rank: int) -> None:
    if rank < 2:
        raise Error(f"a tensor of sets must have a rank of 2 or more, not {rank}")


def _combine(first: _Sets, second: _Sets, name: str, dtype: np.dtype) -> Sequence[np.ndarray]:
    (a, shape), (b, other_shape) = first, second
    if shape != other_shape:
        raise Error(f"{list(shape)} sets cannot be combined with {list(other_shape)}")
    operation = _OPERATIONS[name.lower()]
    results = {index: sorted(operation(a[index], b[index])) for index in sorted({*a, *b})}
    indices = [(*index, at) for index, members in results.items() for at in range(len(members))]
    return (
        np.array(indices, np.int64).reshape(-1, len(shape) + 1),
        np.fromiter(itertools.chain.from_iterable(results.values()), dtype),
        np.array([*shape, max(map(len, results.values()), default=0)], np.int64),
    )


@host_kernel(
    "DenseToDenseSetOperation",
    "DenseToSparseSetOperation",
    "SparseToSparseSetOperation",
    gives=SPARSE,
    outputs=_OUTPUTS,
)
def set_operation(
    *inputs: np.ndarray, set_operation: str, T: np.dtype, validate_indices: bool = True
) -> Sequence[np.ndarray]:
    """A dense operand is one input and a sparse one three, and a dense one comes first."""
    count = 3 if len(inputs) == 6 else 1
    first, second = (
        _dense_sets(x[0]) if len(x) == 1 else _sparse_sets(x[0], x[1], x[2], validate_indices)
        for x in (inputs[:count], inputs[count:])
    )
    return _combine(first, second, set_operation, T)


@host_kernel("SetSize", gives=[Gives.NUMBERS])
def set_size(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray, *, validate_indices: bool = True
) -> np.ndarray:
    sets, outer = _sparse_sets(indices, values, shape, validate_indices)
    sizes = np.zeros(outer, np.int32)
    for index, members in sets.items():
        sizes[index] = len(members)
    return sizes

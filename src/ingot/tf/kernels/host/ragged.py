"""Ops on rows of uneven length, which are flat values with row splits, row ids or coordinates."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, host_overload
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

RAGGED_NUMBERS = Gives.NUMBERS | Gives.RAGGED
SPARSE = (RAGGED_NUMBERS, Gives.MOVED | Gives.RAGGED, RAGGED_NUMBERS)
"""What is known of a sparse tensor's indices, values and shape."""

_INT64 = np.dtype(np.int64)
_MOST_VALUES = 2**31 - 1


def splits_of(lengths: Sequence[int], dtype: Any = np.int64) -> np.ndarray:
    """Where each row starts, and where the last one ends."""
    return np.fromiter(itertools.accumulate(lengths, initial=0), dtype, len(lengths) + 1)


def coordinates(lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The indices and the dense shape of a sparse matrix whose rows have these lengths."""
    # Each column is contiguous, since it is by column that indices are read.
    columns = np.zeros((2, sum(lengths)), np.int64)
    columns[1] = np.arange(columns.shape[1])
    if len(lengths) > 1:
        columns[0] = np.arange(len(lengths)).repeat(lengths)
        columns[1] -= splits_of(lengths)[columns[0]]
    return columns.T, np.array([len(lengths), max(lengths, default=0)], np.int64)


def row_ids(splits: np.ndarray, count: int) -> np.ndarray:
    """The row of each of `count` values."""
    if splits.ndim != 1 or not splits.size or splits[0] != 0 or splits[-1] != count:
        raise Error(f"row splits must be a vector that runs from 0 to {count}")
    return np.arange(len(splits) - 1).repeat(splits[1:] - splits[:-1])


def rows_of(values: np.ndarray, splits: np.ndarray) -> list[list[Any]]:
    row_ids(splits, len(values))
    listed = elements(values)
    return [listed[start:end] for start, end in itertools.pairwise(splits.tolist())]


def _columns(rows: np.ndarray) -> np.ndarray:
    """Each value's place within its row, given the rows in order."""
    if np.count_nonzero(rows[1:] < rows[:-1]) or (rows.size and rows[0] < 0):
        raise Error("row ids must be in order, and not negative")
    firsts = rows.searchsorted(np.arange(rows[-1] + 1 if rows.size else 0))
    return np.arange(len(rows)) - firsts[rows]


def _nested_coordinates(
    kinds: Sequence[str], partitions: Sequence[np.ndarray], count: int
) -> tuple[list[np.ndarray], list[int]]:
    """Each value's index in every ragged dimension, and the sizes that hold all the rows."""
    if kinds[0] == "FIRST_DIM_SIZE":
        height, kinds, partitions = int(partitions[0].item()), kinds[1:], partitions[1:]
    else:
        height = len(partitions[0]) - 1
    indices: list[np.ndarray] = []
    sizes = [height]
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "VALUE_ROWIDS":
            rows, columns = partition, _columns(partition)
        elif kind == "ROW_SPLITS":
            rows = row_ids(partition, partition[-1])
            columns = np.arange(len(rows)) - partition[rows]
        else:
            raise UnsupportedError(f"rows cannot be partitioned by {kind}")
        indices = [*([outer[rows] for outer in indices] or [rows]), columns]
        sizes.append(int(columns[columns.argmax()]) + 1 if columns.size else 0)
    if len(indices[0]) != count:
        raise Error(f"the rows hold {len(indices[0])} values, but there are {count}")
    return indices, sizes


@host_kernel("RaggedTensorToTensor", gives=[Gives.MOVED | Gives.DENSE])
def ragged_to_dense(
    shape: np.ndarray,
    values: np.ndarray,
    default: np.ndarray,
    *partitions: np.ndarray,
    row_partition_types: tuple[str, ...],
) -> np.ndarray:
    """A size of -1 is whatever holds every row. A smaller one cuts rows short."""
    indices, outer = _nested_coordinates(row_partition_types, partitions, len(values))
    natural = [*outer, *values.shape[1:]]
    wanted = zip(shape.tolist() if shape.ndim else [-1] * len(natural), natural, strict=True)
    sizes = [size if size >= 0 else fitting for size, fitting in wanted]
    dense = np.empty(sizes, values.dtype)
    dense[...] = default
    for axis in range(len(indices)):
        if sizes[axis] < natural[axis]:
            inside = indices[axis] < sizes[axis]
            indices, values = [index[inside] for index in indices], values[inside]
    inner = [slice(min(pair)) for pair in zip(sizes[len(indices) :], values.shape[1:])]
    places: Any = (*indices, *inner)
    dense[places] = values[:, *inner]
    return dense


@host_kernel(
    "RaggedTensorToSparse",
    gives=SPARSE,
    outputs=("sparse_indices", "sparse_values", "sparse_dense_shape"),
)
def ragged_to_sparse(*inputs: np.ndarray) -> Sequence[np.ndarray]:
    *splits, values = inputs
    indices, outer = _nested_coordinates(["ROW_SPLITS"] * len(splits), splits, len(values))
    first, *inner = np.indices(values.shape).reshape(values.ndim, -1)
    stacked = np.stack([*(index[first] for index in indices), *inner], axis=1)
    shape = [*outer, *values.shape[1:]]
    return stacked.astype(np.int64), values.ravel(), np.array(shape, np.int64)


@kernel("RaggedGather", outputs=("output_nested_splits[OUTPUT_RAGGED_RANK]", "output_dense_values"))
def ragged_gather(
    context: Context, inputs: list[Unread], *, OUTPUT_RAGGED_RANK: int
) -> list[EdgeValue]:
    def gather(*arrays: np.ndarray) -> list[np.ndarray]:
        *nested, values, indices = arrays
        require_within(indices, len(nested[0]) - 1, "indices")
        results = [
            splits_of([indices.shape[axis]] * int(np.prod(indices.shape[:axis])), nested[0].dtype)
            for axis in range(1, indices.ndim)
        ]
        chosen = indices.ravel()
        for splits in nested:
            lengths = splits[chosen + 1] - splits[chosen]
            results.append(splits_of(lengths.tolist(), splits.dtype))
            chosen = (splits[chosen] - results[-1][:-1]).repeat(lengths) + np.arange(lengths.sum())
        return [*results, values[chosen]]

    return defer(
        context.translator, gather, inputs, *[RAGGED_NUMBERS] * OUTPUT_RAGGED_RANK, SPARSE[1]
    )


@host_kernel(
    "RaggedRange", gives=[RAGGED_NUMBERS] * 2, outputs=("rt_nested_splits", "rt_dense_values")
)
def ragged_range(
    starts: np.ndarray, limits: np.ndarray, deltas: np.ndarray, *, Tsplits: np.dtype = _INT64
) -> Sequence[np.ndarray]:
    inputs = starts, limits, deltas
    if max(x.ndim for x in inputs) > 1 or len({x.shape for x in inputs} - {()}) > 1:
        raise Error("starts, limits and deltas must be scalars, or vectors of one length")
    starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, inputs))
    if not deltas.all():
        raise Error("a delta is zero")
    if starts.dtype.kind == "f":
        counts = np.ceil((limits - starts) / deltas)
    else:
        counts = -((starts.astype(np.int64) - limits) // deltas)
    counts = counts.clip(0)
    if not counts.sum(dtype=float) < _MOST_VALUES:
        raise Error(f"the ranges may have {_MOST_VALUES:,} elements at most")
    counts = counts.astype(np.int64)
    splits = np.append(0, counts.cumsum())
    if starts.dtype.kind == "f":  # TensorFlow adds each step to the last, so roundings build up.
        rows = [
            np.append(x, np.full(n, step))[:n].cumsum()
            for x, step, n in zip(starts, deltas, counts)
        ]
        return splits.astype(Tsplits), np.concatenate([starts[:0], *rows])
    steps = np.arange(splits[-1]) - splits[:-1].repeat(counts)
    values = starts.repeat(counts) + steps * deltas.repeat(counts)
    return splits.astype(Tsplits), values.astype(starts.dtype)


@host_kernel(
    "RaggedFillEmptyRows",
    gives=[*SPARSE[:2], RAGGED_NUMBERS, RAGGED_NUMBERS],
    outputs=("output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"),
)
def fill_empty_rows(
    rows: np.ndarray, values: np.ndarray, height: np.ndarray, default: np.ndarray
) -> Sequence[np.ndarray]:
    """Group the values by row, and give each row that has none the default."""
    require_within(rows, height.item(), "the rows")
    if values.shape != rows.shape:
        raise Error(f"{list(rows.shape)} rows do not fit {list(values.shape)} values")
    is_empty = np.bincount(rows, minlength=height.item()) == 0
    joined = np.append(rows, np.flatnonzero(is_empty))
    filled = np.append(values, np.broadcast_to(default, len(joined) - len(rows)))
    order = joined.argsort(kind="stable")
    return joined[order], filled[order], is_empty, order.argsort()[: len(values)]


def require_within(indices: np.ndarray, size: int, name: str) -> None:
    """NumPy would count a negative index from the end."""
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        offender = indices.min() if indices.min() < 0 else indices.max()
        raise Error(f"{name} holds {offender}, which is not in [0, {size})")


@host_overload("SparseToDense", gives=Gives.MOVED | Gives.DENSE)
def sparse_to_dense(
    indices: np.ndarray,
    shape: np.ndarray,
    values: np.ndarray,
    default: np.ndarray,
    *,
    validate_indices: bool = True,
) -> np.ndarray:
    dense = np.full(shape.tolist(), default, default.dtype)
    places = np.ravel(np.ravel_multi_index(tuple(indices.reshape(-1, dense.ndim).T), dense.shape))
    if validate_indices and np.count_nonzero(places[1:] <= places[:-1]):
        raise Error("indices are repeated or out of order")
    dense.reshape(-1)[places] = values
    return dense


def _count_in_rows(
    rows: Any, height: int, values: np.ndarray, size: np.ndarray, weights: np.ndarray, binary: bool
) -> np.ndarray:
    """Count each row's values in bins of its own. Values beyond the last bin are dropped."""
    width, values = int(size.item()), values.ravel()
    is_weighted = weights.size > 0 and not binary
    amounts = weights.reshape(values.shape) if is_weighted else weights.dtype.type(1)
    places = values + rows * width if height > 1 else values
    # Seen as unsigned, a negative value is larger than any bin.
    outside = values.view(f"u{values.itemsize}") >= width
    if np.count_nonzero(outside):
        if values.min() < 0:
            raise Error(f"the values must not be negative, but one is {values.min()}")
        places, amounts = places[~outside], amounts[~outside] if is_weighted else amounts
    bins = np.zeros(height * width, weights.dtype)
    if binary:
        bins[places] = 1
    else:
        np.add.at(bins, places, amounts)
    return bins.reshape(height, width)


@host_overload("Bincount", "DenseBincount")
def dense_bincount(
    values: np.ndarray, size: np.ndarray, weights: np.ndarray, *, binary_output: bool = False
) -> np.ndarray:
    if values.ndim < 2:
        return _count_in_rows(0, 1, values, size, weights, binary_output)[0]
    height, width = values.shape
    rows = np.arange(height).repeat(width)
    return _count_in_rows(rows, height, values, size, weights, binary_output)


@host_kernel("RaggedBincount", gives=[Gives.NUMBERS | Gives.DENSE])
def ragged_bincount(
    splits: np.ndarray,
    values: np.ndarray,
    size: np.ndarray,
    weights: np.ndarray,
    *,
    binary_output: bool = False,
) -> np.ndarray:
    rows = row_ids(splits, values.size)
    return _count_in_rows(rows, len(splits) - 1, values, size, weights, binary_output)


@host_kernel("SparseBincount", gives=[Gives.NUMBERS | Gives.DENSE])
def sparse_bincount(
    indices: np.ndarray,
    values: np.ndarray,
    shape: np.ndarray,
    size: np.ndarray,
    weights: np.ndarray,
    *,
    binary_output: bool = False,
) -> np.ndarray:
    if len(shape) == 1:
        return dense_bincount(values, size, weights, binary_output=binary_output)
    require_within(indices[:, 0], shape[0], "indices")
    return _count_in_rows(indices[:, 0], int(shape[0]), values, size, weights, binary_output)

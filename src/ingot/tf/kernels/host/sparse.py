"""Ops on sparse tensors whose results have a number or an order of entries that data decides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, host_overload
from ingot.tf.kernels.host import ragged
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, SPARSE
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

OUTPUTS = ("output_indices", "output_values", "output_shape")
Arrays = Sequence[np.ndarray]


def require_sparse(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> None:
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        found = ", ".join(str(list(array.shape)) for array in (indices, values, shape))
        raise Error(f"indices, values and a shape of the shapes {found} are not a sparse tensor")
    if np.any(outside := ((indices < 0) | (indices >= shape)).any(1)):
        raise Error(
            f"{indices[outside][0].tolist()} does not index into the shape {shape.tolist()}"
        )


def _order(indices: np.ndarray) -> np.ndarray:
    """The permutation that puts entries in row-major order."""
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def _groups(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a matrix in order, and the place among them of each row."""
    order = _order(keys)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys[order[1:]] != keys[order[:-1]]).any(1)
    places = np.empty(len(keys), np.int64)
    places[order] = is_first.cumsum() - 1
    return keys[order[is_first]], places


def _reduce_groups(function: np.ufunc, values: np.ndarray, places: np.ndarray) -> np.ndarray:
    order = places.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    return function.reduceat(values[order], starts, dtype=values.dtype)


@host_kernel("SparseReorder", gives=[Gives.NUMBERS, Gives.MOVED], outputs=OUTPUTS[:2])
def reorder(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> Arrays:
    require_sparse(indices, values, shape)
    order = _order(indices)
    return indices[order], values[order]


@host_overload("SparseReshape", gives=[Gives.NUMBERS, Gives.NUMBERS])
def reshape(indices: np.ndarray, shape: np.ndarray, wanted: np.ndarray) -> Arrays:
    old, new = elements(shape), elements(wanted)
    if -1 in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if math.prod(new) != math.prod(old) or min(new, default=0) < 0:
        raise Error(f"the shape {old} cannot become {wanted.tolist()}")
    if new != old:
        flat = indices @ _strides(old)
        indices = (
            flat[:, None] // np.maximum(_strides(new), 1) % np.maximum(new, 1).astype(np.int64)
        )
    return indices, np.array(new, np.int64)


def _strides(shape: list[int]) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


@host_overload("SparseFillEmptyRows", gives=[*SPARSE[:2], RAGGED_NUMBERS, RAGGED_NUMBERS])
def fill_empty_rows(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray, default: np.ndarray
) -> Arrays:
    rows, filled, is_empty, places = ragged.fill_empty_rows(
        indices[:, 0], values, shape[0], default
    )
    result = np.zeros((len(rows), len(shape)), np.int64)
    result[:, 0], result[places] = rows, indices
    return result, filled, is_empty, places


@host_kernel("SparseConcat", gives=SPARSE, outputs=OUTPUTS)
def concatenate(*inputs: np.ndarray, concat_dim: int) -> Arrays:
    count = len(inputs) // 3
    parts = list(zip(inputs[:count], inputs[count : 2 * count], inputs[2 * count :]))
    step, shifted = np.zeros_like(inputs[-1]), []
    for indices, values, shape in parts:
        require_sparse(indices, values, shape)
        if np.any(np.delete(shape - inputs[-1], concat_dim)):
            raise Error(f"the shapes {shape.tolist()} and {inputs[-1].tolist()} cannot be joined")
        shifted.append(indices + step)
        step[concat_dim] += shape[concat_dim]
    whole = inputs[-1].copy()
    whole[concat_dim] = step[concat_dim]
    return *reorder(
        np.concatenate(shifted), np.concatenate(inputs[count : 2 * count]), whole
    ), whole


@host_kernel("SparseSlice", gives=SPARSE, outputs=OUTPUTS)
def slice_(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray, start: np.ndarray, size: np.ndarray
) -> Arrays:
    require_sparse(indices, values, shape)
    if start.shape != shape.shape or size.shape != shape.shape:
        raise Error(f"start and size must each have {len(shape)} elements")
    kept = ((indices >= start) & (indices - start < size)).all(1)
    return indices[kept] - start, values[kept], np.minimum(size, shape - start).clip(0)


@kernel(
    "SparseSplit", outputs=("output_indices[num_split]", "output_values[num_split]", OUTPUTS[2])
)
def split(context: Context, inputs: list[Unread], *, num_split: int) -> list[EdgeValue]:
    def parts(
        axis: np.ndarray, indices: np.ndarray, values: np.ndarray, shape: np.ndarray
    ) -> Arrays:
        """The first parts are one longer, if the size does not divide evenly."""
        if not 0 < num_split <= shape[axis]:
            raise Error(f"a size of {shape[axis]} cannot be split in {num_split}")
        least, longer = divmod(shape[axis], num_split)
        start, size, results = np.zeros_like(shape), shape.copy(), []
        for part in range(num_split):
            size[axis] = least + (part < longer)
            results.append(slice_(indices, values, shape, start, size))
            start[axis] += size[axis]
        return [array for arrays in zip(*results) for array in arrays]

    return defer(
        context.translator, parts, inputs, *(kind for kind in SPARSE for _ in range(num_split))
    )


def _aligned(*inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The union of two tensors' indices, the values of each there, and where both have one."""
    for indices, values, shape in (inputs[:3], inputs[3:]):
        require_sparse(indices, values, shape)
    if not np.array_equal(inputs[2], inputs[5]):
        raise Error(f"the shapes {inputs[2].tolist()} and {inputs[5].tolist()} differ")
    union, places = _groups(np.concatenate([inputs[0], inputs[3]]))
    sides = np.arange(2).repeat([len(inputs[1]), len(inputs[4])])
    both = np.zeros((2, len(union)), inputs[1].dtype)
    np.add.at(both, (sides, places), np.concatenate([inputs[1], inputs[4]]))
    return union, both, np.bincount(places) > 1


@host_kernel("SparseAdd", gives=SPARSE, outputs=("sum_indices", "sum_values", "sum_shape"))
def add(*inputs: np.ndarray) -> Arrays:
    """The last input is the least magnitude for which a sum of two entries is kept."""
    union, (a, b), are_summed = _aligned(*inputs[:-1])
    kept = ~are_summed | (abs(a + b) >= inputs[-1])
    return union[kept], (a + b)[kept], inputs[2]


def _elementwise(function: np.ufunc) -> Callable[..., Arrays]:
    def apply(*inputs: np.ndarray) -> Arrays:
        union, both, _ = _aligned(*inputs)
        return union, function(*both)

    return apply


def _reduction(function: np.ufunc) -> Callable[..., Arrays]:
    def reduce(
        indices: np.ndarray,
        values: np.ndarray,
        shape: np.ndarray,
        axes: np.ndarray,
        *,
        keep_dims: bool = False,
    ) -> Arrays:
        require_sparse(indices, values, shape)
        kept = np.ones(len(shape), bool)
        kept[axes] = False
        keys, places = _groups(indices * kept if keep_dims else indices[:, kept])
        sizes = np.where(kept, shape, 1) if keep_dims else shape[kept]
        return keys, _reduce_groups(function, values, places), sizes

    return reduce


host_kernel("SparseSparseMaximum", gives=SPARSE[:2], outputs=OUTPUTS[:2])(_elementwise(np.maximum))
host_kernel("SparseSparseMinimum", gives=SPARSE[:2], outputs=OUTPUTS[:2])(_elementwise(np.minimum))
host_kernel("SparseReduceSumSparse", gives=SPARSE, outputs=OUTPUTS)(_reduction(np.add))
host_kernel("SparseReduceMaxSparse", gives=SPARSE, outputs=OUTPUTS)(_reduction(np.maximum))


@host_kernel("SparseSoftmax", gives=[Gives.NUMBERS])
def softmax(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The results are in row-major order, whatever the order of the entries."""
    if len(shape) < 2:
        raise Error(f"the tensor must have a rank of 2 or more, not {len(shape)}")
    indices, values = reorder(indices, values, shape)
    _, rows = _groups(indices[:, :-1])
    powers = np.exp(values - _reduce_groups(np.maximum, values, rows)[rows])
    return powers / _reduce_groups(np.add, powers, rows)[rows]


def _values_at(wanted: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A sparse tensor's elements at other indices."""
    union, places = _groups(np.concatenate([indices, wanted]))
    spread = np.zeros(len(union), values.dtype)
    spread[places[: len(indices)]] = values
    return spread[places[len(indices) :]]


@host_kernel("SparseAddGrad", gives=[Gives.NUMBERS] * 2, outputs=("a_val_grad", "b_val_grad"))
def add_gradient(gradient: np.ndarray, a: np.ndarray, b: np.ndarray, union: np.ndarray) -> Arrays:
    return _values_at(a, union, gradient), _values_at(b, union, gradient)


@host_kernel("SparseSliceGrad", gives=[Gives.NUMBERS])
def slice_gradient(
    gradient: np.ndarray, indices: np.ndarray, start: np.ndarray, sliced: np.ndarray
) -> np.ndarray:
    return _values_at(indices, sliced + start, gradient)

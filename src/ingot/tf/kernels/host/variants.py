"""Ragged and sparse tensors as opaque elements, which is how `map_fn` puts them in lists."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ingot.errors import Error, UnsupportedError
from ingot.tf.context import Context
from ingot.tf.formats.tensors import STRING, VARIANT
from ingot.tf.host.declaring import Gives, boxed, defer, elements, host_kernel, kind_of
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, row_ids, splits_of
from ingot.tf.kernels.host.sparse import require_sparse
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class _Ragged:
    splits: Sequence[np.ndarray]
    """For each ragged dimension, from the outermost. With none, the tensor is dense."""
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)

    def row(self, index: int) -> _Ragged:
        if not self.splits:
            return _Ragged((), self.values[index, ...])
        start, stop = self.splits[0][index : index + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return _Ragged(inner, self.values[start:stop])


@host_kernel("RaggedTensorToVariant", gives=[Gives.STRINGS | Gives.DENSE])
def ragged_to_variant(*inputs: np.ndarray, batched_input: bool) -> np.ndarray:
    whole = _Ragged(inputs[:-1], inputs[-1])
    for at, splits in enumerate(whole.splits, 1):
        row_ids(splits, len(_Ragged(whole.splits[at:], whole.values)))
    if not batched_input:
        return boxed(whole)
    return np.fromiter(map(whole.row, range(len(whole))), object, len(whole))


@kernel(
    "RaggedTensorFromVariant",
    outputs=("output_nested_splits[output_ragged_rank]", "output_dense_values"),
)
def ragged_from_variant(
    context: Context,
    encoded: Unread,
    *,
    output_ragged_rank: int,
    Tvalues: np.dtype,
    Tsplits: np.dtype = _INT64,
) -> list[EdgeValue]:
    def join(encoded: np.ndarray) -> Sequence[np.ndarray]:
        parts, depth = elements(encoded), max(output_ragged_rank - encoded.ndim, 0)
        for part in parts:
            if not isinstance(part, _Ragged) or (len(part.splits), part.values.dtype) != (
                depth,
                Tvalues,
            ):
                raise Error(
                    f"each element must be a ragged tensor of {Tvalues} and ragged rank {depth}"
                )
        if not encoded.ndim:
            return *parts[0].splits, parts[0].values
        values = [part.values for part in parts]
        if not output_ragged_rank:
            return [np.stack(values) if values else np.empty(0, Tvalues)]
        lengths = [
            [size] * math.prod(encoded.shape[:axis]) for axis, size in enumerate(encoded.shape)
        ][1:]
        lengths.append(list(map(len, parts)))
        for axis in range(depth):
            rows = (np.diff(part.splits[axis]).tolist() for part in parts)
            lengths.append(list(itertools.chain.from_iterable(rows)))
        filled = [each for each in values if len(each)] or values[:1] or [np.empty(0, Tvalues)]
        return *(splits_of(each, Tsplits) for each in lengths), np.concatenate(filled)

    gives = *[RAGGED_NUMBERS] * output_ragged_rank, kind_of(Tvalues) | Gives.RAGGED
    return defer(
        context.translator, join if output_ragged_rank else lambda x: join(x)[0], [encoded], *gives
    )


def _triple(out_type: np.dtype, *arrays: np.ndarray) -> np.ndarray:
    if out_type != VARIANT:
        raise UnsupportedError("ingot serialises sparse tensors as variants, but not as strings")
    return np.fromiter(arrays, object, 3)


@host_kernel("SerializeSparse", gives=[Gives.STRINGS | Gives.DENSE])
def serialize_sparse(*inputs: np.ndarray, out_type: np.dtype = STRING) -> np.ndarray:
    return _triple(out_type, *inputs)


@host_kernel("SerializeManySparse", gives=[Gives.STRINGS | Gives.DENSE])
def serialize_rows(
    indices: np.ndarray, values: np.ndarray, shape: np.ndarray, *, out_type: np.dtype = STRING
) -> np.ndarray:
    require_sparse(indices, values, shape)
    if np.any(indices[1:, 0] < indices[:-1, 0]):
        raise Error("indices are out of order")
    rows = np.empty((shape[0], 3), object)
    bounds = indices[:, 0].searchsorted(np.arange(shape[0] + 1))
    for row, (start, stop) in enumerate(itertools.pairwise(bounds)):
        rows[row] = _triple(out_type, indices[start:stop, 1:], values[start:stop], shape[1:])
    return rows


@kernel("DeserializeSparse", outputs=("sparse_indices", "sparse_values", "sparse_shape"))
def deserialize_sparse(context: Context, serialized: Unread, *, dtype: np.dtype) -> list[EdgeValue]:
    def join(serialized: np.ndarray) -> Sequence[np.ndarray]:
        if not all(isinstance(part, np.ndarray) for part in serialized.flat):
            raise UnsupportedError("ingot reads sparse tensors from variants, but not from strings")
        if serialized.shape[-1:] != (3,) or not serialized.size:
            raise Error(f"it needs triples, not the shape {list(serialized.shape)}")
        indices, values, shapes = serialized.reshape(-1, 3).T
        outer = np.array(list(np.ndindex(serialized.shape[:-1])), np.int64)
        leading = outer.repeat(list(map(len, values)), 0)
        shape = [*serialized.shape[:-1], *np.stack(shapes).max(0)]
        return (
            np.hstack([leading, np.concatenate(indices)]),
            np.concatenate(values),
            np.array(shape, np.int64),
        )

    gives = RAGGED_NUMBERS, kind_of(dtype) | Gives.RAGGED, RAGGED_NUMBERS
    return defer(context.translator, join, [serialized], *gives)

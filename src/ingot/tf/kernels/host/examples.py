"""Ops that parse serialised `tf.Example` records into dense, sparse and ragged features."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.formats import files, schema
from ingot.tf.formats.tensors import Shape
from ingot.tf.host.declaring import Gives, defer, elements, kind_of
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, coordinates, splits_of
from ingot.tf.registry import Const, Unread, kernel
from ingot.tf.values import EdgeValue

_LISTS = {"O": "bytes_list", "f": "float_list", "i": "int64_list"}


def _outputs(count: str) -> tuple[str, ...]:
    sparse = f"sparse_indices[{count}]", "sparse_values[sparse_types]", f"sparse_shapes[{count}]"
    return *sparse, "dense_values[Tdense]"


@dataclass(frozen=True)
class _Feature:
    key: str
    dtype: np.dtype

    def rows(self, records: Sequence[Any]) -> list[list[Any] | None]:
        """The feature's values in each record, or None where it is absent."""
        wanted, rows = _LISTS[self.dtype.kind], []
        for number, record in enumerate(records):
            feature = record.get(self.key)
            kind = feature and feature.WhichOneof("kind")
            if kind and kind != wanted:
                raise Error(f"in example {number}, {self.key!r} is a {kind} and not a {wanted}")
            rows.append(getattr(feature, wanted).value[:] if kind else None)
        return rows

    def flat(self, records: Sequence[Any]) -> tuple[np.ndarray, list[int]]:
        """All the values, and how many each record has."""
        rows = [row or [] for row in self.rows(records)]
        return np.fromiter(itertools.chain.from_iterable(rows), self.dtype), list(map(len, rows))

    def fixed(self, records: Sequence[Any], shape: Sequence[Any], default: np.ndarray) -> Any:
        size, fallback, values = math.prod(shape), elements(default), []
        for number, row in enumerate(self.rows(records)):
            if row is None and not fallback:
                raise Error(f"example {number} lacks the feature {self.key!r}, which is required")
            row = fallback if row is None else row
            if len(row) != size:
                raise Error(f"in example {number}, {self.key!r} has {len(row)} values, not {size}")
            values += row
        return np.fromiter(values, self.dtype).reshape(len(records), *shape)

    def padded(self, records: Sequence[Any], shape: Sequence[Any], default: np.ndarray) -> Any:
        (values, lengths), stride = self.flat(records), math.prod(shape)
        if any(length % stride for length in lengths):
            raise Error(f"the number of values of {self.key!r} is not a multiple of {stride}")
        indices, (height, width) = coordinates(lengths)
        dense = np.full((height, width), default.reshape(()), self.dtype)
        dense[*indices.T] = values
        return dense.reshape(height, width // stride, *shape)


def _features(keys: Sequence[bytes], dtypes: Sequence[np.dtype]) -> list[_Feature]:
    return [_Feature(key.decode(), dtype) for key, dtype in zip(keys, dtypes, strict=True)]


def _parse(
    context: Context,
    inputs: Sequence[object],
    sparse: list[_Feature],
    dense: list[_Feature],
    shapes: Sequence[Shape],
    ragged: list[_Feature],
    split_types: Sequence[np.dtype],
) -> list[EdgeValue]:
    """`inputs` are the records and then the defaults. A lone record gives no batch dimension."""

    def parse(serialized: np.ndarray, *defaults: np.ndarray) -> Any:
        if serialized.ndim > 1:
            raise Error(f"the examples must be a vector, not of shape {list(serialized.shape)}")
        records = [
            files.parse_binary(schema.Example, data, f"example {number}").features.feature
            for number, data in enumerate(elements(serialized))
        ]
        axes = slice(1 - serialized.ndim, None)
        flats = [feature.flat(records) for feature in sparse]
        places = [coordinates(lengths) for _, lengths in flats]
        results = [indices[:, axes] for indices, _ in places] + [values for values, _ in flats]
        results += [shape[axes] for _, shape in places]
        for feature, shape, default in zip(dense, shapes, defaults, strict=True):
            if shape and shape[0] is None:
                batch = feature.padded(records, shape[1:], default)
            else:
                batch = feature.fixed(records, shape or (), default)
            results.append(batch.reshape(batch.shape[axes]))
        flats = [feature.flat(records) for feature in ragged]
        results += [values for values, _ in flats]
        results += [splits_of(lengths, dtype) for (_, lengths), dtype in zip(flats, split_types)]
        return results if len(results) > 1 else results[0]

    counts = [RAGGED_NUMBERS] * len(sparse)
    gives = [
        *counts,
        *(kind_of(x.dtype) | Gives.RAGGED for x in sparse),
        *counts,
        *(kind_of(x.dtype) for x in dense),
    ]
    gives += [kind_of(x.dtype) | Gives.RAGGED for x in ragged] + [RAGGED_NUMBERS] * len(ragged)
    return defer(context.translator, parse, inputs, *gives)


@kernel("ParseExample", outputs=_outputs("Nsparse"))
def parse_example(
    context: Context,
    serialized: Unread,
    names: Unread,
    keys_and_defaults: list[Unread],
    *,
    sparse_types: tuple[np.dtype, ...],
    Tdense: tuple[np.dtype, ...],
    dense_shapes: tuple[Shape, ...],
) -> list[EdgeValue]:
    types = sparse_types + Tdense
    keys = [context.translator.coerce(key, Const).item() for key in keys_and_defaults[: len(types)]]
    features, inputs = _features(keys, types), [serialized, *keys_and_defaults[len(types) :]]
    sparse, dense = features[: len(sparse_types)], features[len(sparse_types) :]
    return _parse(context, inputs, sparse, dense, dense_shapes, [], ())


@kernel(
    "ParseExampleV2",
    outputs=(*_outputs("num_sparse"), "ragged_values[ragged_value_types]", "ragged_row_splits"),
)
def parse_example_with_ragged(
    context: Context,
    serialized: Unread,
    names: Unread,
    sparse_keys: Const,
    dense_keys: Const,
    ragged_keys: Const,
    defaults: list[Unread],
    *,
    sparse_types: tuple[np.dtype, ...],
    Tdense: tuple[np.dtype, ...],
    dense_shapes: tuple[Shape, ...],
    ragged_value_types: tuple[np.dtype, ...],
    ragged_split_types: tuple[np.dtype, ...],
) -> list[EdgeValue]:
    sparse = _features(elements(sparse_keys), sparse_types)
    dense = _features(elements(dense_keys), Tdense)
    ragged = _features(elements(ragged_keys), ragged_value_types)
    inputs = [serialized, *defaults]
    return _parse(context, inputs, sparse, dense, dense_shapes, ragged, ragged_split_types)

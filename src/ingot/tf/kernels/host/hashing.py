"""Ops that hash features into buckets, alone or crossed. Integers are hashed in compiled code."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Value, s64, u64
from ingot.lib.hashing import combine_fingerprints, decimal_fingerprint, decimal_siphash
from ingot.tf.context import Context
from ingot.tf.formats.tensors import STRING
from ingot.tf.host import deferred
from ingot.tf.host.declaring import (
    Gives,
    defer,
    elements,
    host_kernel,
    optional_module,
    string_array,
)
from ingot.tf.host.fingerprint import fingerprint64
from ingot.tf.kernels.host import sparse
from ingot.tf.kernels.host.conversion import integers_behind
from ingot.tf.kernels.host.ragged import RAGGED_NUMBERS, SPARSE, coordinates, rows_of, splits_of
from ingot.tf.registry import Host, Unread, kernel
from ingot.tf.values import EdgeValue


def _buckets(
    context: Context,
    strings: object,
    count: int,
    of_integers: Callable[[Value], Value],
    of_string: Callable[[], Callable[[bytes], int]],
) -> EdgeValue:
    if count < 1:
        raise Error(f"num_buckets must be positive, but it is {count}")
    if (integers := integers_behind(strings)) is not None:
        return (of_integers(integers) % count).astype(s64)
    hash_one, modulus = of_string(), np.array(count, np.uint64)

    def buckets(array: np.ndarray) -> np.ndarray:
        hashes = np.fromiter(map(hash_one, elements(array)), np.uint64, array.size)
        return (hashes % modulus).view(np.int64).reshape(array.shape)

    return defer(context.translator, buckets, [strings], Gives.NUMBERS)


def _fingerprinter() -> Callable[[bytes], int]:
    try:
        fingerprint: Callable[[bytes], int] = optional_module("farmhash", "strings").fingerprint64
    except UnsupportedError:
        return fingerprint64
    return fingerprint


@kernel("StringToHashBucketFast")
def hash_bucket_fast(context: Context, strings: Unread, *, num_buckets: int) -> EdgeValue:
    return _buckets(context, strings, num_buckets, decimal_fingerprint, _fingerprinter)


def _murmur(text: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    factor, mask = 0xC6A4A7935BD1E995, 2**64 - 1
    state, whole = 0xDECAFCAFFE ^ (len(text) * factor & mask), len(text) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", text[:whole]):
        word = word * factor & mask
        state = (state ^ (word ^ word >> 47) * factor) * factor & mask
    if text[whole:]:
        state = (state ^ int.from_bytes(text[whole:], "little")) * factor & mask
    state = (state ^ state >> 47) * factor & mask
    return state ^ state >> 47


@host_kernel("StringToHashBucket", gives=[Gives.NUMBERS])
def hash_bucket(strings: np.ndarray, *, num_buckets: int) -> np.ndarray:
    buckets = [_murmur(text) % num_buckets for text in elements(strings)]
    return np.array(buckets, np.int64).reshape(strings.shape)


@kernel("StringToHashBucketStrong")
def hash_bucket_strong(
    context: Context, strings: Unread, *, num_buckets: int, key: tuple[int, ...]
) -> EdgeValue:
    low, high = (half % 2**64 for half in key)
    packed = (high << 64 | low).to_bytes(16, "little")

    def hasher() -> Callable[[bytes], int]:
        siphash = optional_module("siphash24", "strings").siphash24
        return lambda text: int.from_bytes(siphash(text, key=packed).digest(), "little")

    return _buckets(
        context, strings, num_buckets, lambda x: decimal_siphash(x, (low, high)), hasher
    )


def _feature_hashes(features: np.ndarray) -> np.ndarray:
    """In a cross, an integer stands for itself."""
    if features.dtype != STRING:
        return features.astype(np.uint64)
    hashes = np.fromiter(map(_fingerprinter(), elements(features)), np.uint64, features.size)
    return hashes.reshape(features.shape)


@kernel("SparseCross", outputs=sparse.OUTPUTS)
def sparse_cross(
    context: Context,
    inputs: list[Unread],
    *,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> Sequence[EdgeValue]:
    if not hashed_output:
        return sparse_cross_text(context, [*inputs, Host.of(string_array([b"_X_"], ()))], N=N)
    seed, count = hash_key % 2**64, num_buckets or 2**63 - 1
    if not N and not any(map(deferred.varies, inputs)):
        return _cross_dense(context, inputs, seed, count)

    def cross(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        indices, crosses, shape = _combinations(arrays, N, _feature_hashes)
        return indices, _hash_crosses(crosses, seed, count), shape

    return defer(context.translator, cross, inputs, *[RAGGED_NUMBERS] * 3)


@kernel("SparseCrossV2", outputs=sparse.OUTPUTS)
def sparse_cross_text(context: Context, inputs: list[Unread], *, N: int) -> Sequence[EdgeValue]:
    """The last input is the separator."""

    def cross(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        indices, crosses, shape = _combinations(arrays[:-1], N, _feature_texts)
        return indices, string_array(map(arrays[-1].item().join, crosses)), shape

    return defer(context.translator, cross, inputs, *SPARSE)


@kernel("RaggedCross", outputs=("output_values", "output_row_splits"))
def ragged_cross(
    context: Context,
    inputs: list[Unread],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: np.dtype,
) -> Sequence[EdgeValue]:
    """`input_order` has a letter for each column: R for ragged, S for sparse and D for dense."""
    convert = _feature_hashes if hashed_output else _feature_texts
    counts = [input_order.count(letter) for letter in "RRSSS"]

    def cross(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        rest = iter(arrays)
        values, splits, indices, entries, shapes = (list(itertools.islice(rest, n)) for n in counts)
        columns = {
            "R": map(rows_of, map(convert, values), splits),
            "S": map(_rows, indices, map(convert, entries), shapes),
            "D": (convert(dense).tolist() for dense in rest),
        }
        ordered = [next(columns[letter]) for letter in input_order]
        rows = [list(itertools.product(*row)) for row in zip(*ordered, strict=True)]
        crosses = list(itertools.chain.from_iterable(rows))
        if hashed_output:
            results = _hash_crosses(crosses, hash_key % 2**64, num_buckets or 2**63 - 1)
        else:
            results = string_array(map(b"_X_".join, crosses))
        return results, splits_of(list(map(len, rows)), out_row_splits_type)

    kind = Gives.NUMBERS if hashed_output else Gives.STRINGS
    return defer(context.translator, cross, inputs, kind | Gives.RAGGED, RAGGED_NUMBERS)


def _hash_crosses(crosses: list[tuple[Any, ...]], seed: int, count: int) -> np.ndarray:
    start = np.full(len(crosses), seed, np.uint64)
    hashes = functools.reduce(combine_fingerprints, np.array(crosses, np.uint64).T, start)
    return (hashes % count).astype(np.int64)


def _combinations(
    arrays: Sequence[np.ndarray], count: int, convert: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, list[tuple[Any, ...]], np.ndarray]:
    """Every choice of one feature from each column of a row, the last varying fastest.

    The arrays are the indices, values and shapes of `count` sparse columns, and then dense ones.
    """
    values = map(convert, arrays[count : 2 * count])
    columns = list(map(_rows, arrays[:count], values, arrays[2 * count : 3 * count]))
    columns += [convert(dense).tolist() for dense in arrays[3 * count :]]
    rows = [list(itertools.product(*row)) for row in zip(*columns, strict=True)]
    indices, shape = coordinates(list(map(len, rows)))
    return indices, list(itertools.chain.from_iterable(rows)), shape


def _feature_texts(features: np.ndarray) -> np.ndarray:
    texts = (x if isinstance(x, bytes) else b"%d" % x for x in elements(features))
    return string_array(texts, features.shape)


def _rows(indices: np.ndarray, values: np.ndarray, shape: np.ndarray) -> list[list[Any]]:
    bounds = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1)).tolist()
    return [values[start:end].tolist() for start, end in itertools.pairwise(bounds)]


def _cross_dense(
    context: Context, inputs: list[object], seed: int, count: int
) -> Sequence[EdgeValue]:
    columns = []
    for column in inputs:
        if deferred.is_text(column):
            (column,) = defer(context.translator, _feature_hashes, [column], Gives.NUMBERS)
        columns.append(context.translator.coerce(column, Value).astype(u64))
    height, widths = columns[0].shape[0], [column.shape[1] for column in columns]
    hashes = hlo.full([height, *widths], seed, u64)
    for axis, column in enumerate(columns, 1):
        hashes = combine_fingerprints(hashes, hlo.broadcast(column, hashes.shape, [0, axis]))
    indices, shape = coordinates([math.prod(widths)] * height)
    return indices, (hashes % count).astype(s64).reshape([hashes.size]), shape

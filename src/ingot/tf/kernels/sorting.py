"""Ops that rank elements, or search among sorted ones."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value, f32, f64, s32
from ingot.lib.indexing import scatter_rows, take_rows, unravel
from ingot.lib.searching import SHORT_LIST, search_sorted, sort_key
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_each, check_range, is_within
from ingot.tf.kernels.operands import (
    as_integer,
    as_sizes,
    require_leading_shape,
    require_least_rank,
    require_rank,
    require_shape,
)
from ingot.tf.registry import Const, Sizes, kernel


@kernel("TopKV2", outputs=("values", "indices"))
def top_k(x: Value, k: Sizes, *, index_type: DType = s32) -> tuple[Value, Value]:
    values, indices = _best(x, as_integer(k, "k"), largest=True)
    return values, indices.astype(index_type)


@kernel("TopK", outputs=("values", "indices"))
def top_k_by_attribute(x: Value, *, k: int) -> tuple[Value, Value]:
    return _best(x, k, largest=True)


@kernel("ApproxTopK", outputs=("values", "indices"))
def approx_top_k(
    x: Value,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> list[Value]:
    """The exact answer, which meets any recall target."""
    if not 0 < recall_target <= 1:
        raise Error(f"recall_target must be in (0, 1], but is {recall_target}")
    x = hlo.move_axis(x, reduction_dimension, -1)
    if not aggregate_to_topk:
        k = _candidate_count(x, k, recall_target, reduction_input_size_override)
    return [hlo.move_axis(part, -1, reduction_dimension) for part in _best(x, k, is_max_k)]


def _candidate_count(x: Value, k: int, recall: float, whole_size: int) -> int:
    """The length of an unaggregated result, which TensorFlow takes from the TPU's tiling."""
    size, tile = x.shape[-1], 1024 if x.rank == 1 else 128
    if size <= tile or (recall == 1 and k > 1):
        return size
    if k == 1:
        return tile
    windows = min(max(int((1 - k) / math.log(recall)), tile), size)
    halvings = (max(whole_size, size) // windows).bit_length() - 1
    return math.ceil(size / (tile << halvings)) * tile if halvings else size


def _best(x: Value, k: int, largest: bool) -> tuple[Value, Value]:
    require_least_rank(x, 1, "input")
    if not 0 <= k <= x.shape[-1]:
        raise Error(f"k is {k}, but the last dimension of {x.type} holds {x.shape[-1]}")
    values, indices = hlo.top_k(sort_key(x), k, largest)
    if x.dtype.is_float and not hlo.is_empty(x):  # The keys have lost the signs of zeros.
        values = hlo.take(x, indices, -1, batch_dims=x.rank - 1)
    return values, indices


@kernel("NthElement")
def nth_element(x: Value, n: Const, *, reverse: bool = False) -> Value:
    require_least_rank(x, 1, "input")
    place, length = as_integer(n, "n"), x.shape[-1]
    if not 0 <= place < length:
        raise Error(f"n is {place}, but the last dimension of {x.type} holds {length}")
    if place > length // 2:
        place, reverse = length - 1 - place, not reverse
    return hlo.top_k(x, place + 1, largest=reverse)[0][..., place]


@kernel("InTopKV2")
def in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """False where the target is no class, or a prediction is not finite."""
    require_rank(predictions, 2, "predictions")
    require_shape(targets, predictions.shape[:1], "targets")
    require_rank(k, 0, "k")
    if hlo.is_empty(predictions):
        return hlo.full(targets.shape, False)
    wanted = hlo.take(predictions, targets[:, None], axis=1, batch_dims=1)
    better = hlo.reduce_sum((predictions > wanted).astype(s32), 1)
    is_finite = hlo.reduce_all(hlo.is_finite(predictions), 1)
    return is_within(targets, predictions.shape[1]) & is_finite & (better.astype(k.dtype) < k)


@kernel("InTopK")
def in_top_k_by_attribute(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k(predictions, targets, hlo.constant(k, hlo.s64))


@kernel("LowerBound", "UpperBound")
def bound(context: Context, ordered: Value, values: Value, *, out_type: DType = s32) -> Value:
    require_rank(ordered, 2, "sorted_inputs")
    require_rank(values, 2, "values")
    require_leading_shape(values, ordered.shape[:1], "values")
    return search_sorted(ordered, values, context.op == "UpperBound").astype(out_type)


@kernel("Bucketize")
def bucketize(x: Value, *, boundaries: tuple[float, ...]) -> Value:
    if any(later < earlier for earlier, later in itertools.pairwise(boundaries)):
        raise Error(f"the boundaries must be sorted, but are {list(boundaries)}")
    x = x if x.dtype is f64 else x.astype(f32)
    if len(boundaries) > SHORT_LIST:
        return search_sorted(hlo.constant(boundaries, x.dtype), x, after_equals=True)
    buckets = hlo.full(x.shape, len(boundaries), s32)
    for boundary in boundaries:
        buckets -= (x < boundary).astype(s32)
    return buckets


@kernel("BoostedTreesBucketize")
def bucketize_features(features: list[Value], boundaries: list[Value]) -> list[Value]:
    """A boundary belongs to the bucket below it, and the last bucket takes all that is above."""
    buckets = []
    for feature, ends in zip(features, boundaries):
        require_rank(ends, 1, "bucket_boundaries")
        buckets.append(
            search_sorted(ends[:-1], feature.reshape([feature.shape[0]]), after_equals=False)
        )
    return buckets


@kernel("InvertPermutation")
def invert_permutation(context: Context, x: Value) -> Value:
    require_rank(x, 1, "x")
    places = hlo.iota(x.dtype, x.shape)
    inverse = scatter_rows(places, x, places)
    check_range(context, x, x.size, "x")
    check_each(context, hlo.equal(take_rows(inverse, x), places), x, "x", "is repeated")
    return inverse


@kernel("UnravelIndex")
def unravel_index(context: Context, indices: Value, dims: Sizes) -> Value:
    require_rank(dims, 1, "dims")
    if indices.rank:
        require_rank(indices, 1, "unless it is a scalar, indices")
    shape = as_sizes(dims, "dims")
    if not 0 < math.prod(shape) <= np.iinfo(indices.dtype.numpy).max:
        raise Error(
            f"dims {list(shape)} must hold some elements, and no more than {indices.dtype} counts"
        )
    check_range(context, indices, math.prod(shape), "indices")
    if not shape:
        return hlo.full([0, *indices.shape], 0, indices.dtype)
    return hlo.stack(unravel(indices, shape))

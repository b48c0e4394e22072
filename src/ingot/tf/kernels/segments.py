"""Ops that combine the rows that share an identifier."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Value, s32, s64
from ingot.lib.indexing import Combiner, as_indices, histogram, scatter_rows, take_rows
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_each, check_range, is_within
from ingot.tf.kernels.operands import (
    as_count,
    require_leading_shape,
    require_least_rank,
    require_rank,
    require_shape,
)
from ingot.tf.registry import Sizes, kernel

_COMBINERS: dict[str, Combiner] = {
    "Sum": hlo.add,
    "Prod": hlo.multiply,
    "Min": hlo.minimum,
    "Max": hlo.maximum,
}
SORTED_OPS = [f"Segment{word}" for word in (*_COMBINERS, "Mean")]
SPARSE_OPS = [
    f"SparseSegment{word}{suffix}"
    for word in ("Sum", "Mean", "SqrtN")
    for suffix in ("", "WithNumSegments")
]


def _reduction_of(op: str) -> str:
    """The word after "Segment" in an op's name."""
    return op.partition("Segment")[2].removesuffix("V2").removesuffix("WithNumSegments")


def _identity(reduction: str, dtype: DType) -> Value:
    if reduction in ("Min", "Max"):
        return hlo.extreme(dtype, highest=reduction == "Min")
    return hlo.constant(int(reduction == "Prod"), dtype)


def _combine(data: Value, ids: Value, count: int, reduction: str, initial: Value) -> Value:
    results = hlo.full((count, *data.shape[ids.rank :]), initial)
    return scatter_rows(results, as_indices(ids), data, _COMBINERS[reduction])


@kernel(*(f"UnsortedSegment{word}" for word in _COMBINERS))
@kernel(*(f"Segment{word}V2" for word in _COMBINERS))
def unsorted_segment(context: Context, data: Value, ids: Value, num_segments: Sizes) -> Value:
    """Rows with a negative identifier are dropped."""
    count, reduction = as_count(num_segments, "num_segments"), _reduction_of(context.op)
    require_leading_shape(data, ids.shape, "data")
    if not hlo.is_empty(data):
        is_below = as_indices(ids, count) < count
        check_each(context, is_below, ids, "segment_ids", "is not in [0, ", count, ")")
    initial = _identity(reduction, data.dtype)
    if reduction in ("Min", "Max") and data.dtype.is_float:
        initial = hlo.sign(initial) * data.dtype.largest
    return _combine(data, ids, count, reduction, initial)


@kernel(*SORTED_OPS)
def sorted_segment(context: Context, data: Value, ids: Value) -> Value:
    require_least_rank(data, 1, "data")
    require_shape(ids, data.shape[:1], "segment_ids")
    return _sorted_segments(context, data, ids, None)


@kernel(*SPARSE_OPS)
def sparse_segment(
    context: Context, data: Value, indices: Value, ids: Value, num_segments: Sizes | None = None
) -> Value:
    require_least_rank(data, 1, "data")
    require_rank(indices, 1, "indices")
    require_shape(ids, indices.shape, "segment_ids")
    check_range(context, indices, data.shape[0], "indices")
    rows = widen(take_rows(data, indices))
    count = None if num_segments is None else as_count(num_segments, "num_segments")
    return _sorted_segments(context, rows, ids, count).astype(data.dtype)


def _sorted_segments(context: Context, data: Value, ids: Value, count: int | None) -> Value:
    """Without a count, the last identifier decides it."""
    previous = hlo.pad_axis(ids, hlo.extreme(ids.dtype, highest=False), 0, 1, -1)
    check_each(context, ids >= previous, ids, "segment_ids", "is out of order")
    if count is None:
        count = context.sizes(hlo.maximum(hlo.reduce_max(ids).astype(s64), -1) + 1).item()
    check_range(context, ids, count, "segment_ids")
    reduction = _reduction_of(context.op)
    base = reduction if reduction in _COMBINERS else "Sum"
    results = _combine(data, ids, count, base, _identity(base, data.dtype))
    if reduction in ("Sum", "Prod"):
        return results
    sizes = hlo.broadcast(histogram(ids, count, s32), results.shape, [0])
    if reduction in ("Min", "Max"):
        return hlo.select(sizes > 0, results, 0)
    divisors = hlo.maximum(sizes, 1).astype(data.dtype)
    return results / (hlo.sqrt(divisors) if reduction == "SqrtN" else divisors)


@kernel("Bincount")
def bincount(context: Context, values: Value, size: Sizes, weights: Value) -> Value:
    if weights.size:
        require_shape(weights, values.shape, "unless it is empty, weights")
    flat = values.reshape([values.size]), weights.reshape([weights.size])
    return dense_bincount(context, flat[0], size, flat[1])


@kernel("DenseBincount")
def dense_bincount(
    context: Context, values: Value, size: Sizes, weights: Value, *, binary_output: bool = False
) -> Value:
    """Values beyond the last bin are dropped. Each row of a matrix has bins of its own."""
    count = as_count(size, "size")
    if values.rank > 2:
        raise Error(f"input must have a rank of 2 or less, but is {values.type}")
    if weights.size:
        require_shape(weights, values.shape, "unless it is empty, weights")
    check_each(context, values >= 0, values, "input", "is negative")
    shape = (*values.shape[:-1], count)
    if values.rank == 2:
        firsts = hlo.iota(s64, values.shape, 0) * count
        values = hlo.select(is_within(values, count), firsts + values.astype(s64), -1)
    bins = hlo.full([math.prod(shape)], 0, weights.dtype)
    if binary_output:
        return scatter_rows(bins, values, hlo.constant(1, bins.dtype)).reshape(shape)
    if not weights.size:
        weights = hlo.constant(1, bins.dtype)
    return scatter_rows(bins, values, weights, hlo.add).reshape(shape)

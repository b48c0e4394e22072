"""The gradients of the sparse segment ops, which train `tf.nn.embedding_lookup_sparse`."""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Value, s32
from ingot.lib import indexing
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_range
from ingot.tf.kernels.operands import as_count, require_least_rank, require_rank, require_shape
from ingot.tf.registry import Sizes, kernel

_OPS = [f"SparseSegment{word}Grad" for word in ("Sum", "Mean", "SqrtN")]


def _shares(context: Context, gradient: Value, indices: Value, ids: Value, count: int) -> Value:
    """What each index receives of its segment's gradient."""
    require_least_rank(gradient, 1, "grad")
    require_rank(indices, 1, "indices")
    require_shape(ids, indices.shape, "segment_ids")
    check_range(context, indices, count, "indices")
    check_range(context, ids, gradient.shape[0], "segment_ids")
    gradient = widen(gradient)
    if "Sum" not in context.op:
        sizes = hlo.maximum(indexing.histogram(ids, gradient.shape[0], s32), 1).astype(
            gradient.dtype
        )
        divisors = hlo.sqrt(sizes) if "SqrtN" in context.op else sizes
        gradient = gradient / hlo.broadcast(divisors, gradient.shape, [0])
    return indexing.take_rows(gradient, ids)


def _summed(shares: Value, rows: Value, count: int) -> Value:
    blank = hlo.full((count, *shares.shape[1:]), 0, shares.dtype)
    return indexing.scatter_rows(blank, rows, shares, hlo.add)


@kernel(*_OPS)
def dense_gradient(
    context: Context, gradient: Value, indices: Value, ids: Value, rows: Sizes
) -> Value:
    count = as_count(rows, "output_dim0")
    shares = _shares(context, gradient, indices, ids, count)
    return _summed(shares, indices, count).astype(gradient.dtype)


@kernel(*(f"{op}V2" for op in _OPS), outputs=("output", "sorted_unique_indices"))
def sparse_gradient(
    context: Context, gradient: Value, indices: Value, ids: Value, rows: Sizes
) -> tuple[Value, Value]:
    """Only the rows that some index names."""
    shares = _shares(context, gradient, indices, ids, as_count(rows, "dense_output_dim0"))
    ordered, order = hlo.sort([indices, indexing.positions(indices.size)])
    is_first = ordered > hlo.pad_axis(ordered, -1, 0, 1, 0)[:-1]
    places, count = indexing.true_positions(is_first)
    places, ones = context.leading(places, count), is_first.astype(s32)
    slots = indexing.sums_before(ones) + ones - 1
    sums = _summed(indexing.take_rows(shares, order), slots, places.size)
    return sums.astype(gradient.dtype), indexing.take_rows(ordered, places)

"""Ops that keep some of an array's elements, so that the size of the result depends on the data."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.hlo import DType, Value, pred, s32, s64
from ingot.lib import indexing
from ingot.lib.matching import first_occurrences, is_member
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import as_within, check_range
from ingot.tf.kernels.operands import (
    require_few_parts,
    require_leading_shape,
    require_rank,
    require_shape,
)
from ingot.tf.registry import Const, kernel


@kernel("Where")
def where(context: Context, x: Value) -> Value:
    places, count = indexing.true_positions(x.astype(pred).reshape([x.size]))
    places = context.leading(places, count)
    columns = indexing.unravel(places, x.shape)
    found = (hlo.stack(columns, 1) if columns else hlo.full([*places.shape, 0], 0)).astype(s64)
    return as_within(context, found, x.size)


@kernel("UniqueWithCounts", "UniqueWithCountsV2", outputs=("y", "idx", "count"))
def unique_with_counts(
    context: Context, x: Value, axis: Const | None = None, *, out_idx: DType = s32
) -> tuple[Value, Value, Value]:
    """The distinct slices along an axis, in the order in which they first appear."""
    along = _unique_axis(x, axis)
    firsts = first_occurrences(hlo.move_axis(x, along, 0))
    is_first = hlo.equal(firsts, indexing.positions(firsts.size))
    places, count = indexing.true_positions(is_first)
    numbers = indexing.take_rows(indexing.sums_before(is_first.astype(s32)), firsts)
    places = context.leading(places, count)
    distinct = hlo.take(x, places, along)
    return distinct, numbers.astype(out_idx), indexing.histogram(numbers, places.size, out_idx)


@kernel("Unique", "UniqueV2", outputs=("y", "idx"))
def unique(
    context: Context, x: Value, axis: Const | None = None, *, out_idx: DType = s32
) -> tuple[Value, Value]:
    return unique_with_counts(context, x, axis, out_idx=out_idx)[:2]


def _unique_axis(x: Value, axis: np.ndarray | None) -> int:
    if axis is None or axis.shape == (0,):
        require_rank(x, 1, "without an axis, x")
        return 0
    require_shape(axis, (1,), "unless it is empty, axis")
    return hlo.wrap_axis(axis.item(), x.rank)


@kernel("ListDiff", outputs=("out", "idx"))
def list_diff(context: Context, x: Value, y: Value, *, out_idx: DType = s32) -> tuple[Value, Value]:
    require_rank(x, 1, "x")
    require_rank(y, 1, "y")
    places, count = indexing.true_positions(~is_member(x, y))
    places = context.leading(places, count)
    return indexing.take_rows(x, places), places.astype(out_idx)


@kernel("DynamicPartition")
def dynamic_partition(
    context: Context, data: Value, partitions: Value, *, num_partitions: int
) -> list[Value]:
    require_few_parts(num_partitions)
    require_leading_shape(data, partitions.shape, "data")
    check_range(context, partitions, num_partitions, "partitions")
    rows, labels = _as_rows(data, partitions), partitions.reshape([partitions.size])
    order = hlo.sort([labels, indexing.positions(labels.size)])[1]
    counts = indexing.histogram(labels, num_partitions, s32)
    return [
        indexing.take_rows(
            rows, hlo.dynamic_slice_axis(order, 0, start, context.size(count, labels.size))
        )
        for start, count in zip(indexing.sums_before(counts), counts)
    ]


@kernel("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(context: Context, indices: list[Value], data: list[Value]) -> Value:
    """Undo a partition. The last row given for an index wins, and a row never given is zero."""
    parts = []
    for number, (places, part) in enumerate(zip(indices, data)):
        require_leading_shape(part, places.shape, f"data[{number}]")
        parts.append(_as_rows(part, places))
        require_shape(parts[-1], (places.size, *parts[0].shape[1:]), f"as rows, data[{number}]")
    targets = hlo.concatenate([places.reshape([places.size]) for places in indices])
    count = context.sizes(hlo.maximum(hlo.reduce_max(targets), -1).astype(s64) + 1).item()
    check_range(context, targets, count, "indices")
    # Scattering row numbers and gathering the rows lets constant indices fold away.
    missing = hlo.full([count], -1, s32)
    sources = indexing.scatter_rows(missing, targets, hlo.iota(s32, targets.shape))
    merged = indexing.take_rows(hlo.concatenate(parts), sources)
    return hlo.select(hlo.broadcast(sources >= 0, merged.shape, [0]), merged, 0)


def _as_rows(data: Value, labels: Value) -> Value:
    return data.reshape([labels.size, *data.shape[labels.rank :]])

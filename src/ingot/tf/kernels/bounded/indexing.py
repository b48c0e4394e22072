"""Gathers, scatters and filters of bounded arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ingot import hlo
from ingot.hlo import Bounded, Value, s64
from ingot.tf.kernels.bounded.rules import (
    Array,
    Declined,
    Size,
    aligned,
    is_static,
    masked,
    parts,
    rule,
    with_bound,
)
from ingot.tf.kernels.tensor_arrays import TensorArray
from ingot.tf.kernels.tensor_lists import counts_up, unstacked
from ingot.tf.lists import PackedList
from ingot.tf.registry import Const, Context, Variable


def check_below(context: Context, indices: Array, limit: Size) -> None:
    """The ordinary kernel knows only the bound."""
    if isinstance(limit, Value):
        padded, sizes = parts(indices)
        largest = hlo.reduce_max(masked(Bounded(padded.astype(s64), sizes), -1))
        context.check(largest < limit.astype(s64), "index ", largest, " is not in [0, ", limit, ")")


def _source(source: Any) -> tuple[Value, tuple[Size, ...]]:
    padded, sizes = parts(source.read() if isinstance(source, Variable) else source)
    if not padded.size or not padded.rank:
        raise Declined
    return padded, sizes


@rule("Gather", "GatherV2", "ResourceGather")
def gather(
    context: Context, source: Any, indices: Any, axis: Const | None = None, *, batch_dims: int = 0
) -> Bounded:
    padded, sizes = _source(source)
    if batch_dims:
        raise Declined
    along = 0 if axis is None else hlo.wrap_axis(axis.item(), padded.rank)
    check_below(context, indices, sizes[along])
    rest = [] if axis is None else [hlo.constant(axis)]
    plain_source = source if isinstance(source, Variable) else padded
    result = context.plain(plain_source, masked(indices, 0), *rest)
    return Bounded(result, (*sizes[:along], *parts(indices)[1], *sizes[along + 1 :]))


@rule("GatherNd")
def gather_nd(context: Context, source: Any, indices: Any) -> Bounded:
    (padded, sizes), (vectors, counts) = _source(source), parts(indices)
    depth = counts[-1] if counts else None
    if not isinstance(depth, int) or context.node.attribute("bad_indices_policy") == b"IGNORE":
        raise Declined
    result = context.plain(padded, masked(indices, 0))
    for axis, size in enumerate(sizes[:depth]):
        check_below(context, Bounded(vectors[..., axis], counts[:-1]), size)
    return Bounded(result, (*counts[:-1], *sizes[depth:]))


@rule("OneHot")
def one_hot(context: Context, indices: Any, others: list[Any], *, axis: int = -1) -> Bounded:
    padded, sizes = parts(indices)
    result = context.plain(padded, *others)
    at = hlo.wrap_axis(axis, result.rank)
    return Bounded(result, (*sizes[:at], result.shape[at], *sizes[at:]))


@rule("ScatterNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub")
def scatter(context: Context, inputs: list[Any]) -> Value:
    """The padding repeats the last real row's index, with an update that changes nothing."""
    first = 0 if context.op == "ScatterNd" else 1
    target = inputs[2 if context.op == "ScatterNd" else 0]
    indices, updates = inputs[first : first + 2]
    labels = [["row", None], ["row", *[None] * (parts(updates)[0].rank - 1)]]
    (indices, updates), agreed = aligned(context, [indices, updates], labels)
    (places, counts), (rows, sizes), count = parts(indices), parts(updates), agreed["row"]
    if not isinstance(target, Value) or not is_static(counts[1:] + sizes[1:]) or not rows.size:
        raise Declined
    real = hlo.minimum(hlo.iota(hlo.s32, places.shape[:1]), count - 1)
    is_empty = hlo.equal(count, 0)
    places = hlo.select(is_empty, 0, hlo.take(places, real))
    if context.op == "TensorScatterUpdate":
        return hlo.select(is_empty, target, context.plain(target, places, hlo.take(rows, real)))
    arguments = [places, masked(updates, 0)]
    return context.plain(*inputs[:first], *arguments, *inputs[first + 2 :])


@rule("Where")
def where(context: Context, x: Bounded) -> Any:
    return context.plain(masked(x, 0))


@rule("Unique")
def unique(context: Context, x: Bounded) -> tuple[Bounded, Bounded]:
    """Padding that repeats the first element adds nothing new, unless that element is NaN."""
    if x.padded.rank != 1 or not x.padded.dtype.is_integer:
        raise Declined
    distinct, numbers = context.plain(masked(x, x.padded[0]))
    count = hlo.minimum(distinct.sizes[0], x.sizes[0])
    return Bounded(distinct.padded, (count,)), Bounded(numbers, x.sizes)


@rule(*(f"NonMaxSuppression{version}" for version in ("", "V2", "V3", "V4", "V5")))
def suppress(context: Context, boxes: Any, scores: Any, others: list[Any]) -> Any:
    """No threshold lets through a score of minus infinity."""
    (boxes, scores), _ = aligned(context, [boxes, scores], [["box", None], ["box"]])
    if not is_static(parts(boxes)[1][1:]):
        raise Declined
    return context.plain(masked(boxes, 0), masked(scores, -np.inf), *others)


def _count_of_range(context: Context, indices: Any, array: TensorArray) -> Value:
    """How many indices there are, if they are just 0, 1, 2 and so on through a packed array."""
    padded, sizes = parts(indices)
    is_range = counts_up(context.translator, padded)
    if not is_range or not isinstance(sizes[0], Value) or not isinstance(array.get(), PackedList):
        raise Declined
    length = array.get().length
    context.check(sizes[0] <= length, "index ", sizes[0] - 1, " is not in [0, ", length, ")")
    return sizes[0]


@rule("TensorArrayGatherV3")
def gather_array(context: Context, array: TensorArray, indices: Any, flow: Any) -> Bounded:
    count, buffer = _count_of_range(context, indices, array), array.get().buffer
    if buffer is None:
        raise Declined
    return Bounded(with_bound(buffer, 0, indices.padded.size), (count, *buffer.shape[1:]))


@rule("TensorArrayScatterV3")
def scatter_array(context: Context, array: TensorArray, indices: Any, rows: Any, flow: Any) -> Any:
    count, old = _count_of_range(context, indices, array), array.get()
    if (
        old.buffer is not None
        or array.grows
        or parts(rows)[1][:1] != (count,)
        or old.length != count
    ):
        raise Declined
    array.set(replace(unstacked(context.translator, rows, old.element_shape), hold=old.hold))
    array.record = None
    return flow

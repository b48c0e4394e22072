"""Reading and writing at run-time indices, and moving the elements that a mask keeps together."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.hlo import DType, Value, s32, s64
from ingot.hlo.sizes import greatest, is_static, least, presume_at_most

Combiner = Callable[[Value, Value], Value]


def overwrite(old: Value, new: Value) -> Value:
    """The combiner of a scatter in which the last update wins."""
    return new


def index_type(count: int) -> DType:
    """The narrower type that can count this far."""
    return s32 if presume_at_most(count, 2**31 - 1) else s64


def as_indices(indices: Value, limit: int = 0) -> Value:
    """Indices in a signed type of at least 32 bits that holds them, and `limit` too."""
    fits = indices.dtype is s32 or indices.dtype.bits < 32
    return indices.astype(index_type(limit) if fits else s64)


def positions(count: int) -> Value:
    """The vector 0, 1, ... of this length."""
    return hlo.iota(index_type(count), [count])


def gather_nd(x: Value, indices: Value) -> Value:
    """The slices of `x` whose leading coordinates are the last axis of `indices`, clamped."""
    batch, depth = indices.shape[:-1], indices.shape[-1]
    shape = (*batch, *x.shape[depth:])
    if depth == 0:
        return hlo.broadcast_to(x, shape)
    if hlo.is_empty(x) or hlo.is_empty(indices):
        return hlo.full(shape, 0, x.dtype)
    return hlo.gather(
        x,
        indices,
        offset_dims=range(len(batch), len(shape)),
        collapsed_slice_dims=range(depth),
        start_index_map=range(depth),
        index_vector_dim=len(batch),
        slice_sizes=(*(least(size, 1) for size in x.shape[:depth]), *x.shape[depth:]),
    )


def scatter_nd(x: Value, indices: Value, updates: Value, combiner: Combiner = overwrite) -> Value:
    """Combine `updates` into the slices that `gather_nd` reads, skipping any outside `x`."""
    batch, depth = indices.shape[:-1], indices.shape[-1]
    if depth == 0:  # Every update covers all of `x`.
        return scatter_rows(x[None], hlo.full(batch, 0, s32), updates, combiner)[0]
    if hlo.is_empty(x) or hlo.is_empty(indices):
        return x
    updates = hlo.broadcast_to(updates, (*batch, *x.shape[depth:]))
    return hlo.scatter(
        x,
        indices,
        updates,
        combiner,
        update_window_dims=range(len(batch), updates.rank),
        inserted_window_dims=range(depth),
        scatter_dims_to_operand_dims=range(depth),
        index_vector_dim=len(batch),
    )


def scatter_rows(x: Value, rows: Value, updates: Value, combiner: Combiner = overwrite) -> Value:
    """Combine `updates[i]` into `x[rows[i]]`, skipping any outside `x`."""
    return scatter_nd(x, rows[..., None], updates, combiner)


def take_rows(x: Value, rows: Value) -> Value:
    """`x[rows]`, clamped. An empty `x` gives zeros."""
    return gather_nd(x, rows[..., None])


def strided(x: Value, start: int, step: int, count: int) -> Value:
    """`count` elements of the last axis, `step` apart. A slice's stride could not be symbolic."""
    if is_static(step):
        return x[..., start::step][..., :count]
    return hlo.take(x, hlo.iota(index_type(x.shape[-1]), [count]) * step + start, -1)


def histogram(bins: Value, count: int, dtype: DType) -> Value:
    """How often each of 0 to `count - 1` occurs."""
    return scatter_rows(hlo.full([count], 0, dtype), bins, hlo.constant(1, dtype), hlo.add)


def sums_before(counts: Value) -> Value:
    """For each element of a vector, the sum of those before it."""
    return counts if hlo.is_empty(counts) else hlo.cumulative(counts, 0, hlo.add, 0) - counts


def true_positions(mask: Value) -> tuple[Value, Value]:
    """Where a vector is true, in order and padded with other places, and how many they are."""
    places = positions(mask.size)
    ones = mask.astype(places.dtype)
    # Writing every place needs no branch: of those with one target, the true one comes last.
    targets = sums_before(ones)
    return scatter_rows(hlo.full_like(places, 0), targets, places), hlo.reduce_sum(ones).astype(s32)


def unravel(flat: Value, shape: Sequence[int]) -> list[Value]:
    """The coordinates of row-major positions in an array of this shape."""
    coordinates = []
    for size in reversed(shape[1:]):
        coordinates.append(flat % greatest(size, 1))
        flat = flat / greatest(size, 1)
    return [flat, *reversed(coordinates)] if len(shape) else []


def ravel(coordinates: Value, shape: Sequence[int]) -> Value:
    """The s64 row-major positions of the coordinates in the last axis."""
    flat = hlo.full(coordinates.shape[:-1], 0, s64)
    for axis, size in enumerate(shape):
        flat = flat * size + coordinates[..., axis].astype(s64)
    return flat

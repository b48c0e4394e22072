"""Ops that read an array at indices."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.hlo.sizes import at_most, same
from ingot.lib import indexing
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import (
    are_within,
    check_coordinates,
    check_range,
    ignores_bad_indices,
)
from ingot.tf.kernels.operands import as_integer, require_leading_shape, require_least_rank
from ingot.tf.registry import Const, Variable, kernel


@kernel("Gather", "GatherV2")
def gather(
    context: Context, x: Value, indices: Value, axis: Const | None = None, *, batch_dims: int = 0
) -> Value:
    require_least_rank(x, 1, "params")
    if not -indices.rank <= batch_dims <= indices.rank:
        raise Error(f"batch_dims must be in [{-indices.rank}, {indices.rank}], but is {batch_dims}")
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    along = hlo.wrap_axis(batch if axis is None else as_integer(axis, "axis"), x.rank)
    if along < batch:
        raise Error(f"axis {along} must not be among the {batch} batch dimensions")
    require_leading_shape(x, indices.shape[:batch], "params")
    shape = x.shape[:along] + indices.shape[batch:] + x.shape[along + 1 :]
    is_empty = any(same(size, 0) for size in shape)
    if not is_empty:
        check_range(context, indices, x.shape[along], "indices")
    if is_empty or hlo.is_empty(x):
        return hlo.full(shape, 0, x.dtype)
    if indices.rank == 0 and at_most(1, x.shape[along]):
        return hlo.dynamic_slice_axis(x, along, indexing.as_indices(indices), 1).reshape(shape)
    return hlo.take(x, indexing.as_indices(indices), along, batch)


@kernel("ResourceGather")
def resource_gather(
    context: Context, variable: Variable, indices: Value, *, batch_dims: int = 0
) -> Value:
    return gather(context, variable.read(), indices, batch_dims=batch_dims)


@kernel("GatherNd")
def gather_nd(context: Context, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    require_least_rank(x, 1, "params")
    require_least_rank(indices, 1, "indices")
    require_least_rank(x, indices.shape[-1], "for these indices, params")
    if hlo.is_empty(x) and 0 not in indices.shape[:-1]:
        raise Error(f"there is nothing to gather from the empty {x.type}")
    slices = indexing.gather_nd(x, indexing.as_indices(indices))
    if not ignores_bad_indices(bad_indices_policy):
        check_coordinates(context, indices, x.shape, "indices")
        return slices
    inside = hlo.broadcast(are_within(indices, x.shape), slices.shape, range(indices.rank - 1))
    return hlo.select(inside, slices, 0)


@kernel("ResourceGatherNd")
def resource_gather_nd(context: Context, variable: Variable, indices: Value) -> Value:
    return gather_nd(context, variable.read(), indices)

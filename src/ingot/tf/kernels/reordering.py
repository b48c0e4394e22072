"""Ops that put the same elements in another order."""

from __future__ import annotations

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, s64
from ingot.hlo.sizes import greatest
from ingot.lib.indexing import as_indices
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_range
from ingot.tf.kernels.operands import as_integers, require_least_rank, require_shape
from ingot.tf.registry import Const, kernel


@kernel("Transpose")
def transpose(x: Value, perm: Const) -> Value:
    require_shape(perm, (x.rank,), "perm")
    if len(set(hlo.wrap_axes(perm.tolist(), x.rank))) != x.rank:
        raise Error(f"{perm.tolist()} is not a permutation of the dimensions of {x.type}")
    return hlo.transpose(x, perm.tolist())


@kernel("ConjugateTranspose")
def conjugate_transpose(x: Value, perm: Const) -> Value:
    return hlo.conjugate(transpose(x, perm))


@kernel("Reverse")
def reverse_by_mask(x: Value, dims: Const) -> Value:
    if x.rank == 0:
        return x
    require_shape(dims, (x.rank,), "dims")
    return hlo.reverse(x, np.flatnonzero(dims).tolist())


@kernel("ReverseV2")
def reverse(x: Value, axis: Const) -> Value:
    if x.rank == 0 or hlo.is_empty(x):  # TensorFlow does not look at the axes of these.
        return x
    axes = hlo.wrap_axes(as_integers(axis, "axis"), x.rank)
    if len(set(axes)) != len(axes):
        raise Error(f"axis {axis.tolist()} names a dimension twice")
    return hlo.reverse(x, sorted(axes))


@kernel("ReverseSequence")
def reverse_sequence(
    context: Context, x: Value, seq_lengths: Value, *, seq_dim: int, batch_dim: int = 0
) -> Value:
    if seq_dim == batch_dim or not (0 <= seq_dim < x.rank and 0 <= batch_dim < x.rank):
        raise Error(f"seq_dim {seq_dim} and batch_dim {batch_dim} are not two axes of {x.type}")
    batch, steps = x.shape[batch_dim], x.shape[seq_dim]
    require_shape(seq_lengths, (batch,), "seq_lengths")
    check_range(context, seq_lengths, steps + 1, "seq_lengths")
    if hlo.is_empty(x):
        return x
    lengths = seq_lengths[:, None]
    step = hlo.iota(lengths.dtype, [batch, steps], 1)
    sources = hlo.select(step < lengths, lengths - 1 - step, step)
    order = (batch_dim, seq_dim, *hlo.other_axes(x.rank, [batch_dim, seq_dim]))
    reordered = hlo.take(hlo.transpose(x, order), sources, axis=1, batch_dims=1)
    return hlo.transpose(reordered, np.argsort(order).tolist())


@kernel("Roll")
def roll(context: Context, x: Value, shift: Value, axis: Const) -> Value:
    require_least_rank(x, 1, "input")
    require_shape(shift, axis.shape, "shift")
    axes = hlo.wrap_axes(as_integers(axis, "axis"), x.rank)
    if hlo.is_empty(x):
        return x
    for along, amount in zip(axes, shift.reshape([-1]).astype(s64)):
        size, period = x.shape[along], greatest(x.shape[along], 1)
        start = (size - amount % period) % period
        if (known := context.maybe_constant(start)) is None:
            x = hlo.dynamic_slice_axis(hlo.concatenate([x, x], along), along, start, size)
        elif cut := int(known):
            parts = hlo.slice_axis(x, along, cut, size), hlo.slice_axis(x, along, 0, cut)
            x = hlo.concatenate(parts, along)
    return x


@kernel("DataFormatDimMap")
def data_format_dim_map(x: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW") -> Value:
    _require_formats(src_format, dst_format)
    rank = len(src_format)
    targets = hlo.constant([dst_format.index(label) for label in src_format], x.dtype)
    return hlo.take(targets, (as_indices(x) % rank + rank) % rank)


@kernel("DataFormatVecPermute")
def data_format_vec_permute(
    x: Value, *, src_format: str = "NHWC", dst_format: str = "NCHW"
) -> Value:
    _require_formats(src_format, dst_format)
    rank = len(src_format)
    if x.shape not in [(rank,), (rank, 2), (rank - 2,), (rank - 2, 2)]:
        raise Error(f"x must hold {rank} or {rank - 2} numbers or pairs, but is {x.type}")
    labels = [label for label in src_format if x.shape[0] == rank or label in "DHW"]
    if len(labels) != x.shape[0]:
        raise Error(f"{src_format} does not have {x.shape[0]} spatial dimensions")
    return hlo.stack([x[labels.index(label)] for label in dst_format if label in labels])


def _require_formats(source: str, target: str) -> None:
    if (
        len(source) not in (4, 5)
        or sorted(set(source)) != sorted(target)
        or len(target) != len(source)
    ):
        raise Error(f"{source!r} and {target!r} must be orders of the same 4 or 5 letters")

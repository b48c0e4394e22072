"""Arithmetic between sparse and dense tensors, and reductions to dense ones."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Shape, Value, s64
from ingot.lib import indexing
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.kernels import binary
from ingot.tf.kernels.index_checks import check_coordinates, check_range
from ingot.tf.kernels.operands import as_integers, as_sizes, require_rank, require_shape
from ingot.tf.registry import Const, Sizes, kernel


def _require_entries(indices: Value, values: Value, rank: int) -> None:
    require_rank(values, 1, "the values")
    require_shape(indices, (values.shape[0], rank), "the indices")


def _checked_shape(context: Context, indices: Value, values: Value, sizes: Sizes) -> Shape:
    shape = as_sizes(sizes, "the dense shape")
    _require_entries(indices, values, len(shape))
    check_coordinates(context, indices, shape, "indices")
    return shape


@kernel("SparseTensorDenseMatMul")
def matmul(
    context: Context,
    indices: Value,
    values: Value,
    sizes: Sizes,
    dense: Value,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Value:
    require_shape(sizes, (2,), "a_shape")
    require_rank(dense, 2, "b")
    shape = _checked_shape(context, indices, values, sizes)
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    values = hlo.conjugate(values) if adjoint_a else values
    dense = hlo.conjugate(hlo.transpose(dense, [1, 0])) if adjoint_b else dense
    if shape[inner] != dense.shape[0]:
        raise Error(f"a sparse matrix of shape {list(shape)} cannot multiply {dense.type}")
    terms = widen(indexing.take_rows(dense, indices[:, inner])) * widen(values)[:, None]
    zeros = hlo.full([shape[outer], dense.shape[1]], 0, terms.dtype)
    return indexing.scatter_rows(zeros, indices[:, outer], terms, hlo.add).astype(values.dtype)


@kernel("SparseTensorDenseAdd")
def add_to_dense(
    context: Context, indices: Value, values: Value, sizes: Sizes, dense: Value
) -> Value:
    require_shape(dense, _checked_shape(context, indices, values, sizes), "b")
    return indexing.scatter_nd(dense, indices, values, hlo.add)


@kernel("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def at_entries(
    context: Context, indices: Value, values: Value, sizes: Sizes, dense: Value
) -> Value:
    """The dense side is broadcast to the sparse one, and read only where that has entries."""
    shape = _checked_shape(context, indices, values, sizes)
    leading = len(shape) - dense.rank
    if leading < 0 or any(
        size not in (1, whole) for size, whole in zip(dense.shape, shape[leading:])
    ):
        raise Error(f"{dense.type} cannot be broadcast to the shape {list(shape)}")
    other = indexing.gather_nd(dense, indices[:, leading:])  # Clamping does the broadcast.
    if context.op.endswith("Div"):
        return binary.divide(context, values, other)
    return values + other if context.op.endswith("Add") else values * other


@kernel("SparseReduceSum", "SparseReduceMax")
def reduce(
    context: Context,
    indices: Value,
    values: Value,
    sizes: Sizes,
    axes: Const,
    *,
    keep_dims: bool = False,
) -> Value:
    """Only entries take part. Where there are none, the result is zero."""
    shape = _checked_shape(context, indices, values, sizes)
    reduced = [hlo.wrap_axis(axis, len(shape)) for axis in as_integers(axes, "reduction_axes")]
    kept = hlo.other_axes(len(shape), reduced)
    places = hlo.concatenate([indices[:, :0], *(indices[:, axis : axis + 1] for axis in kept)], 1)
    wide = widen(values)
    result = hlo.full(hlo.pick(shape, kept), 0, wide.dtype)
    if context.op == "SparseReduceSum":
        result = indexing.scatter_nd(result, places, wide, hlo.add)
    else:
        result = indexing.scatter_nd(
            indexing.scatter_nd(result, places, wide), places, wide, hlo.maximum
        )
    if keep_dims:
        result = result.reshape([1 if axis in reduced else size for axis, size in enumerate(shape)])
    return result.astype(values.dtype)


@kernel("SparseFillEmptyRowsGrad", outputs=("d_values", "d_default_value"))
def fill_empty_rows_gradient(
    context: Context, places: Value, gradient: Value
) -> tuple[Value, Value]:
    require_rank(places, 1, "reverse_index_map")
    require_rank(gradient, 1, "grad_values")
    check_range(context, places, gradient.size, "reverse_index_map")
    filled = indexing.scatter_rows(gradient, places.astype(s64), hlo.constant(0, gradient.dtype))
    return indexing.take_rows(gradient, places), hlo.reduce_sum(filled)

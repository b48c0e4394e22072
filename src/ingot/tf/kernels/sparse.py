"""Ops on sparse tensors, which are a matrix of coordinates, their values, and a dense shape."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, s32, s64
from ingot.lib import indexing
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_coordinates, check_each, check_range
from ingot.tf.kernels.operands import as_count, as_sizes, require_rank, require_shape, size_array
from ingot.tf.kernels.shapes import resolve_shape
from ingot.tf.registry import Sizes, kernel


@kernel("SparseToDense")
def sparse_to_dense(
    context: Context,
    indices: Value,
    output_shape: Sizes,
    values: Value,
    default: Value,
    *,
    validate_indices: bool = True,
) -> Value:
    if indices.rank < 2:
        indices = indices.reshape([indices.size, 1])
    require_rank(indices, 2, "sparse_indices")
    require_shape(output_shape, indices.shape[1:], "output_shape")
    if values.rank:
        require_shape(values, indices.shape[:1], "unless it is a scalar, sparse_values")
    require_rank(default, 0, "default_value")
    shape = as_sizes(output_shape, "output_shape")
    check_coordinates(context, indices, shape, "indices")
    if validate_indices and not hlo.is_empty(indices):
        places = indexing.ravel(indices, shape)
        previous = hlo.pad_axis(places, -1, 0, 1, -1)
        check_each(context, places > previous, indices, "indices", "is repeated or out of order")
    return indexing.scatter_nd(hlo.full(shape, default), indices, values)


@kernel("SparseReshape", outputs=("output_indices", "output_shape"))
def sparse_reshape(indices: Value, old_shape: Sizes, new_shape: Sizes) -> tuple[Value, Value]:
    require_rank(indices, 2, "input_indices")
    require_shape(old_shape, indices.shape[1:], "input_shape")
    require_rank(new_shape, 1, "new_shape")
    old, wanted = as_sizes(old_shape, "input_shape"), tuple(new_shape.tolist())
    if 0 in wanted and -1 in wanted:
        raise Error(f"cannot infer a size of the empty shape {list(wanted)}")
    new = resolve_shape(old, wanted)
    if not hlo.same_shape(new, old):
        if not math.prod(old) and indices.shape[0]:
            raise Error(f"the empty shape {list(old)} cannot hold {indices.shape[0]} elements")
        columns = indexing.unravel(indexing.ravel(indices, old), new)
        indices = hlo.stack(columns, 1) if columns else indices[:, :0]
    return indices, hlo.constant(size_array(new), s64)


@kernel(
    "SparseFillEmptyRows",
    outputs=("output_indices", "output_values", "empty_row_indicator", "reverse_index_map"),
)
def sparse_fill_empty_rows(
    context: Context, indices: Value, values: Value, dense_shape: Value, default: Value
) -> tuple[Value, Value, Value, Value]:
    """Group the entries by row, and give each row that has none a default in its first column."""
    require_rank(indices, 2, "indices")
    count, rank = indices.shape
    require_shape(values, (count,), "values")
    require_shape(dense_shape, (max(rank, 1),), "dense_shape")
    require_rank(default, 0, "default_value")
    height = as_count(context.sizes(dense_shape[0]), "dense_shape[0]")
    rows = indices[:, 0]
    check_range(context, rows, height, "the rows of indices")
    lengths = indexing.histogram(rows, height, s64)
    is_empty = hlo.equal(lengths, 0)
    added = indexing.sums_before(is_empty.astype(s64))

    places = hlo.iota(s64, [count])
    [ranks] = hlo.cond(
        hlo.reduce_all(hlo.pad_axis(rows, 0, 0, 1, -1) <= rows),
        lambda: places,
        lambda: indexing.scatter_rows(places, hlo.sort([rows, places])[1], places),
    )
    targets = ranks + indexing.take_rows(added, rows)

    bound = count + height
    first_columns = hlo.pad_axis(hlo.iota(s64, [height, 1]), 0, 1, 0, rank - 1)
    row_starts = indexing.sums_before(lengths) + added
    filled = indexing.scatter_rows(hlo.full([bound, rank], 0, s64), row_starts, first_columns)
    filled = indexing.scatter_rows(filled, targets, indices)
    filled_values = indexing.scatter_rows(hlo.full([bound], default), targets, values)
    total = hlo.reduce_sum(is_empty.astype(s32)) + count
    return (
        context.leading(filled, total),
        context.leading(filled_values, total),
        is_empty,
        targets,
    )

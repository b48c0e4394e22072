"""Rewrites of scatters."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import Value, ops
from ingot.hlo.sizes import at_most, hint
from ingot.lib.indexing import as_indices, positions, scatter_rows, take_rows
from ingot.passes.rewriting import rewrite

_LEAST_BYTES = 1 << 18
_LEAST_ROW_BYTES = 64
_LEAST_SPARSITY = 4


@rewrite(ops.Scatter)
def few_rows_into_a_constant(op: ops.Scatter) -> Value | None:
    """Combine the updates in a small table, and gather each row of the result from that.

    This is an embedding's gradient. A gather fuses into the optimiser that reads it, so the large
    array is never stored.
    """
    base = op.inputs[0]
    if len(op.inputs) > 1 or not isinstance(base, ops.Broadcast) or base.operand.rank:
        return None
    (length, *row), count = base.shape or (1,), op.indices.size
    row_bytes = hint(math.prod(row)) * base.dtype.itemsize
    is_large = row_bytes >= _LEAST_ROW_BYTES and row_bytes * hint(length) >= _LEAST_BYTES
    is_sparse = _LEAST_SPARSITY * hint(count) <= hint(length) and at_most(1, length)
    if not (is_large and is_sparse and _updates_whole_rows(op)):
        return None
    rows, numbers = as_indices(op.indices.reshape([count]), length), positions(count)
    # A row's slot is that of its last update. The slot after them all keeps the constant.
    slots = scatter_rows(hlo.full([length], count, numbers.dtype), rows, numbers)
    targets = hlo.select((rows >= 0) & (rows < length), take_rows(slots, rows), -1)
    blank = hlo.broadcast_to(base.operand, (count + 1, *row))
    return take_rows(op.replace(inputs=(blank,), indices=targets.reshape(op.indices.shape)), slots)


def _updates_whole_rows(op: ops.Scatter) -> bool:
    is_by_row = op.inserted_window_dims == op.scatter_dims_to_operand_dims == (0,)
    is_whole = hlo.same_shape(op.window_sizes[1:], op.inputs[0].shape[1:])
    return is_by_row and is_whole and not op.input_batching_dims

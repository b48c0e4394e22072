"""For each op, the axes along which it treats every position alike and apart from the others.

As in Einstein's notation, axes with one label run together. None marks an axis along which the op
combines, moves or numbers elements.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence

from ingot.hlo import ArrayType, Shape, Value, ops, other_axes
from ingot.hlo.types import leaf_types

Labels = Sequence[Hashable]


def axis_labels(op: Value) -> tuple[list[Labels], Labels] | None:
    """The labels of each operand and of every result, or None if the op is not understood."""
    match op:
        case ops.Broadcast():
            return [op.dimensions], range(op.rank)
        case ops.Transpose():
            return [range(op.rank)], op.dimensions
        case ops.Reshape():
            before, after = _runs(op.operand.shape), _runs(op.shape)
            shared = set(before) & set(after)
            return [_only(before, shared)], _only(after, shared)
        case ops.Reduce():
            kept = other_axes(op.inputs[0].rank, op.dimensions)
            return [_only(range(x.rank), set(kept)) for x in op.operands], kept
        case ops.Dot():
            return _dot(op)
        case ops.Convolution() if op.batch_group_count == 1:
            inputs, output = op.dim_labels.split("->")
            lhs, rhs = inputs.split("_")
            return [_only(lhs, {"b"}), _only(rhs, set())], _only(output, {"b"})
        case ops.Gather():
            *operands, result = _windows(op.windows, op.operand, op.indices, op.slice_sizes)
            return operands, result
        case ops.Scatter():
            return _scatter(op)
    if (is_untouched := _untouched_axes(op)) is None:
        return None

    def labels(rank: int) -> Labels:
        return [axis if is_untouched(axis) else None for axis in range(rank)]

    return [labels(x.rank) for x in op.operands], labels(leaf_types(op.type)[0].rank)


def _untouched_axes(op: Value) -> Callable[[int], bool] | None:
    """A test of axes, for the ops that leave each axis in its place."""
    match op:
        case ops.Elementwise():
            return lambda axis: True
        case ops.BitcastConvert():
            return lambda axis: axis < min(op.rank, op.operand.rank)
        case ops.Iota():
            return lambda axis: axis != op.iota_dimension
        case ops.Concatenate() | ops.Sort():
            return lambda axis: axis != op.dimension
        case ops.Reverse():
            return lambda axis: axis not in op.dimensions
        case ops.Slice() | ops.DynamicSlice():
            return lambda axis: op.shape[axis] == op.operand.shape[axis]
        case ops.DynamicUpdateSlice():
            return lambda axis: op.shape[axis] == op.update.shape[axis]
        case ops.Pad():
            return lambda axis: not any(op.padding[axis])
        case ops.ReduceWindow() | ops.SelectAndScatter():
            window = op.window
            return lambda axis: (
                window.size[axis] == window.stride[axis] == 1 and not any(window.padding[axis])
            )
        case ops.TopK():
            return lambda axis: axis < op.operand.rank - 1
        case ops.Fft():
            return lambda axis: axis < op.rank - len(op.fft_length)
        case ops.Cholesky() | ops.TriangularSolve():
            return lambda axis: axis < op.rank - 2
    return None


def _only(labels: Labels, kept: set[Hashable]) -> Labels:
    return [label if label in kept else None for label in labels]


def _runs(shape: Shape) -> Labels:
    """Label each axis by the count of elements of the axes before it.

    Two axes with one label may differ in size, but equal fractions of them hold the same elements.
    """
    counts = itertools.accumulate(shape, operator.mul, initial=1)
    return [None if size in (0, 1) else count for count, size in zip(counts, shape)]


def _dot(op: ops.Dot) -> tuple[list[Labels], Labels]:
    positions = itertools.count(len(op.lhs_batch_dims))
    operands: list[Labels] = []
    for operand, batch, free in (
        (op.lhs, op.lhs_batch_dims, op.lhs_free_dims),
        (op.rhs, op.rhs_batch_dims, op.rhs_free_dims),
    ):
        labels = dict(zip(batch, itertools.count())) | dict(zip(free, positions))
        operands.append([labels.get(axis) for axis in range(operand.rank)])
    return operands, range(op.rank)


def _windows(windows: ops.Windows, operand: Value, indices: Value, sizes: Shape) -> list[Labels]:
    """The labels of the operand, the indices and the array of windows."""
    of_operand = dict(windows.paired_axes)
    for axis, along in zip(windows.spanned, windows.window_axes):
        if sizes[axis] == operand.shape[axis] and axis not in windows.mapped:
            of_operand[axis] = along
    of_indices = dict(zip(windows.index_axes, windows.batch_axes))
    return [
        [of_operand.get(axis) for axis in range(operand.rank)],
        [of_indices.get(axis) for axis in range(indices.rank)],
        _only(range(windows.rank), {*of_operand.values(), *of_indices.values()}),
    ]


def _scatter(op: ops.Scatter) -> tuple[list[Labels], Labels]:
    operand, *others = _windows(op.windows, op.inputs[0], op.indices, op.window_sizes)
    indices, updates = (_only(labels, set(operand)) for labels in others)
    count = len(op.inputs)
    return [*[operand] * count, indices, *[updates] * count], operand


def resized_attributes(op: Value, shape: Shape) -> dict[str, object]:
    """The attributes that state an op's own shape, as they would be for another."""
    if isinstance(op, ops.Broadcast | ops.Reshape):
        return {"sizes": shape}
    return {"result_type": ArrayType(op.dtype, shape)} if isinstance(op, ops.Iota) else {}

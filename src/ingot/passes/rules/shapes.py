"""Rewrites that shorten chains of ops which only move elements."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from ingot import hlo
from ingot.hlo import Shape, Value, ops, with_item
from ingot.hlo.sizes import at_most, greatest, least
from ingot.passes.rewriting import rewrite
from ingot.passes.rules.algebra import number_in
from ingot.passes.rules.sizes import size_in

_REARRANGING = (ops.Reshape, ops.Transpose, ops.Reverse, ops.Slice, ops.DynamicSlice)


@rewrite(ops.Reshape, ops.Slice, ops.DynamicSlice, ops.Broadcast, ops.Concatenate)
def unchanged_shape(op: Value) -> Value | None:
    return op.operands[0] if op.operands[0].shape == op.shape else None


@rewrite(*_REARRANGING, ops.Gather)
def rearranged_fill(op: Value) -> Value | None:
    match op.operands[0]:
        case ops.Broadcast(fill, _, ()):
            return hlo.full(op.shape, fill)
    return None


@rewrite(ops.Reshape)
def merge_reshapes(op: ops.Reshape) -> Value | None:
    match op:
        case ops.Reshape(ops.Reshape(source)):
            return hlo.reshape(source, op.shape)
    return None


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


@rewrite(ops.Reshape)
def reshape_into_broadcast(op: ops.Reshape) -> Value | None:
    """A reshape that only adds or drops dimensions of size 1 becomes part of a broadcast."""
    source = op.operand
    before, after = _long_axes(source.shape), _long_axes(op.shape)
    if not isinstance(source, ops.Broadcast) or hlo.pick(source.shape, before) != hlo.pick(
        op.shape, after
    ):
        return None
    axes = [after[before.index(axis)] for axis in source.dimensions if axis in before]
    return hlo.broadcast(source.operand.reshape(hlo.pick(op.shape, axes)), op.shape, axes)


@rewrite(ops.Reshape)
def add_dimensions_before_padding(op: ops.Reshape) -> Value | None:
    """This brings the padding of a 1-D convolution, which arrives as a 2-D one, next to it."""
    pad = op.operand
    if not isinstance(pad, ops.Pad) or op.rank != pad.rank + 1:
        return None
    axis = next(
        (n for n, size in enumerate(op.shape) if size == 1 and op.shape[:n] == pad.shape[:n] and n),
        None,
    )
    if axis is None or op.shape[axis + 1 :] != pad.shape[axis:]:
        return None
    padding = (*pad.padding[:axis], (0, 0, 0), *pad.padding[axis:])
    return hlo.pad(hlo.expand_dims(pad.operand, axis), pad.fill, padding)


@rewrite(ops.Broadcast)
def merge_broadcasts(op: ops.Broadcast) -> Value | None:
    match op.operand:
        case ops.Broadcast(source, _, axes):
            return ops.Broadcast(source, op.shape, hlo.pick(op.dimensions, axes))
    return None


@rewrite(ops.Broadcast)
def broadcast_that_adds_nothing(op: ops.Broadcast) -> Value | None:
    is_reshape = op.size == op.operand.size not in (0, 1)
    return op.operand.reshape(op.shape) if is_reshape else None


@rewrite(ops.Transpose)
def merge_transposes(op: ops.Transpose) -> Value | None:
    match op.operand:
        case ops.Transpose(source, order):
            return hlo.transpose(source, hlo.pick(order, op.dimensions))
    return None


@rewrite(ops.Transpose)
def transpose_that_moves_nothing(op: ops.Transpose) -> Value | None:
    moved = hlo.pick(op.dimensions, _long_axes(op.shape))
    return op.operand.reshape(op.shape) if list(moved) == sorted(moved) else None


@rewrite(ops.Reverse)
def reverse_that_moves_nothing(op: ops.Reverse) -> Value | None:
    return op.operand if all(op.shape[axis] == 1 for axis in op.dimensions) else None


@rewrite(ops.Slice)
def merge_slices(op: ops.Slice) -> Value | None:
    inner = op.operand
    if not isinstance(inner, ops.Slice):
        return None
    may_be_empty = not all(at_most(1, size) for size in op.shape)
    if may_be_empty and max(*op.strides, *inner.strides) > 1:
        return None
    starts = [a + b * step for a, b, step in zip(inner.starts, op.starts, inner.strides)]
    strides = [a * b for a, b in zip(inner.strides, op.strides)]
    limits = [at + (size - 1) * step + 1 for at, size, step in zip(starts, op.shape, strides)]
    return hlo.slice(inner.operand, starts, limits, strides)


@rewrite(ops.Slice)
def slice_within_one_part(op: ops.Slice) -> Value | None:
    if not isinstance(op.operand, ops.Concatenate):
        return None
    axis, starts, limits = op.operand.dimension, list(op.starts), list(op.limits)
    for part in op.operand.parts:
        if not at_most(part.shape[axis], starts[axis]):
            fits = at_most(limits[axis], part.shape[axis])
            return hlo.slice(part, starts, limits, op.strides) if fits else None
        starts[axis] -= part.shape[axis]
        limits[axis] -= part.shape[axis]
    return None


def _is_joined(op: Value) -> bool:
    """Whether `op` is a concatenation, perhaps with dimensions of size 1 added or dropped."""
    if isinstance(op, ops.Reshape):
        before, after = (hlo.pick(x.shape, _long_axes(x.shape)) for x in (op.operand, op))
        return before == after and isinstance(op.operand, ops.Concatenate)
    return isinstance(op, ops.Concatenate)


@rewrite(ops.Slice)
def slice_before_adding_dimensions(op: ops.Slice) -> Value | None:
    """This brings it next to a concatenation."""
    view = op.operand
    if not isinstance(view, ops.Reshape) or not _is_joined(view) or not at_most(1, op.size):
        return None
    joined = view.operand
    spans = [(0, size, 1) for size in joined.shape]
    for before, after in zip(_long_axes(joined.shape), _long_axes(view.shape)):
        spans[before] = op.starts[after], op.limits[after], op.strides[after]
    return hlo.slice(joined, *zip(*spans)).reshape(op.shape)


@rewrite(ops.Slice)
def slice_each_joined_part(op: ops.Slice) -> Value | None:
    """A decoder stacks its lengthened keys and values, only to take the old ones back out."""
    stack = op.operand
    if not isinstance(stack, ops.Concatenate) or not all(map(_is_joined, stack.parts)):
        return None
    axis = stack.dimension
    if op.shape[axis] != stack.shape[axis]:
        return None
    parts = [
        hlo.slice(x, op.starts, with_item(op.limits, axis, x.shape[axis]), op.strides)
        for x in stack.parts
    ]
    return hlo.concatenate(parts, axis)


@rewrite(ops.Concatenate)
def slices_put_back_together(op: ops.Concatenate) -> Value | None:
    first, axis, reached = op.parts[0], op.dimension, 0
    if not isinstance(first, ops.Slice) or first.operand.shape != op.shape:
        return None
    for part in op.parts:
        if not isinstance(part, ops.Slice) or part.operand is not first.operand:
            return None
        if part.starts[axis] != reached or part.strides[axis] != 1:
            return None
        reached += part.shape[axis]
    return first.operand


@rewrite(ops.Pad)
def pad_that_only_cuts(op: ops.Pad) -> Value | None:
    if not all(at_most(low, 0) and at_most(high, 0) and not gap for low, high, gap in op.padding):
        return None
    starts = [-low for low, _, _ in op.padding]
    return hlo.slice(op.operand, starts, [at + size for at, size in zip(starts, op.shape)])


def _only_grows(padding: Iterable[Shape]) -> bool:
    return all(at_most(0, amount) for amounts in padding for amount in amounts)


@rewrite(ops.Pad)
def merge_pads(op: ops.Pad) -> Value | None:
    inner = op.operand
    if not isinstance(inner, ops.Pad) or inner.fill is not op.fill:
        return None
    if any(gap for *_, gap in op.padding) or not _only_grows(inner.padding):
        return None
    padding = [(a + c, b + d, gap) for (a, b, gap), (c, d, _) in zip(inner.padding, op.padding)]
    return hlo.pad(inner.operand, op.fill, padding)


@rewrite(ops.Convolution)
def pad_into_convolution(op: ops.Convolution) -> Value | None:
    pad, window = op.lhs, op.window
    if (
        not isinstance(pad, ops.Pad)
        or number_in(pad.fill) != 0
        or max(window.lhs_dilate, default=1) > 1
    ):
        return None
    batch, *spatial, features = (pad.padding[axis] for axis in op.orders[0])
    if any(batch + features) or any(gap for *_, gap in spatial) or not _only_grows(spatial):
        return None
    edges = tuple((a + low, b + high) for (a, b), (low, high, _) in zip(window.pad, spatial))
    return op.replace(lhs=pad.operand, window=dataclasses.replace(window, pad=edges))


@rewrite(ops.Dot)
def multiply_before_flattening(op: ops.Dot) -> Value | None:
    """A layer's rows keep their own axes, along which later passes can cut them."""
    rows, is_plain = op.lhs, op.lhs_contracting_dims == (1,) and not op.lhs_batch_dims
    if not (isinstance(rows, ops.Reshape) and rows.rank == 2 == op.rhs.rank and is_plain):
        return None
    shape = rows.operand.shape
    rank = next((n for n in range(2, len(shape)) if math.prod(shape[:n]) == rows.shape[0]), None)
    if rank is None or len(_long_axes(shape[:rank])) < 2:
        return None
    unflattened = rows.operand.reshape((*shape[:rank], rows.shape[1]))
    return op.replace(lhs=unflattened, lhs_contracting_dims=(rank,)).reshape(op.shape)


@rewrite(ops.DynamicSlice)
def dynamic_slice_at_a_known_start(op: ops.DynamicSlice) -> Value | None:
    starts = []
    for start, size, whole in zip(op.starts, op.shape, op.operand.shape):
        number = 0 if size == whole else size_in(start)
        if number is None:
            return None
        starts.append(least(greatest(number, 0), whole - size))
    return hlo.slice(op.operand, starts, [at + size for at, size in zip(starts, op.shape)])


@rewrite(ops.DynamicSlice)
def slice_of_repeats(op: ops.DynamicSlice) -> Value | None:
    match op.operand:
        case ops.Broadcast(source, _, axes) if hlo.pick(op.shape, axes) == source.shape:
            return hlo.broadcast(source, op.shape, axes)
    return None


@rewrite(ops.DynamicSlice)
def read_what_was_just_written(op: ops.DynamicSlice) -> Value | None:
    match op.operand:
        case ops.DynamicUpdateSlice(_, update, starts) if (
            starts == op.starts and update.type == op.type
        ):
            return update
    return None


@rewrite(ops.DynamicUpdateSlice)
def update_of_everything(op: ops.DynamicUpdateSlice) -> Value | None:
    return op.update if op.update.shape == op.shape else None


@rewrite(ops.Scatter)
def scatter_at_one_known_place(op: ops.Scatter) -> Value | None:
    """JAX writes `x.at[0].set(y)` as a scatter."""
    index, windows, combiner = hlo.literal_of(op.indices), op.windows, op.to_apply
    operand = op.inputs[0]
    is_static = all(isinstance(size, int) for size in (*operand.shape, *op.updates[0].shape))
    if index is None or len(op.inputs) > 1 or not is_static or windows.batch_axes:
        return None
    given = dict(zip(windows.mapped, np.broadcast_to(index, op.indices.shape).ravel().tolist()))
    starts = [given.get(axis, 0) for axis in range(operand.rank)]
    limits = [start + size for start, size in zip(starts, op.window_sizes)]
    if min(starts, default=0) < 0 or any(end > size for end, size in zip(limits, operand.shape)):
        return operand
    update = op.updates[0].reshape(op.window_sizes)
    if isinstance(combiner.root, ops.Binary) and combiner.root.operands == combiner.parameters:
        update = combiner.root.with_operands([hlo.slice(operand, starts, limits), update])
    elif combiner.root is not combiner.parameters[1]:
        return None
    return hlo.dynamic_update_slice(operand, update, starts)


@rewrite(ops.GetTupleElement)
def element_of_a_tuple(op: ops.GetTupleElement) -> Value | None:
    return op.operand.elements[op.index] if isinstance(op.operand, ops.Tuple) else None


@rewrite(ops.CustomCall)
def spell_out_tuple_arguments(op: ops.CustomCall) -> Value | None:
    """Afterwards only `GetTupleElement` reads a tuple that an op has computed."""

    def spelled(x: Value) -> Value:
        if isinstance(x.type, hlo.ArrayType):
            return x
        return (
            x.with_operands(map(spelled, x))
            if isinstance(x, ops.Tuple)
            else hlo.make_tuple(map(spelled, x))
        )

    result = op.with_operands(map(spelled, op.arguments))
    return None if result is op else result

"""Which elements of its operands each element of a fusible op comes from.

Analysis and emission both walk fused expressions through this one function.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ingot.codegen.index import ZERO, Guard, Index, Loaded, Position, reshaped
from ingot.codegen.ops import Mix, Patches
from ingot.hlo import Shape, Value, ops, other_axes, pick, with_item
from ingot.hlo.sizes import at_most, greatest, least
from ingot.passes.invariance import Stored

VIEWS = (
    ops.Broadcast,
    ops.DynamicSlice,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
    Patches,
)
"""Ops that do nothing but change the position at which their first operand is read."""


class Source(NamedTuple):
    array: Value
    position: Position
    conditions: Guard = ()
    """Where this source applies. A pad's or a concatenation's first such source is its value."""


def sources(op: Value, at: Position, guard: Guard) -> list[Source]:
    match op:
        case ops.Elementwise() | ops.BitcastConvert() | Stored():
            return [Source(operand, at) for operand in op.operands]
        case ops.Pad():
            return _pad_sources(op, at)
        case ops.Concatenate():
            return _concatenate_sources(op, at)
        case ops.Reduce((operand,)):
            extents = pick(operand.shape, op.dimensions)
            taps = itertools.product(*(map(Index.of, range(extent)) for extent in extents))
            return [Source(operand, reduced_position(op, at, tap)) for tap in taps]
        case Mix(operand, _, axis):
            columns = map(Index.of, range(operand.shape[axis]))
            return [Source(operand, with_item(at, axis, n)) for n in columns]
    return [Source(op.operands[0], _moved(op, at, guard))]


def through_views(op: Value, at: Position) -> Source:
    """The first op behind `op` that is not a view, and the position in it."""
    while isinstance(op, VIEWS):
        op, at = op.operands[0], _moved(op, at, ())
    return Source(op, at)


def reduced_position(op: ops.Reduce, parallel: Position, reduced: Position) -> Position:
    """A position in a reduction's inputs, from its parts along the parallel and reduction axes."""
    parts = parallel + reduced
    return tuple([parts[place] for place in _places(len(parts), op.dimensions)])


@functools.cache
def _places(rank: int, reduced: Shape) -> list[int]:
    """Where each axis is, when the reduced ones come last."""
    axes = other_axes(rank, reduced) + reduced
    return [axes.index(axis) for axis in range(rank)]


def shifted(
    at: Position, starts: Sequence[Value], whole: Shape, part: Shape, guard: Guard
) -> Position:
    """A position in a dynamic slice, as a position in the whole array."""
    return tuple(
        index + _start(start, (), guard, size - taken)
        for index, start, size, taken in zip(at, starts, whole, part)
    )


def _start(array: Value, position: Position, guard: Guard, limit: int) -> Index:
    if isinstance(array, ops.Constant) and not array.rank:
        return Index.of(least(max(int(array.literal), 0), limit))
    return Index.of(Loaded(array, position, guard if position else (), limit))


def _moved(op: Value, at: Position, guard: Guard) -> Position:
    match op:
        case ops.Broadcast():
            return tuple([at[axis] for axis in op.dimensions])
        case ops.Reshape(operand):
            return reshaped(at, op.shape, operand.shape)
        case ops.Transpose():
            return tuple(at[op.dimensions.index(axis)] for axis in range(op.rank))
        case ops.Reverse():
            ends = {axis: op.shape[axis] - 1 for axis in op.dimensions}
            return tuple(
                ends[axis] - index if axis in ends else index for axis, index in enumerate(at)
            )
        case ops.Slice():
            return tuple(i * stride + start for i, start, stride in zip(at, op.starts, op.strides))
        case ops.DynamicSlice(operand):
            return shifted(at, op.starts, operand.shape, op.shape, guard)
        case Patches(operand, window):
            parts = zip(at, at[operand.rank :], window.stride, window.rhs_dilate)
            return tuple(place * stride + tap * dilation for place, tap, stride, dilation in parts)
        case ops.Gather(operand, indices):
            position = window_offsets(op.windows, at)
            for component, axis in enumerate(op.windows.mapped):
                limit = operand.shape[axis] - greatest(op.slice_sizes[axis], 1)
                where = index_position(op.windows, indices, at, component)
                position[axis] += _start(indices, where, guard, limit)
            return tuple(position)
    raise AssertionError(f"{op!r} cannot be fused")


def window_offsets(windows: ops.Windows, at: Position) -> list[Index]:
    """For an element of a gather's or scatter's windows, its offset from the window's start."""
    follows = dict(zip(windows.spanned, windows.window_axes)) | windows.paired_axes
    return [at[follows[axis]] if axis in follows else ZERO for axis in range(windows.operand_rank)]


def index_position(windows: ops.Windows, indices: Value, at: Position, component: int) -> Position:
    """For an element of the windows, where one component of its start lies in the indices."""
    position = [at[axis] for axis in windows.batch_axes]
    if windows.vector_axis < indices.rank:
        position.insert(windows.vector_axis, Index.of(component))
    return tuple(position)


def _unless_ruled_out(array: Value, at: Iterable[Index], bounds: Sequence[Index]) -> list[Source]:
    if any(at_most(bound.high, -1) for bound in bounds):
        return []
    return [Source(array, tuple(at), tuple(x for x in bounds if not at_most(0, x.low)))]


def _pad_sources(op: ops.Pad, at: Position) -> list[Source]:
    position, bounds = [], []
    for index, size, (low, high, interior) in zip(at, op.operand.shape, op.padding):
        inner, gap = divmod(index - low, interior + 1) if interior else (index - low, ZERO)
        position.append(inner)
        edges = zip((inner, size - 1 - inner, 0 - gap), (low, high, interior))
        bounds += [bound for bound, amount in edges if not at_most(amount, 0)]
    inside = _unless_ruled_out(op.operand, position, bounds)
    return inside if inside and not inside[0].conditions else [*inside, Source(op.fill, ())]


def _concatenate_sources(op: ops.Concatenate, at: Position) -> list[Source]:
    found, axis, start = [], op.dimension, 0
    for number, part in enumerate(op.parts):
        inner, size = at[axis] - start, part.shape[axis]
        bounds = [inner] * (number > 0) + [size - 1 - inner] * (number < len(op.parts) - 1)
        found += _unless_ruled_out(part, with_item(at, axis, inner), bounds)
        start += size
    return found

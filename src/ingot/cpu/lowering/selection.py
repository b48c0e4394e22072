"""Lowers select-and-scatter, the gradient of max pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.cpu.lowering.reduction import patches
from ingot.hlo import Computation, Shape, Value, Window, ops
from ingot.hlo.sizes import at_most
from ingot.passes.rules.algebra import identity_of, number_in

_MOST_UNROLLED_TAPS = 27
_MOST_OVERLAPS = 9
"""Where more windows than this see one element, a scatter is quicker than asking each."""


def lower_select_and_scatter(op: ops.SelectAndScatter) -> Value:
    window, source = op.window, op.source
    chosen = _chosen_taps(op)
    if window == Window.of(window.size, window.stride, window.pad):
        corners = [*itertools.product(*map(range, [0] * op.rank, window.size, window.stride))]
        is_sum = isinstance(op.scatter.root, ops.Add) and identity_of(op.scatter) is not None
        if len(corners) <= (_MOST_OVERLAPS if is_sum and number_in(op.initial) == 0 else 1):
            return functools.reduce(hlo.add, (_spread(op, chosen, corner) for corner in corners))
    places = hlo.iota(hlo.s32 if at_most(op.size + 1, 1 << 31) else hlo.s64, [op.size]).reshape(
        op.shape
    )
    taps = patches(places, -1, window).reshape((*source.shape, math.prod(window.size)))
    targets = hlo.take(taps, hlo.maximum(chosen, 0), source.rank, source.rank)
    result = hlo.scatter(
        hlo.full([op.size], op.initial),
        hlo.select(chosen < 0, -1, targets),
        source,
        op.scatter,
        update_window_dims=[],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=source.rank,
    )
    return result.reshape(op.shape)


def _chosen_taps(op: ops.SelectAndScatter) -> Value:
    """The number of the tap that each window selects, or -1 if it sees only padding."""
    shape, count = op.source.shape, math.prod(op.window.size)
    seen = patches(op.operand, 0, op.window).reshape((*shape, count))
    is_inside = patches(hlo.full(op.shape, True), False, op.window).reshape((*shape, count))

    def look(tap: Value | int, best: Value, chosen: Value) -> tuple[Value, Value]:
        new = seen[..., tap]
        moves = (chosen < 0) | ~_mapped(op.select, [best, new])
        if any(map(any, op.window.padding)):
            moves &= is_inside[..., tap]
        return hlo.select(moves, new, best), hlo.select(moves, hlo.full(shape, tap), chosen)

    state = seen[..., 0], hlo.full(shape, -1)
    if count > _MOST_UNROLLED_TAPS:
        return hlo.for_loop(0, count, look, state)[1]
    for tap in range(count):
        state = look(tap, *state)
    return state[1]


def _spread(op: ops.SelectAndScatter, chosen: Value, corner: Shape) -> Value:
    """What comes through the block of taps that starts at `corner` and is as large as the stride.

    Such blocks do not overlap, so each element just asks whether its one window chose it.
    """
    size, rank = op.window.stride, op.rank
    shape = [extent for pair in zip(op.source.shape, size) for extent in pair]
    numbers = np.arange(math.prod(op.window.size)).reshape(op.window.size)
    numbers = np.pad(numbers, [(0, extent) for extent in size], constant_values=numbers.size)
    taps = hlo.constant(numbers[tuple(map(slice, corner, np.add(corner, size)))], hlo.s32)
    scattered = _mapped(op.scatter, [hlo.full(op.source.shape, op.initial), op.source])
    choice, value = (hlo.broadcast(x, shape, range(0, 2 * rank, 2)) for x in (chosen, scattered))
    is_chosen = hlo.equal(choice, hlo.broadcast(taps, shape, range(1, 2 * rank, 2)))
    covered = [count * extent for count, extent in zip(op.source.shape, size)]
    edges = [
        (start - low, whole - part + low - start)
        for start, (low, _), whole, part in zip(corner, op.window.pad, op.shape, covered)
    ]
    return hlo.pad(hlo.select(is_chosen, value, op.initial).reshape(covered), op.initial, edges)


def _mapped(computation: Computation, arrays: Sequence[Value]) -> Value:
    """Apply a computation on scalars to whole arrays."""
    values = dict(zip(computation.parameters, arrays))
    for op in computation.ops[len(arrays) :]:
        mapped = op.with_operands([values[x] for x in op.operands])
        values[op] = mapped if op.operands else hlo.full(arrays[0].shape, op)
    return values[computation.root]

"""Runs a loop over many small problems one band of them at a time, with a problem in each lane.

This is what `jax.vmap` makes of a loop. A band goes through all the iterations on one thread, with
its state in the nearest cache, and stops as soon as its own members have finished.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from ingot import hlo
from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.ops import Cut, Tiled
from ingot.cpu.abi import round_up
from ingot.cpu.lowering.ensembles.members import Members, find_members, is_input
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Computation, Value, ops, post_order, with_item
from ingot.hlo.sizes import ceil_divide
from ingot.passes.axis_labels import resized_attributes
from ingot.passes.loops import most_iterations, trip_count
from ingot.passes.rewriting import inherit_origin
from ingot.passes.widening import widened, with_lanes

_FEWEST_ITERATIONS = 4
_ITERATIONS_ASSUMED = 20
_VECTORS_IN_A_BAND = 4
"""The fewest that hide each other's latency."""
_COPIES_OF_THE_STATE = 8
"""With its temporaries, an iteration touches about this many."""


def band_ensembles(computation: Computation, target: Target, threads: int) -> Computation:
    def change(old: Value, op: Value) -> Value:
        if isinstance(op, ops.While) and _may_be_an_ensemble(op):
            members = find_members(op, 2 * target.lanes(hlo.f32))
            if members is not None and _is_worthwhile(op, members, target):
                users = computation.users[old]
                picks = {x.index for x in users if isinstance(x, ops.GetTupleElement)}
                read = sorted(picks) if len(picks) == len(users) > 0 else range(len(op.state))
                height = _height(op, members, target, threads)
                return inherit_origin(_in_bands(op, members, height, read, target), op)
        if isinstance(op, ops.While | ops.Conditional):
            return op.with_computations(lambda inner: band_ensembles(inner, target, threads))
        return op

    return computation.transform(change)


def _may_be_an_ensemble(loop: ops.While) -> bool:
    if loop.has_effect or any(x.free_symbols for x in loop.computations):
        return False
    iterations = most_iterations(loop)
    return iterations is None or iterations >= _FEWEST_ITERATIONS


def _is_worthwhile(loop: ops.While, members: Members, target: Target) -> bool:
    """Members that already fill the lanes gain only threads and cache, and the state is copied."""
    if any(members.axes.get(x, x.rank - 1) != x.rank - 1 for x in loop.state):
        return True
    copying = 16 * sum(x.size for x in loop.state) // target.lanes(hlo.f32)
    return _instructions(loop, target) >= 2 * target.costs.worth_a_thread + copying


def _height(loop: ops.While, members: Members, target: Target, threads: int) -> int:
    """Members that may finish early gain from short bands, and all others from long ones."""
    lanes, total = target.lanes(hlo.f32), members.total
    largest = max(
        (x.array_type.nbytes for x in loop.body.ops if isinstance(x, ops.Elementwise)), default=1
    )
    height = target.level1_bytes * total // (_COPIES_OF_THE_STATE * largest)
    height = max(height if trip_count(loop) else 0, _VECTORS_IN_A_BAND * lanes)
    bands = round_up(ceil_divide(total, height), threads)
    return min(round_up(ceil_divide(total, bands), lanes), total)


def _instructions(loop: ops.While, target: Target) -> int:
    count = 0.0
    for op in loop.body.ops:
        if isinstance(op, ops.While):
            count += _instructions(op, target)
        elif isinstance(op, ops.Elementwise):
            count += elementwise_cost(op) * op.size / target.lanes(op.operands[-1].dtype)
    return int(count * (most_iterations(loop) or _ITERATIONS_ASSUMED))


def _in_bands(
    loop: ops.While, members: Members, height: int, read: Sequence[int], target: Target
) -> Value:
    """Each result leaves the bands with three axes, of which the members' is the middle one."""
    outer = post_order(loop.operands, is_input)
    inputs = [x for x in outer if is_input(x)]
    first, count = (ops.Parameter(number, ArrayType(hlo.s64)) for number in range(2))
    captures = [ops.Parameter(number, x.type) for number, x in enumerate(inputs, 2)]
    band = _Band(members, first, height)
    arguments = {x: band.part_of(x, capture) for x, capture in zip(inputs, captures)}
    state = band.copy([*outer, loop], arguments)[loop]

    def flattened(index: int) -> Value:
        x, shape, axis = state[index], loop.state[index].shape, members.axes.get((loop, index))
        if axis is None:
            return hlo.broadcast(x.reshape([x.size]), (1, height, x.size), [2])
        x = x.reshape((math.prod(shape[:axis]), math.prod(shape[axis + 1 :]), height))
        return hlo.transpose(x, (0, 2, 1))

    body = Computation("band", (first, count, *captures), hlo.make_tuple(map(flattened, read)))
    cut = Cut(1, members.total, height)
    tiled = Tiled(tuple(inputs), body, (cut,), _instructions(loop, target) // 2)
    results = list(loop.state)
    for index, x in zip(read, tiled):
        x = x if (loop, index) in members.axes else x[:, :1]
        results[index] = x.reshape(results[index].shape)
    return hlo.make_tuple(results)


class _Band:
    """Copies ops for one band. The members' axis shrinks to 1, and they lie along a last one."""

    def __init__(self, members: Members, first: Value, height: int) -> None:
        self.axes, self.first, self.height = members.axes, first, height

    def part_of(self, original: Value, whole: Value) -> Value:
        if (axis := self.axes.get(original)) is None:
            return whole
        part = hlo.dynamic_slice_axis(whole, axis, self.first, self.height)
        return hlo.expand_dims(hlo.move_axis(part, axis, whole.rank - 1), axis)

    def copy(self, order: Iterable[Value], given: dict[Value, Value]) -> dict[Value, Value]:
        new = dict(given)
        for op in order:
            if op not in new:
                new[op] = self._copy(op, [new[x] for x in op.operands])
        return new

    def _copy(self, op: Value, operands: list[Value]) -> Value:
        if isinstance(op, ops.While):
            return self._loop(op, operands)
        if not operands:
            return self.part_of(op, op)
        if isinstance(op, ops.Tuple | ops.GetTupleElement):
            return op.with_operands(operands)
        single = self._for_one_member(op)
        if all(x.rank == own.rank for x, own in zip(operands, op.operands)):
            return single.with_operands(operands)
        return widened(single, operands, self.height)

    def _shape(self, array: Hashable, shape: hlo.Shape) -> hlo.Shape:
        return with_item(shape, self.axes[array], 1) if array in self.axes else shape

    def _for_one_member(self, op: Value) -> Value:
        operands = [
            ops.Parameter(0, ArrayType(x.dtype, self._shape(x, x.shape))) for x in op.operands
        ]
        fields: dict[str, object] = {}
        match op:
            case ops.Slice():
                fields = {"limits": self._shape(op, op.limits)}
            case ops.DynamicSlice():
                fields = {"dynamic_slice_sizes": self._shape(op, op.shape)}
            case ops.Gather():
                fields = {"slice_sizes": self._shape(op.operand, op.slice_sizes)}
            case ops.Broadcast() | ops.Reshape():
                fields = resized_attributes(op, self._shape(op, op.shape))
        return op.with_operands(operands, **fields)

    def _loop(self, loop: ops.While, operands: list[Value]) -> Value:
        captures = operands[len(loop.state) :]

        def in_lanes(state: Iterable[Value]) -> list[Value]:
            return [
                with_lanes(x, own.rank, self.height) if own in self.axes else x
                for x, own in zip(state, loop.state)
            ]

        def result(inner: Computation, state: Sequence[Value]) -> Value:
            return self.copy(inner.ops, dict(zip(inner.parameters, [*state, *captures])))[
                inner.root
            ]

        def goes_on(*state: Value) -> Value:
            votes = result(loop.condition, state)
            return hlo.reduce_any(votes, 0) if votes.rank else votes

        def step(*state: Value) -> list[Value]:
            return in_lanes(result(loop.body, state))

        return hlo.make_tuple(hlo.while_loop(goes_on, step, in_lanes(operands)))

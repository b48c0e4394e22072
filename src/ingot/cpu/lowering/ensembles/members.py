"""Proves that a loop runs many small problems side by side, and finds the axis that numbers them.

Axes that run together are joined into classes. A class numbers independent members if no op mixes
the positions along any of its axes, and no array has two of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Value, ops, post_order
from ingot.passes.axis_classes import MIXED, AxisClasses
from ingot.passes.axis_labels import axis_labels
from ingot.passes.rewriting import Rewriter
from ingot.passes.rules.algebra import starts_at_identity
from ingot.passes.widening import can_widen

_LARGEST_MEMBER = 64
"""In elements. A larger problem fills vectors by itself."""


class Members(NamedTuple):
    total: int
    axes: dict[Hashable, int]
    """The members' axis in each array that has one. An array in a tuple is its `(op, index)`."""


def is_input(op: Value) -> bool:
    """Whether an op outside a loop stays there. A broadcast is cheaper to make inside each band."""
    return not isinstance(op, ops.Broadcast)


def find_members(loop: ops.While, fewest: int) -> Members | None:
    classes = _Classes()
    for op in post_order(loop.operands, is_input):
        if not is_input(op):
            classes.relate(op)
    classes.relate(loop)
    sizes = {classes.find((x, axis)): size for x in loop.state for axis, size in enumerate(x.shape)}
    for root, count in sorted(sizes.items(), key=lambda pair: -pair[1]):
        if count >= fewest and (axes := classes.axes_of(root, count)) is not None:
            return Members(count, axes)
    return None


def _arrays(op: Value) -> Iterator[tuple[Hashable, ArrayType]]:
    if isinstance(op.type, ArrayType):
        yield op, op.type
    else:
        for index, element in enumerate(op.type.elements):
            if isinstance(element, ArrayType):
                yield (op, index), element


class _Classes(AxisClasses):
    def __init__(self) -> None:
        super().__init__()
        self._related: list[Value] = []

    def relate(self, op: Value) -> None:
        self._related.append(op)
        match op:
            case ops.Parameter() | ops.Constant() | ops.Iota() | ops.Tuple():
                pass  # A band takes its own part of a constant or an iota.
            case ops.GetTupleElement():
                self._join_axes(op, (op.operand, op.index), op.rank)
            case ops.While():
                self._relate_loop(op)
            case _:
                self._relate_by_labels(op)

    def axes_of(self, root: Hashable, count: int) -> dict[Hashable, int] | None:
        """Where a class lies in each array, if it numbers independent and small problems."""
        if root == self.find(MIXED):
            return None
        axes: dict[Hashable, int] = {}
        for value in {x for op in self._related for x in (op, *op.operands)}:
            for array, type in _arrays(value):
                own = [axis for axis in range(type.rank) if self.find((array, axis)) == root]
                if own and hlo.pick(type.shape, own) != (count,):
                    return None
                axes.update((array, axis) for axis in own)
        return axes if all(_suits_lanes(op, axes, count) for op in self._related) else None

    def _join_axes(self, first: Hashable, second: Hashable, rank: int) -> None:
        for axis in range(rank):
            self.join((first, axis), (second, axis))

    def _relate_loop(self, loop: ops.While) -> None:
        vote = loop.condition.root if _leaves_finished_members_alone(loop) else None
        for inner in loop.computations:
            for parameter, operand in zip(inner.parameters, loop.operands):
                self._join_axes(parameter, operand, operand.rank)
            for op in inner.ops:
                if op is not vote:
                    self.relate(op)
        for index, (first, following) in enumerate(zip(loop.state, loop.body.root.operands)):
            self._join_axes(first, following, first.rank)
            self._join_axes(first, (loop, index), first.rank)

    def _relate_by_labels(self, op: Value) -> None:
        found = axis_labels(op) if can_widen(op, lambda _: False) else None
        labelled: list[tuple[Hashable, Hashable]] = []
        for slot, value in enumerate([*op.operands, op]):
            for array, type in _arrays(value):
                labels = [*found[0], found[1]][slot] if found else [None] * type.rank
                labelled += [((array, axis), label) for axis, label in enumerate(labels)]
        self.join_labelled(labelled)


def _suits_lanes(op: Value, axes: dict[Hashable, int], count: int) -> bool:
    """Each band repeats whatever work belongs to no member, so that must be small too."""
    if isinstance(op, ops.While):
        return isinstance(op.body.root, ops.Tuple)
    if isinstance(op, ops.Elementwise | ops.Reduce | ops.Dot):
        arrays: list[Value] = [op] if isinstance(op, ops.Dot) else []
        arrays += [x for x in op.operands if x in axes or op not in axes]
        return all(x.size <= _LARGEST_MEMBER * (count if x in axes else 1) for x in arrays)
    return not op.computations and not isinstance(op, ops.CustomCall | ops.Convolution)


def _leaves_finished_members_alone(loop: ops.While) -> bool:
    """Whether it runs while any member wants to, and changes only those, as under `jax.vmap`."""
    vote, body = loop.condition.root, loop.body
    if not isinstance(vote, ops.Reduce) or vote.inputs[0].rank != 1:
        return False
    if not isinstance(vote.to_apply.root, ops.Or) or not starts_at_identity(vote):
        return False
    masks = []
    for parameter, following in zip(body.parameters, body.root.operands):
        match following:
            case ops.Select(mask, _, kept) if kept is parameter:
                masks.append(mask.operand if isinstance(mask, ops.Broadcast) else mask)
            case _:
                return False
    wishes = loop.condition.inline(body.parameters)[0].operands[0]
    return _are_equal([wishes, *masks], body.parameters)


def _are_equal(values: Sequence[Value], parameters: tuple[Value, ...]) -> bool:
    shared = Rewriter([]).run(Computation("masks", parameters, hlo.make_tuple(values)))
    return len(set(shared.root.operands)) == 1

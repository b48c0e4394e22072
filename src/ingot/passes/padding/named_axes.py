"""Follows axes by name through the views that only reorder or repeat an array."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Shape, Value, ops
from ingot.hlo.sizes import same


class Named(NamedTuple):
    """An array, with a letter for each axis whose size is not 1."""

    value: Value
    names: str

    @staticmethod
    def of(value: Value, names: Mapping[int, str]) -> Named:
        """An axis that `names` leaves out is called `?`."""
        return Named(value, "".join(names.get(axis, "?") for axis in long_axes(value)))

    @property
    def axes(self) -> dict[int, str]:
        return dict(zip(long_axes(self.value), self.names))

    def operands(self) -> list[Named]:
        """Of an elementwise op, beneath their views."""
        return [Named(x, self.names).source() for x in self.value.operands]

    def source(self) -> Named:
        """What lies beneath its views. It lacks the names along which it is repeated."""
        axes = self.axes
        match self.value:
            case ops.Transpose(operand, order):
                return Named.of(operand, {order[at]: name for at, name in axes.items()}).source()
            case ops.Broadcast(operand, _, places):
                kept = {at: axes[place] for at, place in enumerate(places) if place in axes}
                return Named.of(operand, kept).source()
            case ops.Reshape(operand) as view:
                if hlo.same_shape(*(hlo.pick(x.shape, long_axes(x)) for x in (operand, view))):
                    return Named(operand, self.names).source()
        return self

    def renamed(self, names: Mapping[str, str]) -> Named:
        return Named(self.value, "".join(names.get(name, name) for name in self.names))

    def shape_in(self, order: str) -> Shape:
        sizes = dict(zip(self.names, hlo.pick(self.value.shape, self.axes)))
        return tuple(sizes.get(name, 1) for name in order)

    def arranged(self, order: str) -> Value:
        """The array with these axes, in this order. Those that it lacks have size 1."""
        if [*self.names] == sorted(self.names, key=order.index):
            return self.value.reshape(self.shape_in(order))
        own = "".join(self.axes.get(axis, "1") for axis in range(self.value.rank))
        own = own if len(own) == len(order) else self.names.ljust(len(order), "1")
        spare = (axis for axis, name in enumerate(own) if name == "1")
        places = [own.index(name) if name in own else next(spare) for name in order]
        return hlo.transpose(self.value.reshape(self.shape_in(own)), places)

    def recomputed(self, order: str, depth: int) -> Value:
        """Like `arranged`, but its last elementwise ops, slices and joins work in that order."""
        op, axes = self.value, self.axes
        if not depth or [*self.names] == sorted(self.names, key=order.index):
            return self.arranged(order)

        def operand(x: Value) -> Value:
            named = Named.of(x, axes)
            return hlo.broadcast_to(
                named.source().recomputed(order, depth - 1), named.shape_in(order)
            )

        if any(x.rank != op.rank or long_axes(x) != [*axes] for x in op.operands):
            return self.arranged(order)
        match op:
            case ops.Elementwise():
                return op.with_operands(map(operand, op.operands))
            case ops.Concatenate(parts, axis) if axis in axes:
                return hlo.concatenate(map(operand, parts), order.index(axes[axis]))
            case ops.Slice(x):
                edges = op.starts, op.limits, op.strides
                spans = {name: [edge[axis] for edge in edges] for axis, name in axes.items()}
                starts, limits, strides = zip(*(spans.get(name, (0, 1, 1)) for name in order))
                return hlo.slice(operand(x), starts, limits, strides)
        return self.arranged(order)


def long_axes(x: Value) -> list[int]:
    return [axis for axis, size in enumerate(x.shape) if not same(size, 1)]


def beneath_views(x: Value) -> Value:
    """An array that holds the same numbers, and repeats none by broadcasting."""
    while isinstance(x, ops.Broadcast | ops.Reshape | ops.Transpose):
        x = x.operand
    return x

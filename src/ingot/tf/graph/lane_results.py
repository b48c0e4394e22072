"""Gathers the lanes' results in the state of their loop, and takes them out after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ingot import hlo
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import Size, at_most, is_static, same
from ingot.passes.rules.sizes import limits_of
from ingot.tf.graph import forms
from ingot.tf.graph.evaluator import decline_unless
from ingot.tf.graph.lanes import Lanes

Result = Callable[[Sequence[Value]], list[Value]]
"""From the loop's last state, a value for each lane."""


@dataclass(frozen=True)
class Carried:
    """A part of the state, which starts as zeros."""

    current: Value
    following: Value


class State:
    def __init__(self, lanes: Lanes) -> None:
        self.lanes, self.builder, self.folder = lanes, lanes.builder, lanes.folder
        self.parts = [Carried(lanes.lane, lanes.lane + 1)]
        self._sums: list[tuple[Size, int]] = []

    def gather(self, value: Value, axis: int | None) -> Result:
        """Given an axis, the results need only be right once they are concatenated along it."""
        if value not in self.lanes.of_data:
            return lambda _: self.lanes.in_each(value)
        decline_unless(not value.rank or not self.folder.knows_part_of(value))
        if axis is not None:
            axis = hlo.wrap_axis(axis, value.rank)
            if all(same(n, self.lanes.most(n)) for n in hlo.with_item(value.shape, axis, 0)):
                return self._appended(value, axis)
        return self._in_rows(value)

    def _carry(self, type: ArrayType, following: Callable[[Value], Value]) -> int:
        """Add a part, and return its place."""
        current = ops.Parameter(len(self.parts), type)
        self.parts.append(Carried(current, following(current)))
        return current.number

    def _appended(self, value: Value, axis: int) -> Result:
        """The first lane's result is the whole, whose size is one symbol. The rest are empty."""
        count, size = self.lanes.count, value.shape[axis]
        least, most = self.lanes.least(size) * count, self.lanes.most(size) * count
        type = ArrayType(value.dtype, hlo.with_item(value.shape, axis, most))
        end = self._sum(size)
        offset = self.parts[end].current
        place = self._carry(type, lambda x: hlo.dynamic_update_axis(x, value, axis, offset))

        def result(last: Sequence[Value]) -> list[Value]:
            low = max(least, 0) if is_static(least) else 0
            total = most if same(least, most) else self.builder.size_of(last[end], most, low)
            whole, empty = (hlo.slice_axis(last[place], axis, 0, n) for n in (total, 0))
            return [whole, *[empty] * (count - 1)]

        return result

    def _sum(self, size: Size) -> int:
        """The place of the sum of `size` over the lanes so far."""
        for other, place in self._sums:
            if same(other, size):
                return place
        place = self._carry(ArrayType(hlo.s64), lambda x: x + hlo.constant(size, hlo.s64))
        self._sums.append((size, place))
        return place

    def _in_rows(self, value: Value) -> Result:
        form, ends = forms.carrying(value, forms.Crossing(self.lanes.most)), self._range(value)
        places = [self._row(leaf) for leaf in form.leaves(value, self.builder)]

        def in_lane(last: Sequence[Value], lane: int) -> Value:
            found: Value = form.rebuild((last[place][lane] for place in places), self.builder)
            if ends is None:
                return found
            low, high = (hlo.constant(end, value.dtype) for end in ends)
            return hlo.minimum(hlo.maximum(found, low), high)

        return lambda last: [in_lane(last, lane) for lane in range(self.lanes.count)]

    def _row(self, leaf: Value) -> int:
        type, lane = ArrayType(leaf.dtype, (self.lanes.count, *leaf.shape)), self.lanes.lane
        return self._carry(type, lambda x: hlo.dynamic_update_axis(x, leaf[None], 0, lane))

    def _range(self, value: Value) -> tuple[Size, Size] | None:
        """That of an integer scalar, which must keep it in case it goes on to be a size."""
        known = self.folder.range(value) if value.dtype.is_integer and not value.rank else None
        if known is None:
            return None
        low, high = self.lanes.least(known.low), self.lanes.most(known.high)
        lowest, highest = limits_of(value.dtype)
        return (low, high) if at_most(lowest, low) and at_most(high, highest) else None

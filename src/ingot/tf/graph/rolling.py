"""Translates a repeated block once, as the body of a loop over its lanes.

That is done where a lane has a loop or a size that depends on data. Such lanes share no kernels, so
the loop loses no speed. Whatever stands in the way, the lanes are translated one by one instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.builder import close_over
from ingot.hlo.sizes import (
    MOST,
    Size,
    Symbol,
    at_most,
    bound_of,
    hint,
    is_static,
    same,
    substitute,
    symbols_in,
)
from ingot.hlo.value import serial_numbers
from ingot.passes.rules.sizes import limits_of
from ingot.tf.graph import forms
from ingot.tf.graph.blocks import Block, Bundle, Column, blocks_in, operands, output
from ingot.tf.graph.builder import Unstructured, mark_origin
from ingot.tf.graph.evaluator import LARGEST_BOUNDED_BYTES, Apply, Declined, Evaluator, Scope
from ingot.tf.graph.folding import LONGEST_SHAPE
from ingot.tf.graph.lane_names import LaneNames
from ingot.tf.graph.nodes import Node, element_type
from ingot.tf.values import EdgeValue

_MOST_LANE_BYTES = 64 << 10
"""What differs between lanes is copied into the loop or out of it, which must cost little."""


def nodes_to_apply(
    translator: Evaluator,
    scope: Scope,
    apply: Apply,
    is_alive: Callable[[Block], bool] = lambda _: True,
) -> Iterator[Node]:
    """Go through a body's nodes, and yield those that are not rolled into loops."""
    blocks, rolled = blocks_in(scope.body), set[str]()
    for position, node in enumerate(scope.body.nodes):
        scope.position, block = position, blocks.get(position)
        if block and is_alive(block) and _roll(translator, scope, apply, block):
            rolled |= block.covers
        if node.name not in rolled:
            yield node


def _roll(translator: Evaluator, scope: Scope, apply: Apply, block: Block) -> bool:
    if translator.builder.guard is not None or not translator.assumptions.keeps_counts:
        return False
    try:
        with translator.undone_on_failure(Declined), translator.tentatively():
            results = _Loop(translator, apply, block).translate(scope)
    except (Declined, Unstructured, Error):
        return False
    for column, values in results.items():
        for (name, index), value in zip(column, values):
            outputs = [*scope.outputs.get(name, ())]
            outputs += [None] * (index + 1 - len(outputs))
            outputs[index] = value
            scope.outputs[name] = outputs
    return True


def _require(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass
class _Carried:
    """A part of the loop's state."""

    initial: Value
    current: Value
    following: Value


_Result = Callable[[Sequence[Value]], list[Value]]
"""From the loop's last state, an exit's value in each lane."""


class _Loop:
    def __init__(self, translator: Evaluator, apply: Apply, block: Block) -> None:
        self.translator, self.apply, self.block = translator, apply, block
        self.builder, self.folder = translator.builder, translator.folder
        self.count, self.origin = len(block.bundles[0]), block.bundles[-1][0].name
        self.state: list[_Carried] = []
        self.offsets: list[tuple[Size, int]] = []
        """The sizes that are summed over the lanes, each with its place in the state."""
        self.results: dict[Column, _Result] = {}

    def translate(self, scope: Scope) -> dict[Column, list[Value]]:
        before = next(serial_numbers)
        inputs = {column: scope.lookup(column) for column in self.block.inputs}
        _require(all(isinstance(x, Value) for values in inputs.values() for x in values))
        shared = {column: values[0] for column, values in inputs.items() if len({*values}) == 1}
        stacked = {column: self._stacked(x) for column, x in inputs.items() if column not in shared}
        self.start = next(serial_numbers)
        step = self.builder.trace(
            lambda lane: self._step(lane, shared, stacked), [ArrayType(hlo.s32)]
        )
        step.parameters = [part.current for part in self.state]
        types = [x.type for x in step.parameters]
        test = self.builder.trace(lambda lane, *_: lane < self.count, types)
        captures, (condition, body) = close_over("lanes", test, step)
        _require(not any(map(_needs_its_own_code, _ops_within(body))))
        initial = tuple(part.initial for part in self.state)
        earlier = len(self.builder.effects)
        last = list(self.builder.keep(ops.While(initial, captures, condition, body)))
        results = {column: result(last) for column, result in self.results.items()}
        made = [
            *(x for values in results.values() for x in values),
            *self.builder.effects[earlier:],
        ]
        mark_origin(made, self.origin, before)
        return results

    def _stacked(self, values: Sequence[Value]) -> Value:
        first = values[0]
        _require(hint(first.array_type.nbytes) <= _MOST_LANE_BYTES)
        _require(
            all(x.dtype is first.dtype and hlo.same_shape(x.shape, first.shape) for x in values)
        )
        _require(not any(map(self.folder.knows_part_of, values)))
        return hlo.stack(values)

    def _step(
        self, lane: Value, shared: dict[Column, Value], stacked: dict[Column, Value]
    ) -> list[Value]:
        self.lane, self.number = lane, self.builder.size_of(lane, self.count - 1)
        self.state.append(_Carried(hlo.constant(0), lane, lane + 1))
        values: dict[Column, EdgeValue] = {column: x[lane] for column, x in stacked.items()}
        values |= {column: self._constant(nodes) for column, nodes in self.block.constants.items()}
        values |= shared
        for bundle in self.block.bundles:
            _require(all(column in values for column in operands(bundle)))
            with self.builder.naming_lanes(bundle[0], LaneNames(bundle, lane)):
                outputs = self.apply(bundle[0], [values[column] for column in operands(bundle)])
            values.update((output(bundle, index), x) for index, x in enumerate(outputs))
        exits = {column: values.get(column) for column in self.block.exits}
        _require(all(isinstance(x, Value) for x in exits.values()))
        varying = self._dependent_on_data([values[column] for column in exits])
        for column, axis in self.block.exits.items():
            if (value := values[column]) not in varying:
                self.results[column] = self._recomputed(value)
            else:
                joined = axis and self._concatenated(value, axis.attribute("value"))
                self.results[column] = joined or self._by_lane(value)
        following = [part.following for part in self.state]
        mark_origin([*following, *self.builder.effects], self.origin, self.start)
        return following

    def _constant(self, nodes: Bundle) -> EdgeValue:
        """Integers that change in even steps become sizes, which kernels can reason about."""
        arrays = [node.attribute("value") for node in dict.fromkeys(nodes)]
        _require(all(isinstance(x, np.ndarray) for x in arrays))
        dtype, first = element_type(arrays[0].dtype), arrays[0]
        _require(len({(x.dtype, x.shape) for x in arrays}) == 1)
        _require(len(arrays) == 1 or first.nbytes <= _MOST_LANE_BYTES)
        if all(x.tobytes() == first.tobytes() for x in arrays[1:]):
            return self.apply(nodes[0], [])[0]
        by_node = dict(zip(dict.fromkeys(nodes), arrays))
        table = np.stack([by_node[node] for node in nodes])
        if dtype not in (hlo.s32, hlo.s64) or first.size > LONGEST_SHAPE:
            return hlo.constant(table)[self.lane]
        elements = [self._integer(row, dtype) for row in table.reshape(self.count, -1).T]
        return hlo.stack(elements).reshape(first.shape)

    def _integer(self, by_lane: np.ndarray, dtype: hlo.DType) -> Value:
        first, second, *_ = numbers = by_lane.tolist()
        is_even = numbers == [first + (second - first) * lane for lane in range(self.count)]
        if is_even and (first == second or max(map(abs, numbers)) <= MOST):
            return hlo.constant(first + (second - first) * self.number, dtype)
        return hlo.constant(by_lane)[self.lane]

    def _dependent_on_data(self, exits: Sequence[Value]) -> set[Value | Symbol]:
        """Declines if lanes on their own could settle a size or a branch, or could share one."""
        effects = self.builder.effects
        of_data: set[Value | Symbol] = set()
        of_lane: set[Value | Symbol] = {self.lane}
        is_worthwhile = False
        for op in hlo.post_order([*effects, *exits], self._is_outer):
            if self._is_outer(op):
                if self.folder.sizes(op) is None:
                    of_data.add(op)
                continue
            for found in of_data, of_lane:
                if not found.isdisjoint([*op.operands, *op.symbols]):
                    found.update([op, op.defines] if op.defines else [op])
            if op is not effects[0] and (op.defines or isinstance(op, ops.While)):
                _require(op in of_data and op in of_lane)
                is_worthwhile = True
            elif isinstance(op, ops.Conditional):
                _require(op.selector in of_data)
            elif isinstance(op.type, ArrayType):
                _require(symbols_in([self.number]).isdisjoint(symbols_in(op.shape)))
                _require(hint(self._bound(op.type.nbytes)) <= LARGEST_BOUNDED_BYTES)
        _require(is_worthwhile)
        return of_data

    def _recomputed(self, value: Value) -> _Result:
        """What depends only on constants is made again for each lane, and so stays constant."""
        cone = [op for op in hlo.post_order([value], self._is_outer) if not self._is_outer(op)]

        def in_lane(lane: int) -> Value:
            numbers = dict.fromkeys(symbols_in([self.number]), lane)
            new = {self.lane: hlo.constant(lane)}
            for op in cone:
                if op is not self.lane:
                    inputs = [new.get(x, x) for x in op.operands]
                    new[op] = op.with_sizes(lambda size: substitute(size, numbers), inputs)
            return new.get(value, value)

        return lambda _: [*map(in_lane, range(self.count))]

    def _is_outer(self, op: Value) -> bool:
        return op.serial < self.start

    def _bound(self, size: Size) -> Size:
        return self.builder.bound_in_scope(size, self.start)

    def _carry(self, type: ArrayType, following: Callable[[Value], Value]) -> int:
        """Add something that starts as zeros to the state, and return its place."""
        _require(hint(type.nbytes) <= self.count * _MOST_LANE_BYTES)
        current = ops.Parameter(len(self.state), type)
        self.state.append(
            _Carried(hlo.full(type.shape, 0, type.dtype), current, following(current))
        )
        return current.number

    def _by_lane(self, value: Value) -> _Result:
        """Each lane fills a row. A count keeps its range, since it may go on to be a size."""
        _require(not value.rank or not self.folder.knows_part_of(value))
        form = forms.carrying(value, forms.Crossing(self._bound))
        ends = self._range(value)
        places = [self._row(leaf) for leaf in form.leaves(value, self.builder)]

        def result(last: Sequence[Value]) -> list[Value]:
            rows = ((last[place][lane] for place in places) for lane in range(self.count))
            values = [form.rebuild(leaves, self.builder) for leaves in rows]
            if not ends:
                return values
            low, high = (hlo.constant(end, value.dtype) for end in ends)
            return [hlo.minimum(hlo.maximum(x, low), high) for x in values]

        return result

    def _range(self, value: Value) -> tuple[Size, Size] | None:
        known = self.folder.range(value) if value.dtype.is_integer and not value.rank else None
        if known is None:
            return None
        low, high = self._least(known.low), self._bound(known.high)
        lowest, highest = limits_of(value.dtype)
        return (low, high) if at_most(lowest, low) and at_most(high, highest) else None

    def _row(self, leaf: Value) -> int:
        type = ArrayType(leaf.dtype, (self.count, *leaf.shape))
        return self._carry(type, lambda x: hlo.dynamic_update_axis(x, leaf[None], 0, self.lane))

    def _least(self, size: Size) -> Size:
        outer = frozenset(x for x in symbols_in([size]) if same(self._bound(x.size), x.size))
        return bound_of(size, outer, is_upper=False)

    def _concatenated(self, value: Value, given: object) -> _Result | None:
        """Each lane appends its part. The first's result is then the whole, and the rest empty."""
        if not isinstance(given, np.ndarray) or given.ndim or given.dtype.kind != "i":
            return None
        _require(not self.folder.knows_part_of(value))
        axis = hlo.wrap_axis(int(given), value.rank)
        size, most = value.shape[axis], self._bound(value.shape[axis]) * self.count
        if not all(same(n, self._bound(n)) for n in hlo.with_item(value.shape, axis, 0)):
            return None
        offset, least = self._offset(size), self._least(size)
        type = ArrayType(value.dtype, hlo.with_item(value.shape, axis, most))
        at = self.state[offset].current
        place = self._carry(type, lambda x: hlo.dynamic_update_axis(x, value, axis, at))
        is_fixed = same(size * self.count, most)

        def result(last: Sequence[Value]) -> list[Value]:
            low = least * self.count if is_static(least) else 0
            total = most if is_fixed else self.builder.size_of(last[offset], most, max(low, 0))
            whole, empty = (hlo.slice_axis(last[place], axis, 0, n) for n in (total, 0))
            return [whole, *[empty] * (self.count - 1)]

        return result

    def _offset(self, size: Size) -> int:
        """The place in the state of the sum of `size` over the lanes so far."""
        for other, place in self.offsets:
            if same(other, size):
                return place
        place = self._carry(ArrayType(hlo.s64), lambda x: x + hlo.constant(size, hlo.s64))
        self.offsets.append((size, place))
        return place


def _ops_within(computation: hlo.Computation) -> Iterator[Value]:
    for op in computation.ops:
        yield op
        for inner in op.computations:
            yield from _ops_within(inner)


def _needs_its_own_code(op: Value) -> bool:
    """A product has its weights prepared, and a custom call may have to keep its place in order."""
    return isinstance(op, ops.Dot | ops.Convolution | ops.CustomCall)

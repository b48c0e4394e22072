"""Translates a repeated block once, as the body of a loop over its lanes.

That is done where a lane has a loop, a sort, or a size that depends on data. Such lanes share no
kernels, so the loop loses no speed. If anything stands in the way, they are translated one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.builder import close_over
from ingot.hlo.sizes import hint
from ingot.hlo.value import serial_numbers
from ingot.tf.graph.blocks import Block, Column, blocks_in, operands, output
from ingot.tf.graph.builder import Unstructured, mark_origin
from ingot.tf.graph.evaluator import (
    LARGEST_BOUNDED_BYTES,
    Apply,
    Declined,
    Evaluator,
    Scope,
    decline_unless,
)
from ingot.tf.graph.lane_names import LaneNames
from ingot.tf.graph.lane_results import Result, State
from ingot.tf.graph.lanes import Lanes
from ingot.tf.graph.matching import Bundle
from ingot.tf.graph.nodes import Node, element_type
from ingot.tf.values import EdgeValue

_LARGEST_CONSTANT_BYTES = 64 << 10
# Arrays are copied into the loop and out of it at their bounds. That is lost in a lane's own work
# up to so many bytes, or so many for each element that the lane goes through anyway.
_FREE_BYTES = 4096
_FREE_BYTES_PER_ELEMENT = 16


def nodes_to_apply(
    translator: Evaluator,
    scope: Scope,
    apply: Apply,
    is_alive: Callable[[Block], bool] = lambda _: True,
) -> Iterator[Node]:
    """Go through a body's nodes, and yield those that are not rolled into loops."""
    blocks, rolled = blocks_in(translator.graph, scope.body), set[str]()
    for position, node in enumerate(scope.body.nodes):
        scope.position, block = position, blocks.get(position)
        if block and is_alive(block) and _roll(translator, scope, apply, block):
            rolled |= block.covers
        if node.name not in rolled:
            yield node


def _roll(translator: Evaluator, scope: Scope, apply: Apply, block: Block) -> bool:
    if translator.builder.guard is not None or not translator.assumptions.keeps_counts:
        return False
    if outer := translator.builder.lane_names.get(block.bundles[0][0]):
        # A node's name can follow only one loop, so the one with more lanes is rolled.
        decline_unless(len(outer.nodes) >= len(block.bundles[0]))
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


class _Loop:
    def __init__(self, translator: Evaluator, apply: Apply, block: Block) -> None:
        self.apply, self.block = apply, block
        self.builder, self.folder = translator.builder, translator.folder
        self.count, self.origin = len(block.bundles[0]), block.bundles[-1][0].name
        self.shared: dict[Column, Value] = {}
        self.stacked: dict[Column, Value] = {}
        self.results: dict[Column, Result] = {}

    def translate(self, scope: Scope) -> dict[Column, list[Value]]:
        """The block's exits, each in every lane."""
        builder, start = self.builder, next(serial_numbers)
        for column in self.block.inputs:
            self._take(column, scope.lookup(column))
        step = builder.trace(self._step, [ArrayType(hlo.s32)])
        step.parameters = [part.current for part in self.state.parts]
        types = [parameter.array_type for parameter in step.parameters]
        test = builder.trace(lambda lane, *_: lane < self.count, types)
        captures, (condition, body) = close_over("lanes", test, step)
        decline_unless(not any(map(_needs_its_own_code, _ops_within(body))))

        initial = tuple(hlo.full(type.shape, 0, type.dtype) for type in types)
        earlier = len(builder.effects)
        last = list(builder.keep(ops.While(initial, captures, condition, body)))
        exits = {column: result(last) for column, result in self.results.items()}
        made = [value for values in exits.values() for value in values]
        mark_origin([*made, *builder.effects[earlier:]], self.origin, start)
        return exits

    def _take(self, column: Column, values: Sequence[EdgeValue]) -> None:
        decline_unless(all(isinstance(x, Value) for x in values))
        first = values[0]
        if all(x is first for x in values):
            self.shared[column] = first
            return
        for x in values:
            decline_unless(x.dtype is first.dtype and hlo.same_shape(x.shape, first.shape))
            decline_unless(not self.folder.knows_part_of(x))
        self.stacked[column] = hlo.stack(values)

    def _step(self, lane: Value) -> list[Value]:
        lanes = Lanes(self.builder, self.folder, lane, self.count)
        exits = self._exits(lanes)
        lanes.find_dependences([*exits.values()])
        self.state = State(lanes)
        for column, axis in self.block.exits.items():
            self.results[column] = self.state.gather(exits[column], axis)

        following = [part.following for part in self.state.parts]
        free = max(_FREE_BYTES, _FREE_BYTES_PER_ELEMENT * lanes.elements) * self.count
        for copied in (*self.stacked.values(), *following):
            decline_unless(hint(copied.array_type.nbytes) <= min(free, LARGEST_BOUNDED_BYTES))
        mark_origin([*following, *self.builder.effects], self.origin, lanes.start)
        return following

    def _exits(self, lanes: Lanes) -> dict[Column, Value]:
        """Translate the first lane's nodes, on values that stand for any lane's."""
        values: dict[Column, EdgeValue] = dict(self.shared)
        values.update((column, x[lanes.lane]) for column, x in self.stacked.items())
        values.update(
            (column, self._constant(lanes, x)) for column, x in self.block.constants.items()
        )
        for bundle in self.block.bundles:
            decline_unless(all(column in values for column in operands(bundle)))
            names = (LaneNames(nodes, lanes.lane) for nodes in self.block.matches[bundle])
            with self.builder.naming_lanes(names):
                outputs = self.apply(bundle[0], [values[column] for column in operands(bundle)])
            values.update((output(bundle, index), x) for index, x in enumerate(outputs))
        decline_unless(all(isinstance(values.get(column), Value) for column in self.block.exits))
        return {column: values[column] for column in self.block.exits}

    def _constant(self, lanes: Lanes, nodes: Bundle) -> EdgeValue:
        arrays = {node: node.attribute("value") for node in dict.fromkeys(nodes)}
        first, *others = arrays.values()
        decline_unless(all(isinstance(x, np.ndarray) for x in arrays.values()))
        element_type(first.dtype)  # This refuses strings.
        decline_unless(all((x.dtype, x.shape) == (first.dtype, first.shape) for x in others))
        decline_unless(not others or first.nbytes <= _LARGEST_CONSTANT_BYTES)
        if all(x.tobytes() == first.tobytes() for x in others):
            return self.apply(nodes[0], [])[0]
        return lanes.constant(np.stack([arrays[node] for node in nodes]))


def _ops_within(computation: hlo.Computation) -> Iterator[Value]:
    for op in computation.ops:
        yield op
        for inner in op.computations:
            yield from _ops_within(inner)


def _needs_its_own_code(op: Value) -> bool:
    """A product has its weights prepared, and a custom call may have to keep its place in order."""
    return isinstance(op, ops.Dot | ops.Convolution | ops.CustomCall)

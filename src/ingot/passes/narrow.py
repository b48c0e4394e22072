"""Computes only the part of an array that is read, by carrying slices back through its producers.

A classifier that keeps one token needs only that token of its last layer, and a 1x1 convolution
with a stride needs only a quarter of the block before it.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.sizes import Size, at_most, greatest, is_static, least
from ingot.passes.axis_labels import axis_labels, resized_attributes
from ingot.passes.invariance import has_captures

_NARROWED_BY_LABEL = (
    ops.Broadcast,
    ops.Dot,
    ops.Elementwise,
    ops.Reduce,
    ops.Reshape,
    ops.Transpose,
)


class Run(NamedTuple):
    """Evenly spaced positions along an axis."""

    length: Size
    first: Size = 0
    step: int = 1

    @property
    def last(self) -> Size:
        return self.first + (self.length - 1) * self.step

    @staticmethod
    def of(length: Size, first: Size, step: int) -> Run:
        return Run(length, first, 1 if length == 1 else step)

    @staticmethod
    def between(first: Size, last: Size, step: int = 1) -> Run:
        return Run.of((last - first) // step + 1, first, step)


Part = tuple[Run, ...]


def narrow(computation: Computation) -> Computation:
    if not any(
        isinstance(op, ops.Slice | ops.Convolution) or has_captures(op) for op in computation.ops
    ):
        return computation
    made, reads = _plan(computation)
    new: dict[Value, Value] = {}
    for op in computation.ops:
        if op in reads:
            operands = [_cut(new[x], made[x], part) for x, part in zip(op.operands, reads[op])]
            new[op] = _rebuilt(op, made[op], operands, reads[op])
        else:
            new[op] = op.with_operands([new[x] for x in op.operands])
            new[op] = new[op].with_computations(narrow) if has_captures(op) else new[op]
    effects = tuple(new[effect] for effect in computation.effects)
    return dataclasses.replace(computation, root=new[computation.root], effects=effects)


def _plan(computation: Computation) -> tuple[dict[Value, Part], dict[Value, list[Part]]]:
    """The part of each array to make, and for ops that change, the part of each operand to read."""
    wanted: dict[Value, Part] = {computation.root: _whole(computation.root)}
    made: dict[Value, Part] = {}
    reads: dict[Value, list[Part]] = {}
    for op in reversed(computation.ops):
        made[op] = _whole(op)
        # A size that depends on data may well depend on what would be narrowed by it.
        if op.symbols.isdisjoint(computation.defined_symbols) and _has_elements(op):
            made[op] = _possible_part(op, wanted.get(op, made[op]))
            if made[op] != _whole(op) or isinstance(op, ops.Slice | ops.Convolution):
                reads[op] = _operand_parts(op, made[op])
        for operand, part in zip(op.operands, reads.get(op) or map(_whole, op.operands)):
            earlier = wanted.get(operand, part)
            wanted[operand] = tuple(map(_covering, earlier, part, _whole(operand)))
    return made, reads


def _whole(op: Value) -> Part:
    return tuple(map(Run, op.shape)) if isinstance(op.type, ArrayType) else ()


def _has_elements(op: Value) -> bool:
    return all(at_most(1, run.length) for run in _whole(op))


def _covering(a: Run, b: Run, whole: Run) -> Run:
    if a == b:
        return a
    if whole in (a, b) or not is_static(a.first - b.first):
        return whole
    step = math.gcd(a.first - b.first, *(x.step for x in (a, b) if x.length != 1))
    return Run.between(least(a.first, b.first), greatest(a.last, b.last), step)


def _possible_part(op: Value, wanted: Part) -> Part:
    """`wanted`, with whole axes where the op cannot make less."""
    whole = _whole(op)
    if wanted == whole or isinstance(op, ops.Slice):
        return wanted
    if isinstance(op, ops.Convolution):
        batch, *spatial, _ = op.orders[2]
        free = [axis for axis, step in zip(spatial, op.window.lhs_dilate) if step == 1]
        free += [batch] * (op.batch_group_count == 1)
    elif isinstance(op, _NARROWED_BY_LABEL) and (labels := axis_labels(op)):
        sizes = {pair for x, own in zip(op.operands, labels[0]) for pair in zip(own, x.shape)}
        free = [
            axis
            for axis, label in enumerate(labels[1])
            if label is not None
            and all(n == op.shape[axis] for other, n in sizes if other == label)
        ]
    else:
        return whole
    return tuple(
        wanted[axis] if axis in free else everything for axis, everything in enumerate(whole)
    )


def _operand_parts(op: Value, part: Part) -> list[Part]:
    if isinstance(op, ops.Slice):
        spans = zip(part, op.starts, op.strides)
        return [tuple(Run.of(x.length, at + x.first * by, x.step * by) for x, at, by in spans)]
    if isinstance(op, ops.Convolution):
        image, (axes, _, result) = list(_whole(op.lhs)), op.orders
        image[axes[0]] = part[result[0]] if op.batch_group_count == 1 else image[axes[0]]
        for dimension, (axis, source) in enumerate(zip(result[1:-1], axes[1:-1])):
            first, last = _reach(op.window, dimension, part[axis])
            if op.window.size[dimension] == 1 and not any(op.window.padding[dimension]):
                step = op.window.stride[dimension] * part[axis].step
                image[source] = Run.of(part[axis].length, first, step)
            elif part[axis].length != op.shape[axis] and is_static(first, last, image[source].last):
                first, last = max(first, 0), min(last, image[source].last)
                image[source] = Run.between(first, last) if first <= last else image[source]
        return [tuple(image), _whole(op.rhs)]
    labels = axis_labels(op)
    assert labels is not None
    parts = {label: x for label, x, size in zip(labels[1], part, op.shape) if x != Run(size)}
    return [
        tuple(parts.get(label, Run(n)) for label, n in zip(own, x.shape))
        for x, own in zip(op.operands, labels[0])
    ]


def _reach(window: hlo.Window, dimension: int, places: Run) -> tuple[Size, Size]:
    """The first and the last input that some positions of a window see, padding included."""
    first, last = (
        at * window.stride[dimension] - window.pad[dimension][0]
        for at in (places.first, places.last)
    )
    return first, last + (window.size[dimension] - 1) * window.rhs_dilate[dimension]


def _cut(x: Value, made: Part, part: Part) -> Value:
    """Take `part` of an array, of which `x` is the part `made`."""
    if made == part:
        return x
    starts = [(want.first - have.first) // have.step for have, want in zip(made, part)]
    strides = [max(want.step // have.step, 1) for have, want in zip(made, part)]
    limits = [Run(want.length, *pair).last + 1 for want, *pair in zip(part, starts, strides)]
    return hlo.slice(x, starts, limits, strides)


def _rebuilt(op: Value, part: Part, operands: list[Value], read: list[Part]) -> Value:
    if isinstance(op, ops.Slice):
        return operands[0]
    if not isinstance(op, ops.Convolution):
        shape = tuple(run.length for run in part)
        return op.with_operands(operands, **resized_attributes(op, shape))
    window, (axes, _, result) = op.window, op.orders
    strides, padding = list(window.stride), list(window.pad)
    for dimension, (axis, source) in enumerate(zip(result[1:-1], axes[1:-1])):
        rows, (first, last) = read[0][source], _reach(window, dimension, part[axis])
        if part[axis] != Run(op.shape[axis]) or rows != Run(op.lhs.shape[source]):
            strides[dimension] = max(strides[dimension] * part[axis].step // rows.step, 1)
            padding[dimension] = rows.first - first, last - rows.last
    return op.with_operands(
        operands, window=dataclasses.replace(window, stride=tuple(strides), pad=tuple(padding))
    )

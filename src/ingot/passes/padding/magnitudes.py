"""Bounds the rows that are never computed, from the weights and from whatever else they read.

A share of zero cancels a row only if that is finite. A bound is a float32 scalar that is rounded
like the values beneath it, so it overflows if they can. It is at least 1, so that it cannot
underflow. Most are worked out once, by the preparing program.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ingot import hlo
from ingot.hlo import Value, f32, ops, pred
from ingot.hlo.sizes import is_static
from ingot.passes.invariance import Invariants
from ingot.passes.padding import masks
from ingot.passes.padding.attention import Attention, is_reduction_by
from ingot.passes.padding.named_axes import beneath_views
from ingot.passes.padding.norms import Norms
from ingot.passes.padding.tokens import Tokens
from ingot.passes.rules.algebra import number_in

_CHOOSING = (
    *(ops.Abs, ops.Negate, ops.Maximum, ops.Minimum, ops.Clamp, ops.Select),
    *(ops.Broadcast, ops.Concatenate, ops.Gather, ops.Reshape, ops.Slice, ops.Transpose),
)
"""Ops whose results are no larger than their largest operand."""
_SATURATING = ops.Cos, ops.Erf, ops.Erfc, ops.Logistic, ops.Sin, ops.Tanh
_ARITHMETIC = ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Rsqrt, ops.Sqrt, Attention

_ANY_SUM = 4
"""How far rounding can take a sum of any length beyond the sum of its terms' magnitudes."""
SLACK = 1.01
"""It covers the roundings that a bound's formula leaves out."""


class Unbounded(Exception):
    """Nothing is known about some op's rows."""


def has_bound(op: Value, weights: Invariants) -> bool:
    """Whether `op` is of a kind that `Magnitudes` knows."""
    if isinstance(op, ops.Dot):
        is_known = op.rhs in weights and is_static(*op.rhs.shape) and op.lhs.dtype is f32
    elif isinstance(op, ops.Reduce):
        is_known = is_reduction_by(op, ops.Add) and is_static(_term_count(op))
    elif isinstance(op, ops.Select):  # JAX fills in NaN for a bad index, which is better measured.
        is_known = op.dtype is f32 and math.isfinite(number_in(op.on_false) or 0)
    else:
        is_known = isinstance(op, (*_CHOOSING, *_SATURATING, *_ARITHMETIC))
    return (is_known and op.dtype is f32) or (isinstance(op, ops.Compare) and op.lhs.dtype is f32)


class Magnitudes:
    def __init__(self, skipping: Sequence[Value], tokens: Tokens) -> None:
        """The ops that are `skipping` come in order, operands first."""
        self.skipping, self.tokens = set(skipping), tokens
        self.norms = Norms(tokens, self.skipping)
        self._bounds: dict[Value, Value] = {}
        self._assumed: list[Value] = []
        self._scores: dict[Attention, Value] = {}
        for op in skipping:
            if op.dtype is not pred:
                self._bounds[op] = self._derived(op)

    def __getitem__(self, op: Value) -> Value:
        """An array that is computed whole is simply measured."""
        if op not in self._bounds:
            source = beneath_views(op)
            self._bounds[op] = _largest(op) if source is op else self[source]
        return self._bounds[op]

    def are_finite(self, read: Sequence[Value]) -> Value:
        """Whether every row is finite, in the arrays that are `read` and all that lead to them."""
        scores = functools.reduce(hlo.maximum, self._scores.values())
        total = sum(dict.fromkeys([*self._assumed, *(self[x] for x in read)]), scores)
        softmaxes = (masks.is_finite(op, scores) for op in self._scores)
        return functools.reduce(hlo.and_, softmaxes, hlo.is_finite(total))

    def _derived(self, op: Value) -> Value:
        bound = self._from_operands(op)
        if ellipsoid := self.norms.ellipsoid(op):
            self._assumed.append(bound)
            return _largest((ellipsoid.radii + ellipsoid.shift) * SLACK)
        return bound

    def _from_operands(self, op: Value) -> Value:
        match op:
            case ops.Add(lhs, rhs) | ops.Subtract(lhs, rhs):
                return self[lhs] + self[rhs]
            case ops.Multiply(lhs, rhs):
                return self[lhs] * self[rhs]
            case ops.Divide(lhs, rhs) if beneath_views(rhs) not in self.skipping:
                return self[lhs] / hlo.minimum(hlo.reduce_min(abs(beneath_views(rhs))), 1)
            case ops.Divide(lhs, rhs) if deviation := self.norms.deviation(rhs, ops.Sqrt):
                return self[lhs] * _reciprocal_bound(deviation.epsilon)
            case ops.Rsqrt() if deviation := self.norms.deviation(op, ops.Rsqrt):
                self._assumed.append(self[deviation.centred])  # Infinite squares only give 0.
                return hlo.constant(_reciprocal_bound(deviation.epsilon), f32)
            case ops.Sqrt(operand) if self.norms.deviation(op, ops.Sqrt):
                self._assumed.append(self[operand])
                return self[operand]
            case ops.Reduce((x,)):
                return self[x] * (_ANY_SUM * _term_count(op))
            case ops.Dot(lhs, rhs):
                depth = math.prod(hlo.pick(rhs.shape, op.rhs_contracting_dims))
                return self[lhs] * self[rhs] * (_ANY_SUM * max(depth, 1))
            case Attention():
                scores = self[op.queries] * self[op.keys] * (_ANY_SUM * op.keys.shape[3])
                self._scores[op] = scores
                return math.prod(
                    map(self.__getitem__, op.factors), start=self[op.values] * _ANY_SUM
                )
        floats = [self[x] for x in op.operands if x.dtype is f32]
        if isinstance(op, _CHOOSING):
            return functools.reduce(hlo.maximum, floats)
        if isinstance(op, _SATURATING):
            self._assumed += floats
            return hlo.constant(2 * SLACK, f32)
        raise Unbounded


def _largest(x: Value) -> Value:
    if (number := number_in(x)) is not None and math.isfinite(number):
        return hlo.constant(max(abs(number), 1), f32)
    return hlo.maximum(hlo.maximum(hlo.reduce_max(x), -hlo.reduce_min(x)), 1)


def _reciprocal_bound(epsilon: float) -> float:
    return max(SLACK / math.sqrt(epsilon), 1)


def _term_count(op: ops.Reduce) -> int:
    return math.prod(hlo.pick(op.inputs[0].shape, op.dimensions))

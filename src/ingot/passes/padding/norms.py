"""Recognises layer and RMS normalisation, whose results are small whatever their inputs are."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value, f32, ops
from ingot.hlo.sizes import is_static, same
from ingot.passes.padding.attention import is_reduction_by
from ingot.passes.padding.tokens import Tokens
from ingot.passes.rules.algebra import number_in

_LEAST_EPSILON = 1e-30
"""It outweighs any squares that underflow."""


class Deviation(NamedTuple):
    """For each token, `sqrt(sum(centred**2) / divisor + epsilon)`."""

    centred: Value
    divisor: float
    epsilon: float


class Ellipsoid(NamedTuple):
    """Each row `y` has `|y| <= radii * z + shift`, for some `z` whose 2-norm is at most 1.

    That leaves out roundings by a few parts in 2**24. Both arrays have a row's shape.
    """

    radii: Value
    shift: Value


class Norms:
    def __init__(self, tokens: Tokens, row_wise: Container[Value]) -> None:
        """It looks only through the ops that are `row_wise`, so all that it finds is aligned."""
        self._tokens, self._row_wise = tokens, row_wise

    def deviation(self, op: Value, kind: type[Value]) -> Deviation | None:
        """If `op` repeats a deviation, given `Sqrt`, or the reciprocal of one, given `Rsqrt`."""
        if not isinstance(root := self._spread(op), kind) or root not in self._row_wise:
            return None
        match self._own(root.operands[0]):
            case ops.Add(mean, epsilon) if (number_in(epsilon) or 0) >= _LEAST_EPSILON:
                match self._own(mean):
                    case ops.Divide(total, count) if (number_in(count) or 0) >= 1:
                        return self._of_squares(total, number_in(count), number_in(epsilon))
                    case ops.Multiply(total, share) if 0 < (number_in(share) or 0) <= 1:
                        return self._of_squares(total, 1 / number_in(share), number_in(epsilon))
        return None

    def ellipsoid(self, op: Value) -> Ellipsoid | None:
        if op not in self._row_wise:
            return None
        match op:
            case ops.Divide(x, divisor):
                if (deviation := self.deviation(divisor, ops.Sqrt)) and deviation.centred is x:
                    return self._sphere(deviation)
            case ops.Multiply(lhs, rhs):
                for x, factor in (lhs, rhs), (rhs, lhs):
                    if (scale := self._scale(factor)) and scale[0] is x:
                        return scale[1]
                    if self._tokens.is_uniform(factor) and (inner := self.ellipsoid(x)):
                        return Ellipsoid(*(part * self.magnitudes_in(factor) for part in inner))
            case ops.Add(lhs, rhs) | ops.Subtract(lhs, rhs):
                for x, term in (lhs, rhs), (rhs, lhs):
                    if self._tokens.is_uniform(term) and (inner := self.ellipsoid(x)):
                        return inner._replace(shift=inner.shift + self.magnitudes_in(term))
                return self._uncentred(lhs, rhs) if isinstance(op, ops.Add) else None
        return None

    def _uncentred(self, scaled: Value, rest: Value) -> Ellipsoid | None:
        """`x * s + (b - m * s)`, where `s` normalises `x - m`, as TensorFlow writes it.

        Where `x == m` the products cancel exactly. Elsewhere the two differ by a unit in their
        last place at least, so each product's rounding adds at most `|x - m| * |s|`. And `b` moves
        the rounded `-m * s` by at most twice itself.
        """
        match scaled, rest:
            case ops.Multiply(x, s), ops.Subtract(b, ops.Multiply(m, again)) if again is s:
                pass
            case ops.Multiply(x, s), ops.Add(ops.Multiply(negated, again), b) if again is s:
                if not isinstance(negation := self._own(negated), ops.Negate):
                    return None
                m = negation.operand
            case _:
                return None
        if not self._tokens.is_uniform(b) or not (scale := self._scale(s)):
            return None
        match scale[0]:
            case ops.Subtract(minuend, mean) if minuend is x:
                if self._spread(mean) is self._spread(m):
                    return Ellipsoid(3 * scale[1].radii, 2 * self.magnitudes_in(b))
        return None

    def _scale(self, op: Value) -> tuple[Value, Ellipsoid] | None:
        """The array that `op` normalises, and where their product lies."""
        if deviation := self.deviation(op, ops.Rsqrt):
            return deviation.centred, self._sphere(deviation)
        if isinstance(op, ops.Multiply) and op in self._row_wise:
            for x, gain in (op.lhs, op.rhs), (op.rhs, op.lhs):
                if self._tokens.is_uniform(gain) and (inner := self._scale(x)):
                    return inner[0], inner[1]._replace(
                        radii=inner[1].radii * self.magnitudes_in(gain)
                    )
        return None

    def _sphere(self, deviation: Deviation) -> Ellipsoid:
        shape = self._tokens.features_of(deviation.centred)
        # A sum of n squares may fall short by n roundings, which the root halves.
        radius = math.sqrt(deviation.divisor) * (1 + math.prod(shape) * 2.0**-24)
        return Ellipsoid(hlo.full(shape, radius, f32), hlo.full(shape, 0, f32))

    def _of_squares(self, op: Value, count: float, epsilon: float) -> Deviation | None:
        total = self._own(op)
        if total is None or not is_reduction_by(total, ops.Add):
            return None
        match total.inputs[0]:
            case ops.Multiply(centred, again) if again is centred:
                is_short = is_static(*(row := self._tokens.features_of(centred)))
                if same(total.size, self._tokens.total) and is_short and math.prod(row) <= 1 << 20:
                    return Deviation(centred, count, epsilon)
        return None

    def _spread(self, op: Value) -> Value:
        """The one number for each token that `op` repeats along its row, or else `op`."""
        while isinstance(op, ops.Broadcast | ops.Reshape) and op in self._row_wise:
            if not same(op.operand.size, self._tokens.total):
                break
            op = op.operand
        return op

    def _own(self, op: Value) -> Value | None:
        return source if (source := self._spread(op)) in self._row_wise else None

    def magnitudes_in(self, uniform: Value) -> Value:
        """The magnitudes in each row of a uniform array."""
        assert isinstance(uniform, ops.Broadcast)
        rank = self._tokens.rank_in(uniform)
        places = [axis - rank for axis in uniform.dimensions]
        return hlo.broadcast(abs(uniform.operand), uniform.shape[rank:], places)

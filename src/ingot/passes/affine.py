"""Merges what follows a quantised layer, such as a bias and a batch norm, into the layer's scale.

This changes the rounding, by far less than quantising has.
"""

from __future__ import annotations

from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Shape, Value, ops
from ingot.passes.invariance import Invariants


class Affine(NamedTuple):
    """`x * scale + bias`, where the last two are weights that run along `axes`."""

    x: Value
    axes: Shape
    scale: Value
    bias: Value | None = None

    @staticmethod
    def of(scaled: Value) -> Affine | None:
        match scaled:
            case ops.Multiply(x, ops.Broadcast(scale, _, axes)):
                return Affine(x, axes, scale)
        return None

    @property
    def value(self) -> Value:
        scaled = self.x * hlo.broadcast(self.scale, self.x.shape, self.axes)
        if self.bias is None:
            return scaled
        return scaled + hlo.broadcast(self.bias, self.x.shape, self.axes)

    def followed_by(self, op: Value, weights: Invariants) -> Affine | None:
        """What `op` gives, if it is arithmetic with this on the left and weights on the right."""
        match op.operands:
            case _, ops.Broadcast(other, _, axes) if axes == self.axes and other in weights:
                bias = self.bias
            case _:
                return None
        match op:
            case ops.Add():
                return self._replace(bias=other if bias is None else bias + other)
            case ops.Subtract():
                return self._replace(bias=-other if bias is None else bias - other)
            case ops.Multiply():
                return self._replace(
                    scale=self.scale * other, bias=None if bias is None else bias * other
                )
        return None

"""Recognises JAX's floored division and remainder, which it builds from the truncating ones."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ingot import hlo
from ingot.hlo import Size, Value, ops


def floored_division(x: Value) -> tuple[Callable[[Size, Size], Size], Value, Value] | None:
    """`//` or `%`, with the dividend and the divisor, if that is what `x` computes."""
    if not x.dtype.is_signed:
        return None
    match x:
        case ops.Select(
            ops.And(
                ops.Compare(ops.Sign(a), ops.Sign(b), "NE"),
                ops.Compare(ops.Remainder() as rest, zero, "NE"),
            ),
            ops.Subtract(lowered, one),
            ops.Divide() as quotient,
        ) if lowered is quotient and quotient.operands == rest.operands == (a, b):
            is_floored = hlo.literal_of(zero) == 0 and hlo.literal_of(one) == 1
            return (operator.floordiv, a, b) if is_floored else None
        case ops.Select(
            ops.And(
                ops.Compare(ops.Compare(r, low, "LT"), ops.Compare(d, bottom, "LT"), "NE"),
                ops.Compare(tested, zero, "NE"),
            ),
            ops.Add() as raised,
            ops.Remainder(a, b) as rest,
        ) if (r, d) == raised.operands == (rest, b) and tested is rest:
            is_floored = all(hlo.literal_of(n) == 0 for n in (low, bottom, zero))
            return (operator.mod, a, b) if is_floored else None
    return None

"""Rewrites that turn arithmetic on sizes into sizes, which the other passes can reason about."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ingot import hlo
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import Size, at_most, greatest, is_static, least
from ingot.passes.rewriting import rewrite

SIZE_FUNCTIONS: dict[type[Value], Callable[..., Size]] = {
    ops.Add: operator.add,
    ops.Subtract: operator.sub,
    ops.Multiply: operator.mul,
    ops.Maximum: greatest,
    ops.Minimum: least,
    ops.Negate: operator.neg,
    ops.Convert: lambda size: size,
}
"""What integer ops do to sizes, unless the result overflows. Each is monotonic in each operand."""


def limits_of(dtype: hlo.DType) -> tuple[int, int]:
    lowest = -(1 << (dtype.bits - 1)) if dtype.is_signed else 0
    return lowest, lowest + (1 << dtype.bits) - 1


def fits(size: Size, dtype: hlo.DType) -> bool:
    """Whether it is proved to lie in the type's range."""
    lowest, highest = limits_of(dtype)
    return at_most(lowest, size) and at_most(size, highest)


def size_in(op: Value) -> Size | None:
    """The one integer or size that fills `op`, or None."""
    source = op.operand if isinstance(op, ops.Broadcast) else op
    if isinstance(source, ops.SizeValue):
        return source.expression
    is_integer = isinstance(source, ops.Constant) and source.dtype.is_integer
    return int(source.literal.item()) if is_integer and source.size == 1 else None  # type: ignore[attr-defined]


@rewrite(*SIZE_FUNCTIONS)
def arithmetic_on_sizes(op: Value) -> Value | None:
    if not op.dtype.is_integer or op.type != ArrayType(op.dtype):
        return None
    sizes = [size for x in op.operands if (size := size_in(x)) is not None]
    if len(sizes) < len(op.operands) or is_static(*sizes):
        return None
    result = SIZE_FUNCTIONS[type(op)](*sizes)
    return hlo.constant(result, op.dtype) if fits(result, op.dtype) else None

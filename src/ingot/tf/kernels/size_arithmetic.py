"""Follows sizes through floored divisions, and through floats where those are exact.

Models write a division that rounds up as `-(-n // k)` or as `int(ceil(float(n) / k))`. Both give a
size here, where they would otherwise need a stage.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ingot import hlo
from ingot.hlo import DType, Size, Value, ops
from ingot.hlo.sizes import ceil_divide, is_static, presume_at_most
from ingot.tf.context import Context
from ingot.tf.graph.folding import LONGEST_SHAPE

_DEEPEST = 8
_KEEP_WHOLE = (ops.Add, ops.Subtract, ops.Multiply, ops.Broadcast, ops.Reshape, ops.Slice)


def floored(
    context: Context, divide: Callable[[np.ndarray, np.ndarray], np.ndarray], x: Value, y: Value
) -> Value | None:
    """`x // y` or `x % y`, if the operands are sizes of which some vary."""
    if not (x.dtype.is_signed and _is_short(x) and _is_short(y)):
        return None
    dividends, divisors = (_integers(context, operand) for operand in (x, y))
    if dividends is None or divisors is None or is_static(*dividends.flat, *divisors.flat):
        return None
    if not all(presume_at_most(1, divisor) for divisor in divisors.flat):
        return None
    return hlo.constant(np.array(divide(dividends, divisors), object), x.dtype)


def truncated(context: Context, x: Value, dtype: DType) -> Value | None:
    """Floats as integers, if they are rounded ratios of sizes.

    A ratio of whole floats lies farther from any other integer than rounding can move it.
    """
    if dtype not in (hlo.s32, hlo.s64) or not _is_short(x) or context.maybe_constant(x) is not None:
        return None
    divide = ceil_divide if isinstance(x, ops.Ceil) else operator.floordiv
    x = x.operand if isinstance(x, ops.Ceil | ops.Floor) else x
    tops, bottoms = _ratios(context, x)
    if tops is None or bottoms is None:
        return None
    pairs = [*np.broadcast(tops, bottoms)]
    if not all(presume_at_most(0, top) and presume_at_most(1, bottom) for top, bottom in pairs):
        return None
    sizes = np.fromiter((divide(*pair) for pair in pairs), object).reshape(x.shape)
    return hlo.constant(sizes, dtype)


def _ratios(context: Context, x: Value) -> tuple[np.ndarray | None, np.ndarray | None]:
    if isinstance(x, ops.Divide):
        return whole_numbers(context, x.lhs), whole_numbers(context, x.rhs)
    if isinstance(x, ops.Multiply):
        for varying, other in x.operands, x.operands[::-1]:
            factors = context.maybe_constant(other)
            if factors is not None and np.isfinite(factors).all():
                ratios = np.array([float(n).as_integer_ratio() for n in factors.flat], object)
                tops, bottoms = (column.reshape(x.shape) for column in ratios.T)
                whole = whole_numbers(context, varying)
                return None if whole is None else _exact(whole * tops, x.dtype), bottoms
    return whole_numbers(context, x), np.array(1, object)


def whole_numbers(context: Context, x: Value, depth: int = _DEEPEST) -> np.ndarray | None:
    """The sizes that a few floats hold, if they are small enough for sums of two to be exact."""
    if not depth or not _is_short(x):
        return None
    if (known := context.maybe_constant(x)) is not None:
        if not all(float(number).is_integer() for number in known.flat):
            return None
        return _exact(np.array([*map(int, known.flat)], object).reshape(x.shape), x.dtype)
    if isinstance(x, ops.Convert) and x.operand.dtype.is_integer:
        return _exact(_integers(context, x.operand), x.dtype)
    if not isinstance(x, _KEEP_WHOLE):
        return None
    parts = [whole_numbers(context, operand, depth - 1) for operand in x.operands]
    if any(part is None for part in parts):
        return None
    return _exact(x.evaluate(*[part for part in parts if part is not None]), x.dtype)


def _is_short(x: Value) -> bool:
    return is_static(*x.shape) and 0 < x.size <= LONGEST_SHAPE


def _integers(context: Context, x: Value) -> np.ndarray | None:
    sizes = context.translator.folder.sizes(x)
    return None if sizes is None else sizes.astype(object)


def _exact(numbers: np.ndarray | Size | None, dtype: DType) -> np.ndarray | None:
    if numbers is None:
        return None
    sizes, most = np.array(numbers, object), 1 << dtype.mantissa_bits
    is_exact = all(presume_at_most(-most, n) and presume_at_most(n, most) for n in sizes.flat)
    return sizes if is_exact else None

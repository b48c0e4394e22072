"""Small operations on stacks of matrices that the algorithms share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ingot import hlo
from ingot.hlo import DType, Operand, Shape, Value

BLOCK = 32
"""How many rows a factorisation takes at a time: enough for a product to run near its peak."""
LARGEST_WHOLE = 256
MOST_SPLITS = 2
"""A loop's shapes are static, so each step spans the whole matrix, finished parts included.
Cutting a large matrix in halves spares most of that work, but each cut doubles the code."""


def transpose(a: Value) -> Value:
    return hlo.move_axis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return hlo.conjugate(transpose(a))


def row_numbers(a: Value) -> Value:
    return hlo.iota(hlo.s32, a.shape, -2)


def column_numbers(a: Value) -> Value:
    return hlo.iota(hlo.s32, a.shape, -1)


def on_diagonal(a: Value) -> Value:
    return hlo.equal(row_numbers(a), column_numbers(a))


def identity(shape: Shape, dtype: DType) -> Value:
    return on_diagonal(hlo.full(shape, 0)).astype(dtype)


def lower_triangle(a: Value) -> Value:
    return hlo.select(column_numbers(a) <= row_numbers(a), a, 0)


def upper_triangle(a: Value, offset: Operand = 0) -> Value:
    """Zero what lies below the diagonal that starts in column `offset`."""
    return hlo.select(column_numbers(a) >= row_numbers(a) + offset, a, 0)


def diagonal(a: Value) -> Value:
    *batch, height, width = a.shape
    return a.reshape([*batch, height * width])[..., :: width + 1][..., : min(height, width)]


def rows(a: Value, start: Operand, count: int = 1) -> Value:
    return hlo.dynamic_slice_axis(a, -2, start, count)


def columns(a: Value, start: Operand, count: int = 1) -> Value:
    return hlo.dynamic_slice_axis(a, -1, start, count)


def with_rows(a: Value, start: Operand, update: Value) -> Value:
    return hlo.dynamic_update_axis(a, update, -2, start)


def with_columns(a: Value, start: Operand, update: Value) -> Value:
    return hlo.dynamic_update_axis(a, update, -1, start)


def take_rows(a: Value, order: Value) -> Value:
    """Rearrange each matrix's rows by its own list of row numbers."""
    return hlo.take(a, order, -2, batch_dims=a.rank - 2)


def padded(a: Value, more_rows: int, more_columns: int) -> Value:
    return hlo.pad(a, 0, [(0, 0)] * (a.rank - 2) + [(0, more_rows), (0, more_columns)])


def blocks(size: int, most: int = BLOCK) -> tuple[int, int, int]:
    """Cut `size` into equal blocks: how many, how large, and the padding that they need."""
    count = -(-size // most)
    block = -(-size // count)
    return count, block, count * block - size


def halfway(size: int, splits: int) -> int:
    """Where to cut a problem in two, on the edge of a block, or 0 if it should stay whole."""
    return -(-size // (2 * BLOCK)) * BLOCK if splits and size > LARGEST_WHOLE else 0


def squared_magnitude(x: Value) -> Value:
    if x.dtype.is_complex:
        return squared_magnitude(hlo.real(x)) + squared_magnitude(hlo.imag(x))
    return x * x


def real_part(x: Value) -> Value:
    return hlo.real(x) if x.dtype.is_complex else x


def scaled(x: Value, factor: Value) -> Value:
    """Multiply by a real factor, without making it complex."""
    if x.dtype.is_complex:
        return hlo.complex(hlo.real(x) * factor, hlo.imag(x) * factor)
    return x * factor


def unit_rows(a: Value) -> Value:
    """Undo the drift in length that thousands of rounded rotations leave."""
    return scaled(a, 1 / hlo.sqrt(hlo.reduce_sum(squared_magnitude(a), -1, keepdims=True)))


def phase(x: Value) -> Value:
    """`x / abs(x)`, and 1 for zero."""
    return hlo.select(hlo.equal(x, 0), 1, hlo.sign(x))


def normalised(a: Value) -> tuple[Value, Value]:
    """Matrices whose squares neither overflow nor vanish, and the powers of two that undo that."""
    real = a.dtype.real
    largest = hlo.reduce_max(abs(a), (-2, -1), keepdims=True)
    bits = hlo.bitcast(largest, DType.sized(hlo.Kind.UNSIGNED, real.bits))
    power = hlo.bitcast(bits >> real.mantissa_bits << real.mantissa_bits, real)
    scale = hlo.clamp(real.tiny, power, 1 / real.tiny)
    return scaled(a, 1 / scale), scale


def for_blocks(count: int, step: Callable[..., Any], state: Sequence[Value]) -> list[Value]:
    """`hlo.for_loop` over blocks, but with no loop around a lone block."""
    return list(step(0, *state)) if count == 1 else hlo.for_loop(0, count, step, state)

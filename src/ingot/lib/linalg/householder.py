"""QR factorisation by Householder reflections, with LAPACK's choice of signs.

A reflection is `I - tau * v @ adjoint(v)`, where v starts with a 1 on the diagonal. Q is the
product of the reflections from first to last.
"""

from __future__ import annotations

import operator

from ingot import hlo
from ingot.hlo import Operand, Value
from ingot.lib.chunks import map_matrices
from ingot.lib.linalg import matrices
from ingot.lib.linalg.matrices import column_numbers, columns, row_numbers, rows, transpose
from ingot.lib.linalg.triangular import triangular_solve
from ingot.lib.precision import widen


def qr(a: Value, full: bool = False) -> tuple[Value, Value]:
    """Q is square if `full`, and otherwise has no more columns than `a`."""
    height, width = a.shape[-2:]
    inner = height if full else min(height, width)

    def factor(some: Value) -> tuple[Value, Value]:
        packed, taus = reflections(widen(some))
        q, r = product_of_reflections(packed, taus, inner), matrices.upper_triangle(packed)
        return q.astype(a.dtype), r[..., :inner, :].astype(a.dtype)

    q, r = map_matrices(factor, a)
    return q, r


def reflections(a: Value) -> tuple[Value, Value]:
    """R with the rest of each v beneath it, and each tau."""
    steps = min(a.shape[-2:])
    if not (cut := matrices.halfway(steps, 1)):
        return _reflect_columns(a, steps)
    a, first_taus = _reflect_columns(a, cut)
    corner, taus = _reflect_columns(a[..., cut:, cut:], steps - cut)
    return _with_corner(a, corner), hlo.concatenate([first_taus, taus], -1)


def _with_corner(a: Value, corner: Value) -> Value:
    """Replace the last rows of the last columns."""
    return hlo.dynamic_update_slice(a, corner, [*map(operator.sub, a.shape, corner.shape)])


def _reflect_columns(a: Value, steps: int) -> tuple[Value, Value]:
    *batch, height, width = a.shape
    if not a.size:
        return a, hlo.full([*batch, steps], 0, a.dtype)
    count, block, padding = matrices.blocks(steps)

    def reflect_block(number: Operand, a: Value, taus: Value) -> list[Value]:
        start = hlo.as_value(number) * block
        panel, new_taus = _factor_panel(transpose(columns(a, start, block)), start)
        if block < a.shape[-1]:
            reflected = _apply_block(transpose(panel), new_taus, start, a, inverse=True)
            a = hlo.select(column_numbers(a) >= start, reflected, a)
        a = matrices.with_columns(a, start, transpose(panel))
        return [a, matrices.with_columns(taus, start, new_taus)]

    state = [matrices.padded(a, padding, padding), hlo.full([*batch, steps + padding], 0, a.dtype)]
    a, taus = matrices.for_blocks(count, reflect_block, state)
    return a[..., :height, :width], taus[..., :steps]


def product_of_reflections(packed: Value, taus: Value, width: int) -> Value:
    """The first `width` columns of Q."""
    x = matrices.identity((*packed.shape[:-1], width), packed.dtype)
    if cut := matrices.halfway(min(taus.shape[-1], width), 1):
        corner = _apply_blocks(packed[..., cut:, cut:], taus[..., cut:], x[..., cut:, cut:], False)
        x, taus = _with_corner(x, corner), taus[..., :cut]
    return _apply_blocks(packed, taus, x, False)


def apply_reflections(packed: Value, taus: Value, x: Value, inverse: bool = False) -> Value:
    """`q @ x`, or `adjoint(q) @ x`. The later reflections of many leave the first rows alone."""
    if not (cut := matrices.halfway(taus.shape[-1], 1)):
        return _apply_blocks(packed, taus, x, inverse)
    if inverse:
        x = _apply_blocks(packed, taus[..., :cut], x, inverse)
    x = _with_corner(
        x, _apply_blocks(packed[..., cut:, cut:], taus[..., cut:], x[..., cut:, :], inverse)
    )
    return x if inverse else _apply_blocks(packed, taus[..., :cut], x, inverse)


def _apply_blocks(packed: Value, taus: Value, x: Value, inverse: bool) -> Value:
    steps, height = taus.shape[-1], x.shape[-2]
    if not (x.size and steps):
        return x
    # No panel is factored here, so a large matrix takes wider blocks and fewer passes.
    is_large = height > matrices.LARGEST_WHOLE
    count, block, padding = matrices.blocks(steps, matrices.BLOCK * (1 + is_large))
    vectors = matrices.padded(packed[..., :steps], padding, padding)
    taus = hlo.pad_axis(taus, 0, -1, 0, padding)

    def apply_block(number: Operand, x: Value) -> list[Value]:
        start = hlo.as_value(number if inverse else count - 1 - hlo.as_value(number)) * block
        panel, some_taus = columns(vectors, start, block), columns(taus, start, block)
        return [_apply_block(panel, some_taus, start, x, inverse)]

    (x,) = matrices.for_blocks(count, apply_block, [matrices.padded(x, padding, 0)])
    return x[..., :height, :]


def reflection(x: Value, here: Operand) -> tuple[Value, Value, Value]:
    """The v and tau whose adjoint zeroes a row vector past `here`, and the real left there."""
    x, scale = matrices.normalised(matrices.upper_triangle(x, here))
    places, alpha = column_numbers(x), columns(x, here)
    tail = hlo.reduce_sum(hlo.select(places > here, matrices.squared_magnitude(x), 0), -1, True)
    norm, real = hlo.sqrt(matrices.squared_magnitude(alpha) + tail), matrices.real_part(alpha)
    is_done = hlo.equal(tail, 0) & hlo.equal(alpha, real.astype(x.dtype))
    beta = hlo.select(is_done, real, hlo.select(real >= 0, -norm, norm))
    step = beta.astype(x.dtype) - alpha
    tau = hlo.select(is_done, 0, matrices.scaled(step, 1 / beta))
    rest = x * hlo.select(is_done, 0, -1 / step)
    return hlo.select(hlo.equal(places, here), 1, rest), tau, beta * scale


def _factor_panel(panel: Value, start: Value) -> list[Value]:
    """Factor some columns, held as rows, and also give their taus."""

    def reflect_column(at: Value, panel: Value, taus: Value) -> list[Value]:
        here, column = start + at, rows(panel, at)
        v, tau, beta = reflection(column, here)
        weights = hlo.conjugate(tau) * hlo.reduce_sum(hlo.conjugate(v) * panel, -1, True)
        places = column_numbers(column)
        column = hlo.select(hlo.equal(places, here), beta.astype(v.dtype), column)
        panel -= hlo.select(row_numbers(weights) > at, weights, 0) * v
        panel = matrices.with_rows(panel, at, hlo.select(places > here, v, column))
        return [panel, matrices.with_columns(taus, at, tau[..., 0])]

    taus = hlo.full(panel.shape[:-1], 0, panel.dtype)
    return hlo.for_loop(0, panel.shape[-2], reflect_column, [panel, taus])


def _apply_block(panel: Value, taus: Value, start: Value, x: Value, inverse: bool) -> Value:
    """Apply a panel's reflections at once, as `I - v @ t @ adjoint(v)` with t triangular."""
    depth = row_numbers(panel) - column_numbers(panel)
    v = hlo.select(depth > start, panel, hlo.equal(depth, start).astype(panel.dtype))
    overlaps = taus[..., None] * (matrices.adjoint(v) @ v)
    scales = hlo.select(matrices.on_diagonal(overlaps), taus[..., None], 0)
    t = triangular_solve(overlaps, scales, lower=False, unit_diagonal=True)
    t = matrices.adjoint(t) if inverse else t
    return x - v @ (t @ (matrices.adjoint(v) @ x))

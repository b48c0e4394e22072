"""Fourier transforms of any length, as products with small DFT matrices.

A length is split into a few radices. Each stage is one real matrix product, which also puts the new
digit of the frequency in its final place, so nothing needs reordering. A length with a large prime
factor becomes a convolution, by Bluestein's method.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.hlo import Value
from ingot.hlo.sizes import hint
from ingot.lib.chunks import map_chunks

PASS_COST = 3
"""What a stage's pass over memory costs, in units that make its arithmetic cost the radix."""
FULL_ROW = 16
"""Stages run along the digits that are done, and slow down where those are fewer than this."""
NARROW_COST = 16
"""What they then lose, for each doubling of the vectors that they need."""
LARGEST_PRIME = 256
"""Up to this, a prime's own DFT matrix beats the three longer transforms of a convolution."""
COLUMNS = 32
"""How many columns are transformed together, where the rows of a whole array would not fit."""


def fft(x: Value, fft_type: str, lengths: Sequence[int]) -> Value:
    """What `hlo.fft` computes, in simpler ops."""
    # The radices depend on the lengths, so only the batch may vary.
    lengths, batch = [*map(int, lengths)], x.shape[: x.rank - len(lengths)]
    x = x.reshape([*batch, *map(int, x.shape[len(batch) :])])
    result = hlo.fft(x, fft_type, lengths)
    if hlo.is_empty(result):
        return hlo.full_like(result, 0)
    sign = 1 if fft_type.startswith("I") else -1
    last = x.rank - 1
    x = hlo.bitcast(x, x.dtype.real) if x.dtype.is_complex else x[..., None]
    if fft_type != "IRFFT":
        x = _along(x, last, sign, result.shape[-1])
    for axis in range(last + 1 - len(lengths), last):
        x = _along(x, axis, sign, x.shape[axis])
    if fft_type == "IRFFT":
        return _along(x, last, sign, lengths[-1], only_real=True)[..., 0]
    return hlo.bitcast(x, result.dtype)


def _one_sided(half: Value, length: int) -> Value:
    """Let each bin stand for its mirror too, so that the inverse has the wanted real part."""
    bins = np.arange(half.shape[1])
    is_own_mirror = 2 * bins % length == 0
    factors = np.where(is_own_mirror[:, None], [1.0, 0.0], 2.0)[..., None]
    return hlo.select(factors == 0, 0, half * hlo.constant(factors, half.dtype))


def _along(x: Value, axis: int, sign: int, count: int, only_real: bool = False) -> Value:
    """The first `count` terms of the transform along one axis. The last axis holds the parts."""
    length = count if only_real else x.shape[axis]

    def transform(chunk: Value) -> list[Value]:
        state = hlo.move_axis(chunk, 3, 2)
        state = _one_sided(state, length) if only_real else state
        if max(_plan(length, FULL_ROW)[1]) > LARGEST_PRIME:
            state = _by_convolution(state, length, sign)[:, :, : 1 if only_real else 2]
        else:
            state = _by_stages(state, length, sign, count, only_real)
        state = hlo.move_axis(state[:, :count], 2, 3)
        return [state * (1 / length) if sign > 0 else state]

    before, after = x.shape[:axis], x.shape[axis + 1 : -1]
    x = x.reshape([math.prod(before), x.shape[axis], math.prod(after), x.shape[-1]])
    if hint(x.shape[0]) * COLUMNS >= hint(x.shape[2]):
        (x,) = map_chunks(transform, [x])
    else:
        (x,) = map_chunks(transform, [x], axis=2, least=COLUMNS)
    return x.reshape([*before, count, *after, x.shape[-1]])


def _by_stages(state: Value, length: int, sign: int, count: int, only_real: bool = False) -> Value:
    """Transform the second axis of [batch, inputs, parts, trailing], for `count` terms or more.

    The inputs are followed by zeros up to `length`, which the first stage leaves out of its sums.
    """
    batch, trailing = state.shape[0], state.shape[-1]
    remaining = length
    for radix in _plan(length, min(trailing, FULL_ROW))[1]:
        remaining //= radix
        outputs = radix if remaining > 1 else -(-count * radix // length)
        state = hlo.pad_axis(state, 0, 1, 0, -state.shape[1] % remaining)
        state = state.reshape([batch, -1, remaining, *state.shape[2:]])
        state = _stage(state, radix, sign, outputs, 1 if only_real and remaining == 1 else 2)
        state = state.reshape([*state.shape[:3], -1])
    return hlo.move_axis(state.reshape([batch, state.shape[2], -1, trailing]), 1, 2)


def _stage(state: Value, radix: int, sign: int, outputs: int, parts: int) -> Value:
    """Take [batch, inputs, remaining, parts, done] to [batch, remaining, parts, outputs, done]."""
    batch, inputs, remaining, given_parts, done = state.shape
    matrix = _roots(np.outer(range(inputs), range(outputs)), radix, sign)
    twiddles = _roots(np.outer(np.arange(remaining), range(outputs)), radix * remaining, sign)

    def in_reals(x: np.ndarray) -> Value:
        blocks = np.array([[x.real, x.imag], [-x.imag, x.real]])[:given_parts, :parts]
        return hlo.constant(np.moveaxis(blocks, (0, 1), (-3, -2)), state.dtype)

    if done >= max(radix, FULL_ROW // 2):  # Each matrix is reused enough to hold its twiddles.
        weights = in_reals(matrix * twiddles[:, None])
        weights = hlo.broadcast_to(weights, (batch, *weights.shape))
        return hlo.dot(weights, state, ([2, 3], [1, 3]), ([0, 1], [0, 2]))
    state = hlo.move_axis(hlo.dot(state, in_reals(matrix), ([1, 3], [0, 1])), 2, -1)
    if remaining == 1:
        return state
    return _times(state, twiddles[..., None])


def _by_convolution(state: Value, length: int, sign: int) -> Value:
    longer = min(factor << ((2 * length - 2) // factor).bit_length() for factor in (1, 3, 5))
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length, sign)
    response = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    state = _times(state, chirp[: state.shape[1], None])
    spectrum = _times(_by_stages(state, longer, -1, longer), np.fft.fft(response)[:, None] / longer)
    return _times(_by_stages(spectrum, longer, 1, length)[:, :length], chirp[:, None])


def _times(state: Value, factors: np.ndarray) -> Value:
    """Multiply by complex constants. The third axis of `state` holds the parts."""
    cosines, sines = (hlo.constant(x, state.dtype) for x in (factors.real, factors.imag))
    real, *rest = hlo.move_axis(state, 2, 0)
    if not rest:
        return hlo.stack([real * cosines, real * sines], 2)
    return hlo.stack([real * cosines - rest[0] * sines, real * sines + rest[0] * cosines], 2)


def _roots(powers: np.ndarray, order: int, sign: int) -> np.ndarray:
    """Powers of a root of unity, exact on the axes so that real terms come out real."""
    roots = np.exp(sign * 2j * np.pi / order * (powers % order))
    return np.where(4 * powers % order == 0, roots.round(), roots)


@functools.lru_cache(maxsize=4096)
def _plan(length: int, done: int) -> tuple[float, tuple[int, ...]]:
    """The least cost for each element, and the radices that have it."""
    plans: list[tuple[float, tuple[int, ...]]] = [(length, (length,))]
    for radix in range(2, min(length, LARGEST_PRIME + 1)):
        if length % radix == 0:
            row = min(done * radix, FULL_ROW)
            cost, rest = _plan(length // radix, row)
            plans.append(
                (radix + PASS_COST + NARROW_COST * (FULL_ROW / row - 1) + cost, (radix, *rest))
            )
    return min(plans, key=lambda plan: (plan[0], -plan[1][0]))

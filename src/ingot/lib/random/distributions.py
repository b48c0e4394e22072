"""Distributions. Each block of a stream gives four neighbouring elements, or two of 64 bits."""

import math
from collections.abc import Callable, Sequence

from ingot import hlo
from ingot.hlo import DType, Kind, Shape, Value, f32, f64, s32, u32, u64
from ingot.hlo.ops.random import as_width, join_words
from ingot.lib import special
from ingot.lib.random.streams import Stream
from ingot.lib.searching import search_sorted

WORDS_RESERVED = 256
"""How many words each element of a rejection sampler has to itself."""

_FAR_TAIL = 36.0
"""A normal's tail beyond this many deviations is too small for f64."""


def _lanes(dtype: DType) -> int:
    return 2 if dtype.bits == 64 else 4


def _fill(shape: Shape, dtype: DType, draw: Callable[[Value], Sequence[Value]]) -> Value:
    """`draw(places)` gives an array for each lane, with an element for each block's place."""
    size = math.prod(shape)
    lanes = draw(hlo.iota(u64, [-(-size // _lanes(dtype))]))
    blocks = hlo.stack([lane.astype(dtype) for lane in lanes], 1)
    return blocks.reshape([blocks.size])[:size].reshape(shape)


def _uniforms(words: Sequence[Value], dtype: DType) -> list[Value]:
    """Random bits under the exponent of 1 make a float in [1, 2)."""
    if dtype is f64:
        lanes = [join_words(low, high) for high, low in zip(words[::2], words[1::2])]
    else:
        lanes = as_width(words, dtype.bits)
    one, mask = hlo.bitcast(hlo.constant(1, dtype), lanes[0].dtype), 2**dtype.mantissa_bits - 1
    return [hlo.bitcast((lane & mask) | one, dtype) - 1 for lane in lanes]


def _normals(words: Sequence[Value], dtype: DType) -> list[Value]:
    """Box and Muller's method, in f32 at least."""
    uniforms = _uniforms(words, f64 if dtype is f64 else f32)
    normals = []
    for first, second in zip(uniforms[::2], uniforms[1::2]):
        radius, angle = hlo.sqrt(-2 * hlo.log(hlo.maximum(first, 1e-7))), second * math.tau
        normals += [hlo.sin(angle) * radius, hlo.cos(angle) * radius]
    return normals


def full_integers(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """Every value of an integer type, equally often."""
    return _fill(shape, dtype, lambda places: as_width(stream.blocks(places), dtype.bits))


def integers(stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    """Integers in [low, high)."""
    unsigned = DType.sized(Kind.UNSIGNED, low.dtype.bits)
    offsets = full_integers(stream, shape, unsigned) % (high - low).astype(unsigned)
    return low + offsets.astype(low.dtype)


def uniform(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """Floats in [0, 1)."""
    return _fill(shape, dtype, lambda places: _uniforms(stream.blocks(places), dtype))


def normal(stream: Stream, shape: Shape, dtype: DType) -> Value:
    return _fill(shape, dtype, lambda places: _normals(stream.blocks(places), dtype))


def truncated_normal(stream: Stream, shape: Shape, dtype: DType) -> Value:
    """Normals, with those beyond two deviations drawn again."""
    lanes = _lanes(dtype)

    def draw(places: Value) -> list[Value]:
        def attempt(iteration: Value, found: Value, *kept: Value) -> list[Value]:
            words = stream.blocks(places * (lanes * WORDS_RESERVED // 4) + iteration)
            for candidate in _normals(words, dtype):
                # A rejected candidate lands in the first free lane, where the next replaces it.
                kept = tuple(
                    hlo.select(hlo.equal(found, lane), candidate.astype(dtype), old)
                    for lane, old in enumerate(kept)
                )
                found += (abs(candidate) < 2).astype(s32)
            return [iteration + 1, found, *kept]

        empty = [hlo.full(places.shape, 0, dtype)] * lanes
        start = hlo.constant(0, u64), hlo.full(places.shape, 0, s32), *empty
        return hlo.while_loop(
            lambda _, found, *kept: hlo.reduce_any(found < lanes), attempt, start
        )[2:]

    return _fill(shape, dtype, draw)


def normal_between(
    stream: Stream, shape: Shape, mean: Value, deviation: Value, low: Value, high: Value
) -> Value:
    """Normals confined to [low, high], by inverting the distribution function."""
    centre, scale = mean.astype(f64), deviation.astype(f64)
    start, stop = ((bound.astype(f64) - centre) / scale for bound in (low, high))
    # Probabilities near 1 have no precision, so an interval is mirrored to lie mostly below zero.
    is_mirrored = start + stop > 0
    start, stop = hlo.select(is_mirrored, -stop, start), hlo.select(is_mirrored, -start, stop)
    share = uniform(stream, shape, f64) + 2.0**-53
    least, most = (special.erfc(bound * -math.sqrt(0.5)) / 2 for bound in (start, stop))
    near = special.ndtri(least + share * (most - least))
    # Far out, a normal's tail has the shape of Rayleigh's, which has an inverse in closed form.
    mass = hlo.expm1((stop - start) * (stop + start) / 2)
    far = -hlo.sqrt(stop * stop - 2 * hlo.log1p(share * mass))
    standard = hlo.select(stop < -_FAR_TAIL, far, near)
    sample = centre + scale * hlo.select(is_mirrored, -standard, standard)
    return hlo.clamp(low, sample.astype(mean.dtype), high)


def gamma(stream: Stream, count: int, alphas: Value) -> Value:
    """`count` f64 rows with a sample for each of a vector of `alphas`, by Marsaglia and Tsang."""
    shape = count, alphas.size
    alpha = hlo.broadcast_to(alphas.astype(f64), shape)
    numbers = hlo.iota(u64, [alphas.size]) * count + hlo.iota(u64, [count])[:, None]
    d = alpha + hlo.select(alpha < 1, hlo.constant(2 / 3, f64), -1 / 3)
    c = 1 / 3 / hlo.sqrt(d)

    def draw(
        make: Callable[..., list[Value]], place: Value, spare: Value, wanted: Value
    ) -> list[Value]:
        """A block makes two numbers. The second is used first, and the other kept, or else NaN."""
        later, first = make(stream.blocks(place), f64)
        needs_block = hlo.is_nan(spare)
        following = hlo.select(wanted, hlo.select(needs_block, later, math.nan), spare)
        return [
            hlo.select(needs_block, first, spare),
            place + (wanted & needs_block).astype(u64),
            following,
        ]

    def attempt(
        is_open: Value, sample: Value, place: Value, normal: Value, uniform: Value
    ) -> list[Value]:
        x, place, normal = draw(_normals, place, normal, is_open)
        root = 1 + c * x
        is_tried = is_open & ~(root <= 0)
        u, place, uniform = draw(_uniforms, place, uniform, is_tried)
        v, square = root * root * root, x * x
        is_under = (u < 1 - 0.0331 * square * square) | (
            hlo.log(u) < 0.5 * square + d * (1 - v + hlo.log(v))
        )
        is_taken = is_tried & is_under
        return [is_open & ~is_taken, hlo.select(is_taken, d * v, sample), place, normal, uniform]

    none, everywhere = hlo.full(shape, math.nan, f64), hlo.full(shape, True)
    starts = numbers * WORDS_RESERVED
    _, sample, place, _, uniform = hlo.while_loop(
        lambda is_open, *_: hlo.reduce_any(is_open), attempt, [everywhere, none, starts, none, none]
    )
    boost = hlo.power(draw(_uniforms, place, uniform, everywhere)[0], 1 / alpha)
    exponential = -hlo.log1p(-draw(_uniforms, starts, none, everywhere)[0])
    return hlo.select(
        hlo.equal(alpha, 1), exponential, hlo.select(alpha < 1, sample * boost, sample)
    )


def categorical(stream: Stream, logits: Value, count: int) -> Value:
    """`count` classes for each row of `logits`. One whose logit is not finite is never drawn."""
    finite = hlo.select(hlo.is_finite(logits), logits.astype(f64), -math.inf)
    shifted = finite - hlo.reduce_max(finite, 1, keepdims=True)
    totals = hlo.cumulative(hlo.select(hlo.is_finite(logits), hlo.exp(shifted), 0), 0, hlo.add, 1)
    targets = uniform(stream, (logits.shape[0], count), f64) * totals[:, -1:]
    return search_sorted(totals, targets, after_equals=True)


def permutation(stream: Stream, size: int) -> Value:
    """The integers below `size`, in an order by Fisher and Yates's shuffle."""
    order = hlo.iota(s32, [size])
    if size < 2:
        return order
    steps = hlo.iota(u32, [size - 1])
    partners = (steps + full_integers(stream, steps.shape, u32) % (size - steps)).astype(s32)

    def swap(step: Value, order: Value) -> Value:
        partner = hlo.dynamic_slice(partners, [step], [1])[0]
        here, there = (hlo.dynamic_slice(order, [place], [1]) for place in (step, partner))
        return hlo.dynamic_update_slice(
            hlo.dynamic_update_slice(order, there, [step]), here, [partner]
        )

    return hlo.for_loop(0, size - 1, swap, [order])[0]

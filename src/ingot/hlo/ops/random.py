"""Random bits from the counter-based ciphers of Salmon and others, "Parallel Random Numbers"."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ingot.hlo.types import ArrayType, Kind, Shape, TupleType, Type, u64
from ingot.hlo.value import Value, require

PHILOX, THREE_FRY, DEFAULT = "rng_philox", "rng_three_fry", "rng_default"

Words: TypeAlias = Any
"""A value or a NumPy array. The ciphers use only operators, so one text serves both."""


def split_words(x: Words) -> list[Words]:
    """The low and high u32 of each u64."""
    return [x.astype(np.uint32), (x >> 32).astype(np.uint32)]


def join_words(low: Words, high: Words) -> Words:
    return low.astype(np.uint64) | (high.astype(np.uint64) << 32)


def _wide_product(word: Words, factor: int) -> list[Words]:
    return split_words(word.astype(np.uint64) * factor)


def philox(key: Words, low: Words, high: Words) -> list[Words]:
    """Philox4x32 in ten rounds: four u32 from a u64 key and the two u64 halves of a counter."""
    keys, words = split_words(key), [*split_words(low), *split_words(high)]
    for _ in range(10):
        first, second = _wide_product(words[0], 0xD2511F53), _wide_product(words[2], 0xCD9E8D57)
        words = [second[1] ^ words[1] ^ keys[0], second[0], first[1] ^ words[3] ^ keys[1], first[0]]
        keys = [keys[0] + 0x9E3779B9, keys[1] + 0xBB67AE85]
    return words


def three_fry(key: Words, counter: Words) -> list[Words]:
    """Threefry2x32 in twenty rounds: two u32 from a u64 key and a u64 counter."""
    keys, (x, y) = split_words(key), split_words(counter)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for step in range(1, 6):
        for rotation in (13, 15, 26, 6) if step % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ ((y << rotation) | (y >> (32 - rotation)))
        x, y = x + keys[step % 3], y + (keys[(step + 1) % 3] + step)
    return [x, y]


def as_width(words: Sequence[Words], bits: int) -> list[Words]:
    """One element from each word, or from each pair if it has 64 bits."""
    if bits == 64:
        return [join_words(low, high) for low, high in zip(words[::2], words[1::2])]
    return [word.astype(f"uint{bits}") for word in words]


class RngBitGenerator(Value):
    """The next state, and an array of random bits. The state is a key and then a counter.

    Philox, the default, has a counter of two words. From a state of two it takes the key as the
    counter's high word.
    """

    name = "rng-bit-generator"
    state: Value
    algorithm: str
    bits_type: ArrayType

    def infer(self) -> Type:
        known = PHILOX, THREE_FRY, DEFAULT
        require(self.algorithm in known, f"the algorithm must be one of {', '.join(known)}")
        lengths = (2,) if self.algorithm == THREE_FRY else (2, 3)
        states = [ArrayType(u64, (length,)) for length in lengths]
        require(self.state.type in states, f"the state must be {' or '.join(map(str, states))}")
        require(self.bits_type.dtype.kind in Kind.REAL, "it makes only integers and floats")
        require(all(size >= 0 for size in self.bits_type.shape), "the shape has a negative size")
        return TupleType((self.state.type, self.bits_type))

    @property
    def layout(self) -> tuple[Shape, int]:
        """Three sizes that the result is seen as, and how many elements one counter gives.

        Those elements are neighbours along the middle dimension. Counters go in row-major order.
        """
        shape, is_wide = self.bits_type.shape, self.bits_type.dtype.bits == 64
        lanes = (2 if self.algorithm == THREE_FRY else 4) // (2 if is_wide else 1)
        if self.algorithm != THREE_FRY or is_wide or not shape:
            return (1, math.prod(shape), 1), lanes
        even = (axis for axis, size in enumerate(shape) if size % 2 == 0)
        axis = next(even, shape.index(max(shape)))
        return (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), lanes

    def evaluate(self, state: np.ndarray) -> Any:
        (outer, length, inner), lanes = self.layout
        steps = -(-length // lanes)
        key, start, high = state[0], state[1], state[2 % len(state)]
        lows = start + np.arange(outer * steps * inner + 1, dtype=np.uint64)
        highs = high + (lows < start)
        words = three_fry(key, lows) if self.algorithm == THREE_FRY else philox(key, lows, highs)
        columns = as_width(words, self.bits_type.dtype.bits)
        blocks = np.stack([column[:-1].reshape(outer, steps, inner) for column in columns], 2)
        bits = blocks.reshape(outer, steps * lanes, inner)[:, :length].reshape(self.bits_type.shape)
        following = np.array([key, lows[-1], highs[-1]])[: len(state)]
        return following, bits.view(self.bits_type.dtype.numpy)

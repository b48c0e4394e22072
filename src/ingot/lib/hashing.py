"""Hashes of integers' decimal text, computed without ever making the strings."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from ingot import hlo
from ingot.hlo import Value, s64, u64

Words = TypeVar("Words", Value, np.ndarray)
"""Unsigned 64-bit integers, in a program or in NumPy."""

FARMHASH_PRIMES = _K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


class _Decimal:
    """Integers as text, at the end of 24 bytes that are held in three little-endian words."""

    def __init__(self, integers: Value) -> None:
        negative = integers < 0
        bits = integers if integers.dtype is u64 else hlo.bitcast(integers.astype(s64), u64)
        magnitude = hlo.select(negative, 0 - bits, bits)
        self.length = negative.astype(u64) + 1
        for power in range(1, 20):
            self.length += (magnitude >= 10**power).astype(u64)
        self._start = 24 - self.length

        # The minus sign is three below the zero that pads its place.
        sign = hlo.select(negative, 3 << self._start % 8 * 8, 0)
        groups = magnitude / 10**16, magnitude / 10**8 % 10**8, magnitude % 10**8
        self._words = [
            _eight_digits(group) - hlo.select(hlo.equal(self._start >> 3, index), sign, 0)
            for index, group in enumerate(groups)
        ]

    def word(self, offset: Value | int) -> Value:
        """The eight bytes at an offset into the text, with zeros past its end."""
        position = self._start + offset
        index, shift = position >> 3, position % 8 * 8
        return self._select(index) >> shift | self._select(index + 1) << 64 - shift

    def _select(self, index: Value) -> Value:
        chosen = hlo.full_like(index, 0)
        for candidate, word in enumerate(self._words):
            chosen = hlo.select(hlo.equal(index, candidate), word, chosen)
        return chosen


def _eight_digits(number: Value) -> Value:
    """Split into halves three times, dividing all of a word's lanes by one multiplication."""
    high = number * 109951163 >> 40
    lanes = high | number - high * 10_000 << 32
    high = lanes * 10486 >> 20 & 0x0000007F0000007F
    lanes = high | lanes - high * 100 << 16
    high = lanes * 103 >> 10 & 0x000F000F000F000F
    return high | lanes - high * 10 << 8 | 0x3030303030303030


def _rotate_right(word: Value, count: int) -> Value:
    return word >> count | word << 64 - count


def shift_mix(word: Words) -> Words:
    """Fold a word's high bits into its low ones."""
    return word ^ word >> 47


def decimal_fingerprint(integers: Value) -> Value:
    """FarmHash's Fingerprint64 of each integer's decimal text."""
    text = _Decimal(integers)
    length = text.length
    factor = length * 2 + _K2
    first, last = text.word(0), text.word(length - 8)

    # Texts of four bytes or more come down to two words, in a way that depends on their length.
    left, right = length + ((first & 0xFFFFFFFF) << 3), text.word(length - 4)

    head = first + _K2
    left = hlo.select(length < 8, left, _rotate_right(last, 37) * factor + head)
    right = hlo.select(length < 8, right, (_rotate_right(head, 25) + last) * factor)

    head, second, tail = first * _K1, text.word(8), last * factor
    spread = _rotate_right(head + second, 43) + _rotate_right(tail, 30)
    left = hlo.select(length <= 16, left, spread + text.word(length - 16) * _K2)
    right = hlo.select(length <= 16, right, head + _rotate_right(second + _K2, 18) + tail)
    long = shift_mix((right ^ shift_mix((left ^ right) * factor)) * factor) * factor

    opening = (first & 0xFF) + ((first >> (length >> 1) * 8 & 0xFF) << 8)
    closing = length + (first >> (length - 1) * 8 << 2)
    short = shift_mix(opening * _K2 ^ closing * _K0) * _K2
    return hlo.select(length < 4, short, long)


def decimal_siphash(integers: Value, key: tuple[int, int]) -> Value:
    """SipHash-2-4 of each integer's decimal text."""
    text = _Decimal(integers)
    seeds = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
    state = [hlo.full_like(text.length, seed ^ half) for seed, half in zip(seeds, key * 2)]
    last_block = text.length >> 3
    for block in range(3):
        word = text.word(8 * block) | hlo.select(hlo.equal(last_block, block), text.length << 56, 0)
        a, b, c, d = _sip_rounds([*state[:3], state[3] ^ word], 2)
        absorbed = [a ^ word, b, c, d]
        state = [hlo.select(last_block >= block, new, old) for new, old in zip(absorbed, state)]
    a, b, c, d = state
    a, b, c, d = _sip_rounds([a, b, c ^ 0xFF, d], 4)
    return a ^ b ^ c ^ d


def _sip_rounds(state: list[Value], count: int) -> list[Value]:
    a, b, c, d = state
    for _ in range(count):
        for b_turn, d_turn in ((13, 16), (17, 21)):
            a, c = a + b, c + d
            b, d = _rotate_right(b, 64 - b_turn) ^ a, _rotate_right(d, 64 - d_turn) ^ c
            a, c = c, _rotate_right(a, 32)
    return [a, b, c, d]


def combine_fingerprints(first: Words, second: Words) -> Words:
    """One fingerprint for an ordered pair of them, as TensorFlow's FingerprintCat64 gives."""
    factor = 0xC6A4A7935BD1E995
    mixed = (first ^ factor ^ shift_mix(second * factor) * factor) * factor
    return shift_mix(shift_mix(mixed) * factor)

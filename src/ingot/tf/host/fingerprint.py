"""FarmHash's Fingerprint64, for the platforms on which `pyfarmhash` has no wheel.

Sums and products are cut to 64 bits only where a rotation, a shift or the end needs that.
"""

from __future__ import annotations

import struct

from ingot.lib.hashing import FARMHASH_PRIMES

_K0, _K1, _K2 = FARMHASH_PRIMES
_MASK = (1 << 64) - 1

Pair = tuple[int, int]


def fingerprint64(text: bytes) -> int:
    length = len(text)
    if length > 64:
        return _of_blocks(text)
    factor = _K2 + 2 * length
    if length > 16:
        (a, b), (d, c) = _words(text, 0, 2), _words(text, length - 16, 2)
        a *= _K1 if length <= 32 else _K2
        left, digest = _of_four(a, b, c * factor, d * _K2, _K2, factor)
        if length <= 32:
            return digest
        (e, f), (g, h) = _words(text, 16, 2), _words(text, length - 32, 2)
        return _of_four(e * factor, f, (left + g) * factor, (digest + h) * factor, a, factor)[1]
    if length >= 8:
        a, b = int.from_bytes(text[:8], "little") + _K2, int.from_bytes(text[-8:], "little")
        return _of_two(_rotated(b, 37) * factor + a, (_rotated(a, 25) + b) * factor, factor)
    if length >= 4:
        a, b = int.from_bytes(text[:4], "little"), int.from_bytes(text[-4:], "little")
        return _of_two(length + 8 * a, b, factor)
    if length:
        a, b = text[0] + 256 * text[length // 2], length + 4 * text[-1]
        return _mixed(a * _K2 ^ b * _K0) * _K2 & _MASK
    return _K2


def _of_blocks(text: bytes) -> int:
    y = 81 * _K1 + 113
    x, z = 81 * _K2 + _words(text, 0, 1)[0], _mixed(y * _K2 + 113) * _K2
    v = w = (0, 0)

    def absorb(start: int, factor: int, weight: int) -> None:
        nonlocal x, y, z, v, w
        block = _words(text, start, 8)
        new_z = _rotated(x + y + v[0] + block[1], 37) * factor ^ w[1] * weight
        y = _rotated(y + v[1] + block[6], 42) * factor + v[0] * weight + block[5]
        x, z = _rotated(z + w[0], 33) * factor, new_z
        v, w = (
            _seeded(block[:4], v[1] * factor, z + w[0]),
            _seeded(block[4:], x + w[1], y + block[2]),
        )

    for start in range(0, len(text) - 64, 64):
        absorb(start, _K1, 1)
    factor, first = _K1 + 2 * (z & 255), w[0] + (len(text) - 1) % 64
    v, w = (v[0] + first, v[1]), (v[0] + 2 * first, w[1])
    absorb(len(text) - 64, factor, 9)
    left = _of_two(v[0], w[0], factor) + _mixed(y) * _K0 + z
    return _of_two(left, _of_two(v[1], w[1], factor) + x, factor)


def _words(text: bytes, start: int, count: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{count}Q", text, start)


def _rotated(word: int, bits: int) -> int:
    word &= _MASK
    return word >> bits | word << 64 - bits


def _mixed(word: int) -> int:
    word &= _MASK
    return word ^ word >> 47


def _of_two(a: int, b: int, factor: int) -> int:
    return _mixed((b ^ _mixed((a ^ b) * factor)) * factor) * factor & _MASK


def _of_four(a: int, b: int, c: int, d: int, offset: int, factor: int) -> Pair:
    """What goes into the hash first, and the hash."""
    left = _rotated(a + b, 43) + _rotated(c, 30) + d
    return left, _of_two(left, a + _rotated(b + offset, 18) + c, factor)


def _seeded(words: tuple[int, ...], a: int, b: int) -> Pair:
    first = a + words[0]
    total = first + words[1] + words[2]
    second = _rotated(b + first + words[3], 21) + _rotated(total, 44) + first
    return (total + words[3]) & _MASK, second & _MASK

"""Batcher's bitonic networks, on vectors of records that are ordered as tuples of integers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from ingot.codegen.llvm.register import Register

Record: TypeAlias = list[Register]
"""One register for each column, the most significant first."""


def is_before(a: Record, b: Record) -> Register:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | a[0].eq(b[0]) & is_before(a[1:], b[1:])


def _exchange(a: Record, b: Record) -> tuple[Record, Record]:
    """The lesser and the greater of each lane."""
    code = a[0].code
    if len(a) == 1:
        return [code.intrinsic("smin", *a, *b)], [code.intrinsic("smax", *a, *b)]
    stays = is_before(a, b)
    return (
        [code.select(stays, x, y) for x, y in zip(a, b)],
        [code.select(stays, y, x) for x, y in zip(a, b)],
    )


def _shuffle(a: Record, picks: Sequence[int], b: Record) -> Record:
    return [x.code.shuffle(x, picks, y) for x, y in zip(a, b)]


def _exchange_within(a: Record, b: Record, masks: Iterable[int]) -> tuple[Record, Record]:
    """Number the lanes of two vectors, and for each mask order each `n` with `n ^ mask`.

    A step gathers the lower of every pair in one vector and the higher in the other, so no lane
    is compared twice. The lanes go back to their places only at the end.
    """
    lanes = a[0].lanes
    place = {number: number for number in range(2 * lanes)}

    def meeting_lane(number: int) -> int:
        """One of a pair stays in its lane, since most targets have a shuffle for that."""
        first, second = sorted((place[number], place[number ^ mask]))
        return first if first < lanes else second - lanes

    for mask in masks:
        lower = sorted((number for number in place if number < number ^ mask), key=meeting_lane)
        higher = [number ^ mask for number in lower]
        a, b = _exchange(*(_shuffle(a, [place[n] for n in side], b) for side in (lower, higher)))
        place = {number: at for at, number in enumerate(lower + higher)}
    picks = [place[number] for number in range(2 * lanes)]
    return _shuffle(a, picks[:lanes], b), _shuffle(a, picks[lanes:], b)


def _halvings(size: int) -> list[int]:
    return [size >> step for step in range(1, size.bit_length())]


def _sort_bitonic(vectors: Sequence[Record]) -> list[Record]:
    """Sort records that rise and then fall, or a rotation of such."""
    if len(vectors) == 2:
        return list(_exchange_within(*_exchange(*vectors), _halvings(vectors[0][0].lanes)))
    half = len(vectors) // 2
    return _split_and_sort(vectors[:half], vectors[half:])


def _split_and_sort(first: Sequence[Record], second: Sequence[Record]) -> list[Record]:
    lesser, greater = zip(*map(_exchange, first, second))
    return _sort_bitonic(lesser) + _sort_bitonic(greater)


def merge(first: Sequence[Record], second: Sequence[Record]) -> list[Record]:
    """Merge two sorted runs, each of the same power of two of vectors, and at least two."""
    backwards = range(first[0][0].lanes)[::-1]
    return _split_and_sort(first, [_shuffle(x, backwards, x) for x in reversed(second)])


def sort(vectors: Sequence[Record]) -> list[Record]:
    if len(vectors) > 2:
        half = len(vectors) // 2
        return merge(sort(vectors[:half]), sort(vectors[half:]))
    sizes = reversed(_halvings(4 * vectors[0][0].lanes)[:-1])
    masks = [mask for size in sizes for mask in (size - 1, *_halvings(size // 2))]
    return list(_exchange_within(vectors[0], vectors[1], masks))

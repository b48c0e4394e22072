"""Cuts each axis of a nest into the stretches of its loop that need code of their own."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ingot.cpu.costs import Costs
from ingot.cpu.plan.domain import Axis
from ingot.cpu.plan.tile import Tile, power_of_two
from ingot.cpu.plan.traffic import Traffic
from ingot.hlo.sizes import Size, at_most, ceil_divide, greatest, is_static, least

_MOST_VARIANTS = 12
_PEELED_INSTRUCTIONS = 300
_LONGEST_GRANULE_IN_PIECES = 8
_MOST_TAILS = 6
_LARGE_COLUMNS = 128 << 10


class Stretch(NamedTuple):
    """Blocks `first` up to `stop` of an axis, which share code. Each has `extent` elements.

    Along an axis that varies, only the blocks below `limit` exist, and there may be none.
    """

    first: Size
    stop: Size
    extent: int
    limit: Size | None = None

    @property
    def iterations(self) -> Size:
        return self.stop - self.first


class Tail(NamedTuple):
    """Up to `most` pieces of `extent` elements, past the whole blocks of an axis that varies."""

    start: Size
    pieces: Size
    extent: int
    most: int = 1
    is_masked: bool = False
    """Whether each is a vector, of which only the lanes within the axis matter."""


@dataclass(frozen=True)
class Loop:
    axis: int
    block: int
    iterations: Size
    stretches: tuple[Stretch, ...]
    tails: tuple[Tail, ...] = ()
    """Together they are the last iteration, if the block does not divide the axis."""


def cut_into_loops(traffic: Traffic, tile: Tile) -> list[Loop]:
    """Peel the edges of pads off each axis, the vector axis first, while the code stays short."""
    loops = [_loop(traffic, tile, number) for number in range(len(traffic.axes))]
    body = sum(traffic.arithmetic.values()) + len(traffic.accesses) + traffic.combining
    body *= math.prod(map(tile.copies, range(len(loops))))
    for number in sorted(range(len(loops)), key=lambda axis: axis != tile.vector_axis):
        axis, loop = traffic.axes[number], loops[number]
        loops[number] = replace(loop, stretches=_stretches(axis, loop.block, axis.edges))
        variants = math.prod(len(x.stretches) + bool(x.tails) for x in loops)
        allowed = _PEELED_INSTRUCTIONS * (
            3 if number == tile.vector_axis or not traffic.accumulators else 1
        )
        if variants > _MOST_VARIANTS or variants * body > allowed:
            loops[number] = loop
    return loops


def in_chains(
    reduced: tuple[Loop, ...], accumulators: int, costs: Costs
) -> tuple[tuple[Loop, ...], int]:
    """The loops and the chains with which a tile of few accumulators keeps its sums in flight."""
    *outer, last = reduced
    if last.block > 1 or len(last.stretches) > 1 or not is_static(last.iterations):
        return reduced, 1
    chains = math.gcd(
        last.iterations, power_of_two(max(costs.in_flight // accumulators, 1) + 1) // 2
    )
    count = last.iterations // chains
    return (*outer, Loop(last.axis, chains, count, (Stretch(0, count, chains),))), chains


def _loop(traffic: Traffic, tile: Tile, number: int) -> Loop:
    axis, block = traffic.axes[number], tile.blocks[number]
    tails = _tails(traffic, tile, number) if axis.varies and axis.size % block != 0 else ()
    stretches = _stretches(axis, block, frozenset())
    return Loop(number, block, ceil_divide(axis.size, block), stretches, tails)


def _stretches(axis: Axis, block: int, edges: frozenset[Size]) -> tuple[Stretch, ...]:
    whole = axis.size // block
    if axis.varies:
        # Edges that are fixed lie near the start, and the others near the end.
        lead = max((ceil_divide(edge, block) for edge in edges if is_static(edge)), default=0)
        end = least(whole, *(edge // block for edge in edges if not is_static(edge)))
        spans = (0, lead), (lead, end), (greatest(lead, end) if end != whole else whole, whole)
        return tuple(Stretch(first, stop, block, whole) for first, stop in spans if first != stop)
    cuts, rest = {0, whole}, axis.size % block
    for edge in edges:
        cuts |= {min(edge // block, whole), min(ceil_divide(edge, block), whole)}
    stretches = [Stretch(first, stop, block) for first, stop in itertools.pairwise(sorted(cuts))]
    return (*stretches, Stretch(whole, whole + 1, rest)) if rest else tuple(stretches)


def _tails(traffic: Traffic, tile: Tile, number: int) -> tuple[Tail, ...]:
    axis, block = traffic.axes[number], tile.blocks[number]
    rest = axis.size % block
    start = axis.size - rest
    if number == tile.vector_axis and tile.lanes > 1:
        vectors = ceil_divide(rest, tile.lanes), tile.lanes, tile.copies(number)
        return (Tail(start, *vectors, is_masked=True),)
    if axis.is_unrolled and block <= _LONGEST_GRANULE_IN_PIECES:
        return tuple(Tail(start + at, rest - at, 1) for at in range(block - 1))
    if not traffic.is_contraction or axis.is_reduced:
        return (Tail(start, rest, 1, block - 1),)
    # Each piece is another pass over the columns. Where they are large, any rest takes just one.
    columns = (x for x in traffic.reduced_loads if number not in x.axes)
    is_costly = any(at_most(_LARGE_COLUMNS, x.array.array_type.nbytes) for x in columns)
    if is_costly and block <= _MOST_TAILS:
        return tuple(Tail(axis.size - n, least(rest - n, n - rest) + 1, n) for n in range(1, block))
    pieces = [1 << bit for bit in reversed(range((block - 1).bit_length()))]
    return tuple(Tail(axis.size - rest % (2 * n), rest // n % 2, n) for n in pieces)

"""Decides which sizes become symbols.

A function's first shape gets exact code. When another arrives, the dimensions that its signature
leaves open become symbols, except those that have only ever been 1. If one of those then changes,
they all become symbols. So a function compiles three times at most, unless its guards fail.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ingot.runtime.function import Place

if TYPE_CHECKING:
    from ingot.runtime.inputs import Input


class _Seen:
    """The calls that needed new code, among those with inputs of one type and rank."""

    def __init__(self, first: dict[Place, int]) -> None:
        self.first = self.largest = first
        self.varied: frozenset[Place] | None = None
        """The places that the latest general code left open."""
        self.fixed: set[Place] = set()
        """Those whose value translation has turned out to need."""


class Opening(NamedTuple):
    """The dimensions to make symbolic for one call."""

    sizes: Mapping[Place, int]
    """Their values in the call."""
    typical: Mapping[Place, int]
    first: Mapping[Place, int]
    joins_alike: bool = False
    """Whether dimensions of different inputs that have always been equal share a symbol."""

    def examples(self) -> Iterator[Opening]:
        """Code that is made for a size of 1 often serves no other, so larger ones come first."""
        if 1 in self.sizes.values():
            larger = {x: max(self.typical[x], 2) if n == 1 else n for x, n in self.sizes.items()}
            yield self._replace(sizes=larger)
        yield self


class OpenSizes:
    def __init__(self) -> None:
        self.inputs: Sequence[Input] = ()
        self.has_varied = False
        """Whether the open sizes are known to vary, so that even the first shape gets symbols."""
        self._seen: dict[Hashable, _Seen] = {}

    def opening(self, arrays: Sequence[np.ndarray], asked: frozenset[Place] | None) -> Opening:
        """Note a call that no code serves. The places to open are chosen, unless `asked` for."""
        sizes = {
            (position, axis): size
            for position, array in enumerate(arrays)
            for axis, size in enumerate(array.shape)
            if self._is_open(position, axis)
        }
        seen = self._seen.setdefault(_kind(arrays), _Seen(sizes))
        seen.largest = {place: max(size, seen.largest[place]) for place, size in sizes.items()}
        is_first = seen.varied is None
        if asked is None and self.has_varied:
            asked = frozenset(sizes.keys() - seen.fixed)
        elif asked is None:
            asked = frozenset() if sizes == seen.first else self._chosen(seen, sizes)
        seen.varied = asked or seen.varied
        opened = {place: sizes[place] for place in sorted(asked & sizes.keys()) if sizes[place]}
        return Opening(opened, seen.largest, seen.first, is_first and sizes != seen.first)

    def fix(self, arrays: Sequence[np.ndarray], places: Sequence[Place]) -> None:
        self._seen[_kind(arrays)].fixed.update(places)

    def _is_open(self, position: int, axis: int) -> bool:
        shape = self.inputs[position].shape if self.inputs else None
        return shape is None or shape[axis] is None

    @staticmethod
    def _chosen(seen: _Seen, sizes: Mapping[Place, int]) -> frozenset[Place]:
        candidates = sizes.keys() - seen.fixed
        changed = frozenset(place for place in candidates if seen.largest[place] > 1)
        if seen.varied is None or changed <= seen.varied:
            return changed | ((seen.varied or frozenset()) & candidates)
        return frozenset(candidates)


def _kind(arrays: Sequence[np.ndarray]) -> Hashable:
    return tuple((array.dtype, array.ndim) for array in arrays)

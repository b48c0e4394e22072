"""The sets of input shapes that programs serve, and the shapes just outside them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ingot.hlo import ArrayType, Shape, Size
from ingot.hlo.sizes import MOST, Condition, Symbol, Symbolic, bind_symbols, substitute

Values = Mapping[Symbol, int]

_COMMON_SIZES = frozenset([*range(18), *(1 << power for power in range(5, 17))])
_MOST_ELEMENTS = 1 << 24
"""An input larger than this is not worth more code, nor are sizes whose indices overflow."""


@dataclass(frozen=True, eq=False)
class Region:
    """The shapes that `types` have, for all values of their symbols that meet the `guards`."""

    types: tuple[ArrayType, ...]
    guards: tuple[Condition, ...]
    example: Values

    def shapes(self, values: Values) -> list[Shape]:
        return [tuple(substitute(size, values) for size in type.shape) for type in self.types]

    def admits(self, values: Values) -> bool:
        in_range = all(x.low <= n <= substitute(x.bound, values) for x, n in values.items())
        return in_range and all(guard.holds(values) for guard in self.guards)

    def bind(self, shapes: Sequence[Shape]) -> Values | None:
        """The values that these shapes give to the symbols, if the region holds them."""
        values = bind_symbols(zip((type.shape for type in self.types), shapes))
        return values if self.admits(values) and self.shapes(values) == list(shapes) else None

    def nearby(self, values: Values, guards: Iterable[Condition]) -> list[Values]:
        """Values that differ in one symbol, and between them cross each guard that is near.

        Sizes of 1 and 0 come first, and then the closest. This chooses only where there is code:
        what that code serves is decided by its guards.
        """
        edges = {n + step for x in guards for n in _numbers(x.size) for step in (-1, 0, 1)}
        limits = [x for x in self.guards if x.relation == ">=" and max(_numbers(x.size)) >= MOST]
        found = []
        for symbol, present in values.items():
            close = range(present - 8, present + 9)
            for size in sorted(_COMMON_SIZES.union(edges, close, values.values()) - {present}):
                moved = {**values, symbol: size}
                overflows = size > present and not all(limit.holds(moved) for limit in limits)
                if 0 <= size <= symbol.high and not overflows and self._is_modest(moved):
                    distance = abs(math.log((size + 1) / (present + 1)))
                    found.append(((size != 1, size != 0, distance), moved))
        return [moved for _, moved in sorted(found, key=lambda pair: pair[0])]

    def _is_modest(self, values: Values) -> bool:
        shapes, known = self.shapes(values), self.shapes(self.example)
        limit = max([_MOST_ELEMENTS, *map(math.prod, known)])
        return all(min(x, default=0) >= 0 and math.prod(x) <= limit for x in shapes)


def is_served(regions: Iterable[Region], shapes: Sequence[Shape]) -> bool:
    return any(region.bind(shapes) is not None for region in regions)


def _numbers(size: Size) -> set[int]:
    """The magnitudes of the integers that are written in a size."""
    if not isinstance(size, Symbolic):
        return {abs(size)}
    operands = (x for atom in size.atoms if not isinstance(atom, Symbol) for x in atom.operands)
    return set(map(abs, size.terms.values())).union(*map(_numbers, operands))

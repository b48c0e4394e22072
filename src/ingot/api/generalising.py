"""Gives a call's open sizes symbols, and narrows those to what translation finds that it needs."""

from __future__ import annotations

import bisect
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ingot.api.open_sizes import Opening
from ingot.hlo.sizes import (
    Condition,
    Size,
    Symbol,
    Symbolic,
    at_most,
    solve,
    substitute,
    symbol,
    symbols_in,
)
from ingot.tf.graph.translation import InputType, type_of

_LEAST_TYPICAL = 8
"""Code that is planned for smaller sizes than this would be poor for large ones."""


def _new_symbol(name: str, typical: int, least: int = 1) -> Symbolic:
    return symbol(name, least, typical=max(typical, _LEAST_TYPICAL))


@dataclass(frozen=True)
class Signature:
    """The types of a call's inputs, with the value that the call gives to each symbol."""

    types: tuple[InputType, ...]
    example: Mapping[Symbol, int] = field(default_factory=dict)
    first: Mapping[str, int] = field(default_factory=dict)
    """By its name, what each symbol would have been in the function's first call."""

    @staticmethod
    def of(
        arrays: Sequence[np.ndarray], names: Sequence[str] = (), opening: Opening | None = None
    ) -> Signature:
        shapes = [list(array.shape) for array in arrays]
        example: dict[Symbol, int] = {}
        first: dict[str, int] = {}
        shared: dict[Hashable, Symbolic] = {}
        for place, value in opening.sizes.items() if opening else ():
            assert opening is not None
            position, axis = place
            key = (axis, opening.first[place], value) if opening.joins_alike else place
            if key not in shared:
                name = _identifier(names[position] if names else "", position, axis, first)
                shared[key] = _new_symbol(name, opening.typical[place])
                example.update(dict.fromkeys(shared[key].symbols, value))
                first[name] = opening.first[place]
            shapes[position][axis] = shared[key]
        types = (replace(type_of(x), shape=tuple(shape)) for x, shape in zip(arrays, shapes))
        return Signature(tuple(types), example, first)

    @property
    def sizes(self) -> list[Size]:
        return [size for type in self.types for size in type.shape]

    def refined(self, guards: Iterable[Condition]) -> Signature | None:
        """With the equalities and lower bounds among `guards` built in, if there are any.

        Equal sizes then have one symbol, and more can be proved of each.
        """
        result = self
        values: dict[Symbol, Size] = {x: x.size for x in self.example}
        for guard in sorted(guards, key=lambda guard: guard.relation != "=="):
            size = substitute(guard.size, values) if guard.size.symbols <= values.keys() else 0
            if isinstance(size, Symbolic) and (found := result._solved(size, guard.relation)):
                result = result._with(*found)
                values = {x: substitute(value, dict([found])) for x, value in values.items()}
        return None if result is self else result

    def _solved(self, size: Symbolic, relation: str) -> tuple[Symbol, Size] | None:
        unknowns = [x for x in reversed(list(self.example)) if x in size.symbols]
        if relation == "==":
            solutions = ((x, solve(size, x)) for x in unknowns)
            return next(((x, value) for x, value in solutions if value is not None), None)
        if relation == ">=" and len(unknowns) == 1 and not at_most(0, size):
            (old,) = unknowns
            values = range(old.low, self.example[old] + 1)
            least = values[bisect.bisect(values, False, key=lambda n: size.evaluate({old: n}) >= 0)]
            if least > old.low and size.evaluate({old: old.low}) < 0:
                return old, _new_symbol(old.name, old.hint, least)
        return None

    def _with(self, old: Symbol, size: Size) -> Signature:
        types = tuple(
            replace(x, shape=tuple(substitute(n, {old: size}) for n in x.shape)) for x in self.types
        )
        values = {x.name: value for x, value in self.example.items()}
        left = {x.name: x for x in symbols_in(n for type in types for n in type.shape)}
        example = {left[name]: value for name, value in values.items() if name in left}
        return Signature(types, example, self.first)


class History:
    """Makes symbols of the sizes that calls find on their way, once those have varied."""

    def __init__(self) -> None:
        self._first: dict[Hashable, int] = {}
        self._varied: set[Hashable] = set()
        self._symbols: dict[tuple[Hashable, int], Symbolic] = {}

    def vary_together(self, key: str, numbers: Sequence[int]) -> None:
        """If one of the numbers has changed, expect all to, but for those that are always 1."""
        firsts = {(key, at): self._first.get((key, at), n) for at, n in enumerate(numbers)}
        if [*firsts.values()] != [*numbers]:
            self._varied.update(place for place, first in firsts.items() if first > 1)

    def sizes(
        self, key: str, numbers: Sequence[int], known: Mapping[Symbol, int], signature: Signature
    ) -> list[Size]:
        """A size that has always equalled one of the symbols `known` so far is that symbol."""
        firsts = {
            **signature.first,
            **{str(x): self._first[at] for (at, _), x in self._symbols.items()},
        }
        alike = {
            (firsts.get(x.name), value): x.size for x, value in known.items() if x.name in firsts
        }
        sizes: list[Size] = []
        for position, number in enumerate(numbers):
            place = key, position
            if place not in self._first:
                twins = (first for first, value in alike if value == number and number > 1)
                self._first[place] = next(filter(None, twins), number)
            first = self._first[place]
            if number < 0 or (number == first and place not in self._varied):
                sizes.append(number)
                continue
            self._varied.add(place)
            if (first, number) not in alike:
                least = int(number > 0)  # Code that need not serve 0 is simpler.
                fresh = _new_symbol(f"size{len(self._symbols)}", max(first, number), least)
                alike[first, number] = self._symbols.setdefault((place, least), fresh)
            sizes.append(alike[first, number])
        return sizes


def _identifier(name: str, position: int, axis: int, taken: Mapping[str, int]) -> str:
    """A name for a dimension of an input, which no other symbol has."""
    word = re.sub(r":0$", "", name)
    is_usable = re.fullmatch(r"[A-Za-z_]\w{0,40}", word, re.ASCII) and f"{word}_{axis}" not in taken
    return f"{word}_{axis}" if is_usable else f"size{position}x{axis}"

"""Symbolic integer indices with known ranges.

An index is a constant plus multiples of atoms. Ranges let most divisions from reshapes cancel and
most bounds from pads be proved, so that what reaches an emitter is usually plain strides.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from ingot.hlo import Shape, Value
from ingot.lazy import cached_property

if TYPE_CHECKING:
    from ingot.cpu.llvm.register import Register


class Atom:
    """Something that is not a sum. It lies in [low, high]."""

    low: int
    high: int

    @property
    def variables(self) -> frozenset[Variable]:
        raise NotImplementedError

    @cached_property
    def varies(self) -> bool:
        """Whether it differs between the lanes of a vector."""
        return any(isinstance(variable, Lane) for variable in self.variables)


class Variable(Atom):
    """A loop's counter. It has no register while a kernel is only being analysed."""

    def __init__(self, low: int, high: int, register: Register | None = None) -> None:
        self.low, self.high, self.register = low, high, register

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset([self])


class Lane(Variable):
    """The number of a lane, in a vector of `width` lanes of which the first `count` matter."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__(0, count - 1)
        self.count, self.width = count, width


@dataclass(unsafe_hash=True)
class Division(Atom):
    dividend: Index
    divisor: int

    @property
    def variables(self) -> frozenset[Variable]:
        return self.dividend.variables


class Quotient(Division):
    def __init__(self, dividend: Index, divisor: int) -> None:
        super().__init__(dividend, divisor)
        self.low, self.high = dividend.low // divisor, dividend.high // divisor


class Residue(Division):
    def __init__(self, dividend: Index, divisor: int) -> None:
        super().__init__(dividend, divisor)
        self.low, self.high = 0, divisor - 1


@dataclass(unsafe_hash=True)
class Loaded(Atom):
    """An element of an integer array, clamped to [0, high]."""

    array: Value
    position: Position
    guard: Guard
    high: int
    low: int = 0

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(index.variables for index in self.position))


class Index:
    __slots__ = ("_hash", "constant", "high", "low", "terms")

    def __init__(self, terms: Mapping[Atom, int], constant: int = 0) -> None:
        self.terms, self.constant, self._hash = terms, constant, 0
        low = high = constant
        for atom, factor in terms.items():
            low += factor * (atom.low if factor > 0 else atom.high)
            high += factor * (atom.high if factor > 0 else atom.low)
        self.low, self.high = low, high

    @staticmethod
    def of(source: Atom | int) -> Index:
        if isinstance(source, int):
            return Index({}, source)
        return Index({}, source.low) if source.low == source.high else Index({source: 1})

    def __hash__(self) -> int:
        self._hash = self._hash or hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.constant, self.terms) == (
            other.constant,
            other.terms,
        )

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other) if other else self
        return weighted_sum((self, other), (1, 1))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum((self,), (factor,))

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._separate(divisor)
        if (carry := rest.low // divisor) == rest.high // divisor:
            return whole + carry, rest - carry * divisor
        for common in sorted({math.gcd(divisor, factor) for factor in rest.terms.values()})[::-1]:
            coarse, fine = rest._separate(common)
            if common > 1 and fine.low >= 0 and fine.high < common:
                quotient, residue = divmod(coarse, divisor // common)
                return whole + quotient, residue * common + fine
        return whole + Index.of(Quotient(rest, divisor)), Index.of(Residue(rest, divisor))

    def _separate(self, divisor: int) -> tuple[Index, Index]:
        """Find `whole` and `rest` such that this is `whole * divisor + rest`."""
        whole = {atom: n // divisor for atom, n in self.terms.items() if n % divisor == 0}
        rest = {atom: n for atom, n in self.terms.items() if n % divisor}
        return Index(whole, self.constant // divisor), Index(rest, self.constant % divisor)

    @property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(atom.variables for atom in self.terms))

    @property
    def varies(self) -> bool:
        return any(atom.varies for atom in self.terms)

    def split(self) -> tuple[Index, Index]:
        """The part that all lanes share, with the constant, and the part that they do not."""
        shared = {atom: n for atom, n in self.terms.items() if not atom.varies}
        varying = {atom: n for atom, n in self.terms.items() if atom.varies}
        return Index(shared, self.constant), Index(varying)

    def by_lane(self, count: int) -> list[int] | None:
        """Its value in each of the first lanes, if it depends on nothing but the lane."""
        values = [self.constant] * count
        for atom, factor in self.terms.items():
            own: Iterable[int] = range(count)
            if isinstance(atom, Division) and (dividends := atom.dividend.by_lane(count)):
                own = [divmod(n, atom.divisor)[isinstance(atom, Residue)] for n in dividends]
            elif not isinstance(atom, Lane):
                return None
            values = [value + factor * n for value, n in zip(values, own)]
        return values


Position: TypeAlias = tuple[Index, ...]
"""One index for each dimension of an array."""
Guard: TypeAlias = tuple[Index, ...]
"""An element matters, and its position is valid, only where none of these is negative."""

ZERO = Index({})


def weighted_sum(indices: Iterable[Index], weights: Iterable[int]) -> Index:
    terms: dict[Atom, int] = {}
    constant = 0
    for index, weight in zip(indices, weights):
        constant += index.constant * weight
        for atom, factor in index.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * weight
    if 0 in terms.values():
        terms = {atom: factor for atom, factor in terms.items() if factor}
    return Index(terms, constant)


def offset_of(position: Position, strides: Sequence[int]) -> Index:
    """Apply strides, and put back together what an earlier `divmod` took apart."""
    index = weighted_sum(position, strides)
    while True:
        for atom, factor in index.terms.items():
            if isinstance(atom, Residue):
                quotient = Quotient(atom.dividend, atom.divisor)
                if index.terms.get(quotient) == factor * atom.divisor:
                    rest = {a: n for a, n in index.terms.items() if a is not atom and a != quotient}
                    index = weighted_sum((Index(rest, index.constant), atom.dividend), (1, factor))
                    break
        else:
            return index


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides. A dimension of size 1 gets 0, since its index never matters."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride if size != 1 else 0)
        stride *= size
    return tuple(reversed(strides))


def reshaped(position: Position, source: Shape, target: Shape) -> Position:
    """The position in `target` of the element that has `position` in `source`."""
    if source == target:
        return position
    given = [(index, size) for index, size in zip(position, source) if size != 1]
    result = [ZERO] * len(target)
    wanted = [axis for axis, size in enumerate(target) if size != 1]
    while wanted:  # Each turn converts the shortest runs of dimensions with equal products.
        group, axes = [given.pop()], [wanted.pop()]
        have, need = group[0][1], target[axes[0]]
        while have != need:
            if have < need:
                group.insert(0, given.pop())
                have *= group[0][1]
            else:
                axes.append(wanted.pop())
                need *= target[axes[-1]]
        indices, sizes = zip(*group)
        flat = offset_of(indices, dense_strides(sizes)) if len(group) > 1 else indices[0]
        for axis in axes[:-1]:
            flat, result[axis] = divmod(flat, target[axis])
        result[axes[-1]] = flat
    return tuple(result)

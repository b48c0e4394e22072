"""Symbolic integer indices with known ranges.

An index is a size plus multiples of atoms, and any size may be symbolic. Ranges let most divisions
from reshapes cancel and most bounds from pads be proved, so that what reaches an emitter is usually
plain strides.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from ingot.hlo import Shape, Value
from ingot.hlo.sizes import (
    Size,
    Symbolic,
    at_most,
    exact_quotient,
    greatest,
    hint,
    is_static,
    least,
    long_division,
    split_constant,
)
from ingot.lazy import cached_property

if TYPE_CHECKING:
    from ingot.codegen.llvm.register import Register


class Atom:
    """Something that is not a sum. It lies in [low, high]."""

    low: int
    high: int

    @cached_property
    def variables(self) -> frozenset[InductionVariable]:
        raise NotImplementedError

    @cached_property
    def varies(self) -> bool:
        """Whether it differs between the lanes of a vector."""
        return any(isinstance(variable, Lane) for variable in self.variables)


class InductionVariable(Atom):
    """A loop's counter. It has no register while a kernel is only being analysed."""

    def __init__(self, low: int, high: int, register: Register | None = None) -> None:
        self.low, self.high, self.register = low, high, register

    @cached_property
    def variables(self) -> frozenset[InductionVariable]:
        return frozenset([self])


class Lane(InductionVariable):
    """The number of a lane, in a vector of `width` lanes of which the first `count` matter."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__(0, count - 1)
        self.count, self.width = count, width
        self.guard: Guard = ()
        """Rules out further lanes, in the last vector along an axis whose size varies."""

    @staticmethod
    def within(remaining: Index, width: int) -> Lane:
        """Only the first `remaining` lanes matter, and there is at least one."""
        lane = Lane(width, width)
        lane.guard = (remaining - Index({lane: 1}, 1),)
        return lane


@dataclass
class Division(Atom):
    dividend: Index
    divisor: int

    def __hash__(self) -> int:
        return hash(self.dividend)

    @cached_property
    def variables(self) -> frozenset[InductionVariable]:
        return self.dividend.variables


class Quotient(Division):
    def __init__(self, dividend: Index, divisor: int) -> None:
        super().__init__(dividend, divisor)
        if isinstance(divisor, Symbolic):
            count = exact_quotient(dividend.high + 1, divisor)
            self.low = least(dividend.low, 0)
            self.high = greatest(dividend.high, 0) if count is None else count - 1
        else:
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
    def variables(self) -> frozenset[InductionVariable]:
        return frozenset().union(*(index.variables for index in self.position))


class Index:
    __slots__ = ("_hash", "_range", "constant", "terms")

    def __init__(self, terms: Mapping[Atom, Size], constant: Size = 0) -> None:
        self.terms, self.constant, self._hash = terms, constant, 0
        self._range: tuple[Size, Size] | None = None

    @property
    def low(self) -> Size:
        return (self._range or self._find_range())[0]

    @property
    def high(self) -> Size:
        return (self._range or self._find_range())[1]

    def _find_range(self) -> tuple[Size, Size]:
        low = high = self.constant
        for atom, factor in self.terms.items():
            first, last = factor * atom.low, factor * atom.high
            if not at_most(0, factor):
                is_falling = at_most(factor, 0)
                first, last = (
                    (last, first) if is_falling else (least(first, last), greatest(first, last))
                )
            low, high = low + first, high + last
        self._range = low, high
        return self._range

    def is_within(self, start: Size, stop: Size) -> bool:
        """Whether it is proved to lie in [start, stop)."""
        return at_most(start, self.low) and at_most(self.high + 1, stop)

    @staticmethod
    def of(source: Atom | int) -> Index:
        if not isinstance(source, Atom):
            return Index({}, source)
        return Index({}, source.low) if source.low == source.high else Index({source: 1})

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Index and self.constant == other.constant and self.terms == other.terms
        )

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.terms, self.constant + other) if other else self
        if not other.terms or not self.terms:
            return Index(self.terms or other.terms, self.constant + other.constant)
        return weighted_sum((self, other), (1, 1))

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 else weighted_sum((self,), (factor,))

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._separate(divisor)
        carry = _estimate(rest.low) // hint(divisor)
        if rest.is_within(carry * divisor, (carry + 1) * divisor):
            return whole + carry, rest - carry * divisor
        commons = dict.fromkeys(_common_factor(divisor, factor) for factor in rest.terms.values())
        for common in sorted(commons, key=hint, reverse=True):
            coarse, fine = rest._separate(common)
            if common != 1 and fine.is_within(0, common):
                quotient, residue = divmod(coarse, exact_quotient(divisor, common) or 1)
                return whole + quotient, residue * common + fine
        return whole + Index.of(Quotient(rest, divisor)), Index.of(Residue(rest, divisor))

    def _separate(self, divisor: int) -> tuple[Index, Index]:
        """Find `whole` and `rest` such that this is `whole * divisor + rest`."""
        quotients = {atom: exact_quotient(n, divisor) for atom, n in self.terms.items()}
        whole = {atom: n for atom, n in quotients.items() if n is not None}
        rest = {atom: n for atom, n in self.terms.items() if atom not in whole}
        if is_static(self.constant, divisor):
            carry, left = divmod(self.constant, divisor)
        else:
            varying, number = split_constant(self.constant)
            carry, left = long_division(varying, divisor)
            more = number // divisor if is_static(divisor) else 0
            carry, left = carry + more, left + number - more * divisor
        return Index(whole, carry), Index(rest, left)

    @property
    def variables(self) -> frozenset[InductionVariable]:
        return frozenset().union(*[atom.variables for atom in self.terms])

    @property
    def varies(self) -> bool:
        return any(atom.varies for atom in self.terms)

    def split(self) -> tuple[Index, Index]:
        """The part that all lanes share, with the constant, and the part that they do not."""
        shared, varying = {}, {}
        for atom, factor in self.terms.items():
            if atom.varies:
                varying[atom] = factor
            else:
                shared[atom] = factor
        return (Index(shared, self.constant), Index(varying)) if varying else (self, ZERO)

    def by_lane(self, count: int) -> list[int] | None:
        """Its value in each of the first lanes, if it depends on nothing but the lane."""
        if not is_static(self.constant, *self.terms.values()):
            return None
        values = [self.constant] * count
        for atom, factor in self.terms.items():
            if factor and len(self.terms) == 1 and isinstance(atom, Lane):
                return list(range(self.constant, self.constant + factor * count, factor))
            own: Iterable[int] = range(count)
            if isinstance(atom, Division) and is_static(atom.divisor):
                if not (dividends := atom.dividend.by_lane(count)):
                    return None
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


def _estimate(size: Size) -> int:
    return size.hint if isinstance(size, Symbolic) else size


def _common_factor(divisor: Size, factor: Size) -> Size:
    if is_static(divisor, factor):
        return math.gcd(divisor, factor)
    factor = -factor if at_most(factor, 0) else factor
    if at_most(0, factor) and exact_quotient(divisor, factor) is not None:
        return factor
    parts = (x.terms.values() if isinstance(x, Symbolic) else [x] for x in (divisor, factor))
    return math.gcd(*(number for part in parts for number in part))


def weighted_sum(indices: Iterable[Index], weights: Iterable[int]) -> Index:
    terms: dict[Atom, int] = {}
    constant = 0
    for index, weight in zip(indices, weights):
        constant += index.constant * weight
        for atom, factor in index.terms.items():
            terms[atom] = terms[atom] + factor * weight if atom in terms else factor * weight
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


def _is_short_of(have: Size, need: Size) -> bool:
    if exact_quotient(need, have) is not None:
        return True
    return exact_quotient(have, need) is None and hint(have) < hint(need)


@functools.lru_cache(1024)
def _runs(source: Shape, target: Shape) -> list[tuple[list[int], Shape, list[int]]]:
    """The shortest runs of axes with equal products: the source's, their strides, the target's."""
    given = [axis for axis, size in enumerate(source) if size != 1]
    wanted = [axis for axis, size in enumerate(target) if size != 1]
    runs = []
    while wanted and given:
        group, axes = [given.pop()], [wanted.pop()]
        have, need = source[group[0]], target[axes[0]]
        while have != need and (given or wanted):
            if given and (not wanted or _is_short_of(have, need)):
                group.insert(0, given.pop())
                have *= source[group[0]]
            else:
                axes.append(wanted.pop())
                need *= target[axes[-1]]
        runs.append((group, dense_strides(tuple(source[axis] for axis in group)), axes))
    return runs


def reshaped(position: Position, source: Shape, target: Shape) -> Position:
    """The position in `target` of the element that has `position` in `source`."""
    if source == target:
        return position
    result = [ZERO] * len(target)
    for group, strides, axes in _runs(source, target):
        flat = position[group[0]]
        if len(group) > 1:
            flat = offset_of(tuple([position[axis] for axis in group]), strides)
        for axis in axes[:-1]:
            flat, result[axis] = divmod(flat, target[axis])
        result[axes[-1]] = flat
    return tuple(result)

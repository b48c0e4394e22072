"""Finds the programs that between them serve the sizes which a function leaves open.

A translation holds under guards, and there is no call to say which sizes matter. So the search
starts from made-up sizes that all differ. Where translation fails, it negates the guard that led
there, which shows what sizes must agree. From the first program it moves one size at a time, and
translates again wherever no program so far holds.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ingot.aot.regions import Region, Values, is_served
from ingot.api.generalising import Signature
from ingot.api.programs import WholeProgram
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Size, is_empty, leaves, with_item
from ingot.hlo.sizes import (
    Condition,
    Guards,
    Symbol,
    Symbolic,
    at_most,
    solve,
    substitute,
    symbol,
    symbols_in,
)

Translate = Callable[[Sequence[ArrayType], Guards], WholeProgram]

MOST_VERSIONS = 10
"""Not counting those whose results are all empty."""
_MOST_ATTEMPTS = 40
_MOST_REFINEMENTS = 3
_SMALL_PROGRAM_OPS = 500
"""A program up to this size is cheap enough to compile again for unlikely shapes."""


@dataclass(frozen=True, eq=False)
class Attempt:
    """The outcome of translating, which is the same all over the region."""

    region: Region
    origins: Mapping[Condition, str]
    outcome: WholeProgram | Error

    @property
    def whole(self) -> WholeProgram:
        if isinstance(self.outcome, Error):
            raise self.outcome
        return self.outcome


class Search:
    def __init__(self, translate: Translate) -> None:
        self._translate = translate
        self._tried: list[Region] = []

    def general(self, types: Sequence[ArrayType]) -> Attempt:
        """A program in which every size varies, unless the model ties it to others."""
        example = _distinct_values(types)
        starts, failures = [iter([Region(tuple(types), (), example)])], list[Error]()
        while starts and len(failures) < 6 + 2 * len(example):
            if (start := next(starts[-1], None)) is None:
                starts.pop()
                continue
            attempt = self._attempt(start)
            if isinstance(attempt.outcome, UnsupportedError):
                raise attempt.outcome
            if isinstance(attempt.outcome, Error):
                failures.append(attempt.outcome)
            elif refusal := _specialisation(attempt):
                failures.insert(0, refusal)
            else:
                return self._refined(attempt)
            starts.append(self._repairs(attempt))
        raise failures[0]

    def at(self, types: Sequence[ArrayType], values: Values) -> Attempt:
        """Translate for these values. Those of 0 and 1 are fixed, and the others may vary."""
        sizes = {x: n if n < 2 else symbol(x.name, typical=x.hint) for x, n in values.items()}
        start = _substituted(Region(tuple(types), (), values), sizes)
        return self._refined(self._attempt(start))

    def around(self, general: Attempt, known: Sequence[Attempt], broadcasts: bool) -> list[Attempt]:
        """More programs, for sizes near `general` that neither it nor those `known` serve.

        With `broadcasts`, a size of 1 is also tried in each of several places that share a symbol.
        """
        base, found, attempts = general.region, list[Attempt](), 0
        self._tried += [x.region for x in (general, *known)]
        is_small = len(general.whole.program.computation.ops) <= _SMALL_PROGRAM_OPS
        queue = deque((base.types, x) for x in base.nearby(base.example, base.guards))
        if broadcasts and is_small:
            queue += ((types, base.example) for types in _with_a_one(base.types))
        while queue and attempts < _MOST_ATTEMPTS:
            types, values = queue.popleft()
            # Such as a picture that is smaller than the layers' strides.
            is_unlikely = any(x.low > 2 and size < x.low for x, size in values.items())
            if is_unlikely and not is_small:
                continue
            if is_served(self._tried, Region(types, (), values).shapes(values)):
                continue
            attempt, attempts = self.at(types, values), attempts + 1
            if isinstance(attempt.outcome, Error):
                continue
            found.append(attempt)
            if sum(map(_computes, [general, *known, *found])) >= MOST_VERSIONS:
                break
            guards = (*base.guards, *attempt.region.guards)
            queue += ((types, x) for x in base.nearby(values, guards))
        return found

    def _attempt(self, start: Region) -> Attempt:
        guards = Guards(start.example)
        try:
            outcome: WholeProgram | Error = self._translate(start.types, guards)
        except Error as error:
            outcome = error
        self._tried.append(replace(start, guards=tuple(guards.conditions)))
        return Attempt(self._tried[-1], guards.conditions, outcome)

    def _refined(self, attempt: Attempt) -> Attempt:
        """Translate again with the guards built into the types, so that more can be proved."""
        for _ in range(_MOST_REFINEMENTS):
            region = attempt.region
            refined = Signature(region.types, region.example).refined(region.guards)
            if refined is None or isinstance(attempt.outcome, Error):
                break
            types = tuple(x for x in refined.types if isinstance(x, ArrayType))
            if isinstance(
                (again := self._attempt(Region(types, (), refined.example))).outcome, Error
            ):
                break
            attempt = again
        return attempt

    def _repairs(self, failed: Attempt) -> Iterator[Region]:
        """Starts that each negate one guard. Those of the last node to ask come first."""
        region, guards = failed.region, failed.region.guards

        def blame(at: int) -> tuple[bool, bool, int]:
            is_last = failed.origins[guards[at]] == failed.origins[guards[-1]]
            return is_last, guards[at].relation == "!=", at

        for at in sorted(range(len(guards)), key=blame, reverse=True):
            guard, before = guards[at], replace(region, guards=guards[:at])
            if guard.relation == "!=" and (tied := _tied(region, guard.size)):
                yield tied
                continue
            for values in region.nearby(region.example, [guard]):
                is_negated = before.admits(values) and not guard.holds(values)
                if is_negated and 1 not in values.values():
                    if not is_served(self._tried, region.shapes(values)):
                        yield Region(region.types, (), values)
                    break


def _distinct_values(types: Sequence[ArrayType]) -> Values:
    """They are round, since some models halve their sizes several times."""
    values: dict[Symbol, int] = {}
    for type in types:
        for axis, size in enumerate(type.shape):
            if isinstance(size, Symbolic) and size.symbol and size.symbol not in values:
                candidates = range(160, 1 << 30, 64) if axis else range(24, 1 << 30, 16)
                values[size.symbol] = next(n for n in candidates if n not in values.values())
    return values


def _specialisation(attempt: Attempt) -> Error | None:
    """The complaint, if the guards leave some symbol with just its one value."""
    region = attempt.region
    moves = region.nearby(region.example, region.guards)
    for fixed, value in region.example.items():
        others = [x for x in moves if x[fixed] != value and x[fixed] >= fixed.low]
        for guard in region.guards:
            if not (others := list(filter(guard.holds, others))):
                node = attempt.origins[guard] or "the model"
                return Error(f"{node} needs to know the size {fixed}")
    return None


def _tied(region: Region, size: Symbolic) -> Region | None:
    """With one symbol in terms of the others, so that `size` is zero."""
    for unknown in reversed(list(region.example)):
        solution = solve(size, unknown)
        if solution is not None and at_most(1, solution):
            return _substituted(region, {unknown: solution})
    return None


def _substituted(region: Region, sizes: Mapping[Symbol, Size]) -> Region:
    """A symbol that takes another's name keeps that one's value."""
    types = tuple(
        replace(x, shape=tuple(substitute(size, sizes) for size in x.shape)) for x in region.types
    )
    left = {x.name: x for x in symbols_in(size for type in types for size in type.shape)}
    return Region(types, (), {left[x.name]: n for x, n in region.example.items() if x.name in left})


def _with_a_one(types: tuple[ArrayType, ...]) -> Iterator[tuple[ArrayType, ...]]:
    symbols = [size.symbol for type in types for size in type.shape if isinstance(size, Symbolic)]
    for position, type in enumerate(types):
        for axis, size in enumerate(type.shape):
            if isinstance(size, Symbolic) and size.symbol and symbols.count(size.symbol) > 1:
                yield with_item(
                    types, position, replace(type, shape=with_item(type.shape, axis, 1))
                )


def _computes(attempt: Attempt) -> bool:
    if isinstance(attempt.outcome, Error):
        return False
    return not all(map(is_empty, leaves(attempt.outcome.program.computation.root)))

"""What a translation takes on trust, and what to do when a call shows otherwise.

A loop gets capacity for some number of iterations, and a kernel may guess that the usual case
holds. A check with a tag guards each. A failed check changes no variable, so the call starts again:
on the same code with more capacity, or on a translation that does not make the guess.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping

from ingot.errors import Error, TaggedError
from ingot.hlo.sizes import Size, Symbol, Symbolic, Undecided, at_most, greatest, substitute, symbol
from ingot.tf.graph.nodes import Node

_FIRST_CAPACITY = 64
_MOST_CAPACITY = 2**28
_GROWTH = 4
_MOST_LEAST_SIZE = 512


class Revised(Error):
    """A translation has changed what it assumes, and must start again."""


class Assumptions:
    def __init__(self) -> None:
        self.capacities: dict[Symbol, int] = {}
        """The symbols that calls are given, with their present values."""
        self.least_sizes: dict[str, int] = {}
        """For sizes that a loop computes, by their tags: how large its kernels need them to be."""
        self.version = 0
        """Grows whenever earlier translations no longer hold."""
        self.keeps_counts = True
        """Whether sizes that depend on data may stay in a program, rather than end a stage."""
        self._symbols: dict[str, Symbol] = {}
        self._is_trusted: dict[str, bool] = {}
        self._doubted: list[str] = []

    def __bool__(self) -> bool:
        """Whether a call may have to start again."""
        return bool(self._symbols or self._is_trusted)

    def trusts(self, tag: str) -> bool:
        """Whether the checks with this tag have never failed."""
        return self._is_trusted.setdefault(tag, True)

    def doubt_guesses(self) -> None:
        """After a failed translation, since a wrong guess can give shapes that do not fit."""
        self._doubted = list(self._is_trusted)

    def capacity(self, tag: str, likely: Size | None) -> Size:
        """A bound that checks with this tag guard. It is `likely` until one of them fails."""
        if likely is not None and self.trusts(tag):
            return likely
        if tag not in self._symbols:
            new = symbol(f"capacity{len(self._symbols)}", most=_MOST_CAPACITY).symbol
            assert new is not None
            self._symbols[tag], self.capacities[new] = new, _FIRST_CAPACITY
        return self._symbols[tag].size

    def settle_sign(self, size: Symbolic, tags: Mapping[Symbol, str]) -> None:
        """Guess that some symbols are large enough to decide the sign of `size`, if that can."""

        def is_settled(least: int) -> bool:
            raised = {x: symbol(x.name, max(x.low, least), greatest(x.bound, least)) for x in tags}
            known = substitute(size, raised)
            return at_most(0, known) or at_most(known, -1)

        least = bisect.bisect(range(_MOST_LEAST_SIZE), False, key=is_settled)
        for tag in tags.values() if least < _MOST_LEAST_SIZE else ():
            self.least_sizes[tag] = max(self.least_sizes.get(tag, 0), least)

    def revise(self, error: Error) -> bool:
        """Correct what caused `error`, and say whether the call is worth starting again."""
        if isinstance(error, Revised):
            self.version += 1
            return True
        if isinstance(error, Undecided) and self.keeps_counts:  # Some expansion needs a number.
            self.keeps_counts, self._doubted = False, []
            self.version += 1
            return True
        tag = error.tag if isinstance(error, TaggedError) else ""
        failed, self._doubted = self._doubted or [tag], []
        if any(self._is_trusted.get(x) for x in failed):
            self._is_trusted.update(dict.fromkeys(failed, False))
            self.version += 1
            return True
        if tag in self._symbols and self.capacities[self._symbols[tag]] < _MOST_CAPACITY:
            self.capacities[self._symbols[tag]] *= _GROWTH
            return True
        return False


def capacity_tag(loop: Node) -> str:
    return f"capacity {loop.key}"

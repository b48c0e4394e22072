"""The tree of the steps that a function's calls have taken.

A step looks at the slots, and may add to them. It gives a key and some sizes, and the next step is
the first under that key whose pattern and guards the sizes fit.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ingot.api.state import State
from ingot.hlo.sizes import (
    Condition,
    Size,
    Symbol,
    Symbolic,
    is_static,
    substitute,
)
from ingot.runtime.native.support import support
from ingot.runtime.variable import bindings_of
from ingot.tf.graph.stages import Source

Slots = list[np.ndarray]
Results = tuple[np.ndarray, ...]


class Outcome(NamedTuple):
    added: Sequence[np.ndarray] = ()
    """Arrays for the slots."""
    key: Hashable = None
    numbers: tuple[int, ...] = ()


Action = Callable[[Slots, dict[Symbol, int]], Outcome]


class Pattern:
    """Sizes for some numbers to match. A symbol that has no value yet takes any in its range."""

    def __init__(self, sizes: Sequence[Size]) -> None:
        self.sizes, self._is_static = tuple(sizes), is_static(*sizes)
        self._symbols = [
            (at, x.symbol) for at, x in enumerate(sizes) if isinstance(x, Symbolic) and x.symbol
        ]

    def match(self, numbers: tuple[int, ...], known: dict[Symbol, int]) -> dict[Symbol, int] | None:
        """All the symbols' values, if the numbers fit."""
        if self._is_static:
            return known if numbers == self.sizes else None
        values = {symbol: numbers[at] for at, symbol in self._symbols} | known
        fits = all(x.low <= values[x] <= x.high for _, x in self._symbols) and all(
            substitute(size, values) == number for size, number in zip(self.sizes, numbers)
        )
        return values if fits else None


class Ending(NamedTuple):
    """See `Translation`."""

    outputs: tuple[Source, ...]
    replaced: dict[str, Source]


@dataclass(eq=False)
class Step:
    action: Action
    following: dict[Hashable, list[Step]] = field(default_factory=dict)
    ending: Ending | None = None
    """Given on a last step."""
    number: int = 0
    """How many steps the tree had before it."""
    pattern: Pattern = field(default_factory=lambda: Pattern(()))
    guards: tuple[Condition, ...] = ()
    """With the pattern, what must hold of the step before for this one to follow."""
    example: dict[Symbol, int] = field(default_factory=dict)
    """The sizes of the call that first took it."""


class Claim:
    """A hold on all of a model's variables and tables, which shuts readers out of some."""

    def __init__(self, store: State, written: Collection[str], step_count: int) -> None:
        self.variables, self.reserved = store.lockable(), store.lockable(written)
        self.variable_count, self.step_count = len(store.variables), step_count
        self._bindings = bindings_of(self.variables, (), reserved=self.reserved)

    def during(self, action: Callable[[Claim], Results | None]) -> Results | None:
        results: Results | None = support().in_turn(
            self._bindings, len(self._bindings), lambda: action(self)
        )
        return results


@dataclass(eq=False)
class Tree:
    """The steps that hold for one revision of the state."""

    revision: int
    first: dict[Hashable, list[Step]] = field(default_factory=dict)
    step_count: int = 0
    claim: Claim | None = None
    """It covers the steps that there were when it was made, which is never during a turn.

    A translation may add variables that it does not hold, and no call may queue for those while it
    also waits for that translation.
    """

    def __getstate__(self) -> dict[str, Any]:
        """Later steps are pickled first, so a long chain needs no deep recursion."""
        steps = [step for steps in self.first.values() for step in steps]
        for step in steps:
            steps += [later for steps in step.following.values() for later in steps]
        return {"steps": steps[::-1], "first": self.first, "step_count": self.step_count}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.first, self.step_count = state["first"], state["step_count"]

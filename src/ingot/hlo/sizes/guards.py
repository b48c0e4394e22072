"""Answers the questions about sizes that cannot be proved, and records what the answers assume."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, NamedTuple

from ingot.errors import Error

if TYPE_CHECKING:
    from ingot.hlo.sizes.symbolic import Symbol, Symbolic

Relation = Literal[">=", "==", "!="]


class Undecided(Error):
    """A question about sizes has no proof, and no example to answer it from."""


class Condition(NamedTuple):
    """`size` stands in `relation` to zero."""

    size: Symbolic
    relation: Relation

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        value = self.size.evaluate(values)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def __str__(self) -> str:
        return f"{self.size} {self.relation} 0"


class Guards:
    """The conditions under which a program holds. The sizes in `example` meet them all."""

    def __init__(self, example: Mapping[Symbol, int], conditions: Iterable[Condition] = ()) -> None:
        self.example = dict(example)
        self.find: Callable[[Symbol, Symbolic], int] | None = None
        """Gives the value of a symbol that `example` lacks, for a question about some size."""
        self.conditions = dict.fromkeys(conditions, "")
        """Each with the `origin` that first needed it."""
        self.origin = ""
        self.before_equality: Callable[[Symbolic], None] | None = None
        """Called before it is decided whether a size is zero."""

    @contextmanager
    def recording(self) -> Iterator[Guards]:
        """Answer this thread's questions."""
        tokens = _current.set(self), guards_equality.set(True)
        try:
            yield self
        finally:
            _current.reset(tokens[0])
            guards_equality.reset(tokens[1])

    def value(self, size: Symbolic) -> int:
        """Its value in the example. No guard is recorded."""
        for symbol in sorted(size.symbols - self.example.keys(), key=str):
            if symbol not in self.example:
                if self.find is None:
                    raise _undecided(size)
                self.example[symbol] = self.find(symbol, size)
        return size.evaluate(self.example)

    def assume(self, size: Symbolic, relation: Relation) -> None:
        self.conditions.setdefault(Condition(size, relation), self.origin)


_current: ContextVar[Guards | None] = ContextVar("guards", default=None)

guards_equality = ContextVar("guards_equality", default=True)
"""Whether `==` may record a guard. If not, sizes are equal only where that is proved."""


def current_guards(size: Symbolic) -> Guards:
    """Who answers a question about `size`."""
    if (guards := _current.get()) is None:
        raise _undecided(size)
    return guards


def current_example() -> Mapping[Symbol, int]:
    guards = _current.get()
    return {} if guards is None else guards.example


@contextmanager
def equal_only_if_proved() -> Iterator[None]:
    """For optimisations, which lose only a chance if they take equal sizes for different ones.

    Sizes that merely coincide in the example would otherwise tie the code to that coincidence.
    """
    token = guards_equality.set(False)
    try:
        yield
    finally:
        guards_equality.reset(token)


def _undecided(size: Symbolic) -> Undecided:
    return Undecided(f"this depends on {size}, which is known only at run time")

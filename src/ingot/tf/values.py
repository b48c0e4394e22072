"""What flows along a graph's edges during translation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.formats.tensors import FunctionReference as Function

__all__ = ["ABSENT", "Cell", "EdgeValue", "Function", "Host", "Variable", "describe"]

EdgeValue: TypeAlias = Any
"""An HLO `Value`, a `Host`, a `Cell`, a tensor list, or any other class that some kernel makes."""
HostFunction: TypeAlias = Callable[..., Any]
"""Takes NumPy arrays, and returns one or a sequence of them."""


class Absent:
    """A result that only the other branch of a conditional has. It fits any type."""


ABSENT = Absent()


@dataclass(frozen=True, eq=False)
class Host:
    """A tensor that only Python holds, such as one of strings.

    A constant has its `array`. Any other is computed during a call, and lives in `slot`.
    """

    shape: tuple[int, ...]
    array: np.ndarray | None = None
    slot: int | None = None

    @staticmethod
    def of(array: np.ndarray) -> Host:
        return Host(array.shape, array)


class Cell:
    """A resource: a handle to contents that ops replace as translation goes on.

    Every cell's current contents are in one dictionary, so that control flow can see what a branch
    or a loop's body changed. A cell that is not in it holds what `initial` gives, which must be the
    same object each time. `depth` counts the loops and branches that the cell does not outlive.
    """

    def __init__(
        self, contents: dict[Cell, EdgeValue], initial: Callable[[], EdgeValue], depth: int = 0
    ) -> None:
        self._contents = contents
        self.initial = initial
        self.depth = depth

    @property
    def parts(self) -> tuple[Cell, ...]:
        """The cells that an op which is given this handle may change."""
        return (self,)

    def get(self) -> EdgeValue:
        return self._contents[self] if self in self._contents else self.initial()

    def set(self, value: EdgeValue) -> None:
        self._contents[self] = value


class Variable(Cell):
    """A variable. One that has no value yet holds None."""

    def __init__(
        self, contents: dict[Cell, EdgeValue], initial: Callable[[], EdgeValue], name: str
    ) -> None:
        super().__init__(contents, initial)
        self.name = name
        self.is_reference = False
        """Whether it is TensorFlow 1's kind, which any op reads just by taking it as an input."""

    def read(self) -> Value:
        value: Value | None = self.get()
        if value is None:
            raise Error(
                f"the variable {self.name!r} is read before it has a value;"
                " give it one with variables= or checkpoint="
            )
        return value

    def write(self, value: Value) -> None:
        old = self.get()
        if isinstance(old, Value) and old.dtype is not value.dtype:
            raise Error(f"the variable {self.name!r} is {old.type}, and cannot take {value.type}")
        self.set(value)


def dereferenced(value: EdgeValue) -> EdgeValue:
    """The contents of a reference variable, and anything else as it is."""
    return value.read() if isinstance(value, Variable) and value.is_reference else value


class Aggregate(ABC):
    """Something that is made of other values, as a list is."""

    @abstractmethod
    def components(self) -> Iterable[object]: ...


def values_in(things: Iterable[object]) -> Iterator[Value]:
    """The HLO values that make up values of any kind."""
    for thing in things:
        if isinstance(thing, Value):
            yield thing
        elif isinstance(thing, Aggregate):
            yield from values_in(thing.components())


def describe(value: object) -> str:
    """A value's type, for messages."""
    match value:
        case Value():
            return str(value.type)
        case Host():
            return f"string[{','.join(map(str, value.shape))}]"
    return f"a {type(value).__name__}"

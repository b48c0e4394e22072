"""An array that outlives calls, and that generated code reads and writes in place."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ingot.errors import Error
from ingot.runtime import memory
from ingot.runtime.inputs import as_array
from ingot.runtime.native.records import Binding, Turns
from ingot.runtime.native.support import support

if TYPE_CHECKING:
    from ingot.hlo import ArrayType

Result = TypeVar("Result")

_living: weakref.WeakSet[Variable] = weakref.WeakSet()


class Variable:
    """Readers share it and a writer has it alone, each in the order in which they came."""

    def __init__(self, array: Any) -> None:
        array = as_array(array, None, None, "a variable's value")
        if array.dtype.hasobject:
            raise Error("a variable must hold numbers")
        self._own(memory.aligned_copy(array))

    @classmethod
    def adopt(cls, array: np.ndarray) -> Variable:
        """Take over an array that nothing else will touch. It is copied only to align it."""
        if not (memory.is_aligned(array) and array.flags.writeable):
            return cls(array)
        variable = cls.__new__(cls)
        variable._own(array)
        return variable

    def _own(self, array: np.ndarray) -> None:
        self.storage = array
        """The memory itself, which may be touched only during a turn."""
        self.address = ctypes.c_void_p(memory.address_of(array))
        """Where calls find the memory, once their turn has come."""
        self.turns = Turns()
        self.identity = object()
        """Stands for the variable in a key, without keeping its memory."""
        _living.add(self)

    @property
    def type(self) -> ArrayType:
        from ingot.hlo import ArrayType  # A start from the disk cache needs no IR.

        return ArrayType.of(self.storage)

    @property
    def version(self) -> int:
        """Grows whenever the value may have changed."""
        return int(self.turns.version)

    def read(self) -> np.ndarray:
        """A copy of the value."""
        return in_turn([self], self.storage.copy)

    def assign(self, value: Any) -> None:
        array = as_array(value, self.storage.dtype, self.storage.shape, "the variable's new value")
        in_turn([self], lambda: np.copyto(self.storage, array), written=[self])

    def release(self) -> None:
        """During a turn, give back whatever memory can be read again from the disk cache."""
        if self.version == 0:
            memory.release(self.storage)

    def move_to(self, array: np.ndarray) -> None:
        """Use a dense array of the same type as the memory from now on, with no copy."""
        assert (array.dtype, array.shape) == (self.storage.dtype, self.storage.shape)

        def move() -> None:
            self.storage, self.address.value = array, memory.address_of(array)

        in_turn([self], move, written=[self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable.adopt, (self.read(),)

    def __repr__(self) -> str:
        return f"<Variable {self.type}>"


def bindings_of(
    variables: Iterable[Variable],
    written: Collection[Variable],
    sources: Collection[Variable] = (),
    reserved: Collection[Variable] = (),
) -> ctypes.Array[Binding]:
    """What native code needs to take turns at variables. Each is listed once.

    The `reserved` ones are held alone, so that calls made during the turn may write them.
    """
    written, sources, exclusive = set(written), set(sources), {*written, *reserved}
    records = [
        Binding(ctypes.addressof(x.turns), x in exclusive, x in written, x in sources)
        for x in dict.fromkeys(variables)
    ]
    return (Binding * len(records))(*records)


def in_turn(
    variables: Iterable[Variable], action: Callable[[], Result], written: Collection[Variable] = ()
) -> Result:
    """Run `action` while nothing else writes the variables, or reads those that it writes."""
    bindings = bindings_of(variables, written)
    result: Result = support().in_turn(bindings, len(bindings), action)
    return result


def _end_turns_of_lost_threads() -> None:
    for variable in _living:
        variable.turns.latest = None


os.register_at_fork(after_in_child=_end_turns_of_lost_threads)

"""What hand-written support code needs: records laid out by ctypes, atomics and mutable locals."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register, type_text
from ingot.hlo.types import DType, pred, s32, s64

_ELEMENTS: dict[type, DType | None] = {
    ctypes.c_void_p: None,
    ctypes.c_int32: s32,
    ctypes.c_int64: s64,
}


class Record:
    """A structure in memory. Indexing by a field's name loads or stores that field."""

    def __init__(self, code: Code, layout: type[ctypes.Structure], address: Register) -> None:
        self.code, self.layout, self.address = code, layout, address

    def at(self, position: Register | int) -> Record:
        """An element of the array that starts with this record."""
        address = self.code.offset(self.address, position * ctypes.sizeof(self.layout))
        return Record(self.code, self.layout, address)

    def address_of(self, field: str) -> Register:
        return self.code.offset(self.address, getattr(self.layout, field).offset)

    def __getitem__(self, field: str) -> Register:
        return self.code.load(self.address_of(field), self._element(field))

    def __setitem__(self, field: str, value: Register | int) -> None:
        self.code.store(self.address_of(field), self._operand(field, value))

    def acquire(self, field: str) -> Register:
        """Load atomically, and see all that the storing thread wrote before it released."""
        element = self._element(field)
        text = f"load atomic {type_text(element)}, {self.address_of(field)} acquire"
        return self.code.effect(f"{text}, align {getattr(self.layout, field).size}", element)

    def release(self, field: str, value: Register | int) -> None:
        text = f"store atomic {self._operand(field, value)}, {self.address_of(field)} release"
        self.code.do(f"{text}, align {getattr(self.layout, field).size}")

    def replace(self, field: str, old: Register | int, new: Register | int) -> Register:
        """Atomically store `new` if the field holds `old`, and return whether it did."""
        before, after = self._operand(field, old), self._operand(field, new)
        pair = self.code.fresh()
        self.code.do(
            f"{pair} = cmpxchg {self.address_of(field)}, {before}, {after} acq_rel acquire"
        )
        return self.code.effect(f"extractvalue {{{before.type}, i1}} {pair}, 1", pred)

    def _element(self, field: str) -> DType | None:
        return _ELEMENTS[next(entry[1] for entry in self.layout._fields_ if entry[0] == field)]

    def _operand(self, field: str, value: Register | int) -> Register:
        if isinstance(value, Register):
            return value
        element = self._element(field)
        return self.code.null if element is None else self.code.constant(value, element)


class Local:
    """A scalar that can be assigned inside branches and loops. It ends up in a register."""

    def __init__(self, code: Code, initial: Register | int) -> None:
        first = code.operand(initial, s64)
        self._code, self._element, self._slot = code, first.element, code.allocate(8, 8)
        self.value = first

    @property
    def value(self) -> Register:
        return self._code.load(self._slot, self._element)

    @value.setter
    def value(self, value: Register) -> None:
        self._code.store(self._slot, value)


@contextmanager
def each(code: Code, stop: Register, start: Register | int = 0) -> Iterator[Register]:
    """A counting loop that may run no times."""
    with code.when(stop > start), code.loop(stop, start=start) as (index, _):
        yield index


@contextmanager
def forever(code: Code) -> Iterator[None]:
    """A loop that only a return leaves."""
    with code.repeat() as iteration:
        yield
        iteration.repeat_if(code.constant(True, pred))


def return_if(code: Code, condition: Register, value: Register | int | None = None) -> None:
    """Return early. A number is returned as an s64."""
    with code.when(condition):
        code.return_(None if value is None else code.operand(value, s64))

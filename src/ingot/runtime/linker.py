"""Links ELF objects into code that runs at any address, so that loading it needs no LLVM."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ingot.allocation import round_up
from ingot.cpu.target import Target
from ingot.errors import Error
from ingot.runtime.loader import Linked, Pointer, data_start
from ingot.runtime.relocations import MACHINES, Reach

_HEADER = struct.Struct("<6s12xH20xQ12xH2x")  # Magic, machine, and the sections' start and count.
_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")  # Its name, binding and type, section, and offset.
_RELOCATION = struct.Struct("<QIIq")  # Its offset, type, symbol, and addend.
_SYMBOL_TABLE, _RELOCATION_TABLE = 2, 4
_WRITABLE, _LOADED, _EXECUTABLE = 1, 2, 4
_POINTER_BYTES = 8


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int
    """The section that has a symbol table's names."""
    subject: int
    """The section that a table of relocations applies to."""
    alignment: int


class _Symbol(NamedTuple):
    name: str
    """Empty unless other objects can see it."""
    section: int
    """Zero if this object does not define it."""
    offset: int


class _Object:
    def __init__(self, contents: bytes) -> None:
        self._contents = contents
        magic, self.machine, start, count = _HEADER.unpack_from(contents)
        if magic != _MAGIC or self.machine not in MACHINES:
            raise _failure("it is not an ELF object for x86-64 or AArch64")
        table = contents[start : start + count * _SECTION.size]
        self._sections = [_Section(*row) for row in _SECTION.iter_unpack(table)]
        if any(section.flags & _WRITABLE for section in self._sections):
            raise _failure("it has writable data")
        self.symbols = [*self._symbols()]
        self.starts: dict[int, int] = {}
        """Where each section has been placed."""

    def _read(self, section: _Section) -> bytes:
        return self._contents[section.start : section.start + section.size]

    def _symbols(self) -> Iterator[_Symbol]:
        (table,) = (section for section in self._sections if section.kind == _SYMBOL_TABLE)
        names = self._read(self._sections[table.link])
        for at, kind, section, offset in _SYMBOL.iter_unpack(self._read(table)):
            name = names[at : names.index(0, at)].decode() if kind >> 4 else ""
            yield _Symbol(name, section, offset)

    def place(self, image: bytearray, flags: int) -> None:
        """Append the sections that have just these flags."""
        for number, section in enumerate(self._sections):
            if section.flags & (_LOADED | _EXECUTABLE) == flags:
                self.starts[number] = _append(image, self._read(section), section.alignment)

    def relocations(self) -> Iterator[tuple[int, int, _Symbol, int]]:
        """Each one's place in the image, type, symbol and addend."""
        for table in self._sections:
            if table.kind == _RELOCATION_TABLE and table.subject in self.starts:
                for offset, kind, symbol, addend in _RELOCATION.iter_unpack(self._read(table)):
                    yield self.starts[table.subject] + offset, kind, self.symbols[symbol], addend


def linkable(target: Target) -> Target:
    """The same machine and calling convention, with ELF as the format of its objects."""
    is_apple = "-apple-" in target.triple
    return dataclasses.replace(target, triple=f"{target.triple}-elf") if is_apple else target


def link(*object_code: bytes) -> Linked:
    """What none of the objects defines is left to the loader."""
    objects = [_Object(contents) for contents in object_code]
    machine = MACHINES[objects[0].machine]
    image = bytearray()
    for each in objects:
        each.place(image, _LOADED | _EXECUTABLE)
    # A branch cannot reach all of memory, so it goes to a stub, which jumps through a pointer.
    stubs = {name: _append(image, machine.stub, 16) for name in _undefined(objects)}
    text_bytes = len(image)
    image += bytes(data_start(text_bytes) - text_bytes)
    for each in objects:
        each.place(image, _LOADED)
    exports = {
        name: each.starts[section] + offset
        for each in objects
        for name, section, offset in each.symbols
        if name and section
    }
    slots: dict[tuple[str, int], int] = {}

    def slot_of(name: str, offset: int) -> int:
        if (name, offset) not in slots:
            slots[name, offset] = _append(image, bytes(_POINTER_BYTES), _POINTER_BYTES)
        return slots[name, offset]

    for name, stub in stubs.items():
        for offset, kind, addend in machine.stub_relocations:
            machine.relocations[kind].write(image, stub + offset, slot_of(name, 0) + addend)
    for each in objects:
        for place, kind, (name, section, offset), addend in each.relocations():
            if kind not in machine.relocations:
                raise _failure(f"it has a relocation of the unknown type {kind}")
            reach, write = machine.relocations[kind]
            if name not in stubs:
                name, offset = "", each.starts[section] + offset if section else exports[name]
            if reach is Reach.SLOT:
                offset = slot_of(name, offset)
            elif name and reach is Reach.BRANCH:
                offset = stubs[name]
            elif name:
                raise _failure(f"it takes {name!r} to be near")
            try:
                write(image, place, offset + addend)
            except OverflowError:
                raise _failure("it is too large") from None
    pointers = tuple(Pointer(slot, *target) for target, slot in slots.items())
    text, data = image[:text_bytes], image[data_start(text_bytes) :]
    return Linked(bytes(text), bytes(data), exports, pointers)


def _undefined(objects: Sequence[_Object]) -> list[str]:
    symbols = [symbol for each in objects for symbol in each.symbols if symbol.name]
    return sorted({x.name for x in symbols} - {x.name for x in symbols if x.section})


def _append(image: bytearray, contents: bytes, alignment: int) -> int:
    start = round_up(len(image), max(alignment, 1))
    image += bytes(start - len(image)) + contents
    return start


def _failure(reason: str) -> Error:
    return Error(f"cannot link the generated code: {reason}")

"""Maps linked code into this process."""

from __future__ import annotations

import ctypes
import errno
import mmap
import sys
import weakref
from collections.abc import Mapping
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

from ingot.allocation import round_up
from ingot.errors import Error

_LARGEST_PAGE = 64 << 10
_MAP_FAILED = c_void_p(-1).value
_NO_MEMORY = "there is not enough memory to load the generated code"

_process = ctypes.CDLL(None, use_errno=True)
_process.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
_process.mmap.restype = c_void_p
_process.mprotect.argtypes = c_void_p, c_size_t, c_int
_process.munmap.argtypes = c_void_p, c_size_t


class Pointer(NamedTuple):
    """An address that is known only once the code is loaded."""

    place: int
    symbol: str
    """Empty for the start of the code itself."""
    offset: int


class Linked(NamedTuple):
    """Code that runs at the start of any page. Places count from there."""

    text: bytes
    data: bytes
    """Constants and pointers, which lie at `data_start`."""
    exports: Mapping[str, int]
    pointers: tuple[Pointer, ...]


def data_start(text_bytes: int) -> int:
    """Data has pages of its own, since a model chooses its bytes and they must never run."""
    return round_up(text_bytes, _LARGEST_PAGE)


class Library:
    """Loaded code, whose addresses are valid while this object lives.

    A symbol that is not among the `imports` is the process's own, such as the C library's.
    """

    def __init__(self, code: Linked, imports: Mapping[str, int] | None = None) -> None:
        start = data_start(len(code.text))
        size = start + len(code.data)
        base = _map(size)
        weakref.finalize(self, _process.munmap, base, size).atexit = False
        ctypes.memmove(base, code.text, len(code.text))
        ctypes.memmove(base + start, code.data, len(code.data))
        known = {**(imports or {}), "": base}
        for place, symbol, offset in code.pointers:
            address = known[symbol] if symbol in known else _address_in_process(symbol)
            c_void_p.from_address(base + place).value = address + offset
        _protect(base, size, mmap.PROT_READ)
        _protect(base, len(code.text), mmap.PROT_READ | mmap.PROT_EXEC)
        if sys.platform == "darwin":  # Linux does this when a page first becomes executable.
            _process.sys_icache_invalidate(c_void_p(base), c_size_t(len(code.text)))
        self.addresses = {name: base + place for name, place in code.exports.items()}


def _map(size: int) -> int:
    """Python's own mappings end with the interpreter, when other threads may be running code."""
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = _process.mmap(None, size, protection, flags, -1, 0)
    if address == _MAP_FAILED:
        raise Error(_NO_MEMORY)
    return address


def _address_in_process(symbol: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process, symbol))
    except ValueError:
        raise Error(f"cannot load the generated code: this process has no {symbol!r}") from None


def _protect(address: int, size: int, protection: int) -> None:
    if _process.mprotect(address, size, protection):
        if ctypes.get_errno() == errno.ENOMEM:
            raise Error(_NO_MEMORY)
        raise Error(
            "this process may not make memory executable, which generated code needs\n"
            "hint: lift the rule, such as systemd's MemoryDenyWriteExecute=yes, or make a"
            " shared library elsewhere with `ingot build --kind shared`"
        )

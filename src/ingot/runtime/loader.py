"""Maps linked code into this process."""

from __future__ import annotations

import ctypes
import errno
import mmap
import sys
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from ingot.allocation import round_up
from ingot.errors import Error

_LARGEST_PAGE = 64 << 10

_process = ctypes.CDLL(None, use_errno=True)
_process.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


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
        try:
            pages = mmap.mmap(-1, start + len(code.data), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise Error(f"cannot load the generated code: {error.strerror}") from None
        base = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        pages[: len(code.text)], pages[start:] = code.text, code.data
        known = {**(imports or {}), "": base}
        for place, symbol, offset in code.pointers:
            address = known[symbol] if symbol in known else _address_in_process(symbol)
            ctypes.c_void_p.from_address(base + place).value = address + offset
        _protect(base, len(pages), mmap.PROT_READ)
        _protect(base, len(code.text), mmap.PROT_READ | mmap.PROT_EXEC)
        if sys.platform == "darwin":  # Linux does this when a page first becomes executable.
            _process.sys_icache_invalidate(ctypes.c_void_p(base), ctypes.c_size_t(len(code.text)))
        self.addresses = {name: base + place for name, place in code.exports.items()}
        weakref.finalize(self, pages.close).atexit = False


def _address_in_process(symbol: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process, symbol))
    except ValueError:
        raise Error(f"cannot load the generated code: this process has no {symbol!r}") from None


def _protect(address: int, size: int, protection: int) -> None:
    if _process.mprotect(address, size, protection):
        if ctypes.get_errno() == errno.ENOMEM:
            raise Error("there is not enough memory to load the generated code")
        raise Error(
            "this process may not make memory executable, which generated code needs\n"
            "hint: lift the rule, such as systemd's MemoryDenyWriteExecute=yes, or make a"
            " shared library elsewhere with `ingot build --kind shared`"
        )

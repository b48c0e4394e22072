"""Aligned memory, on huge pages where it is large."""

from __future__ import annotations

import mmap
import sys
from contextlib import suppress

import numpy as np

from ingot.errors import Error
from ingot.quotas import usable_bytes

ALIGNMENT = 64
"""A cache line, and the widest vector."""
HUGE_PAGE = 2 << 20
_MAPPED_FROM = 256 << 10
_LIMIT_MATTERS_FROM = 64 << 20


def round_up(size: int, multiple: int = ALIGNMENT) -> int:
    return (size + multiple - 1) // multiple * multiple


def allocate(size: int, is_hot: bool = False) -> np.ndarray:
    """Aligned bytes. NumPy makes every view of them refer to this very array as its base.

    Memory that `is_hot` is worth a whole huge page even if it fills only a part: besides sparing
    the TLB, a physically contiguous range spreads evenly over the sets of the second-level cache.
    """
    buffer: bytearray | mmap.mmap
    alignment = ALIGNMENT if size < _MAPPED_FROM else HUGE_PAGE
    used = round_up(size, alignment) if is_hot else size
    try:
        if size >= _LIMIT_MATTERS_FROM and size > usable_bytes():
            raise MemoryError
        if size < _MAPPED_FROM:
            buffer = bytearray(used + alignment)
        else:
            buffer = mmap.mmap(-1, used + alignment, flags=mmap.MAP_PRIVATE)
    except (MemoryError, OSError, OverflowError):
        raise Error(f"there is not enough memory for {size:,} bytes") from None
    start = -address_of(np.frombuffer(buffer, np.uint8)) % alignment
    if isinstance(buffer, mmap.mmap):
        ask_for_huge_pages(buffer, start, used)
    return np.ndarray(size, np.uint8, buffer, start)


def ask_for_huge_pages(mapping: mmap.mmap, start: int, size: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # The kernel may have been built without them.
            mapping.madvise(mmap.MADV_HUGEPAGE, start, size)


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])

"""Aligned memory, on huge pages where it is large, and the blocks that calls reuse."""

from __future__ import annotations

import mmap
import sys
from contextlib import suppress

import numpy as np

from ingot.cpu.abi import ALIGNMENT, round_up
from ingot.errors import Error
from ingot.runtime.quotas import usable_bytes

BLOCKS_FROM = 4096
"""A smaller result comes from NumPy's own allocator, which is quick and keeps such memory."""

HUGE_PAGE = 2 << 20
_MAPPED_FROM = 256 << 10
_LIMIT_MATTERS_FROM = 64 << 20
_MOST_BLOCKS = 64
_MOST_BLOCK_BYTES = 1 << 30

blocks: list[np.ndarray] = []
"""Recent workspaces and large results. The call wrapper reuses one that only this list holds."""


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


def new_block(size: int, is_hot: bool) -> np.ndarray:
    """Allocate a block, and offer it for reuse in place of the oldest."""
    block = allocate(size, is_hot)
    if size <= _MOST_BLOCK_BYTES:
        kept = [*blocks[1 - _MOST_BLOCKS :], block]
        while sum(map(len, kept)) > _MOST_BLOCK_BYTES:
            del kept[0]
        blocks[:] = kept
    return block


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def aligned_copy(array: np.ndarray, buffer: np.ndarray | None = None) -> np.ndarray:
    copy = np.ndarray(
        array.shape, array.dtype, allocate(array.nbytes) if buffer is None else buffer
    )
    np.copyto(copy, array)
    return copy


class Slab:
    """Room for aligned copies side by side, so that small ones share huge pages too."""

    def __init__(self, size: int) -> None:
        self._free = allocate(size, is_hot=True)

    def take(self, size: int) -> np.ndarray:
        taken, self._free = self._free[: round_up(size)], self._free[round_up(size) :]
        return taken

    def add(self, array: np.ndarray) -> np.ndarray:
        return aligned_copy(array, self.take(array.nbytes))


def is_aligned(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and address_of(array) % ALIGNMENT == 0

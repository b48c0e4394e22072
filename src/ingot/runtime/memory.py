"""Aligned copies of arrays, the blocks that calls reuse, and the pages of mapped files."""

from __future__ import annotations

import mmap
from contextlib import suppress

import numpy as np

from ingot.allocation import ALIGNMENT, address_of, allocate, round_up

BLOCKS_FROM = 4096
"""A smaller result comes from NumPy's own allocator, which is quick and keeps such memory."""

_MOST_BLOCKS = 64
_MOST_BLOCK_BYTES = 1 << 30

blocks: list[np.ndarray] = []
"""Recent workspaces and large results. The call wrapper reuses one that only this list holds."""


def new_block(size: int, is_hot: bool) -> np.ndarray:
    """Allocate a block, and offer it for reuse in place of the oldest."""
    block = allocate(size, is_hot)
    if size <= _MOST_BLOCK_BYTES:
        kept = [*blocks[1 - _MOST_BLOCKS :], block]
        while sum(map(len, kept)) > _MOST_BLOCK_BYTES:
            del kept[0]
        blocks[:] = kept
    return block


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


class MappedFile(mmap.mmap):
    """Memory that can be read again from its file, until it is written."""


def release(array: np.ndarray) -> None:
    """Give back the pages of a dense, unwritten part of a `MappedFile` until they are next read.

    Any other array is left alone.
    """
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, MappedFile):
        offset = address_of(array) - address_of(np.frombuffer(owner, np.uint8))
        start = round_up(offset, mmap.PAGESIZE)  # A page at either end may hold another's writes.
        if (pages := (offset + array.nbytes - start) // mmap.PAGESIZE) > 0:
            with suppress(OSError):  # The process may have locked its memory.
                owner.madvise(mmap.MADV_DONTNEED, start, pages * mmap.PAGESIZE)

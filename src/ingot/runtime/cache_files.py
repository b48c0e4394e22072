"""The two kinds of file in the disk cache, neither of which is ever changed in place.

An entry is a header and some aligned parts, under one checksum. A pack is a table and large arrays,
which any number of entries point to, each with the checksum that it expects.
"""

from __future__ import annotations

import functools
import mmap
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import numpy as np

from ingot import allocation
from ingot.cpu.abi import round_up
from ingot.runtime import memory

_HEADER = struct.Struct("<32sQQ16s")  # The key, a checksum, the count of parts, and padding.
_COUNT, _ROW = struct.Struct("<Q"), struct.Struct("<3Q")
_MAPPED_FROM = 4 << 20


class Extent(NamedTuple):
    """An array's place in a pack."""

    start: int
    size: int
    checksum: int

    def within(self, pack: np.ndarray) -> np.ndarray:
        return pack[self.start : self.start + self.size]


def checksum_of(pieces: Iterable[np.ndarray], start: int = 0) -> int:
    return functools.reduce(google_crc32c.extend, pieces, start)


def entry_pieces(name: str, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    pieces = _aligned([np.array([len(part) for part in parts], "<u8").view(np.uint8), *parts])
    checksum = checksum_of(pieces, len(parts))
    header = _HEADER.pack(bytes.fromhex(name), checksum, len(parts), b"")
    return [np.frombuffer(header, np.uint8), *pieces]


def read_entry(path: Path) -> list[np.ndarray]:
    """The parts of an entry, or none if it is damaged."""
    whole = contents(path)
    if len(whole) < _HEADER.size:
        return []
    key, checksum, count, spare = _HEADER.unpack_from(whole.data)
    body = whole[_HEADER.size :]
    if key.hex() != path.name or any(spare) or 8 * count > len(body):
        return []
    if checksum_of([body], count) != checksum:
        return []
    parts, start = [], round_up(8 * count)
    for size in body[: 8 * count].view("<u8").tolist():
        parts.append(body[start : start + size])
        start += round_up(size)
    return parts if start == len(body) else []


def pack_pieces(
    arrays: Sequence[np.ndarray], checksums: Sequence[int]
) -> tuple[list[np.ndarray], list[Extent]]:
    extents, start = [], round_up(_COUNT.size + _ROW.size * len(arrays))
    for array, checksum in zip(arrays, checksums):
        extents.append(Extent(start, len(array), checksum))
        start += round_up(len(array))
    table = _COUNT.pack(len(arrays)) + b"".join(_ROW.pack(*extent) for extent in extents)
    return _aligned([np.frombuffer(table, np.uint8), *arrays]), extents


def read_extents(path: Path) -> list[Extent]:
    """What a pack claims to hold. Nothing here has been checked."""
    with path.open("rb") as file:
        count = int.from_bytes(file.read(_COUNT.size), "little")
        table = file.read(_ROW.size * min(count, path.stat().st_size // _ROW.size))
    whole_rows = table[: len(table) - len(table) % _ROW.size]
    return [Extent(*row) for row in _ROW.iter_unpack(whole_rows)]


def _aligned(parts: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [x for part in parts for x in (part, np.zeros(round_up(len(part)) - len(part), "u1"))]


def write_atomically(path: Path, pieces: Iterable[np.ndarray]) -> None:
    unfinished = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        # A file that is written in whole huge pages can be mapped with them.
        with unfinished.open("xb", buffering=allocation.HUGE_PAGE) as file:
            for piece in pieces:
                first = -file.tell() % allocation.HUGE_PAGE
                cuts = range(first, len(piece), allocation.HUGE_PAGE)
                file.writelines(chunk.data for chunk in np.split(piece, cuts))
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def contents(path: Path) -> np.ndarray:
    """A large file is mapped, which is quick and lets processes share it until they write.

    Every view of the result keeps it alive.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size < _MAPPED_FROM:
            block = memory.allocate(size, is_hot=True)
            return block if file.readinto(block.data) == size else block[:0]
        mapping = memory.MappedFile(file.fileno(), size, access=mmap.ACCESS_COPY)
    allocation.ask_for_huge_pages(mapping, 0, size)
    return np.frombuffer(mapping, np.uint8)

"""Keeps each large array of the disk cache once, however many entries hold it."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ingot import allocation
from ingot.runtime import cache_files, memory
from ingot.runtime.cache_files import Extent

SUFFIX = "-arrays"
_PIECE_BYTES = 4 * allocation.HUGE_PAGE
_LEAST_SHARE = 1 / 4
"""An entry keeps all of a pack in the cache, so it points to none of which it needs less."""


class Place(NamedTuple):
    pack: str
    extent: Extent


_read_only: weakref.WeakValueDictionary[Path, np.ndarray] = weakref.WeakValueDictionary()
"""The packs that this process is using, so that code for every shape has the same memory."""


def load(folder: Path, wanted: Sequence[tuple[Place, bool]]) -> list[np.ndarray] | None:
    """The arrays at some places, each read-only or else private. None if one is damaged."""
    private = functools.cache(lambda pack: cache_files.contents(folder / pack))
    shared = functools.cache(lambda pack: _shared(folder / pack))
    arrays, taken, resident = [], set(), 0
    for place, is_read_only in wanted:
        array = place.extent.within((shared if is_read_only else private)(place.pack))
        pieces = [array] if is_read_only or len(array) < _PIECE_BYTES else _in_passing(array)
        if (len(array), cache_files.checksum_of(pieces)) != place.extent[1:]:
            return None
        if not is_read_only:
            array = memory.aligned_copy(array) if place in taken else array  # Equals may part ways.
            taken.add(place)
            resident += len(array)
            if resident >= _PIECE_BYTES:  # Most variables go unread.
                memory.release(private(place.pack))
                resident = 0
        arrays.append(array)
    for pack in {place.pack for place in taken}:
        memory.release(private(pack))
    return arrays


def _shared(path: Path) -> np.ndarray:
    if (pack := _read_only.get(path)) is None:
        pack = _read_only[path] = cache_files.contents(path)
        pack.flags.writeable = False
    return pack


def arrange(
    folder: Path, arrays: Sequence[np.ndarray], kept: Collection[str], name: Callable[[bytes], str]
) -> tuple[list[Place], dict[str, list[np.ndarray]]]:
    """A place for each array, and the pack to write, if any, for those that the folder lacks.

    The packs in `kept` stay in the cache anyway. `name` turns a new pack's table into its name.
    """
    checksums = [cache_files.checksum_of([array]) for array in arrays]
    places = _find(folder, arrays, checksums, kept)
    firsts: dict[tuple[int, int], int] = {}
    originals = {}
    for at in sorted(set(range(len(arrays))) - places.keys()):
        first = firsts.setdefault((len(arrays[at]), checksums[at]), at)
        is_copy = first == at or _are_equal(_pieces(arrays[first]), arrays[at])
        originals[at] = first if is_copy else at
    packs = {}
    if new := sorted(set(originals.values())):
        pieces, extents = cache_files.pack_pieces(
            [arrays[at] for at in new], [checksums[at] for at in new]
        )
        pack, extent_of = name(pieces[0].tobytes()) + SUFFIX, dict(zip(new, extents))
        places |= {at: Place(pack, extent_of[first]) for at, first in originals.items()}
        packs[pack] = pieces
    return [places[at] for at in range(len(arrays))], packs


def _find(
    folder: Path, arrays: Sequence[np.ndarray], checksums: Sequence[int], kept: Collection[str]
) -> dict[int, Place]:
    """A checksum only suggests where an array is. The bytes decide."""
    places: dict[int, Place] = {}
    for path in folder.glob(f"*{SUFFIX}") if arrays else ():
        with suppress(OSError):
            held = {extent[1:]: extent for extent in cache_files.read_extents(path)}
            likely = {
                at: extent
                for at, array in enumerate(arrays)
                if at not in places and (extent := held.get((len(array), checksums[at])))
            }
            share = sum(extent.size for extent in likely.values()) / (path.stat().st_size + 1)
            if likely and (share >= _LEAST_SHARE or path.name in kept):
                pack = cache_files.contents(path)
                for at, extent in likely.items():
                    if _are_equal(_in_passing(extent.within(pack)), arrays[at]):
                        places[at] = Place(path.name, extent)
    return places


def _pieces(array: np.ndarray) -> list[np.ndarray]:
    return [array[start : start + _PIECE_BYTES] for start in range(0, len(array), _PIECE_BYTES)]


def _in_passing(array: np.ndarray) -> Iterator[np.ndarray]:
    """The pieces of an unwritten array, each of which is released when the next is asked for."""
    for piece in _pieces(array):
        yield piece
        memory.release(piece)


def _are_equal(pieces: Iterable[np.ndarray], array: np.ndarray) -> bool:
    return all(np.array_equal(*pair) for pair in itertools.zip_longest(pieces, _pieces(array)))

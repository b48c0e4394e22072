"""The disk cache: checksummed entries in a private folder of bounded size.

An entry holds where its large arrays are, a pickle, and the pickle's other buffers. Whatever goes
wrong with the disk makes an entry count as missing, and never fails the caller.
"""

from __future__ import annotations

import copyreg
import errno
import functools
import io
import os
import pickle
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ingot.runtime import cache_files, cache_packs
from ingot.runtime.cache_packs import Place
from ingot.runtime.digests import NOTE, code_digest, digest

MOST_BYTES = 4 << 30
_LARGE_ARRAY, _LEAST_PACK = 4 << 10, 256 << 10
_MOST_ENTRIES = 4096
_ABANDONED_SECONDS = 3600

Reducers = Mapping[type, Callable[[Any], Any]]

_reported: set[Path] = set()


class Cache:
    def __init__(self, root: Path | None, most_bytes: int = MOST_BYTES) -> None:
        self.folder = None if root is None else root / f"entries-{os.getuid()}"
        """None if the cache is off."""
        self.most_bytes = most_bytes

    def get(self, key: str) -> Any:
        """The value that was put under a key, or None.

        Its arrays are aligned. Those that were writable are the caller's own.
        """
        with suppress(OSError):
            if (path := self._path(key)) and (parts := cache_files.read_entry(path)):
                listing, pickled, *buffers = parts
                packed = _packed(listing)
                arrays = cache_packs.load(path.parent, list(packed.values()))
                if arrays is not None:
                    for position, array in zip(packed, arrays):
                        buffers[position] = array
                    _touch(path.parent, [path.name, *_packs(packed)])
                    return pickle.loads(pickled.data, buffers=buffers)
        return None

    def put(
        self, key: str, value: Any, beside: str | None = None, reducers: Reducers | None = None
    ) -> bool:
        """Store a value if it can be kept, and say whether it was.

        A value that is of use only `beside` the entry with another key never takes that one's room.
        `reducers` pickle some types in place of their own `__reduce__`.
        """
        if self.folder is None:
            return False
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path, kept = self._path(key), self._files_of(beside) if beside else set()
            if path is None or kept is None:
                return False
            return self._write(path, *_pickled(value, reducers or {}), kept)
        except OSError as error:
            if not (isinstance(error, FileNotFoundError) and self.folder.is_dir()):  # Not a race.
                self._report(f"cannot be written: {error.strerror}")
            return False

    def _files_of(self, key: str) -> set[str] | None:
        """The names of an entry and of its packs, if it is there."""
        path = self._path(key)
        parts = cache_files.read_entry(path) if path else []
        return {path.name, *_packs(_packed(parts[0]))} if path and parts else None

    def _write(self, path: Path, pickled: bytes, arrays: list[np.ndarray], kept: set[str]) -> bool:
        folder = path.parent
        large = {at: array for at, array in enumerate(arrays) if len(array) >= _LARGE_ARRAY}
        if sum(map(len, large.values())) < _LEAST_PACK:
            large = {}
        name = functools.partial(digest, path.name)
        places, files = cache_packs.arrange(folder, list(large.values()), kept, name)
        packed = {at: (x, not large[at].flags.writeable) for at, x in zip(large, places)}
        parts = [np.frombuffer(data, np.uint8) for data in (pickle.dumps(packed), pickled)]
        parts += [array[:0] if at in large else array for at, array in enumerate(arrays)]
        files[path.name] = cache_files.entry_pieces(path.name, parts)

        kept = (kept | _packs(packed)) - files.keys()
        size = sum(len(piece) for pieces in files.values() for piece in pieces)
        if size + sum((folder / name).stat().st_size for name in kept) > self.most_bytes:
            return False
        _touch(folder, kept)
        # Listing the folder is slow, so only a random few of the small entries do it.
        if os.urandom(1)[0] / 256 < max(1 / 16, 64 * size / self.most_bytes):
            self._shrink_to(self.most_bytes - size, kept)
        disk = os.statvfs(folder)
        if size > disk.f_bavail * disk.f_frsize:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for file, pieces in files.items():
            cache_files.write_atomically(folder / file, pieces)
        return True

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """Every entry and pack, from the least recently used."""
        found = []
        with suppress(OSError):
            for path in self.folder.iterdir() if self.folder and self._is_private() else ():
                with suppress(FileNotFoundError):
                    if path.name != NOTE:
                        found.append((path, path.stat()))
        return sorted(found, key=lambda entry: entry[1].st_mtime_ns)

    def clear(self) -> None:
        self._shrink_to(-1)

    def _shrink_to(self, most_bytes: int, kept: Collection[str] = ()) -> None:
        entries = self.entries()
        total = sum(status.st_size for _, status in entries)
        for position, (path, status) in enumerate(entries):
            is_surplus = total > most_bytes or len(entries) - position > _MOST_ENTRIES
            is_abandoned = path.suffix and time.time() - status.st_mtime > _ABANDONED_SECONDS
            if (is_surplus or is_abandoned) and path.name not in kept:
                path.unlink(missing_ok=True)
                total -= status.st_size

    def _is_private(self) -> bool:
        """Entries are code, so a folder that anyone else can reach into is never used."""
        assert self.folder is not None
        status = self.folder.lstat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
        if not is_private:
            self._report("is not used, since it is not a folder of this user's with the mode 700")
        return is_private

    def _report(self, problem: str) -> None:
        assert self.folder is not None
        if self.folder not in _reported:
            _reported.add(self.folder)
            warnings.warn(
                f"the cache {self.folder} {problem}; set INGOT_CACHE_DIR to another folder, or to"
                " nothing to do without one",
                stacklevel=1,
            )

    def _path(self, key: str) -> Path | None:
        if self.folder is None or not self._is_private():
            return None
        return self.folder / digest(code_digest(self.folder), key)


def _pickled(value: Any, reducers: Reducers) -> tuple[bytes, list[np.ndarray]]:
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = pickle.Pickler(file, 5, buffer_callback=buffers.append)
    pickler.dispatch_table = {**copyreg.dispatch_table, **reducers}
    pickler.dump(value)
    return file.getvalue(), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]


def _packed(listing: np.ndarray) -> dict[int, tuple[Place, bool]]:
    """By position among the pickle's buffers, where each large one is, and if it is read-only."""
    packed: dict[int, tuple[Place, bool]] = pickle.loads(listing.data)
    return packed


def _packs(packed: dict[int, tuple[Place, bool]]) -> set[str]:
    return {place.pack for place, _ in packed.values()}


def _touch(folder: Path, names: Iterable[str]) -> None:
    """The least recently used go first."""
    with suppress(OSError):
        for name in names:
            os.utime(folder / name)

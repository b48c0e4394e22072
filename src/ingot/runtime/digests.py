"""The digests that the disk cache's keys are made of, including that of ingot's own source."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import llvmlite
import numpy as np

from ingot.runtime import cache_files

NOTE = "sources"
"""The file in the cache that has the digest of the sources' status, and that of their contents."""
_SETTLED_NANOSECONDS = 3 * 10**9
"""A file that changed more recently could change again and keep its dates."""

_code_digest = ""


def digest(*parts: bytes | str) -> str:
    summary = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        summary.update(b"%d:" % len(data))
        summary.update(data)
    return summary.hexdigest()


def code_digest(private_folder: Path) -> str:
    """Covers everything besides the model that decides what code is generated."""
    global _code_digest
    if not _code_digest:
        sources = sources_digest(Path(__file__).parents[1], private_folder / NOTE)
        versions = sys.version, os.uname().machine, np.__version__, llvmlite.__version__
        _code_digest = digest(*versions, sources)
    return _code_digest


def sources_digest(package: Path, note: Path) -> str:
    """That of the contents of a package's files, which are read only if the note is not of them.

    Whatever writes or replaces a file moves its `st_ctime`, which no program can set back.
    """
    now, files = time.time_ns(), [*_sources(package)]
    stats = [file.stat() for file in files]
    facts = [(x.st_dev, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in stats]
    status = digest(str(package), repr(facts))
    with suppress(OSError):
        noted = note.read_bytes().decode(errors="replace")
        if noted.startswith(status) and len(noted) == 2 * len(status):
            return noted.removeprefix(status)
    contents = digest(*(Path(file).read_bytes() for file in files))
    if all(now - x.st_ctime_ns > _SETTLED_NANOSECONDS for x in stats):
        with suppress(OSError):
            cache_files.write_atomically(note, [np.frombuffer((status + contents).encode(), "u1")])
    return contents


def _sources(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if child.name.endswith(".py"):
            yield child
        elif child.name != "__pycache__" and child.is_dir(follow_symlinks=False):
            yield from _sources(child.path)

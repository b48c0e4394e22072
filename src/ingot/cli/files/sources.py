"""Opens what an argument stands for. Its suffix tells which kind of data it holds."""

from __future__ import annotations

import enum
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ingot.errors import Error


class Kind(enum.Enum):
    """The values are the choices of `--format`."""

    ARRAYS = "arrays"
    JSON_LINES = "jsonl"
    CSV = "csv"
    IMAGE = "image"
    SOUND = "wav"
    BYTES = "bytes"


_BY_SUFFIX = {
    **dict.fromkeys([".npy", ".npz", ".json"], Kind.ARRAYS),
    **dict.fromkeys([".jsonl", ".ndjson"], Kind.JSON_LINES),
    **dict.fromkeys([".csv", ".tsv"], Kind.CSV),
    **dict.fromkeys([".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp"], Kind.IMAGE),
    ".wav": Kind.SOUND,
}
_TO_CONVERT = {
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers", ".parquet"], "CSV"),
    **dict.fromkeys([".mp3", ".flac", ".ogg", ".m4a"], "WAV"),
    **dict.fromkeys([".heic", ".tif", ".tiff", ".avif"], "PNG"),
}
_LITERAL = re.compile(r'\s*([\[{"]|([-+.\deE]+|true|false)\s*$)')


def is_literal(argument: str) -> bool:
    return argument != "-" and bool(_LITERAL.match(argument)) and not os.path.exists(argument)


class Source:
    """A path, `@` and a path, `-` for standard input, or JSON itself."""

    name: str
    file: IO[bytes]

    def __init__(self, argument: str, format: str | None, encoding: str, opened: ExitStack) -> None:
        self._encoding, self._kind = encoding, Kind(format) if format else None
        self.is_file = not is_literal(argument)
        if not self.is_file:
            self.name, self.file = "the argument", io.BytesIO(os.fsencode(argument))
            self._kind = Kind.ARRAYS
        elif argument.startswith("@") and not os.path.exists(argument):
            self._open(argument[1:], opened)
            self._kind = Kind.BYTES
        else:
            self._open(argument, opened)
            self._kind = _BY_SUFFIX.get(self._suffix, self._kind)
            self._kind = self._kind or (Kind.ARRAYS if argument == "-" else None)

    def _open(self, path: str, opened: ExitStack) -> None:
        self.name = "standard input" if path == "-" else path
        self.file = sys.stdin.buffer if path == "-" else opened.enter_context(open(path, "rb"))  # noqa: SIM115
        if path == "-" or not self.file.seekable():
            pipe, self.file = self.file, opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(pipe, self.file)

    @property
    def _suffix(self) -> str:
        return Path(self.name).suffix.lower()

    def kind(self, takes_strings: bool) -> Kind:
        """A model that takes strings decodes a picture or a recording by itself."""
        if takes_strings and self._kind in (None, Kind.IMAGE, Kind.SOUND):
            return Kind.BYTES
        if other := _TO_CONVERT.get(self._suffix):
            raise Error(f"{self._suffix} files are not read; save {self.name} as {other}")
        return self._kind or Kind.ARRAYS

    def read(self, size: int = -1) -> bytes:
        self.file.seek(0)
        return self.file.read(size)

    def lines(self) -> Iterator[str]:
        """With their ends, from the start."""
        self.file.seek(0)
        text = io.TextIOWrapper(self.file, self._encoding, newline="")
        try:
            yield from iter(text.readline, "")
        except UnicodeError:
            raise Error(
                f"{self.name} is not text in {self._encoding.removesuffix('-sig')}; give its"
                " --encoding, such as cp1252 for Excel's plain CSV or utf-16 for its Unicode text"
            ) from None
        finally:
            if not text.closed:
                text.detach()

    def fraction_read(self) -> float:
        return self.file.tell() / max(os.fstat(self.file.fileno()).st_size, 1)

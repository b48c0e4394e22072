"""Reads a protobuf message from a file, and says what a file is where it holds something else."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from ingot.errors import Error
from ingot.tf.formats import schema
from ingot.tf.formats.tensors import MAX_MESSAGE_BYTES

Source = str | os.PathLike[str] | bytes


EXPORT_FROM_KERAS = "load it with Keras, call model.export(folder), and give ingot that folder"
_ORIGINAL = "give ingot the TensorFlow SavedModel or GraphDef that it was converted from"
_UNPACK = "unpack it and give ingot the folder that holds saved_model.pb"

_BY_SUFFIX = {
    ".keras": "a Keras model; read it with ingot.load",
    ".onnx": f"an ONNX model; {_ORIGINAL}",
}
_BY_CONTENT = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull` to fetch it",
    rb"\x89HDF\r\n": "a Keras HDF5 file; name it .h5, and read it with ingot.load",
    rb".{4}TFL3": f"a TensorFlow Lite model; {_ORIGINAL}",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}",
    rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": f"a compressed archive; {_UNPACK}",
    rb".{257}ustar(\x0000|  \x00)": f"a tar archive; {_UNPACK}",
    rb"(\xff\xfe|\xfe\xff)": "UTF-16 text; save it as UTF-8",
}


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file for reading. A pipe or a device could block or never end."""
    try:
        if not path.is_file():
            raise Error(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def refuse_foreign(path: Path) -> None:
    """Raise an error that says what to do if `path` is a kind of file often given by mistake."""
    with opened(path) as file:
        _refuse_foreign_content(file.read(512), str(path), path.suffix)


def _refuse_foreign_content(start: bytes, name: str, suffix: str = "") -> None:
    if description := _BY_SUFFIX.get(suffix.lower()):
        raise Error(f"{name} is {description}")
    for pattern, description in _BY_CONTENT.items():
        if re.match(pattern, start, re.DOTALL):
            raise Error(f"{name} is {description}")


def describe(source: Source) -> str:
    """Return what an error calls `source`."""
    return "the data" if isinstance(source, bytes) else os.fspath(source)


def read_bytes(source: Source) -> bytes:
    """Return the contents of a file that should hold one of TensorFlow's messages."""
    if isinstance(source, bytes):
        _refuse_foreign_content(source, describe(source))
        return source
    path = Path(source)
    refuse_foreign(path)
    with opened(path) as file:
        if path.stat().st_size >= MAX_MESSAGE_BYTES:
            raise Error(f"{path} is larger than the 2 GiB that a protobuf message can hold")
        return file.read()


def is_text(data: bytes) -> bool:
    """Tell the text form from the binary one, in which some tags are control characters."""
    return re.search(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]", data) is None


def parse(message_type: Any, data: bytes, name: str, *, strict: bool = False) -> Any:
    """Parse binary or text `data`. Unless `strict`, text may have fields that the schema lacks."""
    kind = message_type.DESCRIPTOR.name
    if not is_text(data):
        return parse_binary(message_type, data, name)

    # Imported here since it is slow to import and most models are binary.
    from google.protobuf import text_format

    try:
        return text_format.Parse(
            io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read(),
            message_type(),
            allow_unknown_field=not strict,
            descriptor_pool=schema.POOL,
        )
    except (text_format.ParseError, ValueError) as error:
        raise Error(f"{name} is not a valid {kind} in text form: {str(error)[:300]}") from None
    except RecursionError:
        raise Error(f"{name} nests its messages too deeply") from None


def parse_binary(message_type: Any, data: bytes, name: str) -> Any:
    """Parse a message that is known to be in binary form."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        kind = message_type.DESCRIPTOR.name
        raise Error(f"{name} is not a valid {kind}: it is damaged or cut short") from None

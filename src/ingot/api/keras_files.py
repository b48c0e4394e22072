"""Turns a `.keras` or `.h5` file into a SavedModel, which only Keras can do."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ingot.api import restart
from ingot.errors import Error
from ingot.runtime.cache import Cache

_SUFFIXES = (".keras", ".h5", ".hdf5")
_SUFFIX_BY_START = {b"PK\x03\x04": ".keras", b"\x89HDF": ".h5"}
_OLDEST_KERAS = (3, 16)
"""The safe mode of some older ones lets a model run code, or read other files."""
_LIBRARIES = ("keras.", "keras_hub.", "tensorflow_text.")
"""They register layers of their own on import, which do not keep a model from the cache."""
_INSTALL = f"pip install tensorflow 'keras>={_OLDEST_KERAS[0]}.{_OLDEST_KERAS[1]}'"
_EXPORT = (
    "if you trust it, load it with the Keras that wrote it, which for Keras 2 is tf_keras; then"
    " call model.export(folder), and give ingot that folder"
)
_STYLES = r"\x1b\[\d+m"


def is_keras_file(path: object) -> bool:
    is_path = isinstance(path, str | os.PathLike)
    return is_path and Path(path).suffix.lower() in _SUFFIXES and os.path.isfile(path)  # type: ignore[arg-type]


def describe(path: str | os.PathLike[str]) -> str:
    """A key for the cache. There is none while the user's own layers are registered."""
    if _has_custom_objects():
        raise ValueError("no key covers their code")
    return f"keras {restart.describe_file(Path(path))}"


def _has_custom_objects() -> bool:
    if (keras := sys.modules.get("keras")) is None or not hasattr(keras, "src"):
        return False
    scope = keras.src.backend.common.global_state.get_global_attribute("custom_objects_scope_dict")
    objects = {**keras.saving.get_custom_objects(), **(scope or {})}.values()
    return not all(getattr(x, "__module__", "").startswith(_LIBRARIES) for x in objects)


@contextmanager
def as_saved_model(
    path: str | os.PathLike[str], cache: Cache | None = None
) -> Iterator[str | os.PathLike[str]]:
    """A temporary export of a Keras file, which `cache` may keep. Other paths stay as they are."""
    if not is_keras_file(path):
        yield path
        return
    import tempfile  # Slow to import.

    with tempfile.TemporaryDirectory(prefix="ingot-") as scratch:
        folder, key = Path(scratch, "export"), cache and _key(path)
        if cache and key and (contents := cache.get(key)):
            for name, data in contents.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data)
        else:
            _export(Path(path), folder)
            if cache and key and key == _key(path):
                cache.put(key, {x.relative_to(folder): x.read_bytes() for x in _files_in(folder)})
        for file in _files_in(folder):
            os.utime(file, (0, 0))  # So that the cache knows the same export again.
        yield folder


def _key(path: str | os.PathLike[str]) -> str | None:
    with suppress(OSError, ValueError):
        return f"export {describe(path)}"
    return None


def _files_in(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file()]


def _export(path: Path, folder: Path) -> None:
    from ingot.tf.formats import files

    with files.opened(path) as file:
        suffix = _SUFFIX_BY_START.get(file.read(4))
    if suffix is None:
        raise Error(
            f"{path} is neither a zip nor an HDF5 file, as a Keras model is; it may be damaged, or"
            " a Git LFS pointer"
        )
    if not all(map(importlib.util.find_spec, ("keras", "tensorflow"))):
        raise Error(f"{path} is a Keras model, and reading it needs Keras; try {_INSTALL}")
    import keras

    if tuple(map(int, keras.__version__.split(".")[:2])) < _OLDEST_KERAS:
        raise Error(f"Keras {keras.__version__} cannot be trusted to read {path}; try {_INSTALL}")
    # Keras goes by the suffix, but its earlier versions wrote HDF5 under either.
    link = folder.with_name(f"model{suffix}")
    link.symlink_to(path.absolute())
    try:
        model = keras.saving.load_model(link, compile=False, safe_mode=True)
        model.export(folder, verbose=False)
    except Exception as error:  # Each layer may raise anything about its part of the file.
        reason = _reason(error).replace(str(link), str(path))
        raise Error(
            f"Keras, in its safe mode, fails on {path}: {reason}\nhint: {_hint(reason)}"
        ) from error


def _reason(error: BaseException) -> str:
    """The innermost complaint. Those around it each repeat the model's whole configuration."""
    text = re.sub(_STYLES, "", str(error)).rpartition("Exception encountered: ")[2]
    return textwrap.shorten(text.partition("Full object config")[0], 600) or type(error).__name__


def _hint(reason: str) -> str:
    if "No model config" in reason:
        return "this file holds only weights; build the model, load them, and call model.save"
    return _EXPORT

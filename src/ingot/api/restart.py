"""Lets a second process start from the disk cache, with nothing parsed, translated or compiled.

A loaded model is stored under a key made from its files. Its code and prepared weights are stored
under the random lineage of that stored state, so they can never be paired with other values.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from ingot import progress
from ingot.api.state import State
from ingot.errors import Error
from ingot.runtime.digests import digest
from ingot.runtime.executable import Executable
from ingot.runtime.image import Image
from ingot.runtime.memory import address_of
from ingot.runtime.native.support import support
from ingot.runtime.options import Options
from ingot.runtime.variable import Variable, in_turn
from ingot.tf.graph.store import STATE_SUFFIX

_MOST_HASHED_BYTES = 2 << 30

Weight = np.ndarray | int
"""A prepared weight's bytes, or the position of the variable whose own memory it is."""


class _Session(Protocol):
    store: State
    options: Options


class HasSession(Protocol):
    @property
    def session(self) -> _Session: ...


Loaded = TypeVar("Loaded", bound=HasSession)


def loaded(read: Callable[[], Loaded], describe: Callable[[], str], options: Options) -> Loaded:
    """What `read` gives, or gave before when its files had the same description."""
    with progress.phase("reading"), support.loading(options.cache):
        return _loaded(read, describe, options)


def _loaded(read: Callable[[], Loaded], describe: Callable[[], str], options: Options) -> Loaded:
    key = _described(describe) if options.cache_dir else None
    if key is None:
        return read()
    model: Loaded | None
    model, files_read = options.cache.get(key) or (None, {})
    if model is None or not _are_unchanged(files_read):
        model = read()
        assets = model.session.store.assets
        is_random = any(name.endswith(STATE_SUFFIX) for name in model.session.store.variables)
        was_overwritten = _described(describe) != key
        if is_random or was_overwritten or _has_foreign_kernels():
            return model
        entry = model, assets.files_read if assets else {}
        if not options.cache.put(key, entry, reducers={Variable: _without_copying}):
            return model
        if stored := options.cache.get(key):
            model.session.store.take_variables_of(stored[0].session.store)
    model.session.options = options
    model.session.store.mark_as_stored(key)
    return model


def _without_copying(variable: Variable) -> tuple[Any, ...]:
    """For the variables of a model that nothing else has yet."""
    return Variable.adopt, (variable.storage,)


def _are_unchanged(files_read: Mapping[str, tuple[str, bytes]]) -> bool:
    """Which files a model reads, such as vocabularies, is known only once it has been loaded."""
    try:
        return all(
            (os.path.realpath(path), _sha256(Path(path))) == found
            for path, found in files_read.items()
        )
    except (OSError, ValueError):
        return False


def _described(describe: Callable[[], str]) -> str | None:
    """None leaves it to the readers to say what is wrong with the files."""
    try:
        return f"model {describe()}"
    except (Error, OSError, TypeError, ValueError):
        return None


def describe_saved_model(path: str | os.PathLike[str]) -> str:
    file = Path(path, "saved_model.pb")
    if not file.is_file():
        from ingot.tf.formats.saved_model import find_saved_model

        file = find_saved_model(Path(path))
    folder = file.parent.absolute()
    has_assets = any(x.is_dir() and os.listdir(x) for x in _starting_with("assets", folder))
    checkpoint = describe_checkpoint(folder / "variables" / "variables")
    # A model keeps the paths of its assets.
    return digest(str(folder) * has_assets, describe_file(file), checkpoint)


def describe_checkpoint(prefix: Path) -> str:
    parts = []
    # A `Path` drops the slash of a prefix such as `weights/`, whose index is `weights/.index`.
    files = _starting_with(f"{prefix.name}.", prefix.parent)
    for path in files + _starting_with(".index", prefix) + _starting_with(".data-", prefix):
        status = path.stat()  # The index has a checksum of every tensor.
        is_data = path.name.startswith((f"{prefix.name}.data-", ".data-"))
        parts.append(path.name)
        parts.append(f"{status.st_size} {status.st_mtime_ns}" if is_data else describe_file(path))
    return digest(*parts)


def _starting_with(start: str, folder: Path) -> list[Path]:
    """A pattern would take longer to compile than the rest of a small model's key."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return [folder / name for name in names if name.startswith(start)]


def describe_file(path: Path) -> str:
    return _sha256(path).hex()


def _sha256(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > _MOST_HASHED_BYTES:
        raise ValueError("reading it might never end")
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").digest()


def _has_foreign_kernels() -> bool:
    """A user's own kernel is code that no key covers."""
    registry = sys.modules.get("ingot.tf.registry")
    return registry is not None and any(
        not kernel.is_built_in for kernel in registry.kernels().values()
    )


def is_stored(state: State) -> bool:
    """Whether the disk cache has the model that a state came from, so that code may join it."""
    return state.stored_versions is not None and not _has_foreign_kernels()


def keep(state: State, name: str, options: Options, value: object) -> bool:
    """Store something that was made by translating a model which `is_stored`."""
    key = f"code {state.lineage} {name} {options.key}"
    return options.cache.put(key, (value, state.additions), beside=state.stored_as)


def find(state: State, name: str, options: Options) -> Any:
    if state.stored_versions is None:
        return None
    value, additions = options.cache.get(f"code {state.lineage} {name} {options.key}") or (
        None,
        None,
    )
    if additions:
        state.add(additions)
    return value


def find_executable(state: State, name: str, options: Options) -> Executable | None:
    """Code that a clone has, or that an earlier process left, bound to this state's variables."""
    found = _from_clone(state, name) or _from_disk(state, name, options)
    if found is None:
        return None
    executable, keys = found
    state.executables[executable] = f"{state.lineage} {name}", keys
    return executable


def _from_clone(state: State, name: str) -> tuple[Executable, Sequence[str]] | None:
    name = f"{state.lineage} {name}"
    for twin, (other_name, keys) in state.executables.items():
        # Translation may create variables, such as the state of a random op.
        if other_name == name and state.variables.keys() >= set(keys):
            return twin.with_variables(_bind(state, twin.image, keys)), keys
    return None


def _from_disk(
    state: State, name: str, options: Options
) -> tuple[Executable, Sequence[str]] | None:
    if not (stored := find(state, name, options)):
        return None
    image, keys, weights, recipes = stored
    executable = Executable.load(image, _bind(state, image, keys), options)

    def install() -> None:
        if weights is not None and _has_stored_sources(state, executable):
            executable.weights.install([_restored(x, executable) for x in weights], recipes)

    in_turn(executable.weights.sources, install)
    return executable, keys


def keep_executable(state: State, name: str, executable: Executable, keys: Sequence[str]) -> None:
    state.executables[executable] = f"{state.lineage} {name}", keys

    def store() -> None:
        def put(weights: list[Weight] | None) -> bool:
            entry = executable.image, keys, weights, executable.weights.recipes
            return keep(state, name, executable.options, entry)

        if not (_has_stored_sources(state, executable) and put(_weights_to_store(executable))):
            put(None)

    if is_stored(state):
        with progress.phase("storing"):
            in_turn(executable.weights.sources, store)


def _weights_to_store(executable: Executable) -> list[Weight]:
    """Read-only, so that code for other shapes can share them once they are read back."""
    executable.weights.refresh()
    variables = {
        (address_of(variable.storage), variable.storage.nbytes): position
        for position, variable in enumerate(executable.variables)
    }
    weights: list[Weight] = []
    for array in executable.weights.arrays:
        contents = np.frombuffer(array.reshape(-1).view(np.uint8).data.toreadonly(), np.uint8)
        weights.append(variables.get((address_of(array), array.nbytes), contents))
    return weights


def _restored(weight: Weight, executable: Executable) -> np.ndarray:
    return executable.variables[weight].storage if isinstance(weight, int) else weight


def _bind(state: State, image: Image, keys: Sequence[str]) -> list[Variable]:
    written = image.written + (image.sequel.written if image.sequel else ())
    state.make_writable(keys[position] for position in written)
    return [state.variables[key] for key in keys]


def _has_stored_sources(state: State, executable: Executable) -> bool:
    versions = state.stored_versions
    return versions is not None and all(
        versions.get(source) == source.version for source in executable.weights.sources
    )

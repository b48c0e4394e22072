"""The callable that users hold: it checks arguments, and keeps code for the shapes it has met."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias, cast

import numpy as np

from ingot.errors import Error
from ingot.runtime import locks
from ingot.runtime.executable import Executable
from ingot.runtime.inputs import Input
from ingot.runtime.native.records import Native, Retired
from ingot.runtime.native.support import support
from ingot.runtime.recent import with_latest

__all__ = ["Function", "General", "Input", "RecompileWarning", "Specialisation"]

Results: TypeAlias = tuple[np.ndarray, ...]
Specialisation: TypeAlias = Callable[..., Results]
Key: TypeAlias = tuple[tuple[np.dtype, tuple[int, ...]], ...]
Place: TypeAlias = tuple[int, int]
"""The position of an input, and one of its axes."""
Specialise: TypeAlias = Callable[[Sequence[np.ndarray], frozenset[Place] | None], Specialisation]
"""Gives code for some arrays. It leaves the given sizes open, or with None, those that it likes."""

MOST_SPECIALISATIONS = 64
_COMPILES_BEFORE_WARNING = 10
_TRIAL_SIZES = (64, 256, 16, 1024, 2)
"""What an open size is taken to be, in turn, until the model accepts one."""


class RecompileWarning(UserWarning):
    """A function keeps meeting shapes that its code does not serve, and compiles for each."""


class General(Protocol):
    """A specialisation whose `is_general` is true serves many shapes, and says which."""

    def attempt(self, arrays: Sequence[np.ndarray]) -> Results | None: ...


class Function(Native):
    """Takes arrays by position or by name, and returns a dict or, with no `outputs`, a tuple.

    `specialise` gets the arrays of a call that no code serves. If it returns an `Executable`,
    later calls that this serves go straight to native code and never reach `__call__`.
    Without `has_order` the order of the inputs means nothing, so several must be given by name.
    """

    has_order = True
    _general: tuple[General, ...] = ()
    _revision = 0
    """How many times it has had to forget its code."""

    def __init__(
        self,
        inputs: Sequence[Input],
        outputs: Sequence[str] | None,
        specialise: Specialise,
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = None if outputs is None else tuple(outputs)
        assert outputs is None or len(set(outputs)) == len(outputs), "outputs need distinct names"
        self.specialise = specialise
        self._names = tuple(port.name for port in self.inputs)
        self._specialisations: dict[Key, Specialisation] = {}
        self._compiles = 0

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        values = self._arrange(positional, named)
        arrays = [port.convert(value) for port, value in zip(self.inputs, values)]
        results = None
        try:
            while results is None:
                with suppress(Retired):
                    results = self._run(_key(arrays), arrays)
        except (MemoryError, RecursionError) as error:
            raise _exhausted(error) from None
        return tuple(results) if self.outputs is None else dict(zip(self.outputs, results))

    def _run(self, key: Key, arrays: Sequence[np.ndarray]) -> Results | None:
        """None means that another thread has added code meanwhile, which is worth trying."""
        if found := self._specialisations.get(key):
            return found(*arrays)
        tried = self._general
        for general in tried:
            if (results := general.attempt(arrays)) is not None:
                return results
        with locks.compiling:
            if self._general is not tried or key in self._specialisations:
                return None
            found = self._specialise(key, arrays, None)
            self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING:
            warnings.warn(self._describe_recompiles(key), RecompileWarning, stacklevel=3)
        if _is_general(found):
            if (results := cast(General, found).attempt(arrays)) is not None:
                return results
            found = self._specialise(key, arrays, frozenset())
        return found(*arrays)

    def compile_for(
        self, /, *positional: Sequence[int | None], **named: Sequence[int | None]
    ) -> None:
        """Compile for inputs of the given shapes now, so that the first call need not.

        None stands for any size. An input whose shape is fully known may be left out.
        """
        fixed = {
            port.name: port.shape
            for port in self.inputs[len(positional) :]
            if port.shape is not None and None not in port.shape
        }
        shapes = self._arrange(positional, fixed | named, np.shape)
        places = frozenset(
            (position, axis)
            for position, shape in enumerate(shapes)
            for axis, size in enumerate(shape if isinstance(shape, tuple | list) else ())
            if size is None
        )
        failures = []
        for trial in _TRIAL_SIZES if places else _TRIAL_SIZES[:1]:
            arrays = [x.convert(_blank(x, shape, trial)) for x, shape in zip(self.inputs, shapes)]
            try:
                specialisation = self._specialise(_key(arrays), arrays, places)
            except (MemoryError, RecursionError) as error:
                raise _exhausted(error) from None
            except Error as error:
                failures.append(error)
            else:
                if isinstance(specialisation, Executable):
                    specialisation.prepare()
                return
        raise failures[0]

    def forget(self) -> None:
        """Drop all code, because something that it was specialised on has changed."""
        stale = [*self._specialisations.values(), *self._general]
        self._specialisations, self._general = {}, ()
        self._revision += 1
        self._route_to(())
        for specialisation in stale:
            if isinstance(specialisation, Executable):
                specialisation.retire()

    @property
    def _positions(self) -> tuple[str, ...]:
        """The inputs that may be given by position."""
        return self._names if self.has_order or len(self._names) == 1 else ()

    def _route_to(self, executables: tuple[Executable, ...]) -> None:
        self._native = self._names, self.outputs, executables, self._positions

    def _arrange(
        self,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        from_default: Callable[[np.ndarray], Any] = np.asarray,
    ) -> list[Any]:
        """Put the arguments in the order of the inputs."""
        if positional and self._names and not self._positions:
            raise self._misuse("give each input by name, since the model records no order for them")
        if (tuple(named), len(positional)) in ((self._names, 0), ((), len(self.inputs))):
            return [*positional, *named.values()]
        if len(positional) > len(self.inputs):
            raise self._misuse(f"too many arguments ({len(positional)})")
        for name in named.keys() - self._names[len(positional) :]:
            if name in self._names:
                raise self._misuse(f"the input {name!r} is given twice")
            raise self._misuse(f"there is no input {name!r}")
        rest = self.inputs[len(positional) :]
        if missing := [x.name for x in rest if x.name not in named and x.default is None]:
            raise self._misuse(f"no value is given for {', '.join(map(repr, missing))}")
        later = [named[x.name] if x.name in named else from_default(x.default) for x in rest]  # type: ignore[arg-type]
        return [*positional, *later]

    def _misuse(self, problem: str) -> Error:
        names = ", ".join(map(repr, self._names))
        return Error(f"{problem}; the inputs are {names}" if names else f"{problem}; it takes none")

    def _specialise(
        self, key: Key, arrays: Sequence[np.ndarray], places: frozenset[Place] | None
    ) -> Specialisation:
        with locks.compiling:
            if not places and key in self._specialisations:
                return self._specialisations[key]
            specialisation = self._specialise_afresh(arrays, places)
            self._remember(key, specialisation)
        return specialisation

    def _specialise_afresh(
        self, arrays: Sequence[np.ndarray], places: frozenset[Place] | None
    ) -> Specialisation:
        """What code is specialised on may change while it is being made."""
        while True:
            revision, specialisation = self._revision, self.specialise(arrays, places)
            if revision == self._revision:
                return specialisation

    def _remember(self, key: Key, specialisation: Specialisation) -> None:
        """Exact code is tried first, and then the general code from the oldest and narrowest."""
        if not _is_general(specialisation):
            self._specialisations = with_latest(
                self._specialisations, key, specialisation, MOST_SPECIALISATIONS
            )
        elif specialisation not in self._general:
            self._general = (*self._general, cast(General, specialisation))[-MOST_SPECIALISATIONS:]
        exact = (x for shapes, x in self._specialisations.items() if _takes(x, shapes))
        executables = tuple(
            found
            for found in (*reversed([*exact]), *self._general)
            if isinstance(found, Executable)
            and (self.outputs is None or len(self.outputs) == len(found.image.results))
        )
        self._route_to(executables)
        if executables and type(self).__call__ is Function.__call__:
            support().accelerate(type(self))

    def _describe_recompiles(self, latest: Key) -> str:
        changes = []
        for position, port in enumerate(self.inputs):
            shapes = [key[position][1] for key in (*self._specialisations, latest)]
            if len(set(map(len, shapes))) > 1:
                changes.append(f"the rank of {port.name!r}")
                continue
            for axis, sizes in enumerate(zip(*shapes)):
                if min(sizes) < max(sizes):
                    changes.append(
                        f"dimension {axis} of {port.name!r} (from {min(sizes)} to {max(sizes)})"
                    )
        return (
            f"this function has been compiled {self._compiles} times, because of changes in"
            f" {', '.join(changes) or 'the types of its inputs'}; `ingot inspect` names the node"
            " that needs to know a size"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Code stays behind, and is compiled again for whichever machine unpickles this."""
        return self.__dict__ | {"_specialisations": {}, "_general": (), "_compiles": 0}

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f" -> {', '.join(self.outputs)}"
        return f"<{type(self).__name__}({', '.join(self._names)}){outputs}>"


def _is_general(specialisation: Specialisation) -> bool:
    return getattr(specialisation, "is_general", False)


def _takes(specialisation: Specialisation, key: Key) -> bool:
    """Whether it is native code that takes just what the function does, as the wrapper assumes."""
    return isinstance(specialisation, Executable) and specialisation.image.arguments == key


def _exhausted(error: Exception) -> Error:
    if isinstance(error, RecursionError):
        return Error("the program nests too deeply for Python's recursion limit")
    return Error(f"there is not enough memory. {error}".strip())


def _key(arrays: Sequence[np.ndarray]) -> Key:
    return tuple([(array.dtype, array.shape) for array in arrays])


def _blank(port: Input, shape: Sequence[int | None], trial: int) -> np.ndarray:
    dtype = np.dtype(np.float32) if port.numpy_dtype is None else port.numpy_dtype
    try:
        sizes = [trial if size is None else size for size in shape]
        return np.full(sizes, b"", object) if dtype.hasobject else np.zeros(sizes, dtype)
    except (TypeError, ValueError, MemoryError) as error:
        raise Error(f"{shape!r} cannot be the shape of {port.name!r}: {error}") from None

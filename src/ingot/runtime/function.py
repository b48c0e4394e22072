"""The callable that users hold: it checks arguments, and keeps code for the shapes it has met."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from ingot.errors import Error
from ingot.runtime import locks
from ingot.runtime.executable import Executable
from ingot.runtime.inputs import Input
from ingot.runtime.native.records import Native, Retired
from ingot.runtime.native.support import support

__all__ = ["Function", "Input", "Provisional", "RecompileWarning", "Specialisation"]

Specialisation: TypeAlias = Callable[..., tuple[np.ndarray, ...]]
Key: TypeAlias = tuple[tuple[np.dtype, tuple[int, ...]], ...]

MOST_SPECIALISATIONS = 64
_MOST_PROVISIONAL = 4096
_RECENT_CALLS, _CALLS_TO_EARN_EXACT_CODE = 128, 32
_COMPILES_BEFORE_WARNING = 10


class RecompileWarning(UserWarning):
    """A function keeps meeting new shapes, and compiles for each."""


class Provisional:
    """Serves shapes without code of their own, until they come often or a call fails."""

    exact: Callable[[], Specialisation]
    """Compiles what replaces it."""

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        raise NotImplementedError


class Function(Native):
    """Takes arrays by position or by name, and returns a dict or, with no `outputs`, a tuple.

    `specialise` gets the arrays of the first call with new shapes. If it returns an `Executable`,
    later calls with those shapes go straight to native code and never reach `__call__`.
    Without `has_order` the order of the inputs means nothing, so several must be given by name.
    """

    has_order = True
    _revision = 0
    """How many times it has had to forget its code."""

    def __init__(
        self,
        inputs: Sequence[Input],
        outputs: Sequence[str] | None,
        specialise: Callable[[Sequence[np.ndarray]], Specialisation],
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = None if outputs is None else tuple(outputs)
        assert outputs is None or len(set(outputs)) == len(outputs), "outputs need distinct names"
        self.specialise = specialise
        self._names = tuple(port.name for port in self.inputs)
        self._specialisations: dict[Key, Specialisation] = {}
        self._provisional: dict[Key, Provisional] = {}
        self._recent: deque[int] = deque(maxlen=_RECENT_CALLS)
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

    def _run(self, key: Key, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        found = self._find(key) or self._specialise(key, arrays)
        if isinstance(found, Provisional):
            self._recent.append(id(found))
            if self._recent.count(id(found)) < _CALLS_TO_EARN_EXACT_CODE or locks.compiling.is_busy:
                try:
                    return found(*arrays)
                except Error:
                    pass  # Exact code gives the message, or may need less memory.
            found = self._specialise(key, arrays, is_exact=True)
        return found(*arrays)

    def _find(self, key: Key) -> Specialisation | None:
        return self._specialisations.get(key) or self._provisional.get(key)

    def compile_for(self, /, *positional: Sequence[int], **named: Sequence[int]) -> None:
        """Compile for inputs of the given shapes now, so that the first call need not.

        An input whose shape is fully known may be left out.
        """
        fixed = {
            port.name: port.shape
            for port in self.inputs[len(positional) :]
            if port.shape is not None and None not in port.shape
        }
        shapes = self._arrange(positional, fixed | named, np.shape)
        arrays = [port.convert(_blank(port, shape)) for port, shape in zip(self.inputs, shapes)]
        try:
            specialisation = self._specialise(_key(arrays), arrays, is_exact=True)
        except (MemoryError, RecursionError) as error:
            raise _exhausted(error) from None
        if isinstance(specialisation, Executable):
            specialisation.prepare()

    def forget(self) -> None:
        """Drop all code, because something that it was specialised on has changed."""
        stale, self._specialisations, self._provisional = self._specialisations, {}, {}
        self._revision += 1
        self._route_to(())
        for specialisation in stale.values():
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
        self, key: Key, arrays: Sequence[np.ndarray], is_exact: bool = False
    ) -> Specialisation:
        with locks.compiling:
            if key in self._specialisations:
                return self._specialisations[key]
            specialisation = self._provisional.pop(key, None) or self._specialise_afresh(arrays)
            if isinstance(specialisation, Provisional):
                if not is_exact:
                    if len(self._provisional) == _MOST_PROVISIONAL:
                        del self._provisional[next(iter(self._provisional))]
                    self._provisional[key] = specialisation
                    return specialisation
                specialisation = specialisation.exact()
            self._remember(key, specialisation)
        if not is_exact:
            self._compiles += 1
            if self._compiles == _COMPILES_BEFORE_WARNING:
                warnings.warn(self._describe_recompiles(), RecompileWarning, stacklevel=4)
        return specialisation

    def _specialise_afresh(self, arrays: Sequence[np.ndarray]) -> Specialisation:
        """What code is specialised on may change while it is being made."""
        while True:
            revision, specialisation = self._revision, self.specialise(arrays)
            if revision == self._revision:
                return specialisation

    def _remember(self, key: Key, specialisation: Specialisation) -> None:
        kept = [*self._specialisations.items(), (key, specialisation)][-MOST_SPECIALISATIONS:]
        self._specialisations = dict(kept)
        executables = tuple(
            found
            for shapes, found in reversed(self._specialisations.items())
            if isinstance(found, Executable) and self._is_direct(shapes, found)
        )
        self._route_to(executables)
        if executables and type(self).__call__ is Function.__call__:
            support().accelerate(type(self))

    def _is_direct(self, key: Key, executable: Executable) -> bool:
        """Whether it takes and gives just what the function does, as the wrapper assumes."""
        image = executable.image
        return image.arguments == key and (
            self.outputs is None or len(self.outputs) == len(image.results)
        )

    def _describe_recompiles(self) -> str:
        changes = []
        for position, port in enumerate(self.inputs):
            shapes = [key[position][1] for key in self._specialisations]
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
            f" {', '.join(changes) or 'the types of its inputs'}; pad or resize inputs to a few"
            " shapes, and call compile_for with those to compile them ahead"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Code stays behind, and is compiled again for whichever machine unpickles this."""
        return self.__dict__ | {"_specialisations": {}, "_provisional": {}, "_compiles": 0}

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f" -> {', '.join(self.outputs)}"
        return f"<{type(self).__name__}({', '.join(self._names)}){outputs}>"


def _exhausted(error: Exception) -> Error:
    if isinstance(error, RecursionError):
        return Error("the program nests too deeply for Python's recursion limit")
    return Error(f"there is not enough memory. {error}".strip())


def _key(arrays: Sequence[np.ndarray]) -> Key:
    return tuple([(array.dtype, array.shape) for array in arrays])


def _blank(port: Input, shape: Sequence[int]) -> np.ndarray:
    dtype = np.dtype(np.float32) if port.numpy_dtype is None else port.numpy_dtype
    try:
        return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)
    except (TypeError, ValueError, MemoryError) as error:
        raise Error(f"{shape!r} cannot be the shape of {port.name!r}: {error}") from None

"""Calls a built library from Python, by its own description. Each wheel holds a copy.

So it may import only NumPy, the standard library, and the modules that `wheels.py` also copies.
"""

from __future__ import annotations

import copy
import ctypes
import importlib
import json
import math
import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from ctypes import c_char_p, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from ingot.errors import Error
from ingot.quotas import usable_cpus
from ingot.runtime.inputs import Input, as_array

_WRONG_SIZES = -3
_STATUS_WORDS, _ALIGNMENT = 10, 64
_MOST_REMEMBERED_SHAPES = 1024
_KINDS = {"p": "b", "s": "i", "u": "u", "f": "f"}

Shape = tuple[int, ...]


class MissingName(Error, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Library:
    """The code and the weights, which the system maps from the file and processes share."""

    def __init__(self, path: str, name: str) -> None:
        self._name, self._library = name, ctypes.CDLL(path)
        self.description = json.loads(self.function("describe", c_char_p)())
        self.call = self.function("call", c_int, c_int, *[c_void_p] * 8)
        self.call_sizes = self.function("call_sizes", c_int, c_int, c_void_p, c_void_p)
        self.error_text = self.function("error_text", c_char_p, c_int)
        self.variables: weakref.WeakSet[_State] = weakref.WeakSet()
        self._pools: dict[int, int] = {}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def function(self, word: str, result: Any, *parameters: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *parameters)((f"{self._name}_{word}", self._library))

    def __reduce__(self) -> tuple[Any, ...]:
        return _installed, (self._name,)

    def pool(self, threads: int) -> int | None:
        if (threads := min(threads, self.description["threads"])) < 2:
            return None
        if threads not in self._pools:
            if not (pool := self.function("pool_create", c_void_p)()):
                raise Error("there is not enough memory for a thread pool")
            self.function("pool_limit", None, c_void_p, c_int64)(pool, threads)
            self._pools.setdefault(threads, pool)
        return self._pools[threads]

    def _after_fork(self) -> None:
        for pool in self._pools.values():
            self.function("pool_after_fork", None, c_void_p)(pool)
        for state in self.variables:
            state.lock = threading.Lock()


def _installed(module: str) -> Library:
    library: Library = importlib.import_module(module)._library
    return library


class _State:
    """The block of variables, which one call at a time may use."""

    def __init__(self, library: Library) -> None:
        size = library.description["variables_bytes"]
        padded = np.zeros(size + _ALIGNMENT, np.uint8)
        self.block = padded[-padded.ctypes.data % _ALIGNMENT :][:size]
        self.address: int = self.block.ctypes.data
        self.lock: Any = nullcontext()
        if size:
            self.lock = threading.Lock()
            library.variables.add(self)
            library.function("reset", None, c_void_p)(self.address)

    def view(self, variable: Mapping[str, Any]) -> np.ndarray:
        return np.ndarray(
            variable["shape"], _dtype(variable["dtype"]), self.block, variable["offset"]
        )


class Variables(Mapping[str, np.ndarray]):
    """Those that are not frozen. Reading gives a copy, and assigning changes later calls."""

    def __init__(self, state: _State, variables: Iterable[Mapping[str, Any]]) -> None:
        self._state = state
        self._views = {x["name"]: state.view(x) for x in variables if not x["internal"]}

    def _view(self, name: str) -> np.ndarray:
        if name not in self._views:
            raise MissingName(
                f"there is no variable {name!r}; there are {list(self._views) or 'none'}\n"
                "hint: one that no signature writes is frozen, unless --feed-variable names it"
            )
        return self._views[name]

    def __getitem__(self, name: str) -> np.ndarray:
        with self._state.lock:
            return self._view(name).copy()

    def __setitem__(self, name: str, value: Any) -> None:
        view = self._view(name)
        array = as_array(value, view.dtype, view.shape, f"the variable {name!r}")
        with self._state.lock:
            view[...] = array

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)


class _Scratch:
    """What one call at a time uses: a status, and then the workspace."""

    def __init__(self, workspace_bytes: int) -> None:
        self.workspace_bytes = workspace_bytes
        self.words = np.empty(_STATUS_WORDS + workspace_bytes // 8 + 1, np.int64)
        self.status: int = self.words.ctypes.data
        self.workspace = self.status + 8 * _STATUS_WORDS


class _Needs(NamedTuple):
    table: ctypes.Array[c_int64]
    """The inputs' dimensions."""
    workspace_bytes: int
    outputs: list[Shape]


class Function:
    """A signature. It takes arrays by name, or by position if they have an order."""

    def __init__(self, model: Model, number: int) -> None:
        self._model, self._library = model, model._library
        self._state, self._spare = model._state, model._spare
        self._pool, self._number = self._library.pool(model._threads), number
        self._stated = stated = self._library.description["signatures"][number]
        self.inputs = tuple(map(_input, stated["inputs"]))
        names = tuple(port["name"] for port in stated["outputs"])
        self.outputs = names if stated["named_outputs"] else None
        self._names = frozenset(port.name for port in self.inputs)
        self._input_dtypes = [port.dtype for port in self.inputs]
        self._dtypes = [_dtype(port["dtype"]) for port in stated["outputs"]]
        self._sizes = c_int64 * (1 + sum(2 + port["slots"] for port in stated["outputs"]))
        self._addresses = c_void_p * len(self.inputs), c_void_p * len(names)
        self._needs: dict[tuple[Shape, ...], _Needs] = {}

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if positional or named.keys() != self._names:
            named = self._by_name(positional, named)
        arrays = [named[port.name] for port in self.inputs]
        for at, (x, dtype) in enumerate(zip(arrays, self._input_dtypes)):
            if not (type(x) is np.ndarray and x.dtype is dtype and x.flags.carray):
                arrays[at] = self.inputs[at].convert(x)
        shapes = tuple([array.shape for array in arrays])
        try:
            results = self._run(arrays, self._needs.get(shapes) or self._measure(arrays))
        except MemoryError:
            raise Error("there is not enough memory for arrays of these sizes") from None
        return tuple(results) if self.outputs is None else dict(zip(self.outputs, results))

    def _run(self, arrays: Sequence[np.ndarray], needs: _Needs) -> list[np.ndarray]:
        results = list(map(np.empty, needs.outputs, self._dtypes))
        inputs = self._addresses[0](*map(_address, arrays))
        outputs = self._addresses[1](*map(_address, results))
        sizes = self._sizes() if self._stated["sizes_depend_on_data"] else None
        scratch, state = self._take_scratch(needs.workspace_bytes), self._state
        try:
            with state.lock:
                outcome = self._library.call(
                    *(self._number, needs.table, inputs, outputs, sizes, state.address),
                    *(scratch.workspace, self._pool, scratch.status),
                )
            if outcome:
                raise Error(_message(self._library.error_text(outcome), scratch.words[1:]))
        finally:
            self._spare.append(scratch)
        if sizes is None:
            return results
        pairs = zip(results, self._output_shapes(sizes))
        return [x.ravel()[: math.prod(shape)].reshape(shape).copy() for x, shape in pairs]

    def _take_scratch(self, workspace_bytes: int) -> _Scratch:
        try:
            scratch = self._spare.pop()
        except IndexError:
            return _Scratch(workspace_bytes)
        return scratch if scratch.workspace_bytes >= workspace_bytes else _Scratch(workspace_bytes)

    def _measure(self, arrays: Sequence[np.ndarray]) -> _Needs:
        shapes = tuple(port.convert(array).shape for port, array in zip(self.inputs, arrays))
        dimensions, sizes = [size for shape in shapes for size in shape], self._sizes()
        table = (c_int64 * len(dimensions))(*dimensions)
        if outcome := self._library.call_sizes(self._number, table, sizes):
            message = self._library.error_text(outcome).decode()
            raise Error(message + self._compare(shapes) * (outcome == _WRONG_SIZES))
        if len(self._needs) >= _MOST_REMEMBERED_SHAPES:
            self._needs.clear()
        needs = self._needs[shapes] = _Needs(table, sizes[0], self._output_shapes(sizes))
        return needs

    def _output_shapes(self, sizes: ctypes.Array[c_int64]) -> list[Shape]:
        shapes, at = [], 1
        for port in self._stated["outputs"]:
            shapes.append(tuple(sizes[at + 2 : at + 2 + sizes[at + 1]]))
            at += 2 + port["slots"]
        return shapes

    def _compare(self, shapes: Sequence[Shape]) -> str:
        return "".join(
            f"\n  {port['name']!r} is {list(shape)}, for [{', '.join(map(str, port['shape']))}]"
            for port, shape in zip(self._stated["inputs"], shapes)
        )

    def _by_name(self, positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        positions = self._stated["positions"]
        if positional and self.inputs and not positions:
            raise self._misuse("give each input by name, since the model records no order for them")
        if len(positional) > len(positions):
            raise self._misuse(f"too many arguments ({len(positional)})")
        given = dict(zip(positions, positional))
        for name in named:
            if name in given:
                raise self._misuse(f"the input {name!r} is given twice")
            if name not in self._names:
                raise self._misuse(f"there is no input {name!r}")
        given = (
            {x.name: x.default for x in self.inputs if x.default is not None} | given | {**named}
        )
        if missing := [port.name for port in self.inputs if port.name not in given]:
            raise self._misuse(f"no value is given for {', '.join(map(repr, missing))}")
        return given

    def _misuse(self, problem: str) -> Error:
        names = ", ".join(map(repr, self._stated["positions"] or sorted(self._names)))
        return Error(f"{problem}; the inputs are {names}" if names else f"{problem}; it takes none")

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self._model, self._number)

    def __repr__(self) -> str:
        outputs = "" if self.outputs is None else f" -> {', '.join(self.outputs)}"
        return f"<Function({', '.join(port.name for port in self.inputs)}){outputs}>"


class Signatures(dict[str, Function]):
    def __missing__(self, name: str) -> Function:
        known = ", ".join(map(repr, self))
        raise MissingName(f"there is no signature {name!r}; there are {known}")


class Model:
    """Signatures, and the variables that they share."""

    def __init__(self, library: Library, threads: int | None) -> None:
        self._library, self._given, self._threads = library, threads, _thread_count(threads)
        self._state, self._spare = _State(library), list[_Scratch]()
        self._reseed()
        self.variables = Variables(self._state, library.description["variables"])
        self.signatures = Signatures(
            (signature["name"], Function(self, number))
            for number, signature in enumerate(library.description["signatures"])
        )

    def _reseed(self) -> None:
        for variable in self._library.description["variables"]:
            if variable["unseeded"]:
                view = self._state.view(variable)
                view[...] = np.frombuffer(os.urandom(view.nbytes), view.dtype).reshape(view.shape)

    def clone(self) -> Model:
        """A model with its own variables. It shares the code and the weights."""
        return copy.copy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the variables travel, so the wheel must be installed where they arrive."""
        with self._state.lock:
            return Model, (self._library, self._given), {"block": self._state.block.copy()}

    def __setstate__(self, state: Mapping[str, np.ndarray]) -> None:
        self._state.block[:] = state["block"]
        self._reseed()

    def __repr__(self) -> str:
        return f"<Model with the signatures {list(self.signatures)}>"


def _address(array: np.ndarray) -> int | None:
    """As NumPy's `PyArray_DATA`, the field after the object's header. `array.ctypes` is slow."""
    return c_void_p.from_address(id(array) + object.__basicsize__).value


def _thread_count(given: int | None) -> int:
    name = "INGOT_THREADS" if given is None else "threads"
    text = os.environ.get(name, "").strip() if given is None else str(given)
    if text and not (text.isdecimal() and int(text) >= 1):
        raise Error(f"{name} must be a whole number of at least 1, not {text}")
    return int(text) if text else usable_cpus()


def _dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes  # Only a wheel whose model has this type depends on it.

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def _input(port: Mapping[str, Any]) -> Input:
    dtype, default = _dtype(port["dtype"]), port.get("default")
    if default:
        default = np.frombuffer(bytes.fromhex(default["hex"]), dtype).reshape(default["shape"])
    shape = tuple(size if isinstance(size, int) else None for size in port["shape"])
    return Input(port["name"], dtype, shape, default)


def _message(template: bytes, slots: np.ndarray) -> str:
    """As `ingot_format` in `status.h`."""
    values = iter(slots.reshape(-1, 1))

    def shown(mark: re.Match[str]) -> str:
        if mark[1] is None:
            return "%"
        if mark[1] == "b":
            return str((next(values) << 16).view(np.float32)[0])
        return str(next(values).view(_KINDS[mark[1]] + mark[2])[0])

    return re.sub(r"%(?:%|(\w)(\d))", shown, template.decode())

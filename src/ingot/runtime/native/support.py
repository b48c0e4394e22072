"""Loads the call wrapper, once in a process and from the disk cache where that has it."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_int64, c_void_p, py_object
from typing import Any

import numpy as np

from ingot.errors import UnsupportedError
from ingot.runtime import memory
from ingot.runtime.loader import Library, Linked
from ingot.runtime.native.records import Process, Retired
from ingot.runtime.resident import Resident

# Positions in NumPy's table of C functions, which never change.
_NUMPY_FUNCTIONS = {"PyArray_NewCopy": 85, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
_PARAMETERS: dict[str, list[Any]] = {
    "run": [py_object, py_object],
    "in_turn": [c_void_p, c_int64, py_object],
}
_CALL_SLOT = 50  # CPython's `Py_tp_call`.
_CALL_SLOT_OFFSET = 128  # Where `PyTypeObject` keeps it.

_type_slot = PYFUNCTYPE(c_void_p, py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


class Support:
    """The wrapper's functions, which `wrapper.py` describes."""

    def __init__(self, code: Linked) -> None:
        self._process = Process(
            id(np.ndarray), id(memory.blocks), id(memory.new_block), id(Retired)
        )
        imports = {"process": ctypes.addressof(self._process), **_numpy_functions()}
        self.library = Library(code, imports)
        functions = {
            name: PYFUNCTYPE(py_object, *parameters)(self.library.addresses[name])
            for name, parameters in _PARAMETERS.items()
        }
        self.run, self.in_turn = functions["run"], functions["in_turn"]
        self._note_main_thread()
        os.register_at_fork(after_in_child=self._note_main_thread)

    def _note_main_thread(self) -> None:
        self._process.main_thread = threading.main_thread().ident

    def accelerate(self, kind: type) -> None:
        """Make calls of a class's instances go to the wrapper, which falls back on `__call__`."""
        slot = c_void_p.from_address(id(kind) + _CALL_SLOT_OFFSET)
        if slot.value != self.library.addresses["call"]:
            assert slot.value == _type_slot(kind, _CALL_SLOT)
            self._process.call_in_python = slot.value
            slot.value = self.library.addresses["call"]


def _numpy_functions() -> dict[str, int]:
    unwrap = PYFUNCTYPE(c_void_p, py_object, c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = ctypes.cast(unwrap(capsule, None), ctypes.POINTER(c_void_p))
    return {name: table[position] for name, position in _NUMPY_FUNCTIONS.items()}


def _builder() -> Callable[[], bytes]:
    if "t" in sys.abiflags:
        raise UnsupportedError("ingot does not run on free-threaded Python")
    from ingot.cpu.target import baseline_target
    from ingot.runtime.linker import linkable
    from ingot.runtime.native.wrapper import compile_wrapper

    return functools.partial(compile_wrapper, linkable(baseline_target()))


support = Resident("wrapper", _builder, Support)

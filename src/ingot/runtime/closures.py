"""Pickles ingot's own nested functions, for the disk cache.

An entry is read only by the very source and Python that wrote it. So a function's code can go by
value, and its globals are those of its module, which libraries such as cloudpickle would copy.
"""

from __future__ import annotations

import importlib
import marshal
import pickle
import types
from typing import Any


class ClosurePickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.ModuleType):
            return importlib.import_module, (thing.__name__,)
        if isinstance(thing, types.FunctionType) and "<" in thing.__code__.co_qualname:
            module = thing.__globals__["__name__"]
            if not module.startswith("ingot."):
                raise pickle.PicklingError(f"no key covers the source of {thing}")
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            state = cells, thing.__defaults__, thing.__kwdefaults__, thing.__dict__
            return _blank, (module, marshal.dumps(thing.__code__)), state, None, None, _fill
        return NotImplemented


def _blank(module: str, marshalled: bytes) -> types.FunctionType:
    """Its cells are filled afterwards, since they may lead back to it."""
    code = marshal.loads(marshalled)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(code, vars(importlib.import_module(module)), closure=cells)


def _fill(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    contents, function.__defaults__, function.__kwdefaults__, function.__dict__ = state
    for cell, value in zip(function.__closure__ or (), contents):
        cell.cell_contents = value

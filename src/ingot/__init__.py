"""Compile TensorFlow models to fast native CPU code."""

import importlib
from typing import TYPE_CHECKING, Any

from ingot.errors import Error, UnsupportedError
from ingot.runtime import locks as _locks

if TYPE_CHECKING:
    from ingot import hlo, keras, lib
    from ingot.aot.building import build
    from ingot.api.computations import compile, load_hlo
    from ingot.api.extending import kernel
    from ingot.api.graphs import load_graph
    from ingot.api.jit import jit
    from ingot.api.models import load
    from ingot.hlo import Builder
    from ingot.runtime.custom_calls import register_custom_call
    from ingot.tf.context import Context
    from ingot.tf.registry import Const

# Each name is imported on first use, so that a program pays only for the parts that it needs.
_MODULES = {
    "Builder": "ingot.hlo",
    "Const": "ingot.tf.registry",
    "Context": "ingot.tf.context",
    "build": "ingot.aot.building",
    "compile": "ingot.api.computations",
    "jit": "ingot.api.jit",
    "kernel": "ingot.api.extending",
    "load": "ingot.api.models",
    "load_graph": "ingot.api.graphs",
    "load_hlo": "ingot.api.computations",
    "register_custom_call": "ingot.runtime.custom_calls",
}
_PACKAGES = ("hlo", "keras", "lib")

__all__ = ["Error", "UnsupportedError", *_MODULES, "hlo", "lib"]  # A star must not hide Keras.


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"ingot.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'ingot' has no attribute {name!r}")
    with _locks.compiling:  # A child forked during another thread's import could never end it.
        globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "keras"]

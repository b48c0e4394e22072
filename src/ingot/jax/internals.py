"""All that ingot uses of JAX's private modules.

The public way in, `jax.extend.xla`, shows a module only after XLA has taken it apart for its own
back end, and would let JAX's persistent cache store a stub.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import inspect
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jaxlib.mlir import ir  # `jax.extend` has it too, but is slow to import.

from ingot.errors import UnsupportedError

OLDEST, NEWEST_TESTED = (0, 10), (0, 12)
_REQUEST_FIELDS = (
    "backend",
    "computation",
    "executable_devices",
    "compile_options",
    "host_callbacks",
)

_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True)
class Request:
    """JAX's request for an executable."""

    backend: Any
    module: ir.Module
    devices: Sequence[jax.Device]
    options: Any
    callbacks: Sequence[Any]

    @property
    def name(self) -> str:
        return str(ir.StringAttr(self.module.operation.attributes["sym_name"]).value)

    @property
    def bytecode(self) -> bytes:
        self.module.operation.write_bytecode(file := io.BytesIO())
        return file.getvalue()

    @property
    def is_for_cpu(self) -> bool:
        is_only_a_compiler = isinstance(
            self.backend, _private("jaxlib._jax", "CompileOnlyPyClient")
        )
        return self.backend.platform == "cpu" and not is_only_a_compiler

    def load(self, stub: ir.Module, owner: Callable[..., Any]) -> Any:
        """XLA's executable for a stub. It holds `owner` until it is dropped and its runs end."""
        load = _private("jax._src.compiler", "backend_compile_and_load")
        return load(self.backend, stub, self.devices, self.options, [*self.callbacks, owner])


@functools.cache
def intercept(serve: Callable[[Request], Any]) -> None:
    """From now on `serve` sees each request first, and returns an executable or None."""
    original = _private("jax._src.compiler", "compile_or_get_cached")
    signature = inspect.signature(original)
    if jax.__version_info__ < OLDEST or not signature.parameters.keys() >= set(_REQUEST_FIELDS):
        raise _unknown_version()

    @functools.wraps(original)
    def intercepted(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        executable = serve(Request(*(given[field] for field in _REQUEST_FIELDS)))
        return original(*positional, **named) if executable is None else executable

    vars(importlib.import_module("jax._src.compiler"))[original.__name__] = intercepted


def as_xla_computation(bytecode: bytes) -> Any:
    return _private("jaxlib._jax", "mlir").mlir_module_to_xla_computation(bytecode)


def handlers(target: str) -> dict[str, int]:
    """The addresses that are registered for a typed custom call, by stage of execution."""
    stages = _private("jaxlib._jax", "custom_call_targets")("cpu").get(target)
    if not isinstance(stages, dict):
        return {}
    return {stage: _capsule_address(capsule, None) for stage, capsule in stages.items()}


def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):
        raise _unknown_version() from None


def _unknown_version() -> UnsupportedError:
    oldest, newest = (".".join(map(str, version)) for version in (OLDEST, NEWEST_TESTED))
    return UnsupportedError(
        f"ingot.jax does not know JAX {jax.__version__}; it works with {oldest} to {newest}"
    )

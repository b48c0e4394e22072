"""`jit`, which is `jax.jit` on a function whose name asks for ingot."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import jax

from ingot.jax import routing
from ingot.precision import Precision


def jit(
    function: Callable[..., Any] | None = None, /, *, precision: str = "float32", **options: Any
) -> Any:
    """`jax.jit`, with the same options and the same result, but compiled by ingot."""
    if function is None:
        return functools.partial(jit, precision=precision, **options)
    if not callable(function):
        raise TypeError(f"Expected a callable value, got {function!r}")
    jitted = jax.jit(_marked(function, routing.mark_for(Precision.of(precision))), **options)
    jitted.__name__ = _name_of(function)
    return jitted


class _Marked:
    """JAX names a module after its function, so the mark outlasts `grad`, `vmap` and `lower`."""

    def __init__(self, function: Callable[..., Any], mark: str = routing.MARK) -> None:
        routing.listen()
        functools.update_wrapper(self, function, updated=())
        self.function, self.mark, self.__name__ = function, mark, _name_of(function) + mark

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return self.function(*positional, **named)

    def __repr__(self) -> str:
        return repr(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Marked, (self.function, self.mark)


def _marked(function: Callable[..., Any], mark: str) -> _Marked:
    """JAX caches by identity and weakly, so a function keeps its wrappers alive."""
    if not isinstance(function, types.FunctionType):
        return _Marked(function, mark)
    marked = vars(function).get(mark)
    if marked is None or marked.function is not function:  # `functools.wraps` copies attributes.
        marked = vars(function)[mark] = _Marked(function, mark)
    return marked


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))

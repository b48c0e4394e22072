"""Makes a kernel out of a function on NumPy arrays.

    @host_kernel("StringLower", gives=[Gives.STRINGS])
    def string_lower(strings: np.ndarray, *, encoding: str = "") -> np.ndarray: ...

Inputs and attributes are declared as for any kernel, except that a list of inputs is `*rest`.
"""

from __future__ import annotations

import enum
import functools
import importlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ingot.errors import UnsupportedError
from ingot.tf.context import Context
from ingot.tf.graph.evaluator import Evaluator
from ingot.tf.graph.translator import literal
from ingot.tf.host import deferred
from ingot.tf.host.deferred import Deferred, OnHost, Step
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue, HostFunction, dereferenced

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Gives(enum.Flag):
    """What is known of a result ahead of the call."""

    NUMBERS = enum.auto()
    STRINGS = enum.auto()
    MOVED = enum.auto()
    """Strings if any input is, and otherwise numbers."""
    RAGGED = enum.auto()
    """Its shape depends on the data, even if no input's does."""
    DENSE = enum.auto()
    """Its shape is steady enough to compile for, even if an input's is not."""


def kind_of(dtype: np.dtype) -> Gives:
    return Gives.STRINGS if dtype.hasobject else Gives.NUMBERS


def defer(
    translator: Evaluator,
    function: HostFunction,
    inputs: Sequence[EdgeValue],
    *gives: Gives,
    is_pure: bool = True,
) -> list[EdgeValue]:
    """Apply `function`, which returns one array or a sequence of several, in each call.

    Numbers of a steady shape come back as values, and the rest stays on the host. A pure
    function of constants is applied at once.
    """
    inputs = [*map(dereferenced, inputs)]
    arrays = [deferred.known_array(translator, value) for value in inputs]
    if is_pure and all(array is not None for array in arrays):
        constants = function(*arrays)
        return [literal(np.asarray(x)) for x in ([constants] if len(gives) == 1 else constants)]

    step = Step(
        function, inputs, str(translator.builder.node), None if len(gives) == 1 else len(gives)
    )
    has_text, has_ragged = any(map(deferred.is_text, inputs)), any(map(deferred.varies, inputs))
    results = [
        Deferred(
            step,
            position,
            is_text=Gives.STRINGS in kind or (Gives.MOVED in kind and has_text),
            varies=Gives.RAGGED in kind or (has_ragged and Gives.DENSE not in kind),
        )
        for position, kind in enumerate(gives)
    ]
    deferred.compute(translator, [x for x in results if not x.is_text and not x.varies])
    return [result if result.computed is None else result.computed for result in results]


def host_kernel(
    *ops: str, gives: Sequence[Gives], outputs: Sequence[str] = ()
) -> Callable[[_Function], _Function]:
    """Register a function on arrays as the only kernel of `ops`."""

    def register(function: _Function) -> _Function:
        kernel(*ops, outputs=outputs)(_Deferring(function, gives, lambda *_: True))
        return function

    return register


def host_overload(
    *ops: str, gives: Gives | Sequence[Gives] = Gives.MOVED
) -> Callable[[_Function], _Function]:
    """Register a function on arrays for `ops` on strings, and on the numbers that go with them."""

    def register(function: _Function) -> _Function:
        kinds = [gives] if isinstance(gives, Gives) else gives
        kernel(*ops, on=OnHost)(_Deferring(function, kinds, belongs_on_host))
        return function

    return register


def belongs_on_host(context: Context, inputs: Sequence[EdgeValue]) -> bool:
    """Numbers go to compiled code once they meet any that are there, such as a model's weights."""
    return any(map(deferred.is_text, inputs)) or all(
        isinstance(value, Deferred) or deferred.known_array(context.translator, value) is not None
        for value in inputs
    )


class _Deferring:
    """A kernel that defers `function`. Its signature is worked out only when a graph uses it."""

    def __init__(
        self,
        function: HostFunction,
        gives: Sequence[Gives],
        accepts: Callable[[Context, Sequence[EdgeValue]], bool],
    ) -> None:
        self._function, self._gives, self._accepts = function, gives, accepts
        self.__module__ = function.__module__

    @property
    def __signature__(self) -> inspect.Signature:
        ordinary = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter("context", ordinary, annotation=Context)]
        for parameter in inspect.signature(self._function, eval_str=True).parameters.values():
            if parameter.kind is parameter.VAR_POSITIONAL:
                parameter = parameter.replace(kind=ordinary, annotation=list[Unread])
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                parameter = parameter.replace(kind=ordinary, annotation=Unread)
            parameters.append(parameter)
        return inspect.Signature(parameters)

    def __call__(self, context: Context, *arguments: Any, **attributes: Any) -> Any:
        inputs = [x for item in arguments for x in (item if isinstance(item, list) else [item])]
        if not self._accepts(context, inputs):
            return NotImplemented
        function = functools.partial(self._function, **attributes) if attributes else self._function
        return defer(context.translator, function, inputs, *self._gives)


def string_array(strings: Iterable[bytes], shape: Sequence[int] = (-1,)) -> np.ndarray:
    """An array of objects. NumPy's own string type would drop trailing zero bytes."""
    return np.fromiter(strings, object).reshape(shape)


def boxed(thing: object) -> np.ndarray:
    """A scalar that holds any object. To the translator it is like a string."""
    box = np.empty((), object)
    box[()] = thing
    return box


def elements(array: np.ndarray) -> list[Any]:
    """The elements of an array in order, as Python's own objects."""
    listed: list[Any] = array.ravel().tolist()
    return listed


@functools.cache
def optional_module(name: str, extra: str) -> Any:
    """Import a library that comes with one of ingot's extras."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise UnsupportedError(f"this needs {name}; run `pip install 'ingot[{extra}]'`") from None

"""The table of TensorFlow ops, and how a kernel declares one.

A kernel is a function from a node's inputs and attributes to its outputs, written on `hlo`. Any
module under `ingot.tf.kernels` is found without being listed. The translator adds the node's name
to every error, so a kernel just raises `Error` for what it can see at compile time.

    @kernel("TopKV2", outputs=("values", "indices"))
    def top_k(x: Value, k: Const, *, index_type: DType = s32) -> tuple[Value, Value]: ...

**Inputs** are the positional parameters, in the op's order and under any names.

    Value           an array. Its sizes may be symbolic, and behave as integers; see below.
    Sizes           a NumPy array of integers that decide a shape. Where some vary, it is an array
                    of objects, and those are symbolic.
    Const           a NumPy array. Where it depends on the program's inputs, the program is
                    specialised on its value, so ask only for an axis or the like.
    Variable        a resource or reference variable, with `read()` and `write(value)`
    Host            a tensor of strings, or anything else that only Python holds
    list[...]       any number of one of these. Several lists share the inputs equally.
    EdgeValue       whatever arrives, and likewise any other class, such as `TensorList`
    Unread          the same, but a reference variable is passed as it is, and not read

An input with a default, as in `axis: Const | None = None`, lets one kernel serve two versions.

**Attributes** are the keyword-only parameters, under TensorFlow's names. Declare only those that
are used. A default must be TensorFlow's own, since SavedModels drop attributes that equal it.

    int, float, bool    themselves           type      `DType`; `np.dtype` if annotated so
    string              `str`; or `bytes`    tensor    a NumPy array
    list                a tuple              func      `Function`, for `context.call`
    shape               a tuple with None for each unknown size, or None for an unknown rank

Attributes that several kernels share are the fields of a dataclass derived from `Attributes`, which
each takes as one keyword-only parameter.

**Outputs** are returned as one value, a sequence of them, or None. A NumPy array becomes a
constant. Where the size depends on the data, make an array as large as the result can be, and
return `context.leading(array, count)`. An op with
several output arguments names them in `outputs`. One that is a list, and not the last, also names
the attribute that counts it, as in `"indices[num_sparse]"`.

**A parameter annotated `Context`**, by convention the first, is not an input. It offers:

    context.check(ok, "index ", i, " is not in [0, ", n, ")")    a run-time check
    context.leading(array, count)    the first `count` rows, where that is a run-time scalar
    context.require_at_most(a, b, *message)    a check on sizes, made as early as it can be
    context.sizes(value)             the array, as for `Sizes`
    context.guess(ok, complaint)     whether to rely on something that usually holds
    context.maybe_constant(value)    the array if it is known already, and otherwise None
    context.constant(value)          the array, as for `Const`
    context.state(initial)           a `Variable` of this node's own, kept from call to call
    context.call(function, *inputs)  the results of a function attribute, as a list
    context.builder                  for custom calls, and for loops that hold checks
    context.on_host(function, ...)   runs Python on arrays, between stages of compiled code
    context.op, context.name         the node's op and name

**A symbolic size** does arithmetic like an integer. Anything that needs its value, such as `range`,
`int` or NumPy, still works, but ties the code to that value, as a comparison ties it to the answer.
`ingot.hlo.sizes` has the forms that do not: `least`, `greatest`, `same` and `at_most`.

**An overload**, `@kernel("AddN", on=TensorList)`, is tried first when any input is of that class.
It may return `NotImplemented` to decline, and `context.plain(*inputs)` runs the ordinary kernel.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from ingot.errors import Error
from ingot.lazy import cached_property
from ingot.tf.values import EdgeValue, Function, Host, Variable

__all__ = [
    "Attributes",
    "Const",
    "EdgeValue",
    "Function",
    "Host",
    "Kernel",
    "Sizes",
    "Unread",
    "Variable",
    "kernel",
    "kernels",
]

Const: TypeAlias = Annotated[np.ndarray, "known at compile time"]
Sizes: TypeAlias = Annotated[np.ndarray, "integers or symbolic sizes"]
Unread: TypeAlias = Annotated[object, "whatever arrives, with a reference variable left unread"]

_Implementation = TypeVar("_Implementation", bound=Callable[..., Any])


class Supplied:
    """The base of a class of parameter that the translator makes, from itself and the node."""


class Attributes:
    """The base of a dataclass whose fields are attributes, which several kernels share."""


@dataclass(frozen=True)
class Input:
    """A positional parameter. `kind` is `Const`, a class, or `EdgeValue`."""

    kind: Any
    is_list: bool
    is_optional: bool

    @cached_property
    def is_supplied(self) -> bool:
        return _derives(self.kind, Supplied)


@dataclass(frozen=True)
class Attribute:
    """A keyword-only parameter. `kinds` holds the classes that its annotation mentions."""

    kinds: frozenset[Any]
    default: Any

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty


@dataclass(eq=False)
class Kernel:
    """One implementation of an op. Its signature is read only when a graph first uses it."""

    implementation: Callable[..., Any]
    outputs: tuple[str, ...] = ()
    overloads: dict[type | types.UnionType, Kernel] = field(default_factory=dict)

    @property
    def is_built_in(self) -> bool:
        return self.implementation.__module__.startswith("ingot.")

    @property
    def runs_on_host(self) -> bool:
        return self.implementation.__module__.startswith("ingot.tf.kernels.host.")

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.implementation, eval_str=True).parameters.values())

    @cached_property
    def positional(self) -> list[Input]:
        """The inputs, and the context in its place among them."""
        return [_as_input(p) for p in self._parameters if p.kind is not p.KEYWORD_ONLY]

    @cached_property
    def inputs(self) -> list[Input]:
        return [parameter for parameter in self.positional if not parameter.is_supplied]

    @cached_property
    def _groups(self) -> dict[str, type]:
        return {
            p.name: p.annotation for p in self._parameters if _derives(p.annotation, Attributes)
        }

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        own = [
            p for p in self._parameters if p.kind is p.KEYWORD_ONLY and p.name not in self._groups
        ]
        shared = (p for group in self._groups.values() for p in _fields(group))
        return {p.name: Attribute(_mentioned(p.annotation), p.default) for p in (*own, *shared)}

    def keywords(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """The kernel's keyword arguments, with the attributes of each group gathered into it."""
        for name, group in self._groups.items():
            given = (p.name for p in _fields(group) if p.name in attributes)
            attributes[name] = group(**{field: attributes.pop(field) for field in given})
        return attributes

    def list_length(self, count: int) -> int:
        """How many of a node's `count` inputs go to each list."""
        lists = sum(parameter.is_list for parameter in self.inputs)
        singles = len(self.inputs) - lists
        if lists and count >= singles and (count - singles) % lists == 0:
            return (count - singles) // lists
        if not lists and sum(not p.is_optional for p in self.inputs) <= count <= singles:
            return 0
        raise Error(f"the op cannot take {count} inputs")


def _derives(annotation: object, base: type) -> bool:
    return base in getattr(annotation, "__mro__", ())


@functools.cache
def _fields(group: type) -> list[inspect.Parameter]:
    types, parameters = typing.get_type_hints(group), inspect.signature(group).parameters
    return [p.replace(annotation=types[name]) for name, p in parameters.items()]


def _as_input(parameter: inspect.Parameter) -> Input:
    kind = _without_none(parameter.annotation)
    is_list = typing.get_origin(kind) in (list, Sequence)
    if is_list:
        kind = typing.get_args(kind)[0]
    kind = next((alias for alias in (Const, Sizes, Unread) if kind == alias), kind)
    kind = EdgeValue if kind is object else kind
    return Input(kind, is_list, parameter.default is not parameter.empty)


def _without_none(annotation: Any) -> Any:
    if typing.get_origin(annotation) not in (types.UnionType, typing.Union):
        return annotation
    choices = [choice for choice in typing.get_args(annotation) if choice is not types.NoneType]
    return choices[0] if len(choices) == 1 else EdgeValue


def _mentioned(annotation: Any) -> frozenset[Any]:
    inner = map(_mentioned, typing.get_args(annotation))
    return frozenset([typing.get_origin(annotation) or annotation]).union(*inner)


_KERNELS: dict[str, Kernel] = {}
_OVERLOADS: dict[str, dict[type | types.UnionType, Kernel]] = {}


def kernel(
    *ops: str, outputs: Sequence[str] = (), on: type | types.UnionType | None = None
) -> Callable[[_Implementation], _Implementation]:
    """Register a function as the kernel of `ops`, or as their overload for inputs of class `on`."""

    def register(implementation: _Implementation) -> _Implementation:
        for op in ops:
            overloads = _OVERLOADS.setdefault(op, {})
            if on in overloads or (on is None and op in _KERNELS):
                raise ValueError(f"{op} has a kernel already")
            if on is None:
                _KERNELS[op] = Kernel(implementation, tuple(outputs), overloads)
            else:
                overloads[on] = Kernel(implementation)
        return implementation

    return register


def remove(op: str) -> None:
    """Drop an op's kernel, if it has one."""
    _KERNELS.pop(op, None)


@functools.cache
def kernels() -> Mapping[str, Kernel]:
    """Every kernel, by the name of its op."""
    package = importlib.import_module("ingot.tf.kernels")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return _KERNELS

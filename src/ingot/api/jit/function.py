"""What `ingot.jit` returns: a callable that keeps a trace for each kind of call."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ingot.api.jit import arguments, eager
from ingot.api.jit.relaxing import SizeWasRead, unknown_sizes_hidden
from ingot.api.jit.signatures import Signature
from ingot.api.jit.traces import Trace
from ingot.errors import Error
from ingot.lazy import cached_property
from ingot.runtime.function import MOST_SPECIALISATIONS, Input, RecompileWarning
from ingot.runtime.options import Options
from ingot.runtime.recent import with_latest

_TRACES_BEFORE_WARNING = 10
_TRACED = (tf.types.experimental.ConcreteFunction, tf.types.experimental.PolymorphicFunction)

_Kind = tuple[Hashable, tuple[Any, ...]]
"""The pattern of a call's arguments, and the `tf.TensorSpec` of each tensor among them."""

_is_tracing = ContextVar("is_tracing", default=False)


class Tracing(NamedTuple):
    """The keywords that `ingot.jit` shares with `tf.function`."""

    input_signature: Sequence[Any] | None = None
    reduce_retracing: bool = False


class Jitted:
    def __init__(
        self,
        target: Callable[..., Any],
        options: Options,
        tracing: Tracing = Tracing(),  # noqa: B008
        owner: Any = None,
    ) -> None:
        require_tensorflow_backend(target)
        functools.update_wrapper(self, target, updated=())
        self._target, self._options, self._tracing, self._owner = target, options, tracing, owner
        self._signature = Signature(target, tracing.input_signature)
        self._by_shapes: dict[Hashable, Trace] = {}
        self._by_specs: weakref.WeakValueDictionary[_Kind, Trace] = weakref.WeakValueDictionary()
        self._refused: set[_Kind] = set()
        """The specs with open sizes that the function cannot be traced for."""
        self._trace_count = 0
        self._lock = threading.RLock()

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        if not tf.executing_eagerly() or eager.is_taping():
            return self._leave_to_tensorflow(positional, named)
        trace, arrays = self.trace_for(positional, named)
        return trace(arrays)

    def trace_for(
        self, positional: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[Trace, list[np.ndarray]]:
        """The trace that serves a call, and the arrays to give it."""
        call = self._signature.convert(positional, named)
        arrays: list[np.ndarray] = []
        pattern = arguments.split(call, arrays)
        key = pattern, *[(array.dtype, array.shape) for array in arrays]
        return self._by_shapes.get(key) or self._find_trace(key, pattern, call), arrays

    def _leave_to_tensorflow(self, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        """A graph or a tape that is being recorded must see the ops."""
        if not _is_tracing.get():
            warnings.warn(
                "this call is inside a tf.function or a tf.GradientTape, so TensorFlow runs it;"
                " to compile it, put ingot.jit on the function around that",
                stacklevel=3,
            )
        return self._traceable(*positional, **named)

    @cached_property
    def _traceable(self) -> Any:
        return self._target if isinstance(self._target, _TRACED) else tf.function(self._target)

    def _find_trace(self, key: Hashable, pattern: Hashable, call: Any) -> Trace:
        names, specs = self._signature.specs(*call)
        with self._lock:
            trace = self._by_specs.get((pattern, specs)) or self._new_trace(
                pattern, call, names, specs
            )
            self._by_shapes = with_latest(self._by_shapes, key, trace, MOST_SPECIALISATIONS)
        return trace

    def _new_trace(
        self, pattern: Hashable, call: Any, names: Sequence[str], specs: tuple[Any, ...]
    ) -> Trace:
        """Sizes that have differed between calls are left open, where that is safe or asked for."""
        earlier = [seen for x, seen in self._by_specs if x == pattern and _are_alike(seen, specs)]
        relaxed = functools.reduce(_relaxed, earlier, specs)
        if trace := self._by_specs.get((pattern, relaxed)):
            return trace
        if relaxed != specs and (pattern, relaxed) not in self._refused:
            is_asked = self._tracing.reduce_retracing
            try:
                with nullcontext() if is_asked else unknown_sizes_hidden():
                    concrete = self._concrete(call, relaxed)
                trace = self._by_specs[pattern, relaxed] = self._trace(concrete, names, relaxed)
            except (Exception, SizeWasRead):
                if is_asked:
                    raise
                self._refused.add((pattern, relaxed))
            else:
                trace.expect_other_sizes()
                return trace
        trace = self._trace(self._concrete(call, specs), names, specs)
        self._by_specs[pattern, specs] = trace
        return trace

    def _concrete(self, call: Any, specs: Sequence[Any]) -> Any:
        def of_tensors(*tensors: Any) -> Any:
            positional, named = arguments.rebuild(call, iter(tensors))
            return self._traceable(*positional, **named)

        token = _is_tracing.set(True)
        try:
            return tf.function(of_tensors, autograph=False).get_concrete_function(*specs)
        finally:
            _is_tracing.reset(token)

    def _trace(self, concrete: Any, names: Sequence[str], specs: Sequence[Any]) -> Trace:
        self._trace_count += 1
        if self._trace_count == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"this function has been traced and compiled {self._trace_count} times; pass"
                " numbers that vary as tensors, and give an input_signature if sizes vary",
                RecompileWarning,
                stacklevel=5,
            )
        shapes = [None if spec.shape.rank is None else tuple(spec.shape) for spec in specs]
        inputs = [Input(name, None, shape) for name, shape in zip(names, shapes)]
        return Trace(concrete, inputs, self._options)

    def __get__(self, instance: Any, kind: type | None = None) -> Jitted:
        """As a method, each instance has its own traces, which go when it does."""
        if instance is None or not hasattr(self._target, "__get__"):
            return self
        attributes, name = vars(instance), f"_jit_{id(self)}"
        bound: Jitted | None = attributes.get(name)
        if not bound or bound._owner is not instance:  # A copy must not use the original's.
            method = self._target.__get__(instance, kind)
            bound = attributes[name] = Jitted(method, self._options, self._tracing, instance)
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        if self._owner is not None:
            return tuple, ()  # The instance's copy makes its own.
        return Jitted, (self._target, self._options, self._tracing)

    def __repr__(self) -> str:
        return f"ingot.jit({self._target!r})"


def _are_alike(specs: Sequence[Any], others: Sequence[Any]) -> bool:
    return all((x.dtype, x.shape.rank) == (y.dtype, y.shape.rank) for x, y in zip(specs, others))


def _relaxed(specs: tuple[Any, ...], others: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.most_specific_common_supertype([y]) for x, y in zip(specs, others))


def require_tensorflow_backend(target: Any) -> None:
    keras = sys.modules.get("keras")
    is_layer = keras and isinstance(target, keras.layers.Layer)
    if keras and is_layer and (backend := keras.backend.backend()) != "tensorflow":
        raise Error(
            f"Keras is running on {backend}, so there is no TensorFlow graph to compile; set"
            " KERAS_BACKEND=tensorflow, or call model.export(folder) and ingot.load(folder)"
        )

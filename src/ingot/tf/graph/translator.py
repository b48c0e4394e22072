"""Runs a body's nodes through their kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import (
    Guards,
    Size,
    Symbol,
    Symbolic,
    bound_of,
    hint,
    is_static,
    solve,
    substitute,
)
from ingot.hlo.value import serial_numbers
from ingot.tf.formats import tensors
from ingot.tf.graph import switches
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.builder import Unstructured, mark_origin
from ingot.tf.graph.evaluator import LARGEST_BOUNDED_BYTES, Evaluator, Scope
from ingot.tf.graph.library import Graph
from ingot.tf.graph.nodes import LAYERS, Body, Node, element_type, naming
from ingot.tf.graph.rolling import nodes_to_apply
from ingot.tf.graph.stages import Runner
from ingot.tf.graph.store import Store
from ingot.tf.host import deferred
from ingot.tf.registry import Const, Kernel, Sizes, Unread
from ingot.tf.values import (
    Cell,
    EdgeValue,
    Function,
    Host,
    HostFunction,
    Variable,
    dereferenced,
    describe,
    values_in,
)

# Kernels leave it to Python to trip over inputs that no valid graph has, such as a wrong rank.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


class _LikelyEqual(Exception):
    """A kernel compares a symbol that depends on data, the first argument, with another size."""


class Translator(Evaluator):
    """One translation. Without a `runner` it must come to one program that serves every call."""

    def __init__(
        self,
        graph: Graph,
        store: Store,
        guards: Guards,
        assumptions: Assumptions,
        runner: Runner | None,
    ) -> None:
        super().__init__(graph, guards, assumptions, runner)
        self.store = store
        self.variables: dict[str, Variable] = {}
        self._adjustable: frozenset[Symbol] = frozenset()
        self._failed: tuple[Error, Node, Sequence[EdgeValue]] | None = None
        guards.before_equality = self._interrupt_if_likely_equal

    def call(self, function: Function | Body, arguments: Sequence[EdgeValue]) -> list[EdgeValue]:
        self._adjustable = frozenset()
        body = self.graph.body_of(function)
        scope = Scope(body, arguments)
        self.scopes.append(scope)
        try:
            if body.has_switches:
                return switches.run(self, scope, self.apply)
            for node in nodes_to_apply(self, scope, self.apply):
                scope.outputs[node.name] = self.apply(node, scope.lookup(node.inputs))
            return scope.lookup(body.results)
        finally:
            self.scopes.pop()

    def apply(self, node: Node, inputs: Sequence[EdgeValue]) -> list[EdgeValue]:
        """Translate one node, and put its name on its ops and on any error."""
        builder = self.builder
        outer, builder.node, self.guards.origin = builder.node, node, str(node)
        start, earlier = next(serial_numbers), len(builder.effects)
        try:
            with hlo.precise_products(node.op not in LAYERS):
                outputs = self._as_outputs(self._dispatch(node, inputs))
            if builder.definitions:
                self._find_sizes_with_large_bounds(outputs)
        except Error as error:
            if (named := naming(node, error)) is not error:
                self._failed = named, node, inputs
            raise named from None
        except _MALFORMED as error:
            arrived = ", ".join(map(describe, inputs))
            raise naming(node, Error(f"it cannot take ({arrived}): {error}")) from error
        finally:
            builder.node = outer
        if next(serial_numbers) > start + 1:  # Most nodes of an exported model make no op.
            written = [self.contents.get(value) for value in inputs if isinstance(value, Cell)]
            made = [*values_in([*outputs, *written]), *builder.effects[earlier:]]
            mark_origin(made, node.name, start)
        return outputs

    def with_true_sizes(self, error: Error) -> Error:
        """After translation has failed, what the kernel at fault says of this call's own sizes."""
        if self._failed is None or self._failed[0] is not error or not self.builder.definitions:
            return error
        (_, node, inputs), self.runner = self._failed, None

        def fixed(x: EdgeValue) -> EdgeValue:
            if not isinstance(x, Value):
                return x
            if (sizes := self.folder.sizes(x)) is not None and sizes.dtype == object:
                return hlo.constant(np.reshape([*map(int, sizes.flat)], sizes.shape), x.dtype)
            return x.reshape([*map(int, x.shape)])

        try:
            self.apply(node, [*map(fixed, inputs)])
        except (UnsupportedError, Unstructured):
            return error
        except Error as clearer:
            return clearer
        return error

    def _dispatch(self, node: Node, inputs: Sequence[EdgeValue]) -> object:
        kernel = node.kernel
        for kind, overload in kernel.overloads.items():
            if any(isinstance(value, kind) for value in inputs):
                result = self.invoke(node, overload, inputs)
                if result is not NotImplemented:
                    return result
        return self._invoke_on_equal_sizes(node, kernel, inputs)

    def _invoke_on_equal_sizes(
        self, node: Node, kernel: Kernel, inputs: Sequence[EdgeValue]
    ) -> object:
        """Where a kernel compares two counts of data, guess that they are equal, and check it."""
        if not self.builder.definitions:
            return self.invoke(node, kernel, inputs)
        symbols = self.unknown_symbols(n for x in inputs if isinstance(x, Value) for n in x.shape)
        while True:
            self._adjustable = symbols
            try:
                return self.invoke(node, kernel, inputs)
            except _LikelyEqual as likely:
                symbol, size = likely.args
            finally:
                self._adjustable = frozenset()
            symbols -= {symbol}
            are_equal = hlo.equal(*(hlo.constant(n, hlo.s64) for n in (symbol.size, size)))
            if self.guess(are_equal, "the inputs' sizes differ"):
                inputs = [_resized(x, symbol, size) if isinstance(x, Value) else x for x in inputs]

    def _interrupt_if_likely_equal(self, difference: Symbolic) -> None:
        for symbol in sorted(difference.symbols & self._adjustable, key=str, reverse=True):
            size = solve(difference, symbol)
            if size is not None and not is_static(size) and symbol not in self.guards.example:
                raise _LikelyEqual(symbol, size)

    def _find_sizes_with_large_bounds(self, outputs: Sequence[EdgeValue]) -> None:
        if not self.assumptions.keeps_counts:
            for symbol in self.unknown_symbols(
                n for x in outputs if isinstance(x, Value) for n in x.shape
            ):
                self.guards.value(symbol.size)
        if self.runner is None or self.builder.traces or self.builder.guard is not None:
            return
        known = frozenset([*self.guards.example, *self.assumptions.capacities])
        for size in (x.array_type.nbytes for x in outputs if isinstance(x, Value)):
            if isinstance(size, Symbolic) and hint(bound_of(size, known)) > LARGEST_BOUNDED_BYTES:
                self.guards.value(size)

    def invoke(self, node: Node, kernel: Kernel, inputs: Sequence[EdgeValue]) -> object:
        """Call a kernel, with each input in the form that its annotation asks for."""
        length, at = kernel.list_length(len(inputs)), 0
        arguments: list[Any] = []
        for parameter in kernel.positional:
            if parameter.is_supplied:
                arguments.append(parameter.kind(self, node))
            elif parameter.is_list:
                arguments.append([self.coerce(x, parameter.kind) for x in inputs[at : at + length]])
                at += length
            elif at < len(inputs):
                arguments.append(self.coerce(inputs[at], parameter.kind))
                at += 1
        return kernel.implementation(*arguments, **kernel.keywords(node.attributes_for(kernel)))

    def coerce(self, value: EdgeValue, kind: Any) -> EdgeValue:
        """Bring a value to a kind of input. Only `Unread` leaves a reference variable unread."""
        if kind is Unread or (kind is Value and isinstance(value, Value)):
            return value
        value = value if kind is Variable else dereferenced(value)
        if kind is EdgeValue:
            return value
        value = deferred.computed(self, value)
        if kind is Sizes:
            if isinstance(value, Value):
                return self.sizes(value)
            kind = Const
        if kind is Const and isinstance(value, Value):
            return self.constant(value)
        if kind is Const and isinstance(value, Host) and value.array is not None:
            return value.array
        if kind is not Const and isinstance(value, kind):
            return value
        if isinstance(value, Host):
            raise UnsupportedError("ingot cannot compute this with strings")
        wanted = "tensor" if kind in (Value, Const) else kind.__name__
        raise Error(f"it needs a {wanted}, but got {describe(value)}")

    def _as_outputs(self, result: object) -> list[EdgeValue]:
        if isinstance(result, Value):
            return [result] if isinstance(result.type, ArrayType) else hlo.leaves(result)
        if isinstance(result, tuple | list):
            return [output for part in result for output in self._as_outputs(part)]
        if isinstance(result, np.ndarray | np.generic):
            return [literal(np.asarray(result))]
        return [] if result is None else [result]

    def on_host(self, function: HostFunction, inputs: Sequence[EdgeValue]) -> list[EdgeValue]:
        tensors = [x if isinstance(x, Host) else self.coerce(x, Value) for x in inputs]
        return self.run_python(function, tensors)

    def variable(self, key: str) -> Variable:
        """The handle of one of the store's variables, whether or not it has a value yet."""
        self.commit()
        if key not in self.variables:
            initial = functools.cache(lambda: self._initial_value(key))
            self.variables[key] = Variable(self.contents, initial, key)
        return self.variables[key]

    def _initial_value(self, key: str) -> Value | Host | None:
        if key in self.store.variables:
            type, half = self.store.variables[key].type, self.store.halves.get(key)
            return self.stager.variable_parameter(key, type, half)
        return Host.of(self.store.strings[key]) if key in self.store.strings else None


def _resized(x: Value, symbol: Symbol, size: Size) -> Value:
    return hlo.pad(x, 0, [(0, substitute(n, {symbol: size}) - n) for n in x.shape])


def literal(array: np.ndarray) -> Value | Host:
    """A constant that shares the array's memory. One repeated element stays one element."""
    if array.dtype == tensors.STRING:
        return Host.of(array)
    element_type(array.dtype)
    if array.size > 1 and not any(array.strides):
        return hlo.broadcast(ops.Constant(np.asarray(array.flat[0])), array.shape)
    return ops.Constant(array)

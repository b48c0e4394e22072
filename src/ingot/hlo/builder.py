"""Builds computations: their parameters, their effects, and control flow from Python functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ingot.errors import Error
from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.functions.values import as_value, constant, literal_of, make_tuple
from ingot.hlo.sizes import Size, Symbolic, hint, symbol
from ingot.hlo.types import ArrayType, DType, DTypeLike, TupleType, Type, as_shape, s64
from ingot.hlo.value import Operand, Value, post_order, serial_numbers
from ingot.hlo.verifier import verify


@dataclass
class Trace:
    """What one run of a Python function built. Ops older than `start` belong to the outside."""

    start: int
    parameters: list[Value]
    effects: list[Value] = field(default_factory=list)
    root: Value = field(init=False)

    def is_outer(self, op: Value) -> bool:
        return op.serial < self.start

    def captures(self) -> list[Value]:
        used = post_order([*self.effects, self.root], self.is_outer)
        return [op for op in used if self.is_outer(op) and literal_of(op) is None]

    def close(self, name: str, captures: Sequence[Value]) -> Computation:
        """Make a computation that takes `captures` after its own parameters."""
        first = len(self.parameters)
        added = [ops.Parameter(first + at, outer.type) for at, outer in enumerate(captures)]
        inner: dict[Value, Value] = dict(zip(captures, added))
        for op in post_order([*self.effects, self.root], self.is_outer):
            if op not in inner:
                operands = [inner.get(operand, operand) for operand in op.operands]
                inner[op] = op if self.is_outer(op) else op.with_operands(operands)
        effects = tuple(inner[effect] for effect in self.effects)
        return Computation(name, (*self.parameters, *added), inner[self.root], effects)


def close_over(name: str, *traces: Trace) -> tuple[tuple[Value, ...], tuple[Computation, ...]]:
    """Turn traces into computations that share one list of captured arrays."""
    for trace in traces:  # Only arrays are captured, so outer tuples are rebuilt inside.
        for outer in [x for x in trace.captures() if isinstance(x.type, TupleType)]:
            _unpack_capture(trace, outer)
    captures = tuple(dict.fromkeys(outer for trace in traces for outer in trace.captures()))
    return captures, tuple(trace.close(name, captures) for trace in traces)


def _unpack_capture(trace: Trace, outer: Value) -> None:
    def rebuilt(value: Value) -> Value:
        if isinstance(value.type, TupleType):
            return make_tuple(map(rebuilt, value))
        value.serial = min(value.serial, outer.serial)
        return value

    copies = {outer: rebuilt(outer)}
    for op in post_order([*trace.effects, trace.root], trace.is_outer):
        if not trace.is_outer(op):
            copies[op] = op.with_operands(copies.get(x, x) for x in op.operands)
    trace.root = copies.get(trace.root, trace.root)
    trace.effects = [copies[effect] for effect in trace.effects]


class Builder:
    """Collects the parameters and effects of one computation.

    Pure ops need no builder: they are functions in `hlo`, and operators on values. The functions
    given to `while_loop`, `cond` and `switch` run once, may use any value from outside, and may
    call this same builder's `check` and control flow.
    """

    def __init__(self, name: str = "main") -> None:
        self.name = name
        self._parameters: list[Value] = []
        self._effects: list[Value] = []
        self._size_count = 0

    def parameter(self, type: DTypeLike | Type, shape: Sequence[int] = ()) -> Value:
        if not isinstance(type, ArrayType | TupleType):
            type = ArrayType(DType.of(type), as_shape(shape))
        self._parameters.append(ops.Parameter(len(self._parameters), type))
        return self._parameters[-1]

    def constant(self, literal: Any, dtype: DTypeLike | None = None) -> Value:
        return constant(literal, dtype)

    def keep(self, op: Value) -> Value:
        """Record `op` if it has an effect, so that it runs even if nothing uses it."""
        if op.has_effect:
            self._effects.append(op)
        return op

    def check(self, ok: Operand, *message: object, tag: str = "") -> None:
        """Fail unless the scalar `ok` holds. The message's pieces are text, sizes and scalars."""
        ok = as_value(ok)
        if (known := literal_of(ok)) is not None and known.all():
            return
        texts, values = [""], []
        for piece in message:
            if isinstance(piece, Value | Symbolic):
                values.append(as_value(piece, s64))
                texts.append("")
            else:
                texts[-1] += str(piece)
        self.keep(ops.Check(ok, tuple(values), tuple(texts), tag))

    def define_size(
        self, count: Value, most: Size, name: str | None = None, least: int = 0
    ) -> Size:
        """A size that depends on data: the integer scalar `count`, clamped to [least, most]."""
        typical = max(hint(most) // 8, 256)
        size = symbol(name or f"count{self._size_count}", least, most, typical)
        self._size_count += 1
        self.keep(ops.DefineSize(count, size))
        return size

    def trace(self, function: Callable[..., Any], types: Iterable[Type]) -> Trace:
        """Run `function` on new parameters. A sequence of results becomes a tuple."""
        start = next(serial_numbers)
        trace = Trace(start, [ops.Parameter(number, type) for number, type in enumerate(types)])
        outer_effects, self._effects = self._effects, trace.effects
        try:
            trace.root = _as_root(function(*trace.parameters))
        finally:
            self._effects = outer_effects
        return trace

    def while_loop(
        self, condition: Callable[..., Any], body: Callable[..., Any], state: Iterable[Operand]
    ) -> list[Value]:
        """`while condition(*state): state = body(*state)`, and return the last state."""
        initial = tuple(map(as_value, state))
        types = [x.type for x in initial]
        traces = self.trace(condition, types), self.trace(_returning_tuple(body), types)
        captures, (test, step) = close_over("loop", *traces)
        return list(self.keep(ops.While(initial, captures, test, step)))

    def for_loop(
        self, start: Operand, stop: Operand, body: Callable[..., Any], state: Iterable[Operand]
    ) -> list[Value]:
        """`for i in range(start, stop): state = body(i, *state)`, and return the last state."""
        first = as_value(start, stop.dtype if isinstance(stop, Value) else None)
        step = _returning_tuple(body)
        return self.while_loop(
            lambda i, *_: i < stop, lambda i, *rest: (i + 1, *step(i, *rest)), (first, *state)
        )[1:]

    def switch(self, selector: Operand, branches: Iterable[Callable[[], Any]]) -> list[Value]:
        """Run the branch that an s32 picks, or the last if it is out of range."""
        selector = as_value(selector)
        traces = [self.trace(_returning_tuple(branch), ()) for branch in branches]
        return list(self.keep(ops.Conditional(selector, *close_over("branch", *traces))))

    def cond(
        self, condition: Operand, on_true: Callable[[], Any], on_false: Callable[[], Any]
    ) -> list[Value]:
        return self.switch(condition, [on_true, on_false])

    def call(self, computation: Computation, *arguments: Operand) -> Value:
        return self.keep(ops.Call(tuple(map(as_value, arguments)), computation))

    def custom_call(
        self, target: str, arguments: Iterable[Operand], result: Type, has_effect: bool = False
    ) -> Value:
        return self.keep(
            ops.CustomCall(tuple(map(as_value, arguments)), target, result, has_effect)
        )

    def build(self, root: Operand | Sequence[Any]) -> Computation:
        """Finish, with one result or a sequence of them."""
        parameters, effects = tuple(self._parameters), tuple(self._effects)
        computation = Computation(self.name, parameters, _as_root(root), effects)
        verify(computation)
        return computation


def _as_root(result: Any) -> Value:
    return (
        make_tuple(map(_as_root, result)) if isinstance(result, tuple | list) else as_value(result)
    )


def _returning_tuple(function: Callable[..., Any]) -> Callable[..., Value]:
    def wrapped(*arguments: Value) -> Value:
        root = _as_root(function(*arguments))
        return make_tuple(root if isinstance(root.type, TupleType) else [root])

    return wrapped


def trace(function: Callable[..., Any], types: Iterable[Type], name: str = "main") -> Computation:
    """Build a computation from a pure Python function of values."""
    traced = Builder().trace(function, types)
    computation = Computation(name, tuple(traced.parameters), traced.root)
    if any(isinstance(op, ops.Parameter) and traced.is_outer(op) for op in computation.ops):
        raise Error(f"the {name} may use only its own parameters and constants")
    return computation


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], state: Iterable[Operand]
) -> list[Value]:
    """`Builder.while_loop`, for functions with no effects."""
    return Builder().while_loop(condition, body, state)


def for_loop(
    start: Operand, stop: Operand, body: Callable[..., Any], state: Iterable[Operand]
) -> list[Value]:
    """`Builder.for_loop`, for a body with no effects."""
    return Builder().for_loop(start, stop, body, state)


def cond(
    condition: Operand, on_true: Callable[[], Any], on_false: Callable[[], Any]
) -> list[Value]:
    """`Builder.cond`, for branches with no effects."""
    return Builder().cond(condition, on_true, on_false)

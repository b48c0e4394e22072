"""Loops, branches, calls and checks.

Loop state and branch results are flat tuples of arrays. What an inner computation reads from the
outer one arrives as `captures`, its last parameters. HLO text packs these into XLA's one tuple.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.errors import Error, failure
from ingot.hlo.computation import Computation
from ingot.hlo.interpreter import interpret
from ingot.hlo.types import ArrayType, Shape, TupleType, Type, leaf_types, pred, s32
from ingot.hlo.value import Value, require


class While(Value):
    name, passes_on_sizes = "while", True
    state: tuple[Value, ...]
    captures: tuple[Value, ...]
    condition: Computation
    body: Computation

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.condition, self.body)

    def infer(self) -> Type:
        parameters = [operand.array_type for operand in self.operands]
        result = TupleType(tuple(parameters[: len(self.state)]))
        self.condition.require_signature("condition", parameters, ArrayType(pred))
        self.body.require_signature("body", parameters, result)
        return result

    def evaluate(self, *operands: np.ndarray) -> tuple[np.ndarray, ...]:
        state, captures = operands[: len(self.state)], operands[len(self.state) :]
        while interpret(self.condition, *state, *captures):
            state = interpret(self.body, *state, *captures)
        return state


class Conditional(Value):
    """A true pred takes the first of two branches. An s32 out of range takes the last branch."""

    name, passes_on_sizes = "conditional", True
    selector: Value
    captures: tuple[Value, ...]
    branches: tuple[Computation, ...]

    @property
    def computations(self) -> tuple[Computation, ...]:
        return self.branches

    def infer(self) -> Type:
        is_choice = self.selector.type == ArrayType(pred) and len(self.branches) == 2
        is_index = self.selector.type == ArrayType(s32) and self.branches
        require(is_choice or is_index, "it needs a pred[] and two branches, or an s32[] and some")
        result = TupleType(tuple(leaf_types(self.branches[0].root.type)))
        for branch in self.branches:
            branch.require_signature("branch", [x.array_type for x in self.captures], result)
        return result

    def branch_for(self, selector: np.ndarray) -> Computation:
        index = int(~selector if selector.dtype == bool else selector)
        return self.branches[index if 0 <= index < len(self.branches) else -1]

    def evaluate(self, selector: np.ndarray, *captures: np.ndarray) -> Any:
        return interpret(self.branch_for(selector), *captures)


class Call(Value):
    name, passes_on_sizes = "call", True
    arguments: tuple[Value, ...]
    to_apply: Computation

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.to_apply,)

    def infer(self) -> Type:
        result = self.to_apply.root.type
        self.to_apply.require_signature("callee", [x.type for x in self.arguments], result)
        return result

    def evaluate(self, *arguments: Any) -> Any:
        return interpret(self.to_apply, *arguments)


class CustomCall(Value):
    """A call to the native function `void target(void* out, void** data)`.

    XLA's `TYPED` calls, such as JAX's to LAPACK, are replaced before a back end runs: by other ops,
    or by a `FALLIBLE` call, to `int32 target(void* out, void** data, Status* status)`. That ends
    the whole program unless it returns 0, and may leave its reason in the status.
    """

    name = "custom-call"
    TYPED, FALLIBLE = "API_VERSION_TYPED_FFI", "INGOT_FALLIBLE"
    arguments: tuple[Value, ...]
    custom_call_target: str
    result_type: Type
    custom_call_has_side_effect: bool = False
    api_version: str = "API_VERSION_ORIGINAL"
    backend_config: str = ""
    layouts: tuple[Shape, ...] = ()
    """Unless all are row-major, the axes from the fastest of each argument and then each result."""
    aliases: tuple[tuple[Shape, int], ...] = ()
    """Results, by their paths in the tuple, that the target expects in an argument's memory."""

    @property
    def has_effect(self) -> bool:
        return self.custom_call_has_side_effect

    def infer(self) -> Type:
        if self.layouts:
            whole = TupleType((*(x.type for x in self.arguments), self.result_type))
            axes = [list(range(array.rank)) for array in leaf_types(whole)]
            require([*map(sorted, self.layouts)] == axes, "each layout must list its array's axes")
        return self.result_type

    def evaluate(self, *arguments: Any) -> Any:
        raise Error(f"the custom call {self.custom_call_target!r} has no value at compile time")


def check_message(texts: Sequence[str], values: Sequence[Any]) -> str:
    return "".join(f"{text}{value!s}" for text, value in zip(texts, [*values, ""]))


class Check(Value):
    """End the call with an error unless `ok`. The message is `texts` with `values` between."""

    name, has_effect = "check", True
    MOST_VALUES = 8
    ok: Value
    values: tuple[Value, ...]
    texts: tuple[str, ...]
    tag: str = ""
    """If given, the error is a `TaggedError` with this tag."""

    def infer(self) -> Type:
        require(self.ok.type == ArrayType(pred), "the condition must be pred[]")
        require(len(self.texts) == len(self.values) + 1, "values must lie between texts")
        require(len(self.values) <= self.MOST_VALUES, f"it shows {self.MOST_VALUES} values at most")
        are_scalars = all(x.rank == 0 and not x.dtype.is_complex for x in self.values)
        require(are_scalars, "it can show only real scalars")
        return TupleType()

    def evaluate(self, ok: np.ndarray, *values: np.ndarray) -> tuple[()]:
        if not ok:
            raise failure(check_message(self.texts, values), self.tag)
        return ()

"""Tensors that Python computes, but not until compiled code or the caller needs one.

Putting the work off joins a run of ops into one step of a call. Only the shapes of what leaves that
step matter to compiled code, and those become symbols once they have varied.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.graph.evaluator import Evaluator
from ingot.tf.values import EdgeValue, Host, HostFunction, describe

# What NumPy raises for inputs that do not fit an op.
_REFUSALS = (Error, ArithmeticError, LookupError, MemoryError, TypeError, ValueError)


@dataclass(eq=False)
class Step:
    """A function on arrays, which returns one array or a sequence of `count` of them."""

    function: HostFunction
    inputs: Sequence[EdgeValue]
    node: str
    count: int | None = None
    kept: tuple[Host, int] | None = None
    """Once it has run, the registers that hold its results, and where those start."""


@dataclass(eq=False)
class Deferred:
    """One result of a step."""

    step: Step
    position: int
    is_text: bool
    varies: bool
    """Whether it comes from a tensor whose shape depends on what the strings hold."""
    computed: Value | Host | None = None


OnHost = Host | Deferred


def is_text(value: EdgeValue) -> bool:
    return isinstance(value, Host) or (isinstance(value, Deferred) and value.is_text)


def varies(value: EdgeValue) -> bool:
    return isinstance(value, Deferred) and value.varies


def known_array(translator: Evaluator, value: EdgeValue) -> np.ndarray | None:
    """The elements of a value that no call can change."""
    if isinstance(value, Host):
        return value.array
    return translator.folder.fold(value) if isinstance(value, Value) else None


def compute(translator: Evaluator, wanted: Sequence[Deferred]) -> list[EdgeValue]:
    """Add a step to the call that computes `wanted`, and return them as values or strings."""
    missing = [deferred for deferred in wanted if deferred.computed is None]
    if missing:
        routine = _Routine(translator, missing)
        *results, registers = translator.run_python(routine, routine.inputs)
        for deferred, result in zip(missing, results):
            deferred.computed = result
        for step, start in routine.starts.items():
            step.kept = registers, start
    return [deferred.computed for deferred in wanted]


def computed(translator: Evaluator, value: EdgeValue) -> EdgeValue:
    """Any value as it is, unless it is deferred."""
    return compute(translator, [value])[0] if isinstance(value, Deferred) else value


class _Routine:
    """Steps in running order, over a list of registers.

    The registers are returned too, as one opaque scalar, for later routines to draw on.
    """

    def __init__(self, translator: Evaluator, wanted: Sequence[Deferred]) -> None:
        self.inputs: list[Value | Host] = []
        self.starts: dict[Step, int] = {}
        self._registers: list[Any] = []
        self._input_registers: list[int] = []
        self._instructions: list[tuple[HostFunction, list[int], int | slice, str]] = []

        pending = [deferred.step for deferred in wanted]
        while pending:
            step = pending.pop()
            earlier = [x.step for x in step.inputs if isinstance(x, Deferred) and not step.kept]
            if waiting := [other for other in earlier if other not in self.starts]:
                pending += [step, *waiting]
            elif step not in self.starts:
                self._add(translator, step)
        self._results = [self._register_of(translator, deferred) for deferred in wanted]

    def _add(self, translator: Evaluator, step: Step) -> None:
        function, inputs = step.function, step.inputs
        if step.kept:
            function, inputs = _recall(_span(step.kept[1], step.count)), step.kept[:1]
        sources = [self._register_of(translator, value) for value in inputs]
        self.starts[step] = start = len(self._registers)
        self._registers += [None] * (step.count or 1)
        self._instructions.append((function, sources, _span(start, step.count), step.node))

    def _register_of(self, translator: Evaluator, value: EdgeValue) -> int:
        if isinstance(value, Deferred):
            return self.starts[value.step] + value.position
        self._registers.append(known := known_array(translator, value))
        if known is None:
            if not isinstance(value, Value | Host):
                raise Error(f"it needs a tensor, but got {describe(value)}")
            self.inputs.append(value)
            self._input_registers.append(len(self._registers) - 1)
        return len(self._registers) - 1

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        registers = self._registers.copy()
        read = registers.__getitem__
        for register, array in zip(self._input_registers, arrays):
            registers[register] = array
        with np.errstate(all="ignore"):  # An overflow or a NaN is an answer, as in compiled code.
            for function, sources, target, node in self._instructions:
                try:
                    registers[target] = function(*map(read, sources))
                except _REFUSALS as error:
                    kind = type(error) if isinstance(error, Error) else Error
                    raise kind(f"{node}: {error}") from None
        kept = np.empty((), object)
        kept[()] = registers
        results = [np.asarray(registers[result], order="C") for result in self._results]
        return [*results, kept]


def _span(start: int, count: int | None) -> int | slice:
    return start if count is None else slice(start, start + count)


def _recall(span: int | slice) -> Callable[[np.ndarray], Any]:
    return lambda kept: kept[()][span]

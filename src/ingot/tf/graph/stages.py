"""Cuts the one graph of a translation into programs that run one after another.

A call keeps its arrays in numbered slots: first its inputs, then the results of each stage.
Variables are written only by the last stage, so a failure in any stage leaves them as they were.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ingot import hlo
from ingot.halves import Half
from ingot.hlo import ArrayType, DType, Value, ops
from ingot.hlo.sizes import Symbol, Symbolic, symbols_in
from ingot.tf.graph.folding import Folder
from ingot.tf.graph.nodes import Body
from ingot.tf.values import HostFunction

Source = int | np.ndarray
"""A slot, or a constant."""


@dataclass(frozen=True)
class Stage:
    """A program. Its parameters are the `inputs`, which are slots, `sizes`, and `variables`."""

    program: hlo.Program
    inputs: tuple[int, ...]
    variables: tuple[str, ...]
    sizes: tuple[Symbol, ...] = ()
    """Symbols that no input's shape gives. Each is passed as an empty array of shape [0, n]."""
    defines: tuple[tuple[Symbol, int], ...] = ()
    """The symbols that it defines, each with the number of the result that holds its value."""

    @property
    def written(self) -> list[str]:
        first = len(self.inputs) + len(self.sizes)
        return [self.variables[position - first] for position in self.program.updates]

    @property
    def is_empty(self) -> bool:
        return not self.program.computation.effects and not self.program.computation.root.operands


class Runner(Protocol):
    """Carries out a call while it is being translated, and records the steps for later calls."""

    def run(self, stage: Stage) -> None:
        """Run a stage, and add its results to the slots."""

    def run_python(
        self, function: HostFunction, inputs: Sequence[Source], key: str
    ) -> list[tuple[np.dtype, hlo.Shape]]:
        """Add a function's results to the slots. What follows holds for the types returned.

        Sizes that have differed between the requests with this `key` come back as symbols.
        """

    def measure(self, slot: int, key: str) -> np.ndarray:
        """Read a slot of integers as sizes, which likewise are symbols once they have differed."""

    def observe(self, slots: Sequence[int]) -> list[np.ndarray]:
        """Read slots. What follows holds for these very values."""

    def callee(self, body: Body) -> Callable[..., tuple[np.ndarray, ...]]:
        """A body as a function of arrays, for Python to call. Its name identifies it."""


class Stager:
    """Knows which values are in slots or in variables, and makes programs that start from those."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.slots: dict[Value, int] = {}
        self.variables: dict[Value, str] = {}
        self.halves: dict[Value, DType] = {}
        self.slot_count = 0
        self.has_cut = False

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def slot_parameter(self, type: ArrayType) -> Value:
        parameter = self._parameter(type)
        self.slots[parameter] = self.new_slot()
        return parameter

    def variable_parameter(self, key: str, type: ArrayType, half: Half | None) -> Value:
        parameter = self._parameter(type)
        self.variables[parameter] = key
        if half:
            self.halves[parameter] = DType[half]
        return parameter

    def _parameter(self, type: ArrayType) -> Value:
        parameter = ops.Parameter(len(self.slots) + len(self.variables), type)
        parameter.serial = -1  # Even if a loop's body is first to ask for it, it is from outside.
        return parameter

    def is_outer(self, parameter: Value) -> bool:
        """Whether it is the translation's own, and not a loop's."""
        return parameter in self.slots or parameter in self.variables

    def is_at_hand(self, op: Value) -> bool:
        return op in self.slots or op in self.folder.pinned

    def cone(self, roots: Iterable[Value]) -> list[Value]:
        """The ops that must run for `roots`, with the values that they start from."""
        return hlo.post_order(roots, self.is_at_hand)

    def cut(
        self, wanted: Sequence[Value], effects: Sequence[Value], live: Iterable[Value]
    ) -> Stage:
        """A stage for `wanted`, which also keeps what it computes on the way to a `live` value."""
        computed: set[Value] = set()
        for op in self.cone([*effects, *wanted]):
            if not self.is_at_hand(op) and op.operands and not self.folder.is_constant(op):
                computed.add(op)

        def is_worth_keeping(op: Value) -> bool:
            is_computed = op in computed or (
                isinstance(op, ops.GetTupleElement) and op.operand in computed
            )
            return is_computed and isinstance(op.type, ArrayType) and type(op) is not ops.Broadcast

        reached = hlo.post_order(live, lambda op: self.is_at_hand(op) or is_worth_keeping(op))
        definitions = [op for op in effects if op.defines]
        results = list(dict.fromkeys([*wanted, *definitions, *filter(is_worth_keeping, reached)]))
        self.has_cut = True
        stage = self.program(results, effects, {})
        for result in results:
            self.slots[result] = self.new_slot()
        self.folder.stored.update(results)
        return replace(
            stage, defines=tuple((op.defines, at) for at, op in enumerate(results) if op.defines)
        )

    def program(
        self, results: Sequence[Value], effects: Sequence[Value], updates: Mapping[Value, Value]
    ) -> Stage:
        """A stage that returns `results`, and gives variables' parameters their `updates`."""
        roots = [*results, *updates.values()]
        pinned = self.folder.pinned
        if self.has_cut or pinned:
            needed = self.cone([*effects, *roots, *updates])
            variables = [op for op in needed if op in self.variables]
            held = [op for op in needed if op in self.slots and op not in pinned]
            held = [op for op in held if op not in self.variables]
        else:  # The whole translation is this one program, so it takes every input, in order.
            needed, held, variables = [], list(self.slots), list(self.variables)

        sizes = self._sizes_to_pass(needed or self.cone([*effects, *roots]), held)
        carriers = [ops.Parameter(-1, ArrayType(hlo.u8, (0, x.size))) for x in sizes]
        new: dict[Value, Value] = {}
        for number, op in enumerate([*held, *carriers, *variables]):
            fits = isinstance(op, ops.Parameter) and op.number == number
            new[op] = op if fits else ops.Parameter(number, op.type)
        parameters = tuple(new.values())
        numbers = {op: number for number, op in enumerate(new)}
        if any(old is not parameter for old, parameter in new.items()):
            needed = needed or self.cone([*effects, *roots])
        for op in needed:
            if op in pinned and op not in new:
                is_symbolic = pinned[op].dtype == object
                new[op] = (
                    hlo.constant(pinned[op], op.dtype) if is_symbolic else ops.Constant(pinned[op])
                )
            elif op not in new:
                new[op] = op.with_operands([new[operand] for operand in op.operands])

        root = hlo.make_tuple(new.get(op, op) for op in roots)
        # A loop that an earlier stage ran for its checks may have to run again, for its results.
        rerun = [op for op in needed if op.has_effect and not self.is_at_hand(op)]
        kept = tuple(new.get(op, op) for op in dict.fromkeys([*rerun, *effects]))
        weights = [op for op in variables if op not in updates]
        program = hlo.Program(
            hlo.Computation("main", parameters, root, kept),
            weights=frozenset(numbers[op] for op in weights),
            updates=tuple(numbers[op] for op in updates),
            halves=tuple((numbers[op], self.halves[op]) for op in weights if op in self.halves),
        )
        slots = tuple(self.slots[op] for op in held)
        return Stage(program, slots, tuple(self.variables[op] for op in variables), sizes)

    def _sizes_to_pass(self, needed: Sequence[Value], held: Sequence[Value]) -> tuple[Symbol, ...]:
        used = {symbol for op in (*needed, *held) for symbol in op.symbols}
        used.update(*(inner.free_symbols for op in needed for inner in op.computations))
        used.update(
            *(symbols_in(self.folder.pinned[op].flat) for op in needed if self._holds_sizes(op))
        )
        defined = {op.defines for op in needed if op.defines and not self.is_at_hand(op)}
        used.update(symbols_in(symbol.bound for symbol in defined))
        given = {size.symbol for op in held for size in op.shape if isinstance(size, Symbolic)}
        return tuple(sorted(used - defined - given, key=str))

    def _holds_sizes(self, op: Value) -> bool:
        return op in self.folder.pinned and self.folder.pinned[op].dtype == object

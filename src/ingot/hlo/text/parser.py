"""Builds a computation from HLO text, checking every instruction by its op's shape rule."""

from __future__ import annotations

import re
from collections import Counter

from ingot.errors import Error
from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.sizes import Symbol, equal_only_if_proved, symbols_in
from ingot.hlo.text.instructions import Elided, Reading
from ingot.hlo.text.literals import read_string
from ingot.hlo.text.syntax import Definition, Instruction, Scanner, Token
from ingot.hlo.value import Value, require

DEEPEST_CALL = 40
MOST_OPS = 1_000_000
"""Counted as if every call were inlined, since a short text can double its size with each."""
_TOO_DEEP = f"computations may nest {DEEPEST_CALL} deep at most"

_HINTS = {
    *("backend_config", "control-predecessors", "frontend_attributes", "metadata", "origin"),
    *("sharding", "statistics", "parameter_replication", "schedule", "is_composite", "kind"),
    *("algorithm", "operand_precision", "result_accuracy", "domain"),
    *("indices_are_sorted", "is_stable", "unique_indices", "output_to_operand_aliasing"),
}
"""Attributes that we may ignore, because they never change what a result may be."""

_ORIGIN = re.compile(r'op_name=("(?:[^"\\]|\\.)*+")')


def parse(text: str, elided: Elided | None = None) -> Computation:
    """The entry computation of a module, or its last if none is marked."""
    if re.match(r"\s*(#loc|module @|module \{|func\.func)", text):
        raise Error('this is StableHLO, not HLO text; from JAX, ask for `.as_text("hlo")`')
    return _Module(text, elided).read()


class _Module:
    def __init__(self, text: str, elided: Elided | None) -> None:
        self._scanner, self._elided = Scanner(text), elided
        self._computations: dict[str, Computation] = {}
        self._depths: Counter[Computation] = Counter()
        self._sizes: Counter[Computation] = Counter()

    def read(self) -> Computation:
        entry = None
        for definition in self._scanner.definitions():
            computation = self._build(definition)
            with self._scanner.blame(definition.name):
                require(computation.name not in self._computations, "this name is taken already")
                require(entry is None or not definition.is_entry, "there is an ENTRY already")
            self._computations[computation.name] = computation
            entry = computation if definition.is_entry else entry
        return entry or computation

    def _build(self, definition: Definition) -> Computation:
        readings: dict[str, Reading] = {}
        depth = size = 0
        for instruction in definition.instructions:
            reading = readings[instruction.name.text] = self._read(instruction, readings)
            depth = max([depth, *(self._depths[inner] + 1 for inner in reading.called)])
            size += 1 + sum(self._sizes[inner] for inner in reading.called)
            if depth > DEEPEST_CALL or size > MOST_OPS:
                with self._scanner.blame(instruction.opcode):
                    require(depth <= DEEPEST_CALL, _TOO_DEEP)
                    raise Error(f"a module may hold {MOST_OPS} ops at most, once inlined")
        ordered = list(readings.values())
        roots = [each.value for each in ordered if each.instruction.is_root] or [reading.value]
        parameters = [each.value for each in ordered if each.instruction.opcode.text == "parameter"]
        by_number = {x.number: x for x in parameters if isinstance(x, ops.Parameter)}
        with self._scanner.blame(definition.name):
            require(len(roots) == 1, "a computation may have only one ROOT")
            is_dense = sorted(by_number) == list(range(len(parameters)))
            require(is_dense, "parameters must be numbered from 0, with no gap and no repeat")
        computation = Computation(
            definition.name.text,
            tuple(by_number[number] for number in sorted(by_number)),
            roots[0],
            tuple(effect for each in ordered for effect in each.effects),
        )
        with self._scanner.blame(definition.name):
            _require_definitions_first(computation)
        self._depths[computation], self._sizes[computation] = depth, size
        return computation

    def _read(self, instruction: Instruction, earlier: dict[str, Reading]) -> Reading:
        operands = [self._find(name, earlier) for name in instruction.operands]
        reading = Reading(
            instruction, operands, self._computations, self._scanner.symbols, self._elided
        )
        try:
            require(
                instruction.name.text not in earlier, f"{instruction.name.text} is taken already"
            )
            value = reading.build()
            with equal_only_if_proved():
                is_as_stated = value.type == instruction.type
            if not is_as_stated:
                raise Error(f"the result is {value.type}, not {instruction.type}")
            for key in sorted(reading.unread.keys() - _HINTS):
                reading.focus = reading.unread[key]
                raise Error(f"{instruction.opcode.text} has no attribute {key}")
        except Error:
            with self._scanner.blame(reading.focus):
                raise
        self._note_origin(value, instruction.attributes.get("metadata"))
        return reading

    def _find(self, name: Token, earlier: dict[str, Reading]) -> Reading:
        if name.text not in earlier:
            with self._scanner.blame(name):
                raise Error(f"no earlier instruction is named {name.text}")
        return earlier[name.text]

    @staticmethod
    def _note_origin(value: Value, metadata: Token | None) -> None:
        if metadata and not value.origin and (found := _ORIGIN.search(metadata.text)):
            value.origin = read_string(found[1])


def _require_definitions_first(computation: Computation) -> None:
    """A size that depends on data has no value before its `define-size`."""
    pending: set[Symbol] = set(computation.defined_symbols)
    for op in computation.ops if pending else ():
        used = op.symbols.union(*(inner.free_symbols for inner in op.computations))
        if op.defines:
            used = symbols_in([op.defines.bound])
        for early in sorted(used & pending, key=str):
            raise Error(f"{op!r} uses {early} before its define-size")
        pending -= {op.defines}

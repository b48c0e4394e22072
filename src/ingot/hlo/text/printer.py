"""Writes a computation as a module of HLO text, which XLA can read unless it has symbols."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.sizes import equal_only_if_proved
from ingot.hlo.text import composites
from ingot.hlo.text.attributes import CHECK_TARGET, attributes_of, write_slice
from ingot.hlo.text.literals import write_literal, write_string
from ingot.hlo.text.sizes import Declarations
from ingot.hlo.text.tuples import with_tuple_parameter
from ingot.hlo.types import Shape, TupleType, Type, pred
from ingot.hlo.value import Value, map_sizes

_Part = TypeVar("_Part")


def to_text(computation: Computation) -> str:
    """The module whose entry is `computation`. Constants are written in full."""
    module = _Module()
    with equal_only_if_proved():
        module.name_of(computation)
    *called, entry = module.definitions
    header = f"HloModule {_identifier(computation.name)}\n"
    symbols = filter(None, ["".join(module.symbols.lines)])
    return "\n".join([header, *symbols, *called, f"ENTRY {entry}"])


def _identifier(name: str) -> str:
    """A valid name, less any number that an earlier printing added."""
    return re.sub(r"[^A-Za-z0-9_]|^(?![A-Za-z_])", "_", re.sub(r"\.\d+$", "", name))


def _with_layouts(type: Type, layouts: Iterator[Shape]) -> str:
    if isinstance(type, TupleType):
        return f"({', '.join(_with_layouts(element, layouts) for element in type.elements)})"
    return f"{type}{{{','.join(map(str, next(layouts)))}}}"


class _Module:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self.symbols = Declarations()
        self._names: dict[Computation, str] = {}

    def name_of(self, computation: Computation) -> str:
        """Define a computation, after all that it calls, unless that is done already."""
        if computation not in self._names:
            body = "".join(_Body(self, computation).lines)
            name = f"{_identifier(computation.name)}.{len(self._names)}"
            self._names[computation] = name
            self.definitions.append(f"{name} {{\n{body}}}\n")
        return self._names[computation]


class _Body:
    def __init__(self, module: _Module, computation: Computation) -> None:
        self._module = module
        self._names: dict[Value, str] = {}
        self.lines: list[str] = []
        for op in computation.ops:
            self._origin = op.origin
            self._names[op] = self._add_op(op, [self._names[operand] for operand in op.operands])
            if op is computation.root:
                self.lines[-1] = f"  ROOT {self.lines[-1].lstrip()}"

    def _add_op(self, op: Value, operands: list[str]) -> str:
        match op:
            case ops.Parameter():
                return self._add(op.type, op.name, [str(op.number)])
            case ops.Constant():
                return self._add(op.type, op.name, [write_literal(op.literal)])
            case ops.Slice():
                spans = write_slice(*self._declared((op.starts, op.limits, op.strides)))
                return self._add(op.type, op.name, operands, slice=spans)
            case ops.Sort():
                return self._add(op.type, op.name, operands, **self._written(op), is_stable="true")
            case ops.Check():
                call = ops.CustomCall(op.operands, CHECK_TARGET, op.type, True)
                config = {"texts": op.texts, "tag": op.tag} if op.tag else op.texts
                return self._add_op(call.replace(backend_config=json.dumps(config)), operands)
            case ops.CustomCall(layouts=(_, *_)):
                layouts = iter(op.layouts)
                listed = ", ".join(
                    _with_layouts(self._declared(x.type), layouts) for x in op.arguments
                )
                written = self._written(op) | {"operand_layout_constraints": f"{{{listed}}}"}
                result = _with_layouts(self._declared(op.type), layouts)
                return self._add(result, op.name, operands, **written)
            case ops.While():
                return self._add_while(op, operands)
            case ops.Conditional():
                return self._add_conditional(op, operands)
        if type(op) in composites.FORMULAS:
            formula, named = composites.as_call(op)
            callee = self._module.name_of(formula)
            return self._add(op.type, "call", operands, to_apply=callee, **named)
        return self._add(op.type, op.name, operands, **self._written(op))

    def _declared(self, part: _Part) -> _Part:
        return map_sizes(self._module.symbols.declare, part)

    def _written(self, op: Value) -> dict[str, str]:
        return {
            each.key: each.format.write(value) if each.format else self._module.name_of(value)
            for each in attributes_of(op.name)
            if (value := self._declared(getattr(op, each.field))) != each.default
            or each.key == "dimensions"
        }

    def _add_while(self, op: ops.While, operands: list[str]) -> str:
        state = TupleType(op.body.parameter_types)
        loop = self._add(
            state,
            op.name,
            [self._add(state, "tuple", operands)],
            condition=self._module.name_of(with_tuple_parameter(op.condition)),
            body=self._module.name_of(with_tuple_parameter(op.body, len(op.captures))),
        )
        if not op.captures:
            return loop
        results = [
            self._add(value.type, "get-tuple-element", [loop], index=str(at))
            for at, value in enumerate(op.state)
        ]
        return self._add(op.type, "tuple", results)

    def _add_conditional(self, op: ops.Conditional, operands: list[str]) -> str:
        argument = self._add(TupleType(op.branches[0].parameter_types), "tuple", operands[1:])
        names = [self._module.name_of(with_tuple_parameter(branch)) for branch in op.branches]
        if op.selector.dtype is pred:
            branches = {"true_computation": names[0], "false_computation": names[1]}
        else:
            branches = {"branch_computations": f"{{{', '.join(names)}}}"}
        return self._add(op.type, op.name, [operands[0], *[argument] * len(names)], **branches)

    def _add(
        self, result: Type | str, opcode: str, operands: Sequence[str], /, **written: str
    ) -> str:
        name = f"{opcode}.{len(self.lines)}"
        if self._origin:
            written["metadata"] = f"{{op_name={write_string(self._origin)}}}"
        listed = "".join(f", {key}={value}" for key, value in written.items())
        self.lines.append(
            f"  {name} = {self._declared(result)} {opcode}({', '.join(operands)}){listed}\n"
        )
        return name

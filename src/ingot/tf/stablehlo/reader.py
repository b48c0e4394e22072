"""Walks a StableHLO module and builds HLO, in which the module's dimension variables are sizes.

A polymorphic module computes its shapes as small integer arrays, from its arguments' dimensions.
The translator follows such arithmetic, as it does in a TensorFlow graph.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Computation, DType, Shape, Value
from ingot.tf.context import Context
from ingot.tf.stablehlo.instructions import Attributes, Mlir, dtype_of

Rule = Callable[..., Value | Sequence[Value]]
"""Takes an `Instruction` and its operands, and gives its results."""


@dataclass(frozen=True)
class Reader:
    context: Context
    functions: Mlir
    """The module's table of symbols."""
    rules: Mapping[str, Rule]
    checks_shapes: bool

    def call(self, name: str, arguments: Sequence[Value]) -> list[Value]:
        return self.run(self.functions[name].regions[0], arguments, ChainMap())

    def run(
        self, region: Mlir, arguments: Sequence[Value], outer: ChainMap[Mlir, Value]
    ) -> list[Value]:
        (block,), scope = region.blocks, outer.new_child()
        _bind(scope, block.arguments, arguments)
        *body, end = (view.operation for view in block.operations)
        for operation in body:
            instruction = Instruction(self, operation, scope)
            if instruction.name not in self.rules:
                raise UnsupportedError(f"it has the operation {instruction.name}")
            results = self.rules[instruction.name](
                instruction, *(scope[x] for x in operation.operands)
            )
            _bind(
                scope,
                operation.results,
                hlo.leaves(results) if isinstance(results, Value) else results,
            )
        return [scope[x] for x in end.operands]


def _bind(scope: ChainMap[Mlir, Value], names: Sequence[Mlir], values: Sequence[Value]) -> None:
    for name, value in zip(names, values, strict=True):
        dtype, stated = dtype_of(name), name.type.shape
        if (dtype, len(stated)) != (value.dtype, value.rank) or any(
            size >= 0 and size != actual for size, actual in zip(stated, value.shape)
        ):
            raise Error(f"{value.type} is not a {name.type}")
        scope[name] = value


class Instruction(Attributes):
    """An operation as a rule sees it. A custom call goes by the name of its target."""

    def __init__(self, reader: Reader, operation: Mlir, scope: ChainMap[Mlir, Value]) -> None:
        super().__init__(operation.attributes)
        self.reader, self.context = reader, reader.context
        self.operation, self._scope = operation, scope
        self.name: str = operation.name.removeprefix("stablehlo.")
        if self.name == "custom_call":
            self.name = f"@{self['call_target_name']}"

    @property
    def dtype(self) -> DType:
        return dtype_of(self.operation.results[0])

    @property
    def shape(self) -> Shape:
        """That of its result, for an operation that has it fixed."""
        return tuple(self.operation.results[0].type.shape)

    def sizes(self, value: Value) -> Shape:
        return tuple(self.context.sizes(value).ravel().tolist())

    def run(self, region: int, *arguments: Value) -> list[Value]:
        return self.reader.run(self.operation.regions[region], arguments, self._scope)

    def combiner(self, region: int = 0) -> Computation:
        def call(*scalars: Value) -> Value | list[Value]:
            results = self.run(region, *scalars)
            return results[0] if len(results) == 1 else results

        parameters = self.operation.regions[region].blocks[0].arguments
        return hlo.trace(call, [hlo.ArrayType(dtype_of(x)) for x in parameters], "combiner")

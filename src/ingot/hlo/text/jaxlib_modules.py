"""Reads a module that jaxlib holds: its ops as text, and its large constants as binary data."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ingot.hlo.computation import Computation
from ingot.hlo.text.parser import parse
from ingot.hlo.types import DType

_RAW_ELEMENTS = {
    "pred": 2,
    "s8": 15,
    "s16": 17,
    "u8": 3,
    "u16": 16,
    "f16": 11,
    "bf16": 13,
    "f32": 8,
    "f64": 9,
    "c64": 12,
    "c128": 18,
}
"""The fields of XLA's `LiteralProto` that hold an array just as memory does."""
_VARIABLE_LENGTH = {"s32": 4, "s64": 5, "u32": 6, "u64": 7}


def read_module(xla_computation: Any) -> Computation:
    """The entry computation of one of jaxlib's `XlaComputation`s."""

    @functools.cache
    def literals() -> dict[str, Any]:
        module = _module_class().FromString(xla_computation.as_serialized_hlo_module_proto())
        instructions = (x for inner in module.computations for x in inner.instructions)
        return {x.name: x.literal for x in instructions if x.HasField("literal")}

    def elided(name: str, dtype: DType) -> np.ndarray:
        elements = getattr(literals()[name], dtype.name)
        if dtype.name in _RAW_ELEMENTS:
            return np.frombuffer(elements, dtype.numpy)
        return np.array(elements, dtype.numpy)

    return parse(xla_computation.as_hlo_text(), elided)


@functools.cache
def _module_class() -> Any:
    """XLA's `HloModuleProto`, with only the fields on the way to a literal."""
    from google.protobuf import descriptor_pb2, message_factory  # Slow to import.

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="hlo.proto", package="xla", syntax="proto3")
    module, computation, instruction, literal = (
        file.message_type.add(name=name).field
        for name in ("Module", "Computation", "Instruction", "Literal")
    )
    many = field.LABEL_REPEATED
    module.add(name="computations", number=3, label=many, type_name=".xla.Computation")
    computation.add(name="instructions", number=2, label=many, type_name=".xla.Instruction")
    instruction.add(name="name", number=1, type=field.TYPE_STRING)
    instruction.add(name="literal", number=8, type_name=".xla.Literal")
    for name, number in _RAW_ELEMENTS.items():
        literal.add(name=name, number=number, type=field.TYPE_BYTES)
    for name, number in _VARIABLE_LENGTH.items():
        kind = f"TYPE_{DType[name].numpy_name.upper()}"
        literal.add(name=name, number=number, label=many, type=kind)
    return message_factory.GetMessages([file])["xla.Module"]

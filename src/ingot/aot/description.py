"""What a built library says about itself, for bindings that have no header to read."""

from __future__ import annotations

import json
from typing import Any

from ingot.aot.model import BuiltTensor, Model, Signature
from ingot.aot.names import Symbols
from ingot.hlo import ArrayType
from ingot.hlo.sizes import Symbol, is_static, symbols_in

FORMAT = 1


def describe(model: Model, symbols: Symbols, threads: int) -> str:
    """JSON, as `docs/ahead-of-time.md` lays it out."""
    variables = [
        {
            "name": variable.name,
            **_typed(variable.type, []),
            "offset": offset,
            "written": variable.is_written,
            "internal": variable.is_internal,
            "unseeded": variable.is_unseeded,
        }
        for variable, offset in zip(model.variables, model.offsets)
    ]
    description = {
        "format": FORMAT,
        "threads": threads,
        "variables": variables,
        "variables_bytes": model.offsets[-1],
        "signatures": list(map(_signature, model.signatures, symbols.runs)),
    }
    return json.dumps(description, separators=(",", ":"))


def _signature(signature: Signature, function: str) -> dict[str, Any]:
    outputs = [
        {"name": port.name, **_typed(port.type, signature.sizes), "slots": slots}
        for port, slots in zip(signature.outputs, signature.shape_slots)
    ]
    return {
        "name": signature.name,
        "function": function,
        "sizes": [size.name for size in signature.sizes],
        "inputs": [_input(port, signature) for port in signature.inputs],
        "outputs": outputs,
        "positions": signature.positions,
        "named_outputs": signature.has_named_outputs,
        "sizes_depend_on_data": signature.has_result_sizes,
    }


def _input(port: BuiltTensor, signature: Signature) -> dict[str, Any]:
    described = {"name": port.name, **_typed(port.type, signature.sizes)}
    if port.default is not None:
        described["default"] = {"shape": port.default.shape, "hex": port.default.tobytes().hex()}
    return described


def _typed(type: ArrayType, sizes: list[Symbol]) -> dict[str, Any]:
    return {"dtype": type.dtype.numpy_name, "shape": stated_shape(type, sizes)}


def stated_shape(type: ArrayType, sizes: list[Symbol]) -> list[int | str | None]:
    """Each size as a number, as an expression of `sizes`, or as None if it depends on data."""
    return [
        size if is_static(size) else str(size) if symbols_in([size]) <= set(sizes) else None
        for size in type.shape
    ]

"""`XlaCallModule`, which holds a whole JAX program as StableHLO.

jaxlib turns that into HLO for fixed sizes. Symbolic sizes need `tf.stablehlo`, and a module that
holds something which that lacks is specialised on its sizes.
"""

from __future__ import annotations

import functools
import io
from contextlib import suppress
from typing import Any

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Value
from ingot.hlo.text.jaxlib_modules import read_module
from ingot.tf.context import Context
from ingot.tf.host.declaring import optional_module
from ingot.tf.registry import kernel
from ingot.tf.stablehlo.instructions import element_name
from ingot.tf.stablehlo.reader import Reader
from ingot.tf.stablehlo.rules import RULES


@kernel("XlaCallModule")
def call_module(
    context: Context,
    arguments: list[Value],
    *,
    module: bytes,
    platforms: tuple[str, ...] = (),
    disabled_checks: tuple[str, ...] = (),
) -> list[Value]:
    """A module for several platforms takes the position of the present one first."""
    names = [platform.upper() for platform in platforms]
    if names and "CPU" not in names and "platform" not in disabled_checks:
        raise UnsupportedError(f"it was exported for {', '.join(names)}; export it for the CPU too")
    ir, stablehlo, sdy, _, bridge = _jaxlib()
    are_checked = "shape_assertions" not in disabled_checks
    try:
        with ir.Context() as dialects:
            stablehlo.register_dialect(dialects)
            sdy.register_dialect(dialects)
            parsed = stablehlo.deserialize_portable_artifact(dialects, module)
            if len(names) > 1:
                first = ir.SymbolTable(parsed.operation)["main"].arguments[0].type
                dtype = hlo.s64 if str(first) == "tensor<i64>" else hlo.s32
                position = names.index("CPU") if "CPU" in names else 0
                arguments = [hlo.constant(position, dtype), *arguments]
            if any(x.symbols for x in arguments):
                reader = Reader(context, ir.SymbolTable(parsed.operation), RULES, are_checked)
                with suppress(Error), context.translator.undone_on_failure():
                    return reader.call("main", arguments)
            bytecode = _with_argument_types(parsed, [x.array_type for x in arguments])
        refined = bridge.refine_polymorphic_shapes(bytecode, enable_shape_assertions=are_checked)
        converted = bridge.mlir_module_to_xla_computation(refined)
    except (ir.MLIRError, IndexError, KeyError, RuntimeError, ValueError) as error:
        raise Error(f"jaxlib cannot make a program of it: {str(error)[:1000]}") from None
    fixed = [x.reshape([*map(int, x.shape)]) for x in arguments]
    return hlo.leaves(context.builder.call(read_module(converted), *fixed))


def _with_argument_types(module: Any, types: list[ArrayType]) -> bytes:
    if types:
        listed, passes = ",".join(map(_mlir_type, types)), _jaxlib()[3]
        pipeline = f"builtin.module(stablehlo-refine-arguments{{types={listed}}})"
        passes.PassManager.parse(pipeline).run(module.operation)
    module.operation.write_bytecode(bytecode := io.BytesIO())
    return bytecode.getvalue()


@functools.cache
def _jaxlib() -> tuple[Any, ...]:
    names = "mlir.ir", "mlir.dialects.stablehlo", "mlir.dialects.sdy", "mlir.passmanager", "_jax"
    ir, stablehlo, sdy, passes, core = (optional_module(f"jaxlib.{name}", "jax") for name in names)
    stablehlo.register_stablehlo_passes()
    return ir, stablehlo, sdy, passes, core.mlir


def _mlir_type(type: ArrayType) -> str:
    sizes = "".join(f"{int(size)}x" for size in type.shape)
    return f"tensor<{sizes}{element_name(type.dtype)}>"

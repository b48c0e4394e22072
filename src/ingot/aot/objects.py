"""Makes one object of a model: its routines, the functions that it exports, and its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ingot.aot.compiling import Compiler
from ingot.aot.description import describe
from ingot.aot.entries import Entries
from ingot.aot.model import Model
from ingot.aot.names import Symbols, is_identifier
from ingot.aot.targets import has_posix_threads
from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.machine import linked_object_code
from ingot.cpu import abi
from ingot.cpu.pool import define_pool
from ingot.cpu.target import Target
from ingot.errors import Error
from ingot.hlo.sizes import is_static
from ingot.precision import FLOAT32, Precision

Report = Callable[[str], None]
"""Is told each step of a build as it starts."""


@dataclass(frozen=True)
class Object:
    code: bytearray
    model: Model
    symbols: Symbols
    variants: Sequence[Target]
    threads: int
    exports: Sequence[str]
    custom_calls: Sequence[str]
    """The functions that the user's program must define."""
    workspace_bytes: int | None
    """Enough for any call, at any address. None if that depends on the call's sizes."""
    weight_bytes: int


def check_threads(threads: int, target: Target) -> None:
    if not (isinstance(threads, int) and 1 <= threads <= abi.MOST_THREADS):
        raise Error(f"threads must be a whole number from 1 to {abi.MOST_THREADS}, not {threads}")
    if threads > 1 and not has_posix_threads(target):
        raise Error(f"code for {target.triple} cannot use threads; they need Linux or macOS")


def make_object(
    model: Model,
    name: str,
    variants: Sequence[Target],
    threads: int,
    report: Report,
    *,
    is_typed: bool,
    precision: Precision = FLOAT32,
) -> Object:
    """Every exported symbol starts with `name`. Unless `is_typed`, signatures take tables."""
    check_threads(threads, variants[0])
    symbols, compiler = Symbols(name, model), Compiler(variants, threads, precision, report)
    entries = Entries(model, compiler)
    if is_typed:
        _export_c_api(entries, symbols)
    else:
        entries.export_on_tables(model.signatures[0], symbols.runs[0])
    entries.export_error_text(symbols.error_text)
    if (workspace_bytes := _workspace_bytes(compiler)) is not None:
        entries.export_size(symbols.workspace_bytes, workspace_bytes)
    if model.variables:
        entries.export_reset(symbols.reset)
        entries.export_size(symbols.variables_bytes, model.offsets[-1])
    if threads > 1:
        entries.exports += define_pool(entries.module, symbols.pool)
    compiler.constants.reserve(entries.module)

    custom_calls = sorted({call for x in compiler.routines for call in x.compiled.symbols})
    for call in custom_calls:
        if not is_identifier(call) or call in entries.exports:
            raise Error(f"{call!r} cannot be the name of a custom call's function in C")
    report("Assembling")
    modules = [entries.module, *(routine.module for routine in compiler.routines)]
    code = compiler.constants.fill(linked_object_code(modules, entries.exports))
    return Object(
        code,
        model,
        symbols,
        variants,
        threads,
        entries.exports,
        custom_calls,
        workspace_bytes,
        compiler.constants.size,
    )


def _export_c_api(entries: Entries, symbols: Symbols) -> None:
    model, compiler = entries.model, entries.compiler
    for signature, run, measure in zip(model.signatures, symbols.runs, symbols.measures):
        entries.export_typed(signature, run)
        if not signature.is_fixed:
            entries.export_measure(signature, measure)
    entries.export_text(symbols.describe, describe(model, symbols, compiler.threads))
    entries.export_call_sizes(symbols.call_sizes)
    entries.export_call(symbols.call)


def _workspace_bytes(compiler: Compiler) -> int | None:
    needs, target = [x.workspace_bytes for x in compiler.routines], compiler.variants[0]
    if not is_static(*needs):
        return None
    most = abi.ALIGNMENT + max(needs)
    if most >= 1 << (8 * target.pointer_bytes - 1):
        raise Error(f"the model needs {most:,} bytes, too many for {target.triple}")
    return most


def empty_object(target: Target) -> bytes:
    return linked_object_code([Module(target)], ())

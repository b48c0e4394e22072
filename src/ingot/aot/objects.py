"""Makes one object of a model: its tiles, the functions that it exports, and its weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ingot.aot.entries import Entries
from ingot.aot.model import Model
from ingot.aot.names import Symbols, is_identifier
from ingot.aot.targets import has_posix_threads
from ingot.aot.tiles import TileCompiler
from ingot.cpu import abi
from ingot.cpu.llvm.code import Module
from ingot.cpu.llvm.machine import linked_object_code
from ingot.cpu.pool import define_pool
from ingot.cpu.target import Target
from ingot.errors import Error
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
    workspace_bytes: int
    """Enough for any call, at any address."""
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
    symbols, compiler = Symbols(name, model), TileCompiler(variants, threads, precision, report)
    entries = Entries(model, compiler)
    for signature, symbol in zip(model.signatures, symbols.runs):
        (entries.export_typed if is_typed else entries.export_on_tables)(signature, symbol)
    workspace_bytes = abi.ALIGNMENT + max(x.compiled.workspace_bytes for x in compiler.tiles)
    if workspace_bytes >= 1 << (8 * variants[0].pointer_bytes - 1):
        raise Error(f"the model needs {workspace_bytes:,} bytes, too many for {variants[0].triple}")
    entries.export_error_text(symbols.error_text)
    entries.export_size(symbols.workspace_bytes, workspace_bytes)
    if model.variables:
        entries.export_reset(symbols.reset)
        entries.export_size(symbols.variables_bytes, model.offsets[-1])
    if threads > 1:
        entries.exports += define_pool(entries.module, symbols.pool)
    compiler.constants.reserve(entries.module)

    custom_calls = sorted({call for tile in compiler.tiles for call in tile.compiled.symbols})
    for call in custom_calls:
        if not is_identifier(call) or call in entries.exports:
            raise Error(f"{call!r} cannot be the name of a custom call's function in C")
    report("Assembling")
    modules = [entries.module, *(tile.module for tile in compiler.tiles)]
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


def empty_object(target: Target) -> bytes:
    return linked_object_code([Module(target)], ())

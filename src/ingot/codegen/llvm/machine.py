"""Turns IR text into object code or assembly."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ingot.codegen.instruction_set import BASELINES, InstructionSet
from ingot.codegen.llvm.code import Module
from ingot.errors import Error


@functools.cache
def target_machine(target: InstructionSet) -> Any:
    return _new_machine(target)


def _new_machine(target: InstructionSet) -> Any:
    """A CPU's name would bring in extensions that a hypervisor may hide, so it only tunes."""
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        backend = llvm.Target.from_triple(target.triple)
    except RuntimeError as error:
        raise Error(f"LLVM cannot compile for {target.triple!r}: {error}") from None
    return backend.create_target_machine(
        cpu=BASELINES[target.architecture],
        features=",".join(f"+{feature}" for feature in sorted(target.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@functools.cache  # llvmlite never frees a pass manager.
def _passes() -> Any:
    """Emitters write good code, so the only passes are those that clean up after the stack."""
    import llvmlite.binding as llvm

    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


@contextmanager
def _optimised(machine: Any, module: Module | str, *linked: Module) -> Iterator[Any]:
    import llvmlite.binding as llvm

    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.data_layout = str(machine.target_data)
        for other in linked:
            parsed.link_in(llvm.parse_assembly(str(other), context))
        parsed.verify()
        with (
            llvm.create_pipeline_tuning_options(speed_level=2) as options,
            llvm.create_pass_builder(machine, options) as builder,
        ):
            _passes().run(parsed, builder)
        yield parsed


def object_code(module: Module) -> bytes:
    machine = target_machine(module.target)
    with _optimised(machine, module) as parsed:
        return bytes(machine.emit_object(parsed))


@functools.cache
def assembler(target: InstructionSet) -> Callable[[str], bytes]:
    """A function from a module's text to its object code, which many threads may run at once."""
    idle = [_new_machine(target)]

    def assemble(text: str) -> bytes:
        try:
            machine = idle.pop()
        except IndexError:
            machine = _new_machine(target)
        with _optimised(machine, text) as parsed:
            emitted = _emit_without_the_lock(machine, parsed)
        idle.append(machine)
        return emitted

    return assemble


def _emit_without_the_lock(machine: Any, parsed: Any) -> bytes:
    """llvmlite makes all calls take turns. LLVM needs that only within one context or machine."""
    from llvmlite.binding import ffi

    with ffi.OutputString() as problem:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, parsed, True, problem)
        if not buffer:
            raise RuntimeError(str(problem))
    try:
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(start, size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def linked_object_code(modules: Sequence[Module], exports: Collection[str]) -> bytes:
    """One object that defines only `exports` globally. Each module keeps its own CPU's features."""
    machine = target_machine(modules[0].target)
    with _optimised(machine, *modules) as parsed:
        for function in parsed.functions:
            if not function.is_declaration and function.name not in exports:
                function.linkage = "internal"
        return bytes(machine.emit_object(parsed))


def assembly(module: Module) -> str:
    machine = target_machine(module.target)
    with _optimised(machine, module) as parsed:
        return str(machine.emit_assembly(parsed))

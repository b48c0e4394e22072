"""Sets the thread's floating-point mode for generated code, and puts the caller's back."""

from __future__ import annotations

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import s32, s64

# Both round to nearest and trap nothing, whatever the caller had chosen.
_MXCSR = 0x9FC0  # Flush to zero, denormals are zero, and all six exceptions masked.
_FPCR = 1 << 24  # Flush to zero.


def flush_denormals(code: Code) -> Register:
    """Treat denormals as zero from here on, and return the mode that was in force."""
    match code.target.architecture:
        case "x86_64":
            slot = code.allocate(4, 4)
            code.run("llvm.x86.sse.stmxcsr", slot)
            saved, wanted = code.load(slot, s32), _MXCSR
        case "aarch64":
            saved, wanted = code.call("llvm.aarch64.get.fpcr", s64), _FPCR
        case _:  # WebAssembly has one mode, which keeps denormals.
            saved, wanted = code.constant(0, s32), 0
    restore_float_mode(code, code.constant(wanted, saved.dtype))
    return saved


def restore_float_mode(code: Code, saved: Register) -> None:
    match code.target.architecture:
        case "x86_64":
            slot = code.allocate(4, 4)
            code.store(slot, saved)
            code.run("llvm.x86.sse.ldmxcsr", slot)
        case "aarch64":
            code.run("llvm.aarch64.set.fpcr", saved)

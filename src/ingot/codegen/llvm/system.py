"""Emits the few requests to the CPU and the operating system that differ between targets."""

from __future__ import annotations

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import s32, s64

_CPU_SET_BYTES = 128


def relax(code: Code) -> None:
    """Tell the CPU that this is one iteration of a spinning loop."""
    if code.target.architecture == "x86_64":
        code.run("llvm.x86.sse2.pause")
    else:
        code.run("llvm.aarch64.isb", code.constant(15, s32))  # `yield` does nothing on most cores.


def nanoseconds(code: Code) -> Register:
    """The time on a clock that never goes back."""
    monotonic = 6 if "apple" in code.target.triple else 1
    time = code.allocate(16)
    code.call("clock_gettime", s32, code.constant(monotonic, s32), time)
    return code.load(time, s64) * 1_000_000_000 + code.load(code.offset(time, 8), s64)


def current_cpu(code: Code) -> Register:
    """The number of the CPU that the thread is on, or -1 if the system does not say."""
    if "linux" not in code.target.triple:
        return code.constant(-1, s64)
    return code.convert(code.call("sched_getcpu", s32), s64)


def avoid_cpu(code: Code, thread: Register, cpu: Register) -> None:
    """Let a thread run wherever the calling thread may, except on one CPU.

    Linux can leave two busy threads on one core for a long time while another core is idle.
    """
    if "linux" not in code.target.triple:
        return
    allowed, size = code.allocate(_CPU_SET_BYTES), code.constant(_CPU_SET_BYTES, s64)
    with code.when(code.call("sched_getaffinity", s32, code.constant(0, s32), size, allowed).eq(0)):
        word = code.offset(allowed, cpu >> 6, s64)
        code.store(word, code.load(word, s64) & ~(1 << (cpu & 63)))
        code.call("pthread_setaffinity_np", s32, thread, size, allowed)

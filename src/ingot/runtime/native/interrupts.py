"""Emits the catching of Ctrl-C while the main thread is in native code."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.record import Record
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import s32, s64
from ingot.runtime.native.records import Status

_ACTION_WORDS = 32  # More than any `struct sigaction`. The handler is its first member.


@contextmanager
def interruptible(
    code: Code, process: Record, status: Record, is_cancellable: Register
) -> Iterator[None]:
    """Make Ctrl-C set `cancel` in a status, if this is the main thread.

    `process` is a global record with the fields `main_thread` and `interruptible`.
    """
    thread = code.call("PyThread_get_thread_ident", None)
    is_interruptible = is_cancellable & thread.eq(process["main_thread"])
    previous, outer = code.allocate(8 * _ACTION_WORDS), process["interruptible"]
    with code.when(is_interruptible):
        process["interruptible"] = status.address
        _set_interrupt_action(code, _cancelling_action(code, process), previous)
    yield
    with code.when(is_interruptible):
        _set_interrupt_action(code, previous, code.null)
        process["interruptible"] = outer


def _set_interrupt_action(code: Code, action: Register, previous: Register) -> None:
    code.call("sigaction", s32, code.constant(signal.SIGINT, s32), action, previous)


def _cancelling_action(code: Code, process: Record) -> Register:
    """Python's handler only leaves a note for the interpreter, so ours stands in during a call."""
    handler = Code(code.module, [s32])
    process = Record(handler, process.layout, handler.literal(process.address.text, None))
    status = Record(handler, Status, process["interruptible"])
    with handler.when(status.address.ne(handler.null)):
        status.release("cancel", 1)
    action = code.allocate(8 * _ACTION_WORDS)
    code.store(action, code.constant(0, s64, _ACTION_WORDS))
    code.store(action, handler.finish("on_interrupt"))
    return action


def pass_on_interrupt(code: Code) -> None:
    """Give Python the Ctrl-C that was caught."""
    code.call("raise", s32, code.constant(signal.SIGINT, s32))

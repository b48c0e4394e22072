"""Emits the part of the call wrapper that runs an entry point, once its buffers are known."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from ingot.cpu.abi import ALIGNMENT, CANCELLED, STATUS_BYTES
from ingot.cpu.llvm.code import Code, Module
from ingot.cpu.llvm.record import Local, Record, each, forever
from ingot.cpu.llvm.register import Register
from ingot.hlo.types import s32, s64
from ingot.runtime.native.arrays import emit_take_block
from ingot.runtime.native.cpython import PythonCode
from ingot.runtime.native.records import Prepared, Status
from ingot.runtime.native.turns import turn

_STACK_WORKSPACE_BYTES = 16 << 10
_ACTION_WORDS = 32  # More than any `struct sigaction`. The handler is its first member.


def emit_invoke(module: Module) -> Register:
    """`invoke(executable, arguments, results)`: returns null if it raised.

    `arguments` has room for the variables' addresses after those of the inputs.
    """
    code = PythonCode(module, [None, None, None])
    executable, arguments, _ = code.parameters
    plan = code.plan_of(executable)
    later, variables = code.offset(arguments, plan["argument_count"], None), plan["variables"]
    with each(code, plan["variable_count"]) as position:
        code.set_item(later, position, code.item(variables, position))

    status = Record(code, Status, code.allocate(STATUS_BYTES, ALIGNMENT))
    with forever(code):
        status["cancel"] = 0
        with turn(code, plan["bindings"], plan["binding_count"]) as version:
            inside = _emit_invoke_in_turn(module)
            has_run = code.call(inside, None, *code.parameters, status.address, version)
        code.checked(has_run)
        with code.when(status["cancel"].ne(0), is_rare=True):
            code.call("raise", s32, code.constant(signal.SIGINT, s32))
        with code.when(status["outcome"].eq(0)):
            code.return_(code.none)
        with code.when(status["outcome"].ne(CANCELLED)):
            size = code.int64(STATUS_BYTES)
            record = code.call("PyBytes_FromStringAndSize", None, status.address, size)
            code.return_(code.call_python(code.attribute(executable, "_raise_failure"), record))
        # A cancelled call has changed nothing, so it starts again if the handler does not raise.
        code.return_null_if(code.call("PyErr_CheckSignals", s32).ne(0))
    return code.finish("invoke")


def _emit_invoke_in_turn(module: Module) -> Register:
    code = PythonCode(module, [None, None, None, None, s64])
    executable, arguments, results, status_address, version = code.parameters
    plan, status = code.plan_of(executable), Record(code, Status, status_address)
    prepared = Record(code, Prepared, plan["prepared"])
    with code.when(prepared["version"].ne(version), is_rare=True):
        code.drop(code.checked(code.call_python(code.attribute(executable, "_refresh_weights"))))

    block = Local(code, code.null)
    workspace = Local(code, code.allocate(_STACK_WORKSPACE_BYTES, ALIGNMENT))
    needs_block = plan["workspace_bytes"] > _STACK_WORKSPACE_BYTES
    with code.when(needs_block):
        taken = code.call(emit_take_block(module), None, plan["workspace_bytes"], code.int64(1))
        block.value = code.checked(taken)
        workspace.value = code.data_of(taken)

    def enter() -> list[Register]:
        buffers = arguments, results, prepared["addresses"], workspace.value
        return [code.call(plan["entry"], s32, *buffers, plan["pool"], status.address)]

    def enter_without_gil() -> list[Register]:
        is_cancellable = plan["is_cancellable"].ne(0)
        with code.without_gil(), interruptible(code, code.process, status, is_cancellable):
            return enter()

    (status["outcome"],) = code.choose(plan["releases_gil"].ne(0), enter_without_gil, enter)
    with code.when(needs_block):
        code.drop(block.value)
    code.return_(code.none)
    return code.finish("invoke_in_turn")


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

"""Emits the part of the call wrapper that runs an entry point, once its buffers are known."""

from __future__ import annotations

from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.record import Local, Record, each, forever
from ingot.codegen.llvm.register import Register
from ingot.cpu.abi import ALIGNMENT, CANCELLED, STATUS_BYTES
from ingot.hlo.types import s32, s64
from ingot.runtime.native.arrays import emit_take_block
from ingot.runtime.native.cpython import PythonCode
from ingot.runtime.native.interrupts import interruptible, pass_on_interrupt
from ingot.runtime.native.records import Needs, Prepared, Status
from ingot.runtime.native.turns import allocate_requests, turn

_STACK_WORKSPACE_BYTES = 16 << 10
_LONG_CALL_CYCLES = 30_000
"""Shorter calls keep the GIL, since handing it to another thread and back costs as much."""


def emit_invoke(module: Module) -> Register:
    """`invoke(executable, arguments, results, needs)`: returns null if it raised.

    `arguments` has room for the variables' addresses after those of the inputs.
    """
    code = PythonCode(module, [None] * 4)
    executable = code.parameters[0]
    plan = code.plan_of(executable)
    status = Record(code, Status, code.allocate(STATUS_BYTES, ALIGNMENT))
    requests = allocate_requests(code, plan["binding_count"])
    with forever(code):
        status["cancel"] = 0
        with turn(code, plan["bindings"], plan["binding_count"], requests) as version:
            inside = _emit_invoke_in_turn(module)
            has_run = code.call(inside, None, *code.parameters, status.address, version)
        code.checked(has_run)
        with code.when(status["cancel"].ne(0), is_rare=True):
            pass_on_interrupt(code)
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
    code = PythonCode(module, [*[None] * 5, s64])
    executable, arguments, results, needs_address, status_address, version = code.parameters
    needs = Record(code, Needs, needs_address)
    plan, status = code.plan_of(executable), Record(code, Status, status_address)
    with code.when(plan["is_retired"].ne(0), is_rare=True):
        code.run("PyErr_SetNone", code.process["retired"])
        code.return_(code.null)
    later, variables = code.offset(arguments, plan["argument_count"], None), plan["variables"]
    with each(code, plan["variable_count"]) as position:
        code.set_item(later, position, code.load(code.item(variables, position), None))

    prepared = Record(code, Prepared, plan["prepared"])
    with code.when(prepared["version"].ne(version), is_rare=True):
        code.drop(code.checked(code.call_python(code.attribute(executable, "_refresh_weights"))))

    block = Local(code, code.null)
    workspace = Local(code, code.allocate(_STACK_WORKSPACE_BYTES, ALIGNMENT))
    needs_block = needs["workspace_bytes"] > _STACK_WORKSPACE_BYTES
    with code.when(needs_block):
        taken = code.call(emit_take_block(module), None, needs["workspace_bytes"], code.int64(1))
        block.value = code.checked(taken)
        workspace.value = code.data_of(taken)

    def enter() -> list[Register]:
        buffers = arguments, results, prepared["addresses"], workspace.value
        return [code.call(plan["entry"], s32, *buffers, plan["pool"], status.address)]

    def enter_without_gil() -> list[Register]:
        is_cancellable = plan["is_cancellable"].ne(0)
        with code.without_gil(), interruptible(code, code.process, status, is_cancellable):
            return enter()

    is_long = plan["releases_gil"].ne(0) | (needs["cycles"] >= _LONG_CALL_CYCLES)
    (status["outcome"],) = code.choose(is_long, enter_without_gil, enter)
    with code.when(needs_block):
        code.drop(block.value)
    code.return_(code.none)
    return code.finish("invoke_in_turn")

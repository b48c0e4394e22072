"""Emits the handler through which XLA runs every program of ingot's."""

from __future__ import annotations

import ctypes
import mmap
import signal
import sys

from ingot.allocation import HUGE_PAGE
from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.machine import object_code
from ingot.codegen.llvm.record import Local, Record, each, return_if
from ingot.codegen.llvm.register import Register
from ingot.cpu.abi import ALIGNMENT, CALL_FAILED, CANCELLED, STATUS_BYTES
from ingot.cpu.target import baseline_target
from ingot.hlo.types import s32, s64
from ingot.jax import ffi
from ingot.jax.forwarding import RUN_BYTES, HandlerCode, call_site, copy_api, export_foreign_call
from ingot.jax.records import Loaded, Run, Site
from ingot.runtime.linker import linkable
from ingot.runtime.native.interrupts import interruptible
from ingot.runtime.native.records import Status

HANDLER = "ingot.run"
_MOST_SPARE_BYTES = 1 << 30


def compile_handler() -> bytes:
    module = Module(linkable(baseline_target()))
    export_foreign_call(module)
    code = HandlerCode(module, [None], "ptr")
    frame = Record(code, ffi.CallFrame, code.parameters[0])
    _answer_about_version(code, frame)
    program = _program_of(code, frame)
    with code.when(frame["stage"].eq(ffi.INSTANTIATE_STAGE), is_rare=True):
        _instantiate(code, frame, program)
    _run(code, frame, program)
    code.finish(HANDLER, is_exported=True)
    return object_code(module)


def _answer_about_version(code: HandlerCode, frame: Record) -> None:
    """XLA asks this when the handler is registered, and so before any program runs."""
    extension = Record(code, ffi.Extension, frame["extension"])
    with (
        code.when(extension.address.ne(code.null), is_rare=True),
        code.when(extension["type"].eq(ffi.METADATA_EXTENSION)),
    ):
        api, answer = Record(code, ffi.Api, frame["api"]), extension["metadata"]
        Record(code, ffi.Metadata, answer)["version"] = api["version"]
        copy_api(code, api)
        code.return_(code.null)


def _program_of(code: HandlerCode, frame: Record) -> Record:
    """A stub's one attribute holds the process's nonce, and the address of the record."""
    attributes = Record(code, ffi.Attributes, frame.address_of("attributes"))
    words = Record(code, ffi.Vector, code.item(attributes["items"], 0))["data"]
    program = Record(code, Loaded, code.item(words, 1))
    gone = ffi.ErrorCode.NOT_FOUND, "ingot's code cannot be serialised; compile the function again"
    _fail_if(code, code.load(words, s64).ne(code.shared["nonce"]), *gone)
    _fail_if(code, program["entry"].eq(code.null), *gone)
    return program


def _instantiate(code: HandlerCode, frame: Record, program: Record) -> None:
    """XLA is loading the stub, which is when other handlers expect to make their states."""
    with each(code, program["site_count"]) as number:
        site = Record(code, Site, program["sites"]).at(number)
        with code.when(site["instantiate"].ne(code.null)):
            error = call_site(code, site, frame["context"])
            return_if(code, error.ne(code.null), error)
    code.return_(code.null)


def _run(code: HandlerCode, frame: Record, program: Record) -> None:
    run = Record(code, Run, code.allocate(RUN_BYTES + STATUS_BYTES, ALIGNMENT))
    status = Record(code, Status, code.offset(run.address, RUN_BYTES))
    run["context"], run["sites"], status["cancel"] = frame["context"], program["sites"], 0
    arguments, results = (_addresses(code, frame, side) for side in ("arguments", "results"))
    block = _take_workspace(code, program["workspace_bytes"])
    buffers = arguments, results, program["weights"], code.offset(block, ALIGNMENT)
    with interruptible(code, code.shared, status, program["is_cancellable"].ne(0)):
        outcome = code.call(program["entry"], s32, *buffers, program["pool"], status.address)
    _give_back(code, block)
    with code.when(status["cancel"].ne(0), is_rare=True):
        return_if(code, _raises_on_interrupt(code), code.null)
    return_if(code, outcome.eq(0), code.null)
    return_if(code, outcome.eq(CALL_FAILED), run["error"])
    _fail_if(code, outcome.eq(CANCELLED), ffi.ErrorCode.CANCELLED, "the call was interrupted")
    _fail_if(code, outcome.ne(0), ffi.ErrorCode.INTERNAL, "a check in ingot's code failed")


def _raises_on_interrupt(code: HandlerCode) -> Register:
    """Run Python's handler of Ctrl-C, and have its exception raised as soon as XLA returns.

    An error from XLA would come first, and nobody will see the unfinished results.
    """
    lock = code.call("PyGILState_Ensure", s32)
    code.call("raise", s32, code.constant(signal.SIGINT, s32))
    has_raised = code.call("PyErr_CheckSignals", s32).ne(0)
    with code.when(has_raised):
        exception = code.call("PyErr_Occurred", None)
        code.call("PyThreadState_SetAsyncExc", s32, code.shared["main_thread"], exception)
        code.run("PyErr_Clear")
    code.run("PyGILState_Release", lock)
    return has_raised


def _addresses(code: HandlerCode, frame: Record, side: str) -> Register:
    buffers = Record(code, ffi.Buffers, frame.address_of(side))
    table = code.words(buffers["count"])
    with each(code, buffers["count"]) as position:
        buffer = Record(code, ffi.Buffer, code.item(buffers["items"], position))
        code.set_item(table, position, buffer["data"])
    return table


def _take_workspace(code: HandlerCode, size: Register) -> Register:
    """A block whose first word is its capacity. One is kept, since fresh pages cost faults."""
    block, capacity = Local(code, _swap_spare(code, code.null)), Local(code, -1)
    with code.when(block.value.ne(code.null)):
        capacity.value = code.load(block.value, s64)
    with code.when(capacity.value < size, is_rare=True):
        code.run("free", block.value)
        whole = (size + ALIGNMENT + (HUGE_PAGE - 1)) & -HUGE_PAGE
        block.value = code.call("aligned_alloc", None, code.constant(HUGE_PAGE, s64), whole)
        is_refused = block.value.eq(code.null)
        _fail_if(code, is_refused, ffi.ErrorCode.RESOURCE_EXHAUSTED, "there is not enough memory")
        if sys.platform == "linux":
            code.call("madvise", s32, block.value, whole, code.constant(mmap.MADV_HUGEPAGE, s32))
        code.store(block.value, whole - ALIGNMENT)
    return block.value


def _give_back(code: HandlerCode, block: Register) -> None:
    is_kept = code.load(block, s64) <= _MOST_SPARE_BYTES
    code.run("free", *code.choose(is_kept, lambda: [_swap_spare(code, block)], lambda: [block]))


def _swap_spare(code: HandlerCode, block: Register) -> Register:
    spare = code.shared.address_of("spare_workspace")
    return code.effect(f"atomicrmw xchg {spare}, {block} acq_rel", None)


def _fail_if(code: HandlerCode, condition: Register, kind: ffi.ErrorCode, message: str) -> None:
    with code.when(condition, is_rare=True):
        size = ctypes.sizeof(ffi.ErrorArguments)
        error = Record(code, ffi.ErrorArguments, code.allocate(size))
        error["struct_size"], error["extension"], error["code"] = size, 0, int(kind)
        error["message"] = code.literal(code.module.data(message.encode() + b"\0"), None)
        code.return_(code.call(code.api["create_error"], None, error.address))

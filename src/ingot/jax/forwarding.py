"""Emits the function through which generated code calls the handlers of JAX and other libraries.

A handler gets the context of the stub that XLA is running, so it finds Python's callbacks and
XLA's threads there, and its error is the stub's.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.record import Local, Record, each
from ingot.codegen.llvm.register import Register
from ingot.cpu.abi import round_up
from ingot.hlo.types import DType, s32, s64
from ingot.jax import ffi
from ingot.jax.records import FOREIGN_CALL, BufferRecord, Run, Shared, Site
from ingot.runtime.native.cpython import TableCode

RUN_BYTES = round_up(ctypes.sizeof(Run))
_SLEEP_MICROSECONDS = 10


class HandlerCode(TableCode):
    def __init__(self, module: Module, parameters: Sequence[DType | None], result: str) -> None:
        super().__init__(module, parameters, result)
        self.shared = Record(self, Shared, self.literal(module.declare_data("shared"), None))
        self.api = Record(self, ffi.Api, self.shared.address_of("api"))

    def copy(self, target: Register, source: Register, size: Register | int) -> None:
        self.call("memcpy", None, target, source, self.operand(size, s64))


class _Future(ctypes.Structure):
    _fields_ = (("is_done", ctypes.c_int64), ("error", ctypes.c_void_p))


class _Arrays(NamedTuple):
    """Tables of the addresses that generated code passes."""

    arguments: Register
    results: Register


def export_foreign_call(module: Module) -> None:
    code = HandlerCode(module, [None, None, None], "i32")
    results, operands, status = code.parameters
    run = Record(code, Run, code.offset(status, -RUN_BYTES))
    site = Record(code, Site, run["sites"]).at(code.load(code.item(operands, 0), s64))
    arrays = _Arrays(code.offset(operands, 1, None), results)
    run["error"] = call_site(code, site, run["context"], arrays)
    code.return_(code.convert(run["error"].ne(code.null), s32))
    code.finish(FOREIGN_CALL, is_exported=True)


def call_site(
    code: HandlerCode, site: Record, context: Register, arrays: _Arrays | None = None
) -> Register:
    """Execute a site's handler or, with no arrays, instantiate it. Return its error or null."""
    frame = Record(code, ffi.CallFrame, code.allocate(ctypes.sizeof(ffi.CallFrame)))
    code.copy(frame.address, site.address_of("frame"), ctypes.sizeof(ffi.CallFrame))
    frame["api"], frame["context"] = code.api.address, context
    frame["stage"] = ffi.EXECUTE_STAGE if arrays else ffi.INSTANTIATE_STAGE
    for side in _Arrays._fields:
        buffers = Record(code, ffi.Buffers, frame.address_of(side))
        count, size = buffers["count"], ctypes.sizeof(ffi.Buffer)
        buffers["items"] = code.words(count)
        copies = Record(code, ffi.Buffer, code.words(count * (size // 8)))
        with each(code, count) as number:
            port, buffer = Record(code, BufferRecord, site[side]).at(number), copies.at(number)
            code.copy(buffer.address, port.address_of("buffer"), size)
            code.set_item(buffers["items"], number, buffer.address)
            if arrays:
                _place(code, buffer, port, getattr(arrays, side), arrays.results)
    code.call("pthread_setspecific", s32, code.shared["site_key"], site.address)
    error = Local(
        code, code.call(site["execute" if arrays else "instantiate"], None, frame.address)
    )
    with code.when(frame["future"].ne(code.null), is_rare=True):
        error.value = _wait(code, Record(code, _Future, frame["future"]))
    return error.value


def _place(
    code: HandlerCode, buffer: Record, port: Record, table: Register, results: Register
) -> None:
    with code.when(port["position"] >= 0):
        buffer["data"] = code.item(table, port["position"])
    with code.when(port["overwritten_by"] >= 0):
        result = code.item(results, port["overwritten_by"])
        code.copy(result, buffer["data"], port["bytes"])
        buffer["data"] = result


def _wait(code: HandlerCode, future: Record) -> Register:
    """Return the error of an asynchronous handler, once it has finished."""
    with code.repeat() as waiting:
        is_pending = future.acquire("is_done").eq(0)
        with code.when(is_pending):
            code.call("usleep", s32, code.constant(_SLEEP_MICROSECONDS, s32))
        waiting.repeat_if(is_pending)
    error = future["error"]
    code.run("free", future.address)
    return error


def copy_api(code: HandlerCode, api: Record) -> None:
    """XLA has no service that waits for a future, and keeps only one state for the whole stub."""
    with code.when(code.api["struct_size"].eq(0)):
        size = code.minimum(api["struct_size"], ctypes.sizeof(ffi.Api))
        code.copy(code.api.address, api.address, size)
        for service in ("create_future", "complete_future", "fail_future"):
            code.api[service] = _future_service(code.module, service)
        for service in ("set_state", "get_state"):
            code.api[service] = _state_service(code.module, service)
        code.call("pthread_key_create", s32, code.shared.address_of("site_key"), code.null)


def _state_service(module: Module, service: str) -> Register:
    code = HandlerCode(module, [None], "ptr")
    arguments = Record(code, ffi.StateArguments, code.parameters[0])
    site = Record(code, Site, code.call("pthread_getspecific", None, code.shared["site_key"]))
    source, target = (arguments, site) if service == "set_state" else (site, arguments)
    target["state"] = source["state"]
    code.return_(code.null)
    return code.finish(service)


def _future_service(module: Module, service: str) -> Register:
    code = HandlerCode(module, [None], "ptr")
    arguments = Record(code, ffi.FutureArguments, code.parameters[0])
    if service == "create_future":
        sizes = (code.constant(size, s64) for size in (1, ctypes.sizeof(_Future)))
        arguments["future"] = code.call("calloc", None, *sizes)
    else:
        future = Record(code, _Future, arguments["future"])
        if service == "fail_future":
            future["error"] = arguments["error"]
        future.release("is_done", 1)
    code.return_(code.null)
    return code.finish(service)

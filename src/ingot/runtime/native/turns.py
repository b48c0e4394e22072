"""Emits the locking of variables.

A caller joins the queues of all its variables at once, under the GIL. Every variable therefore
serves callers in one common order, and none can deadlock or starve. A thread may lock again what it
holds, except that it may not write what it holds only to read.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.record import Local, Record, each, forever, return_if
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import pred, s32, s64
from ingot.runtime.native.cpython import PythonCode
from ingot.runtime.native.interrupts import interruptible, pass_on_interrupt
from ingot.runtime.native.records import Binding, Request, Status, Turns

_POLLS_BEFORE_SLEEP = 200
_SLEEP_MICROSECONDS = 50
_RAISED = -1


def allocate_requests(code: PythonCode, count: Register) -> Register:
    """The stack memory that a `turn` needs. It lasts until the function returns."""
    return code.words(count * (ctypes.sizeof(Request) // 8))


@contextmanager
def turn(
    code: PythonCode, bindings: Register, count: Register, requests: Register
) -> Iterator[Register]:
    """Hold the variables, and give the sum of the versions of those that weights come from.

    The function returns null if Ctrl-C raises during the wait.
    """
    leave = _emit_leave(code.module)
    version = code.call(_emit_begin(code.module, leave), s64, bindings, count, requests)
    code.return_null_if(version.eq(_RAISED))
    yield version
    code.call(leave, None, bindings, count, requests)


def _records_at(code: PythonCode, position: Register) -> tuple[Record, Record, Record]:
    """A binding, its variable's queue, and the caller's request there."""
    binding = Record(code, Binding, code.parameters[0]).at(position)
    request = Record(code, Request, code.parameters[2]).at(position)
    return binding, Record(code, Turns, binding["turns"]), request


@contextmanager
def _from_latest(code: PythonCode, turns: Record, stop: Register) -> Iterator[Record]:
    """Visit a queue's requests from the latest back, until `stop` or the end."""

    def is_request(address: Register) -> Register:
        return address.ne(stop) & address.ne(code.null)

    latest = turns["latest"]
    with code.when(is_request(latest), is_rare=True), code.repeat([latest]) as walk:
        request = Record(code, Request, walk[0])
        earlier = request["earlier"]
        yield request
        walk.update([earlier])
        walk.repeat_if(is_request(earlier))


def _emit_begin(module: Module, leave: Register) -> Register:
    code = PythonCode(module, [None, s64, None], s64)
    count = code.parameters[1]
    status = Record(code, Status, code.allocate(ctypes.sizeof(Status), 8))
    return_if(code, count.eq(0), 0)
    with forever(code):
        status["cancel"] = 0
        with (
            code.when(_join_queues(code), is_rare=True),
            code.without_gil(),
            interruptible(code, code.process, status, code.constant(True, pred)),
        ):
            _wait(code, status)
        with code.when(status["cancel"].eq(0)):
            version = Local(code, 0)
            with each(code, count) as position:
                binding, turns, _ = _records_at(code, position)
                turns["version"] += binding["is_written"]
                version.value += turns["version"] * binding["is_source_of_weights"]
            code.return_(version.value)
        code.call(leave, None, *code.parameters)
        pass_on_interrupt(code)
        return_if(code, code.call("PyErr_CheckSignals", s32).ne(0), _RAISED)
    return code.finish("begin_turn")


def _join_queues(code: PythonCode) -> Register:
    """Gives whether the caller must wait."""
    thread, total = code.call("PyThread_get_thread_ident", None), Local(code, 0)
    with each(code, code.parameters[1]) as position:
        binding, turns, request = _records_at(code, position)
        is_exclusive, blockers, is_held = binding["is_exclusive"], Local(code, 0), Local(code, 0)
        with _from_latest(code, turns, code.null) as other:
            blockers.value += other["is_exclusive"] | is_exclusive
            covers = other["thread"].eq(thread) & (other["is_exclusive"] >= is_exclusive)
            is_held.value |= code.convert(covers, s64)
        request["earlier"], turns["latest"] = turns["latest"], request.address
        request["thread"], request["is_exclusive"] = thread, is_exclusive
        request["blockers"] = blockers.value * (1 - is_held.value)
        total.value += request["blockers"]
    return total.value.ne(0)


def _wait(code: PythonCode, status: Record) -> None:
    polls = Local(code, 0)
    with each(code, code.parameters[1]) as position, code.repeat() as waiting:
        _, _, request = _records_at(code, position)
        must_repeat = (request.acquire("blockers") > 0) & status.acquire("cancel").eq(0)
        with code.when(must_repeat):
            polls.value += 1
            pause = code.constant(_SLEEP_MICROSECONDS, s32)
            code.choose(
                polls.value < _POLLS_BEFORE_SLEEP,
                lambda: [code.call("sched_yield", s32)],
                lambda: [code.call("usleep", s32, pause)],
            )
        waiting.repeat_if(must_repeat)


def _emit_leave(module: Module) -> Register:
    """`leave(bindings, count, requests)`, whether or not the caller's turn had come."""
    code = PythonCode(module, [None, s64, None])
    with each(code, code.parameters[1]) as position:
        _, turns, request = _records_at(code, position)
        link = Local(code, turns.address_of("latest"))
        with _from_latest(code, turns, request.address) as later:
            was_blocked = later["is_exclusive"] | request["is_exclusive"]
            later.release("blockers", later["blockers"] - was_blocked)
            link.value = later.address_of("earlier")
        with code.when(code.load(link.value, None).eq(request.address)):  # A fork empties queues.
            code.store(link.value, request["earlier"])
    code.return_(code.none)
    return code.finish("leave")


def export_in_turn(module: Module) -> None:
    """`in_turn(bindings, count, action)`. No Ctrl-C can come between its steps, as in Python."""
    code = PythonCode(module, [None, s64, None])
    bindings, count, action = code.parameters
    with turn(code, bindings, count, allocate_requests(code, count)):
        result = code.call("PyObject_CallNoArgs", None, action)
    code.return_(result)
    code.finish("in_turn", is_exported=True)

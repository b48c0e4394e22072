"""Writes loops and branches around the computations that they call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu import abi
from ingot.cpu.emit.frame import Frame, Pointer, pointers_to
from ingot.cpu.emit.launch import copy
from ingot.cpu.emit.memory import Array
from ingot.hlo import ops, pred, s32, s64, u32
from ingot.hlo.sizes import at_most
from ingot.passes.loops import is_cancellable

Emit = Callable[[Frame, Sequence[Pointer], Sequence[Pointer], Mapping[int, Pointer]], None]
"""Writes an inner computation, given its parameters, destinations and spare buffers."""

_LARGEST_COPIED_STATE = 1024
"""In bytes. Larger state that cannot be updated in place swaps between two buffers."""


def emit_while(emit: Emit, frame: Frame, kernel: Kernel) -> None:
    loop, code = kernel.op, frame.code
    assert isinstance(loop, ops.While)
    test, body = frame.callees(kernel)
    outputs = [frame.array(output) for output in kernel.outputs]
    captures = pointers_to(frame.starts_of(kernel, loop.captures))
    shadows = body.plan.buffers.shadows
    swapped = [n for n, x in shadows.items() if not at_most(x.size, _LARGEST_COPIED_STATE)]
    with frame.arena.released_after():
        verdict = frame.reserve(1)
        homes = [_in_registers(frame, output) for output in outputs]
        fronts = [homes[number].pointer for number in swapped]
        backs = [frame.arena.take(homes[number].type.nbytes)() for number in swapped]
        with code.repeat(fronts + backs) as iteration:
            fronts, backs = iteration.values[: len(swapped)], iteration.values[len(swapped) :]
            moved = dict(zip(swapped, fronts))
            state = pointers_to([moved.get(n, home.pointer) for n, home in enumerate(homes)])
            emit(test, state + captures, [verdict], {})
            goes_on = code.load(verdict(), pred)
            if is_cancellable(loop) and not frame.thread_areas:  # A task cannot end the call.
                goes_on &= ~_is_cancelled(frame)

            def step() -> list[Register]:
                emit(body, state + captures, state, dict(zip(swapped, pointers_to(backs))))
                if is_cancellable(loop) and frame.thread_areas:
                    return_if_cancelled(frame)
                return backs + fronts

            iteration.update(code.choose(goes_on, step, lambda: fronts + backs))
            iteration.repeat_if(goes_on)
        for home, last in zip((homes[number] for number in swapped), iteration.values):
            here, there = (code.cast("ptrtoint", x, s64) for x in (home.pointer, last))
            with code.when(here.ne(there)):
                copy(frame, replace(home, pointer=last), home)
        for home, output in zip(homes, outputs):
            if home is not output:
                copy(frame, home, output)


def _in_registers(frame: Frame, state: Array) -> Array:
    """Small state moves to the stack while the loop runs, even if it ends up in a result."""
    if not frame.has_registers_for(state.type.nbytes):
        return state
    moved = replace(state, pointer=frame.reserve(state.type.nbytes)())
    copy(frame, state, moved)
    return moved


def _is_cancelled(frame: Frame) -> Register:
    code, frame.unit.is_cancellable = frame.code, True
    flag = code.offset(frame.status, abi.STATUS_CANCEL_OFFSET)
    return code.effect(f"load volatile i32, {flag}", s32).ne(0)


def return_if_cancelled(frame: Frame) -> None:
    with frame.code.when(_is_cancelled(frame), is_rare=True):
        frame.code.return_(frame.code.constant(abi.CANCELLED, s32))


def emit_conditional(emit: Emit, frame: Frame, kernel: Kernel) -> None:
    op, code = kernel.op, frame.code
    assert isinstance(op, ops.Conditional)
    first, *captures = pointers_to(frame.starts_of(kernel, op.operands))
    selector = code.load(first(), op.selector.dtype)
    if op.selector.dtype is pred:
        chosen = code.convert(~selector, u32)
    else:
        chosen = code.minimum(code.bitcast(selector, u32), len(op.branches) - 1)
    outputs = pointers_to([frame.array(output).pointer for output in kernel.outputs])
    for number, (branch, inner) in enumerate(zip(op.branches, frame.callees(kernel))):
        with code.when(chosen.eq(number), branch.is_rare):
            emit(inner, captures, outputs, {})

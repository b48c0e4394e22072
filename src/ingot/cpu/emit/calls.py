"""Writes the two ways out of generated code: a failed check, and a call to a user's function."""

from __future__ import annotations

from collections.abc import Iterator

from ingot import hlo
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.cpu import abi
from ingot.cpu.emit.expression import Expression
from ingot.cpu.emit.frame import Frame
from ingot.hlo import TupleType, Type, ops, s32


def emit_check(frame: Frame, kernel: Kernel) -> None:
    check, code = kernel.op, frame.code
    assert isinstance(check, ops.Check)
    dtypes = tuple(x.dtype for x in check.values)
    frame.unit.checks.append(abi.CheckSite(check.texts, dtypes, check.tag))
    values = Expression(code, kernel.members, frame.arrays_of(kernel))
    with code.region(), code.when(~values.element(check.ok, ()), is_rare=True):
        for slot, shown in enumerate(check.values):
            address = code.offset(frame.status, abi.STATUS_VALUES_OFFSET + 8 * slot)
            code.store(address, values.element(shown, ()))
        code.return_(code.constant(len(frame.unit.checks), s32))


def emit_custom_call(frame: Frame, kernel: Kernel) -> None:
    call, code = kernel.op, frame.code
    assert isinstance(call, ops.CustomCall)

    def address(type: Type, arrays: Iterator[Register]) -> Register:
        """An array's own address, or that of a table of the addresses of a tuple's elements."""
        if not isinstance(type, TupleType):
            return next(arrays)
        table = frame.arena.take(8 * len(type.elements))()
        for slot, element in enumerate(type.elements):
            code.store(code.offset(table, slot, None), address(element, arrays))
        return table

    frame.unit.symbols[call.custom_call_target] = None
    operands = hlo.make_tuple(call.arguments)
    with frame.arena.released_after():
        out = address(call.type, (frame.array(output).pointer for output in kernel.outputs))
        data = address(operands.type, iter(frame.starts_of(kernel, hlo.leaves(operands))))
        if call.api_version != call.FALLIBLE:
            code.run(call.custom_call_target, out, data)
            return
        outcome = code.call(call.custom_call_target, s32, out, data, frame.status)
        with code.when(outcome.ne(0), is_rare=True):
            code.return_(code.constant(abi.CALL_FAILED, s32))

"""Emits the call wrapper: one piece of code, driven by records, that calls every executable."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.machine import object_code
from ingot.codegen.llvm.record import Local, Record, each, return_if
from ingot.codegen.llvm.register import Register
from ingot.cpu.target import Target
from ingot.hlo.types import s32, s64
from ingot.runtime.native.arrays import emit_accepts, emit_new_result, emit_trimmed
from ingot.runtime.native.cpython import Array, PythonCode
from ingot.runtime.native.invoke import emit_invoke
from ingot.runtime.native.records import ArrayRecord, Needs
from ingot.runtime.native.turns import export_in_turn


def compile_wrapper(target: Target) -> bytes:
    module = Module(target)
    accepts, invoke = emit_accepts(module), emit_invoke(module)
    produce = _emit_produce(module, invoke)
    _export_call(module, accepts, produce)
    _export_run(module, accepts, produce)
    export_in_turn(module)
    return object_code(module)


def _emit_produce(module: Module, invoke: Register) -> Register:
    """`produce(executable, arrays, names)`: the results, in a dict or, with no names, a tuple.

    It returns None if the sizes fail the executable's guards.
    """
    code = PythonCode(module, [None, None, None])
    executable, arrays, names = code.parameters
    plan, is_tuple = code.plan_of(executable), names.eq(code.none)
    parameter_count = plan["argument_count"] + plan["variable_count"]
    arguments = code.words(parameter_count + 1)
    with each(code, plan["argument_count"]) as position:
        code.set_item(arguments, position, code.data_of(code.item(arrays, position)))

    count = plan["result_count"]
    results, made = code.words(count + 1), code.words(count)
    sizes, needs = (
        Local(code, plan["result_sizes"]),
        Local(code, plan.address_of("workspace_bytes")),
    )
    with code.when(plan["measure"].ne(code.null)):
        given = _argument_sizes(code, plan, arrays)
        sizes.value = code.words(plan["result_size_count"])
        needs.value = code.allocate(ctypes.sizeof(Needs), 8)
        with code.when(code.call(plan["measure"], s32, given, sizes.value, needs.value).eq(0)):
            code.return_(code.hold(code.none))
        code.set_item(arguments, parameter_count, given)
        code.set_item(results, count, sizes.value)

    (answer,) = code.choose(
        is_tuple,
        lambda: [code.call("PyTuple_New", None, count)],
        lambda: [code.call("PyDict_New", None)],
    )
    code.checked(answer)

    def for_each_result(make: Callable[[Register, Register, Register], Register]) -> None:
        """Put in the answer what `make` gives for each position, its port and its sizes."""
        own = Local(code, sizes.value)
        with each(code, count) as position:
            port = Record(code, ArrayRecord, plan["results"]).at(position)
            array = code.checked(make(position, port.address, own.value), answer)
            own.value = code.offset(own.value, port["rank"], s64)
            code.set_item(made, position, array)
            code.set_item(results, position, code.data_of(array))
            with code.when(is_tuple):
                code.drop(code.item(code.tuple_items(answer), position))
                code.set_item(code.tuple_items(answer), position, array)
            with code.when(~is_tuple):
                name = code.item(code.tuple_items(names), position)
                has_failed = code.call("PyDict_SetItem", s32, answer, name, array).ne(0)
                code.drop(array)
                code.checked(code.select(has_failed, code.null, answer), answer)

    new_result, trimmed = emit_new_result(module), emit_trimmed(module)
    for_each_result(lambda _, port, own: code.call(new_result, None, port, own))
    code.checked(code.call(invoke, None, executable, arguments, results, needs.value), answer)
    with code.when(plan["sequel"].ne(code.null)):
        fixed = code.plan_of(plan["sequel"]).address_of("workspace_bytes")
        code.checked(code.call(invoke, None, plan["sequel"], arguments, results, fixed), answer)
    with code.when(plan["has_result_sizes"].ne(0)):
        for_each_result(
            lambda at, port, own: code.call(trimmed, None, port, code.item(made, at), own)
        )
    code.return_(answer)
    return code.finish("produce")


def _argument_sizes(code: PythonCode, plan: Record, arrays: Register) -> Register:
    """A table of the arguments' dimensions, end to end."""
    table = code.words(plan["argument_size_count"])
    end = Local(code, table)
    with each(code, plan["argument_count"]) as position:
        array = Record(code, Array, code.item(arrays, position))
        with each(code, code.convert(array["rank"], s64)) as axis:
            code.store(end.value, code.load(code.offset(array["sizes"], axis, s64), s64))
            end.value = code.offset(end.value, 1, s64)
    return table


def _export_call(module: Module, accepts: Register, produce: Register) -> None:
    """`call(function, positional, keywords)`, which is the `tp_call` of functions."""
    code = PythonCode(module, [None, None, None])
    function, positional, keywords = code.parameters

    def leave_to_python_if(condition: Register) -> None:
        with code.when(condition, is_rare=True):
            code.return_(code.call(code.process["call_in_python"], None, *code.parameters))

    route = code.native_slot(function)
    leave_to_python_if(route.eq(code.null))
    inputs, outputs, executables, positions = (
        code.item(code.tuple_items(route), at) for at in range(4)
    )
    count, given = code.length(inputs), code.length(positional)
    named = Local(code, 0)
    with code.when(keywords.ne(code.null)):
        named.value = code.call("PyDict_Size", s64, keywords)
    leave_to_python_if((given + named.value).ne(count) | (given > code.length(positions)))

    arrays = code.words(count)
    with each(code, given) as position:
        code.set_item(arrays, position, code.item(code.tuple_items(positional), position))
    with each(code, count, start=given) as position:
        name = code.item(code.tuple_items(inputs), position)
        array = code.call("PyDict_GetItemWithError", None, keywords, name)
        with code.when(array.eq(code.null), is_rare=True):
            code.run("PyErr_Clear")
        leave_to_python_if(array.eq(code.null))
        code.set_item(arrays, position, array)

    with each(code, code.length(executables)) as position:
        executable = code.item(code.tuple_items(executables), position)
        with code.when(code.call(accepts, s64, executable, arrays).ne(0)):
            code.hold(route)  # Another thread may evict the executable while it runs.
            answer = code.call(produce, None, executable, arrays, outputs)
            with code.when(answer.eq(code.null), is_rare=True):
                code.drop(route)
                is_retired = code.call("PyErr_ExceptionMatches", s32, code.process["retired"]).ne(0)
                with code.when(is_retired):
                    code.run("PyErr_Clear")
                leave_to_python_if(is_retired)
                code.return_(answer)
            code.drop(route)
            return_if(code, answer.ne(code.none), answer)
            code.drop(answer)  # No Python has run, so the function still holds the route.
    code.return_(code.call(code.process["call_in_python"], None, *code.parameters))
    code.finish("call", is_exported=True)


def _export_run(module: Module, accepts: Register, produce: Register) -> None:
    """`run(executable, arrays)`: a tuple of results, or None if the arrays do not suit it."""
    code = PythonCode(module, [None, None])
    executable, arrays = code.parameters
    items = code.tuple_items(arrays)
    with (
        code.when(code.length(arrays).eq(code.plan_of(executable)["argument_count"])),
        code.when(code.call(accepts, s64, executable, items).ne(0)),
    ):
        code.return_(code.call(produce, None, executable, items, code.none))
    code.return_(code.hold(code.none))
    code.finish("run", is_exported=True)

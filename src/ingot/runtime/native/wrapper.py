"""Emits the call wrapper: one piece of code, driven by records, that calls every executable."""

from __future__ import annotations

from ingot.cpu.llvm.code import Module
from ingot.cpu.llvm.machine import object_code
from ingot.cpu.llvm.record import Local, Record, each
from ingot.cpu.llvm.register import Register
from ingot.cpu.target import baseline_target
from ingot.hlo.types import s32, s64
from ingot.runtime.native.arrays import emit_accepts, emit_new_result
from ingot.runtime.native.cpython import PythonCode
from ingot.runtime.native.invoke import emit_invoke
from ingot.runtime.native.records import Port
from ingot.runtime.native.tiles import export_run_tiles
from ingot.runtime.native.turns import export_in_turn


def compile_wrapper() -> bytes:
    module = Module(baseline_target())
    accepts, invoke = emit_accepts(module), emit_invoke(module)
    produce = _emit_produce(module, invoke)
    _export_call(module, accepts, produce)
    _export_run(module, accepts, produce)
    export_run_tiles(module)
    export_in_turn(module)
    return object_code(module)


def _emit_produce(module: Module, invoke: Register) -> Register:
    """`produce(executable, arrays, names)`: the results, in a dict or, with no names, a tuple."""
    code = PythonCode(module, [None, None, None])
    executable, arrays, names = code.parameters
    plan, is_tuple = code.plan_of(executable), names.eq(code.none)
    arguments = code.words(plan["argument_count"] + plan["variable_count"])
    with each(code, plan["argument_count"]) as position:
        code.set_item(arguments, position, code.data_of(code.item(arrays, position)))

    count = plan["result_count"]
    (answer,) = code.choose(
        is_tuple,
        lambda: [code.call("PyTuple_New", None, count)],
        lambda: [code.call("PyDict_New", None)],
    )
    code.checked(answer)
    results = code.words(count)
    with each(code, count) as position:
        port = Record(code, Port, plan["results"]).at(position)
        array = code.checked(code.call(emit_new_result(module), None, port.address), answer)
        code.set_item(results, position, code.data_of(array))
        with code.when(is_tuple):
            code.set_item(code.tuple_items(answer), position, array)
        with code.when(~is_tuple):
            name = code.item(code.tuple_items(names), position)
            has_failed = code.call("PyDict_SetItem", s32, answer, name, array).ne(0)
            code.drop(array)
            code.checked(code.select(has_failed, code.null, answer), answer)
    code.checked(code.call(invoke, None, executable, arguments, results), answer)
    with code.when(plan["sequel"].ne(code.null)):
        code.checked(code.call(invoke, None, plan["sequel"], arguments, results), answer)
    code.return_(answer)
    return code.finish("produce")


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
            code.drop(route)
            with code.when(answer.eq(code.null), is_rare=True):
                is_retired = code.call("PyErr_ExceptionMatches", s32, code.process["retired"]).ne(0)
                with code.when(is_retired):
                    code.run("PyErr_Clear")
                leave_to_python_if(is_retired)
            code.return_(answer)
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

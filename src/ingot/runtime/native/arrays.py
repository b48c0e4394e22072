"""Emits the parts of the call wrapper that check arguments and make results."""

from __future__ import annotations

import sys

from ingot.codegen.llvm.code import Module
from ingot.codegen.llvm.record import Local, Record, each, return_if
from ingot.codegen.llvm.register import Register
from ingot.hlo.types import s32, s64, u8
from ingot.runtime.memory import BLOCKS_FROM
from ingot.runtime.native.cpython import (
    DENSE_AND_ALIGNED,
    WRITABLE,
    Array,
    Container,
    Descriptor,
    PythonCode,
)
from ingot.runtime.native.records import ArrayRecord

_FOREIGN_ORDER = ord(">" if sys.byteorder == "little" else "<")


def emit_accepts(module: Module) -> Register:
    """`accepts(executable, objects)`: whether generated code can read each just as it is."""
    code = PythonCode(module, [None, None], s64)
    executable, objects = code.parameters
    plan, array_type = code.plan_of(executable), code.process["array_type"]
    ports = Record(code, ArrayRecord, plan["arguments"])
    with each(code, plan["argument_count"]) as position:
        port, array = ports.at(position), Record(code, Array, code.item(objects, position))
        return_if(code, array["type"].ne(array_type), 0)
        rank = port["rank"]
        is_scattered = (array["flags"] & DENSE_AND_ALIGNED).ne(DENSE_AND_ALIGNED)
        return_if(code, is_scattered | code.convert(array["rank"], s64).ne(rank), 0)
        with code.when(array["dtype"].ne(port["dtype"]), is_rare=True):
            dtype = Record(code, Descriptor, array["dtype"])  # Unpickling makes equal copies.
            is_swapped = code.load(dtype.address_of("byte_order"), u8).eq(_FOREIGN_ORDER)
            is_other = code.convert(dtype["type_number"], s64).ne(port["type_number"])
            return_if(code, is_swapped | is_other, 0)
        both = array["sizes"], port["sizes"]
        with each(code, rank) as axis:
            actual, wanted = (code.load(code.offset(sizes, axis, s64), s64) for sizes in both)
            return_if(code, actual.ne(wanted) & (wanted >= 0), 0)
    code.return_(code.int64(1))
    return code.finish("accepts")


def emit_take_block(module: Module) -> Register:
    """`take_block(bytes, is_hot)`: a new reference to aligned memory that nothing else uses."""
    code = PythonCode(module, [s64, s64])
    wanted, is_hot = code.parameters
    blocks = Record(code, Container, code.process["blocks"])
    with each(code, blocks["size"]) as position:
        block = Record(code, Array, code.item(blocks["items"], position))
        with code.when(block["references"].eq(1)):
            size = code.load(block["sizes"], s64)
            # A result must not pin much more memory than it shows.
            with code.when((size >= wanted) & (size <= wanted + (wanted >> 1))):
                code.return_(code.hold(block.address))
    numbers = [code.call("PyLong_FromLongLong", None, number) for number in (wanted, is_hot)]
    code.return_(code.call_python(code.hold(code.process["new_block"]), *numbers))
    return code.finish("take_block")


def emit_new_result(module: Module) -> Register:
    """`new_result(port, sizes)`: an array of that type and shape, with arbitrary contents."""
    code = PythonCode(module, [None, None])
    port, sizes = Record(code, ArrayRecord, code.parameters[0]), code.parameters[1]
    size = _bytes(code, port, sizes)
    block, data, flags = Local(code, code.null), Local(code, code.null), Local(code, 0)
    is_large = size >= BLOCKS_FROM
    with code.when(is_large):
        taken = code.call(emit_take_block(module), None, size, code.int64(0))
        block.value = code.checked(taken)
        data.value = code.data_of(taken)
        flags.value = code.int64(DENSE_AND_ALIGNED | WRITABLE)
    array = code.call(
        "PyArray_NewFromDescr",
        None,
        code.process["array_type"],
        code.hold(port["dtype"]),
        code.convert(port["rank"], s32),
        sizes,
        code.null,
        data.value,
        code.convert(flags.value, s32),
        code.null,
    )
    code.checked(array, block.value)
    with code.when(is_large):
        code.call("PyArray_SetBaseObject", s32, array, block.value)
    code.return_(array)
    return code.finish("new_result")


def emit_trimmed(module: Module) -> Register:
    """`trimmed(port, array, sizes)`: a new reference to a fresh result in its true, smaller shape.

    It is a copy if the result would otherwise keep far more memory alive than it shows.
    """
    code = PythonCode(module, [None] * 3)
    port, array = (Record(code, *pair) for pair in zip((ArrayRecord, Array), code.parameters))
    sizes, held = code.parameters[2], _bytes(code, port, array["sizes"])
    stride = Local(code, port["itemsize"])
    with each(code, port["rank"]) as number:
        axis = port["rank"] - 1 - number
        size = code.load(code.offset(sizes, axis, s64), s64)
        code.store(code.offset(array["sizes"], axis, s64), size)
        code.store(code.offset(array["strides"], axis, s64), stride.value)
        stride.value = stride.value * size
    with code.when((held >= BLOCKS_FROM) & (stride.value < held >> 2)):
        code.return_(code.call("PyArray_NewCopy", None, array.address, code.constant(0, s32)))
    code.return_(code.hold(array.address))
    return code.finish("trimmed")


def _bytes(code: PythonCode, port: Record, sizes: Register) -> Register:
    total = Local(code, port["itemsize"])
    with each(code, port["rank"]) as axis:
        total.value = total.value * code.load(code.offset(sizes, axis, s64), s64)
    return total.value

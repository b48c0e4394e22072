"""Emits code that looks into Python's and NumPy's objects, as their public headers lay them out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import Structure, c_char, c_int32, c_int64, c_void_p

from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.record import Record, return_if
from ingot.codegen.llvm.register import Register, type_text
from ingot.hlo.types import DType
from ingot.runtime.native.records import CallRecord, Process

_HEAD = (("references", c_int64), ("type", c_void_p))

DENSE_AND_ALIGNED = 0x101  # NumPy's flags `C_CONTIGUOUS` and `ALIGNED`.
WRITABLE = 0x400


class Array(Structure):
    _fields_ = (
        *_HEAD,
        ("data", c_void_p),
        ("rank", c_int32),
        ("sizes", c_void_p),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    )


class Descriptor(Structure):
    """NumPy's `dtype`."""

    _fields_ = (
        *_HEAD,
        ("scalar_type", c_void_p),
        ("kind_and_code", c_char * 2),
        ("byte_order", c_char),
        ("type_number", c_int32),
    )


class Container(Structure):
    """A list, whose items are where `items` points. A tuple has the same `size`."""

    _fields_ = (*_HEAD, ("size", c_int64), ("items", c_void_p))


class Slotted(Structure):
    _fields_ = (*_HEAD, ("native", c_void_p))


class TableCode(Code):
    """A function that works on tables of pointers."""

    def item(self, pointers: Register, position: Register | int) -> Register:
        return self.load(self.offset(pointers, position, None), None)

    def set_item(self, pointers: Register, position: Register | int, value: Register) -> None:
        self.store(self.offset(pointers, position, None), value)

    def words(self, count: Register) -> Register:
        """Room on the stack for a number of pointers that is known only at run time."""
        return self.effect(f"alloca ptr, {count}", None)


class PythonCode(TableCode):
    """A function that is called with the GIL held."""

    def __init__(
        self, module: Module, parameters: Sequence[DType | None], result: DType | None = None
    ) -> None:
        super().__init__(module, parameters, type_text(result))
        self.process = Record(self, Process, self.external("process"))
        self.none = self.external("_Py_NoneStruct")

    def external(self, name: str) -> Register:
        """The address of a global that is defined elsewhere."""
        return self.literal(self.module.declare_data(name), None)

    def length(self, container: Register) -> Register:
        return Record(self, Container, container)["size"]

    def tuple_items(self, container: Register) -> Register:
        return self.offset(container, tuple.__basicsize__)  # Python 3.14 keeps a hash before them.

    def data_of(self, array: Register) -> Register:
        return Record(self, Array, array)["data"]

    def native_slot(self, owner: Register) -> Register:
        return Record(self, Slotted, owner)["native"]

    def plan_of(self, executable: Register) -> Record:
        return Record(self, CallRecord, self.data_of(self.native_slot(executable)))

    def hold(self, value: Register) -> Register:
        self.run("Py_IncRef", value)
        return value

    def drop(self, value: Register) -> None:
        """Give up a reference, unless it is null."""
        self.run("Py_DecRef", value)

    def checked(self, value: Register, *held: Register) -> Register:
        """Return null, and drop what is held, if a call returned null to say that it raised."""
        with self.when(value.eq(self.null), is_rare=True):
            for reference in held:
                self.drop(reference)
            self.return_(self.null)
        return value

    def call_python(self, function: Register, *arguments: Register) -> Register:
        """Call with new references, which are then dropped. Any of them may be null."""
        result = self.allocate(8, 8)
        self.store(result, self.null)
        are_valid = function.ne(self.null)
        for argument in arguments:
            are_valid &= argument.ne(self.null)
        with self.when(are_valid):
            stack = self.allocate(8 * len(arguments) + 8, 8)
            for position, argument in enumerate(arguments):
                self.set_item(stack, position, argument)
            count = self.int64(len(arguments))
            self.store(
                result, self.call("PyObject_Vectorcall", None, function, stack, count, self.null)
            )
        for reference in (function, *arguments):
            self.drop(reference)
        return self.load(result, None)

    def attribute(self, owner: Register, name: str) -> Register:
        text = self.literal(self.module.data(name.encode() + b"\0"), None)
        key = self.checked(self.call("PyUnicode_InternFromString", None, text))
        value = self.call("PyObject_GetAttr", None, owner, key)
        self.drop(key)
        return value

    def int64(self, number: int) -> Register:
        return self.constant(number, DType.s64)

    def return_null_if(self, condition: Register) -> None:
        return_if(self, condition, self.null)

    @contextmanager
    def without_gil(self) -> Iterator[None]:
        thread = self.call("PyEval_SaveThread", None)
        yield
        self.run("PyEval_RestoreThread", thread)

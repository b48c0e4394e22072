"""Typed SSA values, with operators that emit instructions."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ingot.hlo.types import DType, f32, f64, pred

if TYPE_CHECKING:
    from ingot.codegen.llvm.code import Code
    from ingot.codegen.llvm.scope import Scope

# Halves are held as their bits, since LLVM turns arithmetic on them into library calls.
_SCALAR_TYPES: dict[DType | None, str] = {dtype: f"i{dtype.bits}" for dtype in DType}
_SCALAR_TYPES |= {None: "ptr", pred: "i1", f32: "float", f64: "double"}


@functools.cache
def type_text(dtype: DType | None, lanes: int = 1) -> str:
    """LLVM's name for a scalar or vector type. A `dtype` of None is a pointer."""
    return _SCALAR_TYPES[dtype] if lanes == 1 else f"<{lanes} x {_SCALAR_TYPES[dtype]}>"


@functools.cache
def type_suffix(dtype: DType | None, lanes: int = 1) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    scalar = "p0" if dtype is None else dtype.name if dtype in (f32, f64) else _SCALAR_TYPES[dtype]
    return scalar if lanes == 1 else f"v{lanes}{scalar}"


def literal_text(number: float, dtype: DType) -> str:
    if dtype is pred:
        return "true" if number else "false"
    if dtype in (f32, f64):
        rounded = ctypes.c_float(number).value if dtype is f32 else number
        return "0x" + struct.pack(">d", rounded).hex()
    if dtype.is_float:
        number = np.asarray(number, dtype.numpy).view(np.int16).item()
    half = 1 << (dtype.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


class Register:
    """A scalar, a vector or a pointer. Mixed with a vector, a scalar or a number is splatted.

    Float operators round exactly as written; `Code.fma` fuses. Integer operators wrap, and follow
    the type's signedness. Dividing by zero and shifting by the width or more are undefined.
    """

    __slots__ = ("code", "element", "lanes", "number", "scope", "text", "type")

    def __init__(
        self,
        code: Code,
        scope: Scope,
        text: str,
        element: DType | None,
        lanes: int = 1,
        number: float | None = None,
    ) -> None:
        self.code, self.scope, self.text = code, scope, text
        self.element, self.lanes, self.type = element, lanes, type_text(element, lanes)
        self.number = number
        """The value of every lane, if this is such a constant."""

    @property
    def dtype(self) -> DType:
        assert self.element is not None, "a pointer has no element type"
        return self.element

    def __str__(self) -> str:
        """The type and the name, as an instruction's operand is written."""
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a register has no truth value until the code runs")

    def __neg__(self) -> Register:
        if self.element in (f32, f64):
            return self.code.pure(f"fneg {self}", self.element, self.lanes, self)
        return 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def eq(self, other: Operand) -> Register:
        return self.code.compare("eq", self, other)

    def ne(self, other: Operand) -> Register:
        """True where either side is NaN, unlike every other comparison."""
        return self.code.compare("ne", self, other)

    def __lt__(self, other: Operand) -> Register:
        return self.code.compare("lt", self, other)

    def __le__(self, other: Operand) -> Register:
        return self.code.compare("le", self, other)

    def __gt__(self, other: Operand) -> Register:
        return self.code.compare("gt", self, other)

    def __ge__(self, other: Operand) -> Register:
        return self.code.compare("ge", self, other)

    @staticmethod
    def _operator(signed: str, unsigned: str = "", real: str = "") -> tuple[Method, Method]:
        """A binary operator and its reflection, from its instruction for each kind of type."""
        opcodes: dict[DType | None, str] = {
            x: real if x in (f32, f64) else signed if x.is_signed else unsigned or signed
            for x in DType
        }

        def forward(self: Register, other: Operand) -> Register:
            return self.code.binary(opcodes[self.element], self, other)

        def reflected(self: Register, other: Operand) -> Register:
            return self.code.binary(opcodes[self.element], other, self)

        return forward, reflected

    __add__, __radd__ = _operator("add", real="fadd")
    __sub__, __rsub__ = _operator("sub", real="fsub")
    __mul__, __rmul__ = _operator("mul", real="fmul")
    __truediv__, __rtruediv__ = _operator("sdiv", "udiv", "fdiv")
    __mod__, __rmod__ = _operator("srem", "urem")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("ashr", "lshr")


Operand: TypeAlias = Register | int | float
Method: TypeAlias = Callable[[Register, Operand], Register]

"""Ops that work on each element alone. Operands have one shape; the builder broadcasts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ingot.errors import Error
from ingot.hlo.types import ArrayType, DType, Kind, Type, c64, c128, f32, f64, pred
from ingot.hlo.value import Value, require


def widened(array: np.ndarray) -> np.ndarray:
    """Half-precision floats as float32, in which all arithmetic on them is done."""
    is_half = array.dtype.itemsize == 2 and array.dtype.kind not in "iu"
    return array.astype(np.float32) if is_half else array


class Elementwise(Value):
    accepts: ClassVar[Kind] = Kind.ANY
    function: ClassVar[Callable[..., Any]]
    maps_over_arrays = True
    is_approximate: ClassVar[bool] = False
    """Whether a back end's floats may differ from NumPy's in the last places."""

    def infer(self) -> Type:
        first = self.operands[0].array_type
        if any(operand.type != first for operand in self.operands[1:]):
            raise Error("the operands must have one type")
        if first.dtype.kind not in self.accepts:
            kinds = ", ".join(str(kind.name).lower() for kind in self.accepts)
            raise Error(f"it takes these kinds of type: {kinds}")
        return ArrayType(self.result_dtype(first.dtype), first.shape)

    def result_dtype(self, operand: DType) -> DType:
        return operand

    def evaluate(self, *operands: np.ndarray) -> Any:
        return type(self).function(*map(widened, operands))


class Unary(Elementwise):
    operand: Value


class Elementary(Unary):
    is_approximate = True


class Binary(Elementwise):
    lhs: Value
    rhs: Value


def _as_kind(x: np.ndarray, kind: str) -> np.ndarray:
    return np.asarray(x).view(f"{kind}{x.dtype.itemsize}")


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    smeared, bits = _as_kind(x, "u"), 8 * x.dtype.itemsize
    for step in range(bits.bit_length() - 1):
        smeared = smeared | (smeared >> (1 << step))
    return bits - np.bitwise_count(smeared)


def _sign(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, x, x / np.abs(x) if x.dtype.kind == "c" else np.sign(x))


def _round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind in "fc":
        return x / y
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "i":
        return np.power(x, y)
    reciprocal = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, reciprocal, np.power(x, np.maximum(y, 0)))


def _atan2(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    if y.dtype.kind == "c":
        return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))
    return np.arctan2(y, x)


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    parts = np.stack(np.broadcast_arrays(real, imaginary), -1).copy()
    return parts.view(f"c{2 * real.dtype.itemsize}")[..., 0]


def _fma(x: np.ndarray, y: np.ndarray, addend: np.ndarray) -> np.ndarray:
    """NumPy has none, so this adds back what the product and the sum each lose in float64."""
    x, y, addend = (np.asarray(operand, np.float64) for operand in (x, y, addend))
    x_high, y_high = (((_as_kind(f, "i") + (1 << 26)) & (-1 << 27)).view("f8") for f in (x, y))
    x_low, y_low, product = x - x_high, y - y_high, x * y
    lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total = product + addend
    taken = total - product
    lost = lost + ((product - (total - taken)) + (addend - taken))
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total)


class Abs(Unary):
    name, accepts, function = "abs", Kind.NUMERIC, np.abs

    def result_dtype(self, operand: DType) -> DType:
        return operand.real


class Real(Unary):
    name, accepts, function = "real", Kind.INEXACT, np.real

    def result_dtype(self, operand: DType) -> DType:
        return operand.real


class Imag(Unary):
    name, accepts, function = "imag", Kind.INEXACT, np.imag

    def result_dtype(self, operand: DType) -> DType:
        return operand.real


class IsFinite(Unary):
    name, accepts, function = "is-finite", Kind.FLOAT, np.isfinite

    def result_dtype(self, operand: DType) -> DType:
        return pred


class Negate(Unary):
    name, accepts, function = "negate", Kind.NUMERIC, np.negative


class Sign(Unary):
    name, accepts, function = "sign", Kind.NUMERIC, _sign


class Not(Unary):
    name, accepts, function = "not", Kind.BITS, np.invert


class CountLeadingZeros(Unary):
    name, accepts, function = "count-leading-zeros", Kind.INTEGER, _leading_zeros


class PopulationCount(Unary):
    name, accepts = "popcnt", Kind.INTEGER
    function = staticmethod(lambda x: np.bitwise_count(_as_kind(x, "u")))


class Floor(Unary):
    name, accepts, function = "floor", Kind.FLOAT, np.floor


class Ceil(Unary):
    name, accepts, function = "ceil", Kind.FLOAT, np.ceil


class RoundNearestEven(Unary):
    name, accepts, function = "round-nearest-even", Kind.FLOAT, np.rint


class RoundNearestAway(Unary):
    name, accepts, function = "round-nearest-afz", Kind.FLOAT, _round_away


class Sqrt(Unary):
    name, accepts, function = "sqrt", Kind.INEXACT, np.sqrt


class Rsqrt(Elementary):
    name, accepts, function = "rsqrt", Kind.INEXACT, lambda x: 1 / np.sqrt(x)


class Cbrt(Elementary):
    name, accepts, function = "cbrt", Kind.FLOAT, np.cbrt


class Exp(Elementary):
    name, accepts, function = "exponential", Kind.INEXACT, np.exp


class Expm1(Elementary):
    name, accepts, function = "exponential-minus-one", Kind.INEXACT, np.expm1


class Log(Elementary):
    name, accepts, function = "log", Kind.INEXACT, np.log


class Log1p(Elementary):
    name, accepts, function = "log-plus-one", Kind.INEXACT, np.log1p


class Logistic(Elementary):
    name, accepts, function = "logistic", Kind.INEXACT, lambda x: 1 / (1 + np.exp(-x))


class Erf(Elementary):
    name, accepts, function = "erf", Kind.FLOAT, np.vectorize(math.erf, [float])


class Erfc(Elementary):
    """XLA has no opcode for it, so only `lib` makes it, and the builder has no such function."""

    name, accepts, function = "erfc", Kind.FLOAT, np.vectorize(math.erfc, [float])


class Sin(Elementary):
    name, accepts, function = "sine", Kind.INEXACT, np.sin


class Cos(Elementary):
    name, accepts, function = "cosine", Kind.INEXACT, np.cos


class Tan(Elementary):
    name, accepts, function = "tan", Kind.INEXACT, np.tan


class Asin(Elementary):
    name, accepts, function = "asin", Kind.INEXACT, np.arcsin


class Acos(Elementary):
    name, accepts, function = "acos", Kind.INEXACT, np.arccos


class Sinh(Elementary):
    name, accepts, function = "sinh", Kind.INEXACT, np.sinh


class Cosh(Elementary):
    name, accepts, function = "cosh", Kind.INEXACT, np.cosh


class Tanh(Elementary):
    name, accepts, function = "tanh", Kind.INEXACT, np.tanh


class Asinh(Elementary):
    name, accepts, function = "asinh", Kind.INEXACT, np.arcsinh


class Acosh(Elementary):
    name, accepts, function = "acosh", Kind.INEXACT, np.arccosh


class Atanh(Elementary):
    name, accepts, function = "atanh", Kind.INEXACT, np.arctanh


class Add(Binary):
    name, accepts, function = "add", Kind.ANY, np.add


class Subtract(Binary):
    name, accepts, function = "subtract", Kind.NUMERIC, np.subtract


class Multiply(Binary):
    name, accepts, function = "multiply", Kind.ANY, np.multiply


class Fma(Elementwise):
    """`lhs * rhs + addend`, where the product is not rounded."""

    name, accepts, function = "fma", Kind.FLOAT, _fma
    lhs: Value
    rhs: Value
    addend: Value


class Divide(Binary):
    """Integers round towards zero, and dividing one by zero sets every bit."""

    name, accepts, function = "divide", Kind.NUMERIC, _divide


class Remainder(Binary):
    """It has the dividend's sign. An integer's remainder by zero is the integer."""

    name, accepts, function = "remainder", Kind.REAL, _remainder


class Power(Binary):
    name, accepts, function = "power", Kind.NUMERIC, _power
    is_approximate = True


class Atan2(Binary):
    name, accepts, function = "atan2", Kind.INEXACT, _atan2
    is_approximate = True


class Maximum(Binary):
    """NaN wins. Complex numbers are ordered by real part, then by imaginary part."""

    name, accepts, function = "maximum", Kind.ANY, np.maximum


class Minimum(Binary):
    name, accepts, function = "minimum", Kind.ANY, np.minimum


class And(Binary):
    name, accepts, function = "and", Kind.BITS, np.bitwise_and


class Or(Binary):
    name, accepts, function = "or", Kind.BITS, np.bitwise_or


class Xor(Binary):
    name, accepts, function = "xor", Kind.BITS, np.bitwise_xor


class ShiftLeft(Binary):
    """In all three shifts the count is unsigned, and a large one shifts every bit out."""

    name, accepts, function = "shift-left", Kind.INTEGER, np.left_shift


class ShiftRightArithmetic(Binary):
    name, accepts = "shift-right-arithmetic", Kind.INTEGER
    function = staticmethod(lambda x, y: (_as_kind(x, "i") >> _as_kind(y, "i")).astype(x.dtype))


class ShiftRightLogical(Binary):
    name, accepts = "shift-right-logical", Kind.INTEGER
    function = staticmethod(lambda x, y: (_as_kind(x, "u") >> _as_kind(y, "u")).astype(x.dtype))


class Complex(Binary):
    name, accepts, function = "complex", Kind.FLOAT, _complex

    def result_dtype(self, operand: DType) -> DType:
        require(operand in (f32, f64), "the parts must be f32 or f64")
        return c64 if operand is f32 else c128

"""The integer operations that LLVM leaves undefined for some operands, as XLA defines them."""

from __future__ import annotations

from ingot.codegen.llvm.register import Register, type_suffix
from ingot.codegen.math.outline import any_lane, outlined
from ingot.codegen.math.power import whole_power
from ingot.hlo.types import Kind, f32, f64, pred


def _is_safe_divisor(y: Register) -> bool:
    return y.number is not None and y.number not in (0, -1)


def _safe_divisor(y: Register) -> Register:
    """One in place of the divisors that can trap: zero, and minus one."""
    y = y.code.pure(f"freeze {y}", y.dtype, y.lanes, y)
    return y.code.select(y.eq(0) | y.eq(-1) if y.dtype.is_signed else y.eq(0), 1, y)


def _quotient(x: Register, y: Register) -> Register:
    """No target divides vectors of integers, but floats with enough digits give the same answer."""
    code, dtype = x.code, x.dtype
    if x.lanes == 1 or dtype.bits == 64:
        return x / y
    real = f64 if dtype.bits == 32 else f32
    return code.convert(code.convert(x, real) / code.convert(y, real), dtype)


def divide(x: Register, y: Register) -> Register:
    if _is_safe_divisor(y):
        return x / y
    quotient = _quotient(x, _safe_divisor(y))
    if x.dtype.is_signed:
        quotient = x.code.select(y.eq(-1), -x, quotient)
    return x.code.select(y.eq(0), -1, quotient)


def remainder(x: Register, y: Register) -> Register:
    return x % y if _is_safe_divisor(y) else x - divide(x, y) * y


def power(x: Register, y: Register) -> Register:
    if y.number is not None and y.number >= 0:
        return whole_power(x, int(y.number))
    result = outlined(_square_and_multiply, x, x.code.bits(y, Kind.UNSIGNED))
    if not x.dtype.is_signed:
        return result
    return x.code.select((y < 0) & x.ne(1) & x.ne(-1), 0, result)


def _square_and_multiply(x: Register, y: Register) -> Register:
    code = x.code
    with code.repeat([code.constant(1, x.dtype, x.lanes), x, y]) as iteration:
        result, base, exponent = iteration
        product = code.select((exponent & 1).ne(0), result * base, result)
        iteration.update([product, base * base, exponent >> 1])
        iteration.repeat_if(any_lane(exponent > 1))
    return iteration[0]


def _shift_out(opcode: str, x: Register, count: Register) -> Register:
    code, width = x.code, x.dtype.bits
    if count.number is not None and 0 <= count.number < width:
        return code.binary(opcode, x, count)
    return code.select(code.bits(count, Kind.UNSIGNED) < width, code.binary(opcode, x, count), 0)


def shift_left(x: Register, count: Register) -> Register:
    return _shift_out("shl", x, count)


def shift_right_logical(x: Register, count: Register) -> Register:
    return _shift_out("lshr", x, count)


def shift_right_arithmetic(x: Register, count: Register) -> Register:
    code = x.code
    bounded = code.minimum(code.bits(count, Kind.UNSIGNED), x.dtype.bits - 1)
    return code.bitcast(code.binary("ashr", x, bounded), x.dtype)


def absolute(x: Register) -> Register:
    return x.code.maximum(x, -x) if x.dtype.is_signed else x


def sign(x: Register) -> Register:
    at_most_one = x.code.minimum(x, 1)
    return x.code.maximum(at_most_one, -1) if x.dtype.is_signed else at_most_one


def leading_zeros(x: Register) -> Register:
    name, zero_is_poison = f"llvm.ctlz.{type_suffix(x.dtype, x.lanes)}", x.code.constant(0, pred)
    return x.code.pure_call(name, x.dtype, x.lanes, x, zero_is_poison)

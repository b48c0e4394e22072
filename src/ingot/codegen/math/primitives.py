"""The small steps from which the functions are built, each in the target's best form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from ingot.codegen.llvm.register import Operand, Register
from ingot.hlo.types import DType, Kind, f32, s32, u8, u16


def absolute(x: Register) -> Register:
    return x.code.intrinsic("fabs", x)


def square_root(x: Register) -> Register:
    return x.code.intrinsic("sqrt", x)


def with_sign(magnitude: Operand, sign: Register) -> Register:
    return sign.code.intrinsic("copysign", magnitude, sign)


def clamp(x: Register, low: float, high: float) -> Register:
    """NaN stays NaN."""
    return x.code.minimum(high, x.code.maximum(low, x))


def horner(x: Register, coefficients: Sequence[Operand]) -> Register:
    """A polynomial, lowest power first, in the fewest instructions."""
    result = x.code.operand(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = x.code.fma(result, x, coefficient)
    return result


def estrin(x: Register, coefficients: Sequence[Operand]) -> Register:
    """The same with the least latency, for a few more multiplications."""
    if len(coefficients) <= 3:
        return horner(x, coefficients)
    pairs = [horner(x, coefficients[at : at + 2]) for at in range(0, len(coefficients), 2)]
    return estrin(x * x, pairs)


def shifter(dtype: DType, fraction_bits: int = 0) -> float:
    """Adding this rounds to so many binary places, and leaves the digits in the sum's low bits."""
    return 1.5 * 2.0 ** (dtype.mantissa_bits - fraction_bits)


def exponent_bias(dtype: DType) -> int:
    return (1 << (dtype.exponent_bits - 1)) - 1


def pieces(constant: Fraction, bits: Sequence[int]) -> list[float]:
    """Positive floats, with so many significant bits each, whose sum is nearly the constant."""
    result = []
    for count in bits:
        unit = Fraction(2) ** (math.frexp(constant)[1] - count)
        result.append(float(constant // unit * unit))
        constant %= unit
    return result


def split_constant(x: Register, constant: Fraction, steps: int) -> list[float]:
    """The pieces in which whole multiples of a constant can be taken from `x`."""
    precision = x.dtype.mantissa_bits + 1
    # With no fused multiply-add, a product is exact only if the piece leaves room for the count.
    leading = precision if x.code.target.has_fma else precision * 5 // 8
    return pieces(constant, [leading] * (steps - 1) + [precision])


def subtract_multiple(x: Register, count: Register, constant: Fraction, steps: int) -> Register:
    """`x - count * constant` in several steps, which keeps the digits that cancellation exposes."""
    for piece in split_constant(x, constant, steps):
        x = x.code.fma(count, -piece, x)
    return x


def exact_product(x: Register, y: Register) -> tuple[Register, Register]:
    """The rounded product and its rounding error."""
    code, product = x.code, x * y
    if code.target.has_fma:
        return product, code.fma(x, y, -product)
    mask = -1 << (x.dtype.mantissa_bits // 2 + 1)
    x_high, y_high = (code.bitcast(code.bits(factor) & mask, x.dtype) for factor in (x, y))
    x_low, y_low = x - x_high, y - y_high
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def fused_multiply_add(x: Register, y: Register, addend: Register) -> Register:
    """Unlike `Code.fma`, it keeps the whole product even where there is no such instruction."""
    code = x.code
    if code.target.has_fma:
        return code.fma(x, y, addend)
    product, lost = exact_product(x, y)
    total = product + addend
    taken = total - product
    lost += (product - (total - taken)) + (addend - taken)
    return code.select((absolute(lost) < math.inf) & lost.ne(0), total + lost, total)


def power_of_two(biased: Register) -> Register:
    """The float whose exponent field is in the low bits of another."""
    code = biased.code
    return code.bitcast(code.bits(biased) << biased.dtype.mantissa_bits, biased.dtype)


def scale(x: Register, exponent: Register) -> Register:
    """`x * 2**exponent`, for a whole exponent of up to twice the type's range."""
    code, dtype = x.code, x.dtype
    if code.target.has_masks:
        return avx512("scalef", x, exponent)
    both = code.bits(exponent + (shifter(dtype) + 2 * exponent_bias(dtype)))
    first = both >> 1
    for part in (first, both - first):
        x *= power_of_two(code.bitcast(part, dtype))
    return x


def in_pieces(function: Callable[..., Register], lanes: int, *operands: Register) -> Register:
    """Apply a function that takes exactly `lanes` lanes to registers of any width."""
    code, total = operands[0].code, operands[0].lanes
    if total == 1:
        vacant = [code.literal("undef", x.dtype, lanes) for x in operands]
        return code.extract(function(*map(code.insert, vacant, operands, [0] * len(vacant))), 0)
    if total <= lanes:
        return code.resize(function(*(code.resize(x, lanes) for x in operands)), total)
    parts = [
        function(*(code.shuffle(x, range(start, start + lanes)) for x in operands))
        for start in range(0, total, lanes)
    ]
    return code.concatenate(parts)


def avx512(name: str, *operands: Register, control: int | None = None) -> Register:
    """One of AVX-512's own float instructions, with its immediate operand if it has one."""
    code, dtype = operands[0].code, operands[0].dtype
    width = min(max(operands[0].lanes * dtype.bits, 128), 512)
    lanes, is_estimate = width // dtype.bits, name.endswith("14")
    family = name if is_estimate else f"mask.{name}"
    intrinsic = f"llvm.x86.avx512.{family}.{'ps' if dtype is f32 else 'pd'}.{width}"
    immediate = [] if control is None else [code.constant(control, s32)]
    unmasked = [code.literal("undef", dtype, lanes), code.constant(-1, u16 if lanes > 8 else u8)]
    current_rounding = [code.constant(4, s32)] if width == 512 and not is_estimate else []
    rest = [*immediate, *unmasked, *current_rounding]
    return in_pieces(
        lambda *parts: code.pure_call(intrinsic, dtype, lanes, *parts, *rest), lanes, *operands
    )


def look_up(table: Sequence[float], index: Register) -> Register:
    """The entries that a float's low bits name, in a table of one or two AVX-512 vectors."""
    code, dtype, lanes = index.code, index.dtype, index.code.target.lanes(index.dtype)
    vectors = [code.vector(table[at : at + lanes], dtype) for at in range(0, len(table), lanes)]
    if len(vectors) == 1:
        name = f"llvm.x86.avx512.permvar.{'sf' if dtype is f32 else 'df'}.512"
    else:
        name = f"llvm.x86.avx512.vpermi2var.{'ps' if dtype is f32 else 'pd'}.512"

    def permute(part: Register) -> Register:
        return code.pure_call(name, dtype, lanes, vectors[0], code.bits(part), *vectors[1:])

    return in_pieces(permute, lanes, index)


def has_tables(x: Register) -> bool:
    """Whether `look_up` holds enough entries of this type to shorten a polynomial greatly."""
    return x.code.target.has_masks and x.dtype is f32


def nearest_entry(x: Register, fraction_bits: int) -> tuple[Register, Register]:
    """The index for `look_up` of the nearest multiple of `2**-fraction_bits`, and the rest."""
    return x + shifter(x.dtype, fraction_bits), avx512("reduce", x, control=fraction_bits << 4 | 8)


def split_exponent(x: Register) -> tuple[Register, Register]:
    """A whole `e` and an `m` between sqrt(1/2) and sqrt(2) such that `x = m * 2**e`.

    Where `x` is not a positive normal number, `m` is still in range and `e` is its logarithm.
    """
    code, dtype = x.code, x.dtype
    one, least = (
        int(dtype.numpy.type(bound).view(f"i{dtype.itemsize}")) for bound in (1, math.sqrt(0.5))
    )
    moved = code.bits(x) - least
    mantissa = code.bitcast((moved & ((1 << dtype.mantissa_bits) - 1)) + least, dtype)
    if dtype is f32:
        exponent = code.convert(moved >> dtype.mantissa_bits, dtype)
    else:  # Few CPUs convert vectors of 64-bit integers.
        magic = code.bits(code.constant(shifter(dtype), dtype), Kind.UNSIGNED)
        biased = code.bits(moved + one, Kind.UNSIGNED) >> dtype.mantissa_bits | magic
        exponent = code.bitcast(biased, dtype) - (shifter(dtype) + exponent_bias(dtype))
    # This is below every exponent, unless it is infinite or NaN.
    exponent = code.maximum(exponent, code.fma(x, dtype.tiny, -4 * exponent_bias(dtype)))
    exponent = code.select(x < dtype.tiny, -math.inf, exponent)
    nan_if_negative = code.cast("sext", x < 0, moved.dtype)
    return code.bitcast(code.bits(exponent) | nan_if_negative, dtype), mantissa

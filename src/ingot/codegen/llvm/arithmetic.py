"""Instructions on registers: constants, arithmetic, conversions and lane moves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ingot.codegen.llvm.register import Operand, Register, literal_text, type_suffix, type_text
from ingot.codegen.llvm.scope import Writer
from ingot.codegen.llvm.sizes import Sizes
from ingot.hlo.sizes import Symbolic
from ingot.hlo.types import DType, Kind, f32, f64, pred, s32

if TYPE_CHECKING:
    from ingot.codegen.llvm.code import Module


class Arithmetic(Writer):
    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module, self.target = module, module.target
        self.sizes = Sizes(self.code)
        self._integers: dict[tuple[int, DType, int], Register] = {}

    def literal(self, text: str, dtype: DType | None, lanes: int = 1) -> Register:
        """A register that is valid everywhere, such as `null`, `poison` or a global's address."""
        return Register(self.code, self.top, text, dtype, lanes)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Register:
        """A number, or a symbolic size."""
        if type(number) is int:
            if (known := self._integers.get((number, dtype, lanes))) is None:
                known = self._integers[number, dtype, lanes] = self._number(number, dtype, lanes)
            return known
        if isinstance(number, Symbolic):
            return self.splat(self.convert(self.sizes.value(number), dtype), lanes)
        return self._number(number, dtype, lanes)

    def _number(self, number: float, dtype: DType, lanes: int) -> Register:
        text = literal_text(number, dtype)
        text = text if lanes == 1 else f"splat ({type_text(dtype)} {text})"
        return Register(self.code, self.top, text, dtype, lanes, number)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Register:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        elements = ", ".join(f"{type_text(dtype)} {literal_text(x, dtype)}" for x in numbers)
        return self.literal(f"<{elements}>", dtype, len(numbers))

    def operand(self, x: Operand, dtype: DType) -> Register:
        return x if isinstance(x, Register) else self.constant(x, dtype)

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Register]:
        """Give numbers the type of the registers beside them, and all the same count of lanes."""
        for x in operands:
            if isinstance(x, Register):
                like = x
                if x.lanes > lanes:
                    lanes = x.lanes
        registers = []
        for x in operands:
            if not isinstance(x, Register):
                x = self.constant(x, like.dtype, lanes)
            registers.append(x if x.lanes == lanes else self.splat(x, lanes))
        return registers

    def binary(self, opcode: str, lhs: Operand, rhs: Operand) -> Register:
        """Any binary instruction, with its flags, as in `add nsw`."""
        a, b = self.unify(lhs, rhs)
        return self.pure(f"{opcode} {a.type} {a.text}, {b.text}", a.element, a.lanes, a, b)

    def compare(self, relation: str, lhs: Operand, rhs: Operand) -> Register:
        a, b = self.unify(lhs, rhs)
        if a.element in (f32, f64):
            opcode = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            sign = "" if relation in ("eq", "ne") else "s" if a.dtype.is_signed else "u"
            opcode = f"icmp {sign}{relation}"
        return self.pure(f"{opcode} {a.type} {a.text}, {b.text}", pred, a.lanes, a, b)

    def select(self, condition: Register, on_true: Operand, on_false: Operand) -> Register:
        a, b = self.unify(on_true, on_false, lanes=condition.lanes)
        if condition.number is not None:
            return a if condition.number else b
        mask = self.splat(condition, a.lanes)
        return self.pure(f"select {mask}, {a}, {b}", a.element, a.lanes, mask, a, b)

    def pure_call(self, name: str, dtype: DType, lanes: int, *arguments: Register) -> Register:
        """Call an intrinsic, by its full name, that reads no memory and has no effect."""
        result = type_text(dtype, lanes)
        return self.pure(self.call_text(name, result, arguments), dtype, lanes, *arguments)

    def call_text(self, callee: Register | str, result: str, arguments: Sequence[Register]) -> str:
        if isinstance(callee, str):
            symbol = self.module.declare(callee, result, [x.type for x in arguments])
        else:
            symbol = callee.text
        return f"call {result} {symbol}({', '.join([f'{x.type} {x.text}' for x in arguments])})"

    def intrinsic(self, name: str, *operands: Operand) -> Register:
        """Call `llvm.NAME`, where the operands and the result all have one type."""
        arguments = self.unify(*operands)
        dtype, lanes = arguments[0].dtype, arguments[0].lanes
        return self.pure_call(f"llvm.{name}.{type_suffix(dtype, lanes)}", dtype, lanes, *arguments)

    def fma(self, x: Operand, y: Operand, addend: Operand) -> Register:
        """`x * y + addend`, with one rounding if the target can."""
        a, b, c = self.unify(x, y, addend)
        if not (dtype := a.dtype).is_float:
            return a * b + c
        name = f"llvm.fmuladd.{type_suffix(dtype, a.lanes)}"
        return self.pure_call(name, dtype, a.lanes, a, b, c)

    def minimum(self, lhs: Operand, rhs: Operand) -> Register:
        """The lesser. If either is NaN the result is `rhs`, as x86's one instruction has it."""
        a, b = self.unify(lhs, rhs)
        return self.select(a < b, a, b)

    def maximum(self, lhs: Operand, rhs: Operand) -> Register:
        """The greater. If either is NaN the result is `rhs`."""
        a, b = self.unify(lhs, rhs)
        return self.select(a > b, a, b)

    def cast(self, opcode: str, x: Register, dtype: DType | None, lanes: int = 0) -> Register:
        lanes = lanes or x.lanes
        return self.pure(f"{opcode} {x} to {type_text(dtype, lanes)}", dtype, lanes, x)

    def bitcast(self, x: Register, dtype: DType, lanes: int = 0) -> Register:
        if type_text(dtype, lanes or x.lanes) == x.type:
            return Register(x.code, x.scope, x.text, dtype, x.lanes)
        return self.cast("bitcast", x, dtype, lanes)

    def convert(self, x: Register, dtype: DType) -> Register:
        """C's conversion between integers, f32 and f64. A float must fit an integer type."""
        source = x.dtype
        if source is dtype:
            return x
        if dtype is pred:
            return x.ne(0)
        if source.is_float and dtype.is_float:
            return self.cast("fpext" if dtype.bits > source.bits else "fptrunc", x, dtype)
        if source.is_float:
            return self.cast("fptosi" if dtype.is_signed else "fptoui", x, dtype)
        if dtype.is_float:
            return self.cast("sitofp" if source.is_signed else "uitofp", x, dtype)
        if source is pred or dtype.bits > source.bits:
            return self.cast("sext" if source.is_signed else "zext", x, dtype)
        return self.cast("trunc", x, dtype) if dtype.bits < source.bits else self.bitcast(x, dtype)

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        assert x.lanes == 1, f"cannot mix {x.lanes} lanes with {lanes}"
        if x.number is not None:
            return self.constant(x.number, x.dtype, lanes)
        vector = type_text(x.element, lanes)
        first = self.pure(
            f"insertelement {vector} poison, {x.type} {x.text}, i32 0", x.element, lanes, x
        )
        text = (
            f"shufflevector {vector} {first.text}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return self.pure(text, x.element, lanes, first)

    def extract(self, x: Register, lane: Register | int) -> Register:
        if x.lanes == 1:
            return x
        at = self.operand(lane, s32)
        return self.pure(f"extractelement {x}, {at}", x.element, 1, x, at)

    def insert(self, x: Register, scalar: Register, lane: Register | int) -> Register:
        if x.lanes == 1:
            return scalar
        at = self.operand(lane, s32)
        return self.pure(f"insertelement {x}, {scalar}, {at}", x.element, x.lanes, x, scalar, at)

    def shuffle(self, x: Register, picks: Iterable[int], y: Register | None = None) -> Register:
        """Pick lanes from `x` followed by `y`, which has the same type."""
        picks = list(picks)
        if picks == list(range(x.lanes)):
            return x
        other = x if y is None else y
        if x.lanes == 1 or len(picks) == 1:
            result = self.literal("poison", x.element, len(picks))
            for lane, pick in enumerate(picks):
                source = x if pick < x.lanes else other
                result = self.insert(result, self.extract(source, pick % x.lanes), lane)
            return result
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.pure(f"shufflevector {x}, {other}, {mask}", x.element, len(picks), x, other)

    def resize(self, x: Register, lanes: int) -> Register:
        """Keep the first lanes, or add more that hold nothing in particular."""
        if lanes <= x.lanes:
            return self.shuffle(x, range(lanes))
        if x.lanes == 1:
            return self.splat(x, lanes)
        filler = self.literal("undef", x.element, x.lanes)
        return self.shuffle(x, [min(lane, x.lanes) for lane in range(lanes)], filler)

    def concatenate(self, parts: Sequence[Register]) -> Register:
        if len(parts) == 1:
            return parts[0]
        middle = (len(parts) + 1) // 2
        low, high = self.concatenate(parts[:middle]), self.concatenate(parts[middle:])
        width = max(low.lanes, high.lanes)
        picks = [*range(low.lanes), *range(width, width + high.lanes)]
        return self.shuffle(self.resize(low, width), picks, self.resize(high, width))

    def any(self, mask: Register) -> Register:
        """Whether any lane of a mask is set."""
        if mask.lanes == 1:
            return mask
        return self.pure_call(f"llvm.vector.reduce.or.v{mask.lanes}i1", pred, 1, mask)

    def bits(self, x: Register, kind: Kind = Kind.SIGNED) -> Register:
        """The same bits, as integers of the same width."""
        return self.bitcast(x, DType.sized(kind, x.dtype.bits))

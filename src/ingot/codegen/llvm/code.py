"""Modules and functions, with the instructions that touch memory or call."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from ingot.codegen.instruction_set import InstructionSet
from ingot.codegen.llvm.flow import Flow
from ingot.codegen.llvm.register import Register, type_suffix, type_text
from ingot.hlo.types import DType, pred, s32, s64, u8


def escaped(data: bytes) -> str:
    """Bytes as they are written between LLVM's double quotes."""
    return re.sub(rb"[^ !#-\[\]-~]", lambda match: b"\\%02X" % match[0][0], data).decode()


@functools.lru_cache(1024)
def symbol_text(name: str) -> str:
    return f'@"{escaped(name.encode())}"'


def _masked(kind: str, dtype: DType | None, lanes: int, address: Register) -> str:
    return f"llvm.masked.{kind}.{type_suffix(dtype, lanes)}.{type_suffix(None, address.lanes)}"


class Module:
    """Functions and read-only data. Equal internal definitions are shared."""

    def __init__(self, target: InstructionSet) -> None:
        self.target = target
        self._declarations: dict[str, str] = {}
        self._definitions: list[str] = []
        self._shared: dict[str, str] = {}
        self._exported: set[str] = set()

    def declare(self, name: str, result: str, parameters: Sequence[str]) -> str:
        symbol = symbol_text(name)
        if symbol not in self._declarations:
            self._declarations[symbol] = f"declare {result} {symbol}({', '.join(parameters)})"
        return symbol

    def declare_data(self, name: str) -> str:
        symbol = symbol_text(name)
        self._declarations[symbol] = f"{symbol} = external global i8"
        return symbol

    def data(self, contents: bytes, alignment: int = 1) -> str:
        """Define constant bytes, and return their symbol."""
        body = f'[{len(contents)} x i8] c"{escaped(contents)}", align {alignment}'
        return self.share("data", "{} = private unnamed_addr constant ", body)

    def share(self, prefix: str, head: str, body: str) -> str:
        """Define `head`, with a new symbol for its `{}`, and `body`, unless they are defined."""
        key = head + body
        if key not in self._shared:
            self._shared[key] = f"@{prefix}.{len(self._shared)}"
            self._definitions.append(head.format(self._shared[key]) + body)
        return self._shared[key]

    def define(self, text: str) -> None:
        self._definitions.append(text)

    def export(self, name: str, head: str, body: str) -> str:
        symbol = symbol_text(name)
        self._exported.add(symbol)
        self._definitions.append(head.format(symbol) + body)
        return symbol

    def __str__(self) -> str:
        width = 8 * self.target.vector_bytes
        features = ",".join(f"+{feature}" for feature in sorted(self.target.features))
        # Windows cannot pass an exception, or take a stack trace, through code without a table.
        unwinding = "nounwind uwtable" if "-windows" in self.target.triple else "nounwind"
        attributes = (
            f'attributes #0 = {{ {unwinding} "no-builtins" "target-features"="{features}" '
            f'"tune-cpu"="{self.target.cpu}" '
            f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}'
        )
        declared = [text for name, text in self._declarations.items() if name not in self._exported]
        triple = f'target triple = "{escaped(self.target.triple.encode())}"'
        return "\n".join([triple, *declared, *self._definitions, attributes, ""])


class Code(Flow):
    """One function being written. In `parameters`, None stands for a pointer."""

    def __init__(
        self, module: Module, parameters: Sequence[DType | None], result: str = "void"
    ) -> None:
        super().__init__(module)
        self.result = result
        self.parameters = [self.literal(f"%p{at}", dtype) for at, dtype in enumerate(parameters)]
        self._stack: list[str] = []

    def finish(self, name: str, is_exported: bool = False) -> Register:
        """Add the function to its module, and return its address. An internal `name` is a hint."""
        ending = "ret void" if self.result == "void" else "unreachable"
        lines = "\n".join(["entry:", *self._stack, *self.preamble.lines, *self.top.lines, ending])
        body = f"({', '.join(map(str, self.parameters))}) #0 {{\n{lines}\n}}"
        self._numbered.clear()  # Registers refer back to it, so they would linger as garbage.
        self.top.lines, self.top.numbered = [], []
        if is_exported:
            return self.literal(self.module.export(name, f"define {self.result} {{}}", body), None)
        return self.literal(
            self.module.share(name, f"define internal {self.result} {{}}", body), None
        )

    @property
    def null(self) -> Register:
        return self.literal("null", None)

    @property
    def stack_slots(self) -> int:
        return len(self._stack)

    def allocate(self, size: int, alignment: int = 16) -> Register:
        """Bytes on the stack. Those only ever accessed at fixed offsets end up in registers."""
        slot = self.literal(self.fresh(), None)
        self._stack.append(f"{slot.text} = alloca [{size} x i8], align {alignment}")
        return slot

    def offset(
        self, pointer: Register, count: Register | int, dtype: DType | None = u8
    ) -> Register:
        """The address `count` elements on. A vector of counts gives a vector of addresses."""
        if isinstance(count, int) and count == 0:
            return pointer
        steps = self.operand(count, s64)
        element = type_text(u8 if dtype is pred else dtype)
        text = f"getelementptr {element}, {pointer.type} {pointer.text}, {steps.type} {steps.text}"
        return self.pure(text, None, steps.lanes, pointer, steps)

    def load(
        self,
        address: Register,
        dtype: DType | None,
        lanes: int = 1,
        mask: Register | None = None,
        is_pure: bool = False,
    ) -> Register:
        """Read neighbouring elements, or gather them from a vector of addresses.

        Lanes that `mask` leaves out read as zero. A load `is_pure` if its address is valid, and
        its memory unchanged, all through the innermost `region`, `when`, `repeat` or function.
        """
        if dtype is pred:
            return self.load(address, u8, lanes, mask, is_pure).ne(0)
        result, alignment = type_text(dtype, lanes), self._alignment(dtype)
        if mask is None and address.lanes == 1:
            text, operands = f"load {result}, ptr {address.text}, align {alignment}", [address]
        else:
            active = self.splat(self.constant(True, pred) if mask is None else mask, lanes)
            kind = "load" if address.lanes == 1 else "gather"
            name = _masked(kind, dtype, lanes, address)
            symbol = self.module.declare(name, result, [address.type, active.type, result])
            arguments = f"{address.type} align {alignment} {address.text}, {active}"
            text = f"call {result} {symbol}({arguments}, {result} zeroinitializer)"
            operands = [address, active]
        return (
            self.pure(text, dtype, lanes, *operands) if is_pure else self.effect(text, dtype, lanes)
        )

    def store(self, address: Register, x: Register, mask: Register | None = None) -> None:
        """Write neighbouring elements, or scatter them in order to a vector of addresses."""
        if x.element is pred:
            x = self.convert(x, u8)
        alignment = self._alignment(x.element)
        if mask is None and address.lanes == 1:
            self.do(f"store {x.type} {x.text}, ptr {address.text}, align {alignment}")
            return
        active = self.splat(self.constant(True, pred) if mask is None else mask, x.lanes)
        kind = "store" if address.lanes == 1 else "scatter"
        name = _masked(kind, x.element, x.lanes, address)
        symbol = self.module.declare(name, "void", [x.type, address.type, active.type])
        self.do(
            f"call void {symbol}({x}, {address.type} align {alignment} {address.text}, {active})"
        )

    def _alignment(self, dtype: DType | None) -> int:
        return self.target.pointer_bytes if dtype is None else dtype.itemsize

    def prefetch(self, address: Register, level: int = 1) -> None:
        """Ask for a line to be brought to a level of the cache. Any address is harmless."""
        locality = self.constant(4 - level, s32)
        self.run(
            "llvm.prefetch.p0", address, self.constant(0, s32), locality, self.constant(1, s32)
        )

    def call(self, callee: Register | str, result: DType | None, *arguments: Register) -> Register:
        """Call an address, or an external function by name."""
        return self.effect(self.call_text(callee, type_text(result), arguments), result)

    def run(self, callee: Register | str, *arguments: Register) -> None:
        """Call a function that returns nothing."""
        self.do(self.call_text(callee, "void", arguments))

"""Where instructions go.

A pure instruction is written once, in the outermost loop that has its operands. Emitters can
therefore state every value where it is used, and LLVM gets code with no redundancy to find.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from ingot.codegen.llvm.register import Register
from ingot.hlo.types import DType

if TYPE_CHECKING:
    from ingot.codegen.llvm.code import Code


class Scope:
    """The body of a function, loop or branch. Its lines join its parent's when it closes."""

    def __init__(self, parent: Scope | None, block: str, is_fence: bool) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        self.fence: Scope = self if is_fence or parent is None else parent.fence
        """The outermost scope to which an instruction written here may move."""
        self.block = block
        self.lines: list[str] = []
        self.numbered: list[str] = []
        self.is_open = True


class Writer:
    """Appends instructions to the open scopes of one function."""

    def __init__(self) -> None:
        self.top = self.scope = Scope(None, "entry", is_fence=True)
        self.preamble = Scope(None, "entry", is_fence=True)
        self.code = cast("Code", self)
        self.size = 0
        """How many names have been given out, which is about the number of instructions."""
        self._numbered: dict[str, Register] = {}
        self._numbered_in_preamble: dict[str, Register] = {}

    def fresh(self, prefix: str = "%v") -> str:
        self.size += 1
        return f"{prefix}{self.size}"

    def register(self, text: str, dtype: DType | None, lanes: int = 1) -> Register:
        """A register that is defined in the current scope."""
        return Register(self.code, self.scope, text, dtype, lanes)

    def pure(self, text: str, dtype: DType | None, lanes: int, *operands: Register) -> Register:
        """An instruction whose result depends on `operands` alone."""
        known = self._numbered.get(text)
        if known is not None and known.element is dtype:
            return known
        scope = self.scope.fence
        for operand in operands:
            if operand.scope.depth > scope.depth:
                scope = operand.scope
        name = self.fresh()
        scope.lines.append(f"{name} = {text}")
        scope.numbered.append(text)
        result = self._numbered[text] = Register(self.code, scope, name, dtype, lanes)
        return result

    def effect(self, text: str, dtype: DType | None, lanes: int = 1) -> Register:
        """An instruction with a result, which must stay where it is written."""
        result = self.register(self.fresh(), dtype, lanes)
        self.scope.lines.append(f"{result.text} = {text}")
        return result

    def do(self, text: str) -> None:
        """An instruction with no result."""
        self.scope.lines.append(text)

    def begin_block(self, label: str) -> None:
        self.do(f"{label}:")
        self.scope.block = label

    @contextmanager
    def in_preamble(self) -> Iterator[None]:
        """Write straight-line code that runs before all the rest of the function."""
        outer = self.scope, self._numbered
        self.scope, self._numbered = self.preamble, self._numbered_in_preamble
        yield
        self.scope, self._numbered = outer

    @contextmanager
    def nested(self, block: str, is_fence: bool) -> Iterator[Scope]:
        """Collect lines in a new scope. The caller then adds them to the current one."""
        outer = self.scope
        inner = self.scope = Scope(outer, block, is_fence)
        yield inner
        inner.is_open, self.scope = False, outer
        for text in inner.numbered:
            self._numbered.pop(text, None)

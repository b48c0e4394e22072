"""Computes symbolic sizes, so that one can stand wherever an instruction takes a number."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ingot.codegen.llvm.register import Register
from ingot.hlo.sizes import Size, Symbol, Symbolic, at_most
from ingot.hlo.sizes.symbolic import Atom, Minimum, Quotient
from ingot.hlo.types import f64, pred, s64

if TYPE_CHECKING:
    from ingot.codegen.llvm.code import Code


class Sizes:
    """The s64 values of sizes in one function."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.load: Callable[[Symbol], Register] | None = None
        """Emits a symbol that the function is given."""
        self.defined: dict[Symbol, Register] = {}
        """The symbols to which the function itself gives values."""
        self._in_preamble: dict[Symbolic | Atom, Register] = {}

    def value(self, size: Size) -> Register:
        """What depends only on given symbols is computed once, before all other code."""
        if not isinstance(size, Symbolic):
            return self.code.constant(size, s64)
        return self._once(size, lambda: self._polynomial(size))

    @contextmanager
    def standing_for(self, aliases: Sequence[Symbol], symbols: Sequence[Symbol]) -> Iterator[None]:
        """Give some symbols the values of others, which the function has defined."""
        outer = self.defined
        self.defined = outer | {alias: outer[symbol] for alias, symbol in zip(aliases, symbols)}
        yield
        self.defined = outer

    def multiply(self, a: Register, b: Register) -> Register:
        return a * b

    def add(self, a: Register, b: Register) -> Register:
        return a + b

    def _once(self, key: Symbolic | Atom, compute: Callable[[], Register]) -> Register:
        if not self.defined.keys().isdisjoint(key.symbols):
            return compute()
        if key not in self._in_preamble:
            with self.code.in_preamble():
                self._in_preamble[key] = compute()
        return self._in_preamble[key]

    def _polynomial(self, size: Symbolic) -> Register:
        terms = []
        for monomial, factor in sorted(size.terms.items(), key=str):
            factors = [self._once(x, functools.partial(self._atom, x)) for x in monomial]
            factors += [self.value(factor)] * (factor != 1 or not monomial)
            terms.append(functools.reduce(self.multiply, factors))
        return functools.reduce(self.add, terms)

    def _atom(self, atom: Atom) -> Register:
        code = self.code
        if isinstance(atom, Symbol):
            assert self.load is not None or atom in self.defined, f"{atom} has no value"
            return self.defined[atom] if atom in self.defined else self.load(atom)  # type: ignore[misc]
        operands = [self.value(x) for x in atom.operands]
        if not isinstance(atom, Quotient):
            extreme = code.minimum if isinstance(atom, Minimum) else code.maximum
            return functools.reduce(extreme, operands)
        (dividend, divisor), by = operands, atom.operands[1]
        if isinstance(by, Symbolic):  # It may be computed where it is not needed, and not valid.
            divisor = code.maximum(divisor, 1)
        elif by.bit_count() == 1:
            return dividend >> by.bit_length() - 1
        if at_most(0, atom.operands[0]):
            return code.binary("udiv", dividend, divisor)
        sign = dividend >> 63
        return code.binary("udiv", dividend ^ sign, divisor) ^ sign


class CheckedSizes(Sizes):
    """Also notes whether any step overflows."""

    def __init__(self, code: Code) -> None:
        super().__init__(code)
        self._overflows: list[Register] = []

    def multiply(self, a: Register, b: Register) -> Register:
        code = self.code
        if code.target.architecture != "wasm32":
            return self._checked("mul", a, b)
        estimate = code.convert(a, f64) * code.convert(b, f64)  # LLVM would call a library.
        self._overflows += [estimate > 2.0**62, estimate < -(2.0**62)]
        return a * b

    def add(self, a: Register, b: Register) -> Register:
        return self._checked("add", a, b)

    def _checked(self, opcode: str, a: Register, b: Register) -> Register:
        code, pair = self.code, "{i64, i1}"
        symbol = code.module.declare(f"llvm.s{opcode}.with.overflow.i64", pair, ["i64"] * 2)
        both = code.fresh()
        code.do(f"{both} = call {pair} {symbol}({a}, {b})")
        self._overflows.append(code.effect(f"extractvalue {pair} {both}, 1", pred))
        return code.effect(f"extractvalue {pair} {both}, 0", s64)

    def has_overflowed(self) -> Register:
        return functools.reduce(operator.or_, self._overflows, self.code.constant(False, pred))

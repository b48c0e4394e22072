"""Sizes in HLO text: integers, or expressions over the symbols that the module declares."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator

from ingot.errors import Error
from ingot.hlo.sizes import Size, Symbol, Symbolic, greatest, least, substitute, symbol
from ingot.hlo.types import Shape
from ingot.hlo.value import require

COMMENT = r"/\*(?s:.*?)(?:\*/|\Z)|//[^\n]*"
DEEPEST_SIZE = 64
MOST_TERMS = 256

_INTEGER = re.compile(r"\s*-?[0-9]{1,18}\s*")
_TOKEN = re.compile(r"\w+|\S", re.ASCII)
_TOO_DEEP = f"a size may nest {DEEPEST_SIZE} deep at most"


def integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise Error(f"expected an integer of up to 18 digits, but found {text[:24]!r}")
    return int(text)


def integers(text: str, separator: str = ",") -> Shape:
    return tuple(map(integer, split(text, separator)))


def split(text: str, separator: str) -> list[str]:
    """The parts between those matches of a pattern that are outside parentheses."""
    text = re.sub(COMMENT, "", text).strip()
    parts, depth, start = [], 0, 0
    for found in re.finditer(f"[()]|{separator}", text):
        depth += (found[0] == "(") - (found[0] == ")")
        if not depth and found[0] != ")":
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]] if text else []


def enclosed(size: Size) -> str:
    """For a list whose separator may be part of a symbol's name."""
    return f"({size})" if isinstance(size, Symbolic) else str(size)


class Declarations:
    """Collects the symbols of a module that is being written, and gives each its own name."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._declared: dict[Symbol, Symbolic] = {}
        self._names: set[str] = set()

    def declare(self, size: Size) -> Size:
        """The size as it is to be written."""
        if not isinstance(size, Symbolic):
            return size
        for new in sorted(size.symbols - self._declared.keys(), key=lambda x: (x.depth, x.name)):
            most = self.declare(new.bound)
            numbered = (f"{new.name}_{number}" for number in itertools.count(2))
            name = next(x for x in itertools.chain([new.name], numbered) if x not in self._names)
            self._names.add(name)
            self._declared[new] = Symbol(name, new.low, new.hint, most).size
            self.lines.append(f"SYMBOL {name}, least={new.low}, most={most}, typical={new.hint}\n")
        renamed = {x: self._declared[x] for x in size.symbols if self._declared[x].symbol != x}
        return substitute(size, renamed) if renamed else size


class Symbols:
    """Reads sizes, given the symbols that a module has declared so far."""

    def __init__(self) -> None:
        self._by_name: dict[str, Symbolic] = {}

    def declare(self, name: str, attributes: dict[str, str]) -> None:
        require(name not in self._by_name, f"the symbol {name} is declared already")
        for key in sorted(attributes.keys() - {"least", "most", "typical"}):
            raise Error(f"a symbol has no attribute {key}")
        limits = {
            key: (self.size if key == "most" else integer)(x) for key, x in attributes.items()
        }
        self._by_name[name] = symbol(name, **limits)
        _bounded(self._by_name[name])

    def size(self, text: str) -> Size:
        if _INTEGER.fullmatch(text):
            return int(text)
        return _Expression(text, self._by_name).read()

    def sizes(self, text: str, separator: str = ",") -> Shape:
        return tuple(map(self.size, split(text, separator)))


def _floor_divide(*operands: Size) -> Size:
    require(len(operands) == 2, "floordiv takes two sizes")
    require(operands[1] > 0, f"cannot divide a size by {operands[1]}")
    return operands[0] // operands[1]


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "floordiv": _floor_divide,
    "min": least,
    "max": greatest,
}


class _Expression:
    """Sums and products of integers, symbols and the three functions."""

    def __init__(self, text: str, symbols: dict[str, Symbolic]) -> None:
        self._symbols, self._depth = symbols, 0
        self._tokens: Iterator[str] = iter(_TOKEN.findall(text))
        self._next = next(self._tokens, "")

    def read(self) -> Size:
        size = self._sum()
        self._expect("")
        return size

    def _sum(self) -> Size:
        self._depth += 1
        require(self._depth <= DEEPEST_SIZE, _TOO_DEEP)
        total = 0 if self._next == "-" else self._product()
        while self._next in ("+", "-"):
            total = _bounded(total + (1 if self._take() == "+" else -1) * self._product())
        self._depth -= 1
        return total

    def _product(self) -> Size:
        product = self._factor()
        while self._accept("*"):
            product = _bounded(product * self._factor())
        return product

    def _factor(self) -> Size:
        word = self._take()
        if word == "(":
            size = self._sum()
        elif word in _FUNCTIONS and self._accept("("):
            operands = [self._sum()]
            while self._accept(","):
                operands.append(self._sum())
            size = _bounded(_FUNCTIONS[word](*operands))
        elif word.isidentifier():
            require(word in self._symbols, f"no SYMBOL is named {word[:24]}")
            return self._symbols[word]
        else:
            return integer(word)
        self._expect(")")
        return size

    def _take(self) -> str:
        taken, self._next = self._next, next(self._tokens, "")
        return taken

    def _accept(self, token: str) -> bool:
        return self._next == token and self._take() == token

    def _expect(self, token: str) -> None:
        found, wanted = (repr(x[:24]) if x else "the end" for x in (self._next, token))
        require(self._accept(token), f"expected {wanted} in a size, but found {found}")


def _bounded(size: Size) -> Size:
    """A short text could otherwise multiply out to a huge polynomial."""
    terms = size.terms if isinstance(size, Symbolic) else {(): size}
    is_small = all(len(x) <= DEEPEST_SIZE and abs(n) < 1 << 63 for x, n in terms.items())
    require(is_small and len(terms) <= MOST_TERMS, "this size is too large")
    require(not isinstance(size, Symbolic) or size.depth <= DEEPEST_SIZE, _TOO_DEEP)
    return size

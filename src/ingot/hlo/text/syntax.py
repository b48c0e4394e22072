"""Splits HLO text into computations and instructions, with no regard to what they mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from ingot.errors import Error, UnsupportedError
from ingot.hlo.ops.basic import require_sizes
from ingot.hlo.text.sizes import COMMENT, Symbols, integers
from ingot.hlo.types import ArrayType, DType, Shape, TupleType, Type

DEEPEST_TUPLE = 32
HIGHEST_RANK = 32

_STRING = r'"(?:[^"\\]|\\.)*+"'
_SPACE = re.compile(rf"(?:[\s\ufeff]+|{COMMENT})*+", re.DOTALL)
_NAME = re.compile(r"%?([\w.-]+)")
_ARRAY = re.compile(r"(\w+)\[([^\[\]]*)\](?:\{([\d, ]*)(?::[^{}]*)?\})?")
_PIECE = re.compile(rf'{_STRING}|{COMMENT}|[^"/(){{}}\[\]]+|[^"]', re.DOTALL)
_WORD = re.compile(r'[^\s,"/(){}\[\]]*')
_OPENER = re.compile(r'[("{\[]')
_SOURCE_TABLES = re.compile(
    r"(?:(?:FileNames|FunctionNames|FileLocations|StackFrames)\s+(?:\d+ [^\n]*\s+)*+)*+"
)
_DECLARATION = re.compile(r"SYMBOL\s+\w")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_OTHER_ELEMENTS = re.compile(r"[su][124]|f[468]e\w+|opaque")

_Item = TypeVar("_Item")

Layouts = tuple[Shape, ...]
"""For each array in a type, its axes from the fastest to the slowest."""


@dataclass(frozen=True)
class Token:
    text: str
    position: int


@dataclass
class Instruction:
    name: Token
    type: Type
    layouts: Layouts
    opcode: Token
    operands: list[Token] = field(default_factory=list)
    contents: str = ""
    """What a parameter or a constant has in place of operands."""
    attributes: dict[str, Token] = field(default_factory=dict)
    is_root: bool = False


@dataclass
class Definition:
    """A computation as written."""

    name: Token
    instructions: list[Instruction]
    is_entry: bool


class Scanner:
    """Reads one module. Between calls, `position` is never in a space or a comment."""

    def __init__(self, text: str) -> None:
        self.text, self.symbols = text, Symbols()
        self._types: dict[str, tuple[Type, Layouts]] = {}
        self._move_to(0)

    @contextmanager
    def blame(self, token: Token) -> Iterator[None]:
        """Make any error within say that it is at `token`."""
        try:
            yield
        except Error as error:
            raise type(error)(f"{self._place(token.position)}: {error}") from None

    def definitions(self) -> Iterator[Definition]:
        if self._accept_keyword("HloModule"):
            self._name()
            self._attributes()
            self._match(_SOURCE_TABLES)
        while _DECLARATION.match(self.text, self.position):
            self._declaration()
        yield self._definition()
        while self.position < len(self.text):
            yield self._definition()

    def _declaration(self) -> None:
        self._expect("SYMBOL")
        name, attributes = self._name(), self._attributes()
        with self.blame(name):
            self.symbols.declare(name.text, {key: x.text for key, x in attributes.items()})

    def _definition(self) -> Definition:
        is_entry, name = self._accept_keyword("ENTRY"), self._name()
        if self.text.startswith("(", self.position):  # The signature repeats what the body says.
            self._move_to(self._end_of_group(self.position))
            self._expect("->")
            self._type()
        self._expect("{")
        instructions = [self._instruction()]
        while not self._accept("}"):
            instructions.append(self._instruction())
        self._attributes()
        return Definition(name, instructions, is_entry)

    def _instruction(self) -> Instruction:
        is_root, name = self._accept_keyword("ROOT"), self._name()
        self._expect("=")
        instruction = Instruction(name, *self._type(), self._name(), is_root=is_root)
        start = self.position
        self._expect("(")
        if instruction.opcode.text in ("parameter", "constant"):
            end = self._end_of_group(start)
            instruction.contents = self.text[start + 1 : end - 1]
            self._move_to(end)
        else:
            instruction.operands = self._rest_of_list(self._operand)
        instruction.attributes = self._attributes()
        return instruction

    def _operand(self) -> Token:
        if self.text.startswith("(", self.position) or _ARRAY.match(self.text, self.position):
            self._type()
        return self._name()

    def _type(self, depth: int = 0) -> tuple[Type, Layouts]:
        if self._accept("("):
            if depth == DEEPEST_TUPLE:
                raise self._error(f"tuples may nest {DEEPEST_TUPLE} deep at most")
            parts = self._rest_of_list(lambda: self._type(depth + 1))
            layouts = tuple(layout for _, inner in parts for layout in inner)
            return TupleType(tuple(type for type, _ in parts)), layouts
        start, found = self.position, self._match(_ARRAY)
        if not found:
            raise self._expected("a type, such as f32[2,3]")
        if found[0] not in self._types:
            with self.blame(Token(found[0], start)):
                self._types[found[0]] = _laid_out(found, self.symbols)
        return self._types[found[0]]

    def _attributes(self) -> dict[str, Token]:
        attributes = {}
        while self._accept(","):
            if (name := self._name()).text in attributes:
                raise self._error(f"{name.text} is given twice", name.position)
            self._expect("=")
            start, end = self.position, self._end_of(_WORD, self.position)
            while _OPENER.match(self.text, end):
                end = self._end_of(_WORD, self._end_of_group(end))
            attributes[name.text] = Token(self.text[start:end], start)
            self._move_to(end)
        return attributes

    def _end_of_group(self, start: int) -> int:
        """Skip a string, or an opening bracket and all up to its partner."""
        awaited, position = [], start
        while piece := _PIECE.match(self.text, position):
            if piece[0] in _CLOSERS:
                awaited.append(_CLOSERS[piece[0]])
            elif piece[0] in _CLOSERS.values() and piece[0] != (closer := awaited.pop()):
                raise self._error(f"expected '{closer}', but found '{piece[0]}'", position)
            position = piece.end()
            if not awaited:
                return position
        start = position if position < len(self.text) else start
        raise self._error(f"this {self.text[start]} is never closed", start)

    def _rest_of_list(self, item: Callable[[], _Item]) -> list[_Item]:
        items: list[_Item] = []
        while not self._accept(")"):
            if items and not self._accept(","):
                raise self._expected("',' or ')'")
            items.append(item())
        return items

    def _name(self) -> Token:
        start, found = self.position, self._match(_NAME)
        if not found:
            raise self._expected("a name")
        return Token(found[1], start)

    def _accept_keyword(self, keyword: str) -> bool:
        found = _NAME.match(self.text, self.position)
        return found is not None and found[0] == keyword and self._accept(keyword)

    def _accept(self, symbol: str) -> bool:
        if is_next := self.text.startswith(symbol, self.position):
            self._move_to(self.position + len(symbol))
        return is_next

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self._expected(f"'{symbol}'")

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self._move_to(found.end())
        return found

    def _end_of(self, pattern: re.Pattern[str], start: int) -> int:
        found = pattern.match(self.text, start)
        return found.end() if found else start

    def _move_to(self, position: int) -> None:
        self.position = self._end_of(_SPACE, position)

    def _expected(self, what: str) -> Error:
        rest = self.text[self.position : self.position + 24].partition("\n")[0]
        return self._error(f"expected {what}, but found {repr(rest) if rest else 'the end'}")

    def _error(self, message: str, position: int | None = None) -> Error:
        return Error(f"{self._place(self.position if position is None else position)}: {message}")

    def _place(self, position: int) -> str:
        line = self.text.count("\n", 0, position) + 1
        column = position - self.text.rfind("\n", 0, position)
        return f"line {line}, column {column}"


def layouts_in(text: str, symbols: Symbols) -> Layouts:
    """Those of the arrays in a list of types."""
    return tuple(x for found in _ARRAY.finditer(text) for x in _laid_out(found, symbols)[1])


def row_major(rank: int) -> Shape:
    return tuple(reversed(range(rank)))


def _laid_out(array: re.Match[str], symbols: Symbols) -> tuple[Type, Layouts]:
    element, sizes, layout = array.groups()
    type = _array_type(element, sizes, symbols)
    if not isinstance(type, ArrayType):
        return type, ()
    return type, (row_major(type.rank) if layout is None else _within_rank(integers(layout)),)


def _array_type(element: str, sizes: str, symbols: Symbols) -> Type:
    if element == "token":  # Effects keep the order of the text, so a token need carry nothing.
        return TupleType()
    if _OTHER_ELEMENTS.fullmatch(element):
        raise UnsupportedError(f"the element type {element} is not supported")
    if "<=" in sizes or "?" in sizes:
        raise UnsupportedError(f"the dynamic shape [{sizes}] is not supported; use a SYMBOL")
    if element not in DType.__members__:
        raise Error(f"{element} is not an element type")
    shape = _within_rank(symbols.sizes(sizes))
    require_sizes(shape)
    return ArrayType(DType[element], shape)


def _within_rank(sizes: Shape) -> Shape:
    if len(sizes) > HIGHEST_RANK:
        raise Error(f"an array may have {HIGHEST_RANK} dimensions at most")
    return sizes

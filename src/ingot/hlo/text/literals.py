"""Constants and strings in HLO text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo import ops
from ingot.hlo.sizes import is_static
from ingot.hlo.text.sizes import COMMENT
from ingot.hlo.types import ArrayType, DType, Shape, Type, bf16, leaf_types, pred
from ingot.hlo.value import Value, require

_NUMBER = re.compile(r"-?nan\(0x\w+\)|[^\s,(){}]+")
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def write_literal(literal: np.ndarray) -> str:
    dtype = DType.of(literal.dtype)
    if dtype.is_complex:
        parts = zip(_numbers(literal.real), _numbers(literal.imag))
        return _nested([f"({real}, {imaginary})" for real, imaginary in parts], literal.shape)
    return _nested(_numbers(literal.astype("float32") if dtype is bf16 else literal), literal.shape)


def _numbers(array: np.ndarray) -> list[str]:
    texts = np.char.lower(array.ravel().astype(str))
    if array.dtype.kind == "f" and array.size:
        texts = np.where((texts == "nan") & np.signbit(array.ravel()), "-nan", texts)
        # The shortest form of f32's greatest value lies above it, which XLA may refuse.
        texts = np.char.replace(texts, "3.4028235e+38", "3.402823466e+38")
    return [text.removesuffix(".0") for text in texts.tolist()]


def _nested(items: list[str], shape: Shape, separator: str = ", ") -> str:
    for axis in reversed(range(len(shape))):
        size, count = shape[axis], int(np.prod(shape[:axis]))
        items = [f"{{{separator.join(items[at * size : (at + 1) * size])}}}" for at in range(count)]
    return items[0]


def read_literal(text: str, type: Type) -> Value:
    text = re.sub(COMMENT, "", text)
    if "..." in text:
        raise Error(
            "this constant was printed as {...}, without its values; print the module with "
            "print_large_constants set in HloPrintOptions, or --xla_dump_large_constants=true"
        )
    require(all(is_static(*x.shape) for x in leaf_types(type)), "a constant has fixed sizes")
    outline = "".join(_NUMBER.sub("x", text).split())
    # The first test keeps a huge declared shape from being spelled out.
    fits = sum(map(_least_length, leaf_types(type))) <= len(outline) and outline == _outline(type)
    require(fits, f"the values do not have the shape of {type}")
    return _constant(iter(_NUMBER.findall(text)), type)


def _least_length(type: ArrayType) -> int:
    return int(np.prod([*itertools.takewhile(bool, type.shape)]))


def _outline(type: Type) -> str:
    """The brackets and commas of a literal, with an x for each number."""
    if isinstance(type, ArrayType):
        return _nested(["(x,x)" if type.dtype.is_complex else "x"] * type.size, type.shape, ",")
    return f"({','.join(map(_outline, type.elements))})"


def _constant(numbers: Iterator[str], type: Type) -> Value:
    if not isinstance(type, ArrayType):
        return ops.Tuple(tuple(_constant(numbers, element) for element in type.elements))
    dtype, part = type.dtype, type.dtype.real
    texts = itertools.islice(numbers, type.size * (2 if dtype.is_complex else 1))
    with np.errstate(over="ignore"):
        array = np.array([read_number(text, part) for text in texts], part.numpy)
    return ops.Constant(array.view(dtype.numpy).reshape(type.shape))


def read_number(text: str, dtype: DType) -> Any:
    try:
        if dtype.is_float:
            return float(text.partition("(")[0])
        return _TRUTHS[text] if dtype is pred else dtype.numpy.type(int(text))
    except (KeyError, OverflowError, ValueError):
        raise Error(f"{text[:24]!r} is not a value of type {dtype}") from None


def write_string(text: str) -> str:
    """Quote as C does, with every byte outside printable ASCII in octal."""
    quoted = re.sub(rb'["\\]', rb"\\\g<0>", text.encode(errors="replace"))
    return '"' + re.sub(rb"[^ -~]", lambda byte: b"\\%03o" % ord(byte[0]), quoted).decode() + '"'


def read_string(text: str) -> str:
    """Undo C's quoting. XLA leaves some strings bare, and those are returned as they are."""

    def unescape(found: re.Match[bytes]) -> bytes:
        octal, hexadecimal, other = found.groups()
        if other:
            return _ESCAPES.get(other, other)
        return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])

    if not text.startswith('"'):
        return text
    escaped = text[1:-1].encode(errors="replace")
    plain = re.sub(rb"\\(?:([0-3]?[0-7]{1,2})|x([0-9a-fA-F]{2})|(.))", unescape, escaped)
    return plain.decode(errors="replace")

"""Ops between numbers and their text."""

from __future__ import annotations

import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, string_array
from ingot.tf.host.deferred import Deferred
from ingot.tf.host.showing import format_float, show_edges
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_NAN_PAYLOAD = re.compile(rb"(?<=nan)\(\w*\)(?=\s*$)", re.IGNORECASE)
_WIDEST = 2**16
_FLOAT32 = np.dtype(np.float32)


def _decimal(integers: np.ndarray) -> np.ndarray:
    return string_array(map(b"%d".__mod__, elements(integers)), integers.shape)


def integers_behind(strings: EdgeValue) -> Value | None:
    """The integers in compiled code that `strings` are the plain decimal text of, if any."""
    if isinstance(strings, Deferred) and strings.step.function is _decimal:
        (source,) = strings.step.inputs
        return source if isinstance(source, Value) else None
    return None


@kernel("AsString")
def as_string(
    context: Context,
    x: Unread,
    *,
    T: np.dtype,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> list[EdgeValue]:
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise Error(f"fill must be one of ' +-0#', but it is {fill!r}")
    if max(width, precision) > _WIDEST:
        raise Error(f"width and precision must be at most {_WIDEST}")
    if T.kind in "iu" and width < 0 and not fill:
        return defer(context.translator, _decimal, [x], Gives.STRINGS)
    letter = b"d" if T.kind in "iu" else b"g" if shortest else b"e" if scientific else b"f"
    digits = (b"%d" % width if width > 0 else b"") + (b".%d" % precision if precision >= 0 else b"")
    is_signless = T.kind == "u" and fill in (b" ", b"+")
    template = b"%" + (b"" if is_signless else fill) + digits + letter

    def format_one(item: Any) -> bytes:
        match item:
            case bool():
                return b"true" if item else b"false"
            case bytes():
                item = item[:precision] if width > 0 and precision >= 0 else item
                return item.ljust(width) if fill == b"-" else item.rjust(width)
            case complex():
                return b"(%s,%s)" % (format_one(item.real), format_one(item.imag))
            case float():
                return format_float(template, item)
        return template % item

    def format_all(array: np.ndarray) -> np.ndarray:
        return string_array(map(format_one, elements(array)), array.shape)

    return defer(context.translator, format_all, [x], Gives.STRINGS)


def _parse_float(text: bytes, dtype: np.dtype) -> float:
    """A double that rounds to the `dtype` that is nearest to the text."""
    try:
        double = float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
    except OverflowError:
        return -math.inf if text.lstrip().startswith(b"-") else math.inf
    if dtype == np.float32 and _is_halfway(double) and (exact := _exact(text)) != double:
        return math.nextafter(double, math.inf if exact > double else -math.inf)
    return double


def _is_halfway(double: float) -> bool:
    """Whether it lies midway between two float32s, where rounding twice could go astray."""
    fraction, exponent = math.frexp(double)
    return math.ldexp(fraction, min(24, exponent + 149)) % 1 == 0.5


def _exact(text: bytes) -> Fraction:
    mantissa, _, exponent = text.decode().strip().lower().partition("p")
    if "x" not in mantissa:
        return Fraction(Decimal(mantissa))
    whole, _, digits = mantissa.partition(".")
    return int(whole + digits, 16) * Fraction(2) ** (int(exponent or 0) - 4 * len(digits))


def parse_number(text: bytes, dtype: np.dtype) -> Any:
    try:
        # Python allows underscores between digits, and -0 for an unsigned type.
        if b"_" in text or (dtype.kind == "u" and b"-" in text):
            raise ValueError
        if dtype.kind != "f":
            return dtype.type(int(text))
        return _parse_float(_NAN_PAYLOAD.sub(b"", text) if b"(" in text else text, dtype)
    except (OverflowError, ValueError):
        raise Error(f"{text!r} is not a number of type {dtype}") from None


@host_kernel("StringToNumber", gives=[Gives.NUMBERS])
def string_to_number(strings: np.ndarray, *, out_type: np.dtype = _FLOAT32) -> np.ndarray:
    numbers = (parse_number(text, out_type) for text in elements(strings))
    with np.errstate(over="ignore"):
        return np.fromiter(numbers, out_type).reshape(strings.shape)


class Template:
    """Fills in a message. It is a class so that an assertion can quote it without running it."""

    def __init__(self, text: bytes, placeholder: bytes, summarize: int) -> None:
        self.text = text
        self._pieces = text.split(placeholder)
        self._edge = summarize

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        fillings = [*(show_edges(array, self._edge) for array in arrays), b""]
        pairs = zip(self._pieces, fillings, strict=True)
        return string_array([b"".join(piece + filling for piece, filling in pairs)], ())


@kernel("StringFormat")
def string_format(
    context: Context,
    inputs: list[Unread],
    *,
    template: bytes = b"%s",
    placeholder: bytes = b"%s",
    summarize: int = 3,
) -> list[EdgeValue]:
    return defer(
        context.translator, Template(template, placeholder, summarize), inputs, Gives.STRINGS
    )

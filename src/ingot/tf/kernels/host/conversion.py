"""Ops between numbers and their text."""

from __future__ import annotations

from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.host.declaring import Gives, defer, elements, host_kernel, string_array
from ingot.tf.host.deferred import Deferred
from ingot.tf.host.showing import show_edges
from ingot.tf.registry import Context, kernel

_WIDEST = 2**16
_FLOAT32 = np.dtype(np.float32)


def _decimal(integers: np.ndarray) -> np.ndarray:
    return string_array(map(b"%d".__mod__, elements(integers)), integers.shape)


def integers_behind(strings: Any) -> Value | None:
    """The integers in compiled code that `strings` are the plain decimal text of, if any."""
    if isinstance(strings, Deferred) and strings.step.function is _decimal:
        (source,) = strings.step.inputs
        return source if isinstance(source, Value) else None
    return None


@kernel("AsString")
def as_string(
    context: Context,
    x: object,
    *,
    T: np.dtype,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> list[Any]:
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise Error(f"fill must be one of ' +-0#', but it is {fill!r}")
    if max(width, precision) > _WIDEST:
        raise Error(f"width and precision must be at most {_WIDEST}")
    if T.kind in "iu" and width < 0 and not fill:
        return defer(context, _decimal, [x], Gives.STRINGS)
    letter = b"d" if T.kind in "iu" else b"g" if shortest else b"e" if scientific else b"f"
    digits = (b"%d" % width if width >= 0 else b"") + (
        b".%d" % precision if precision >= 0 else b""
    )
    template = b"%" + fill + digits + letter

    def format_one(item: Any) -> bytes:
        match item:
            case bool():
                return b"true" if item else b"false"
            case bytes():
                return item.ljust(width) if fill == b"-" else item.rjust(width)
            case complex():
                return b"(%s,%s)" % (template % item.real, template % item.imag)
        return template % item

    def format_all(array: np.ndarray) -> np.ndarray:
        return string_array(map(format_one, elements(array)), array.shape)

    return defer(context, format_all, [x], Gives.STRINGS)


@host_kernel("StringToNumber", gives=[Gives.NUMBERS])
def string_to_number(strings: np.ndarray, *, out_type: np.dtype = _FLOAT32) -> np.ndarray:
    def parse(text: bytes) -> Any:
        try:
            if b"_" in text:  # Python allows these between digits.
                raise ValueError
            if out_type.kind != "f":
                return out_type.type(int(text))
            return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
        except (OverflowError, ValueError):
            raise Error(f"{text!r} is not a number of type {out_type}") from None

    with np.errstate(over="ignore"):
        return np.fromiter(map(parse, elements(strings)), out_type).reshape(strings.shape)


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
    inputs: list[object],
    *,
    template: bytes = b"%s",
    placeholder: bytes = b"%s",
    summarize: int = 3,
) -> list[Any]:
    return defer(context, Template(template, placeholder, summarize), inputs, Gives.STRINGS)

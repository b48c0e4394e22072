"""How the fields of an op's definition appear as attributes in HLO text."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ingot.errors import Error
from ingot.hlo.ops import Window
from ingot.hlo.ops.movement import Padding
from ingot.hlo.text.literals import read_string, write_string
from ingot.hlo.text.sizes import Symbols, enclosed, integer, integers, split
from ingot.hlo.types import Shape
from ingot.hlo.value import OPS, require

CHECK_TARGET = "ingot.check"
"""The custom call that stands for a `Check`. Its configuration is the message's texts in JSON,
or for a check with a tag, an object with the keys `texts` and `tag`."""

FROM_RESULT = {"result_type": "type", "result_dtype": "dtype", "to": "dtype", "sizes": "shape"}
"""Fields that the text leaves to the type of the result, and which part of that each is."""

REQUIRED: Any = dataclasses.MISSING


@dataclass(frozen=True)
class Format:
    write: Callable[[Any], str]
    read: Callable[[Symbols, str], Any]

    @staticmethod
    def plain(write: Callable[[Any], str], read: Callable[[str], Any]) -> Format:
        """For an attribute that holds no sizes."""
        return Format(write, lambda _, text: read(text))


@dataclass(frozen=True)
class Attribute:
    field: str
    key: str
    format: Format | None
    """None for a computation, which only the printer and the parser can name."""
    default: Any


def inside_braces(text: str) -> str:
    require(text[:1] + text[-1:] == "{}", f"expected a list in braces, but found {text[:24]!r}")
    return text[1:-1]


def _write_list(numbers: Shape) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


def read_list(text: str) -> Shape:
    return integers(inside_braces(text))


def read_axis(text: str) -> int:
    return integer(inside_braces(text))


def _one_of(meanings: dict[str, Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        require(text in meanings, f"expected {' or '.join(meanings)}, but found {text[:24]!r}")
        return meanings[text]

    return read


def _write_groups(groups: Any) -> str:
    """As in `2x3`, or `1_1x0_2`."""
    return "x".join("_".join(map(enclosed, g if isinstance(g, tuple) else [g])) for g in groups)


def _read_groups(symbols: Symbols, text: str, *lengths: int) -> tuple[Shape, ...]:
    groups = tuple(symbols.sizes(group, "_") for group in split(text, "x"))
    require(all(len(group) in lengths for group in groups), f"{text[:24]!r} is not a padding")
    return groups


def _read_padding(symbols: Symbols, text: str) -> Padding:
    groups = _read_groups(symbols, text, 2, 3)
    return tuple((low, high, sum(between)) for low, high, *between in groups)


def _write_window(window: Window) -> str:
    plain = vars(Window.of((0,) * len(window.size)))
    given = (f"{key}={_write_groups(x)}" for key, x in vars(window).items() if x != plain[key])
    return f"{{{' '.join(given)}}}"


def _read_window(symbols: Symbols, text: str) -> Window:
    fields: dict[str, Any] = {"size": ()}
    for item in split(inside_braces(text), r"\s+"):
        key, _, value = item.partition("=")
        require(key in Window.__annotations__, f"a window has no {key[:24]!r}")
        fields[key] = _read_groups(symbols, value, 2) if key == "pad" else symbols.sizes(value, "x")
    return Window.of(**fields)


def write_slice(starts: Shape, limits: Shape, strides: Shape) -> str:
    spans = (f"[{a}:{b}{f':{c}' if c != 1 else ''}]" for a, b, c in zip(starts, limits, strides))
    return f"{{{', '.join(spans)}}}"


def read_slice(symbols: Symbols, text: str) -> list[Shape]:
    """The starts, the limits and the strides."""
    spans = []
    for span in split(inside_braces(text), ","):
        if not (found := re.fullmatch(r"\s*\[([^:]*):([^:]*)(?::([^:]*))?\]\s*", span)):
            raise Error(f"expected [start:limit] or [start:limit:stride], but found {span[:24]!r}")
        spans.append([symbols.size(bound) for bound in found.groups("1")])
    return [tuple(span[at] for span in spans) for at in range(3)]


def _write_aliases(aliases: tuple[tuple[Shape, int], ...]) -> str:
    return f"{{{', '.join(f'{_write_list(path)}: ({at}, {{}})' for path, at in aliases)}}}"


def _read_aliases(text: str) -> tuple[tuple[Shape, int], ...]:
    found = re.findall(r"\{([\d, ]*)\}: \((\d+), \{\}\)", text)
    return tuple((integers(path), integer(operand)) for path, operand in found)


read_order = _one_of({"TOTAL": True, "PARTIAL": False, "WEAK": False})

_SIZE = Format(str, Symbols.size)
_SIZES = Format(_write_list, lambda symbols, text: symbols.sizes(inside_braces(text)))
_STRING = Format.plain(write_string, read_string)
_ORDERS = {"TOTALORDER": True, "FLOAT": False, "SIGNED": False, "UNSIGNED": False}
_BY_ANNOTATION: dict[str, Format | None] = {
    "Size": _SIZE,
    "int": Format.plain(str, integer),
    "bool": Format.plain(lambda truth: str(truth).lower(), _one_of({"true": True, "false": False})),
    "str": Format.plain(str, str),
    "Shape": Format.plain(_write_list, read_list),
    "Padding": Format(_write_groups, _read_padding),
    "Window": Format(_write_window, _read_window),
    "Computation": None,
}
_BY_FIELD = {
    **{name: (name, _SIZES) for name in ("dynamic_slice_sizes", "slice_sizes", "fft_length")},
    **{name: (name, _SIZE) for name in ("k", "feature_group_count", "batch_group_count")},
    "dimension": ("dimensions", Format.plain(lambda axis: _write_list((axis,)), read_axis)),
    "total_order": ("type", Format.plain(lambda _: "TOTALORDER", _one_of(_ORDERS))),
    "is_precise": (
        "operand_precision",
        Format.plain(lambda _: "{highest,highest}", lambda text: "highest" in text.lower()),
    ),
    "custom_call_target": ("custom_call_target", _STRING),
    "backend_config": ("backend_config", _STRING),
    "aliases": ("output_to_operand_aliasing", Format.plain(_write_aliases, _read_aliases)),
}
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["lhs_batch_dims", "rhs_batch_dims"], ()),
    **dict.fromkeys(["lhs_contracting_dims", "rhs_contracting_dims"], ()),
    **dict.fromkeys(["feature_group_count", "batch_group_count"], 1),
    "window": Window.of(()),
}
"""What XLA lets the text leave out, besides the fields that have defaults of their own."""


@functools.cache
def attributes_of(opcode: str) -> list[Attribute]:
    op, attributes = OPS[opcode], []
    for field in dataclasses.fields(op):  # type: ignore[arg-type]
        name, is_in_result = field.name, field.name in FROM_RESULT or field.type == "ArrayType"
        if name in op.attribute_fields and not is_in_result and name != "layouts":
            key, format = _BY_FIELD.get(name) or (name, _BY_ANNOTATION[str(field.type)])
            attributes.append(Attribute(name, key, format, _DEFAULTS.get(name, field.default)))
    return attributes

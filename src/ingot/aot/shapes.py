"""Settles the shape of each input, from what a model declares and what the user adds."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ingot.aot.model import BuiltTensor
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Shape, symbol
from ingot.hlo.sizes import is_static
from ingot.runtime.function import Input
from ingot.tf.graph.nodes import element_type

PartialShape = Sequence[int | None]

_TYPICAL_FIRST, _TYPICAL_LATER = 8, 128
"""What code is tuned for, in an open first dimension and in any other."""


@dataclass(frozen=True)
class InputShapes:
    given: Mapping[str, PartialShape] = field(default_factory=dict)
    batch: int | None = None
    """The size of every first dimension that is still unknown."""
    allows_open: bool = True
    """Whether sizes may be left until run time."""

    def check(self, inputs: Iterable[Input]) -> None:
        names = list(dict.fromkeys(declared.name for declared in inputs))
        for name, shape in self.given.items():
            if name not in names and f"{name}:0" not in names:
                raise Error(f"there is no input {name!r} to give a shape; the inputs are {names}")
            if not all(size is None or (isinstance(size, int) and size >= 0) for size in shape):
                raise Error(f"the shape of {name!r} cannot be {list(shape)}")
        if self.batch is not None and self.batch < 1:
            raise Error(f"the batch size must be at least 1, not {self.batch}")

    def ports(self, inputs: Sequence[Input]) -> tuple[BuiltTensor, ...]:
        """Each size that is still open is a symbol of its own."""
        ports, unsettled, names = [], [], set[str]()
        for declared in inputs:
            shape = self._shape(declared)
            if shape is None or (None in shape and not self.allows_open):
                unsettled.append((declared.name, shape))
                continue
            word = _word(declared.name, names)
            sizes = tuple(
                symbol(f"{word}_{axis}", typical=_TYPICAL_LATER if axis else _TYPICAL_FIRST)
                if size is None
                else size
                for axis, size in enumerate(shape)
            )
            ports.append(BuiltTensor(declared.name, _array_type(declared, sizes), declared.default))
        if unsettled:
            listed = ", ".join(repr(name) for name, _ in unsettled)
            flags = " ".join(_flag(name, shape) for name, shape in unsettled)
            raise Error(f"the shape of {listed} is not fully known\nhint: give it, as in {flags}")
        return tuple(ports)

    def _shape(self, declared: Input) -> list[int | None] | None:
        given = self.given.get(declared.name, self.given.get(declared.name.removesuffix(":0")))
        known = declared.shape
        if given is not None and known is not None:
            agrees = all(None in pair or pair[0] == pair[1] for pair in zip(given, known))
            if len(given) != len(known) or not agrees:
                raise Error(f"{declared.name!r} has the shape {list(known)}, not {list(given)}")
            given = [old if new is None else new for new, old in zip(given, known)]
        shape = known if given is None else given
        if shape is None:
            return None
        return [
            self.batch if (axis, size) == (0, None) else size for axis, size in enumerate(shape)
        ]


def flags_to_fix(ports: Iterable[BuiltTensor]) -> str:
    """The flags that would settle every open size."""
    shapes = ((x.name, [n if is_static(n) else None for n in x.type.shape]) for x in ports)
    return " ".join(_flag(name, shape) for name, shape in shapes if None in shape)


def _flag(name: str, shape: PartialShape | None) -> str:
    sizes = ["N" if size is None else str(size) for size in shape or (None, None)]
    return "--shape " + shlex.quote(f"{name}={','.join(sizes)}")


def _word(name: str, taken: set[str]) -> str:
    """An identifier for an input, which is added to those `taken`."""
    word = re.sub(r"\W|^(?=\d|$)", "_", name.removesuffix(":0"), flags=re.ASCII)
    while word in taken:
        word += "_"
    taken.add(word)
    return word


def _array_type(declared: Input, shape: Shape) -> ArrayType:
    dtype = declared.numpy_dtype
    if dtype is None:
        raise Error(f"the graph does not say what type {declared.name!r} has; feed another tensor")
    if dtype.hasobject:
        raise UnsupportedError(
            f"the input {declared.name!r} holds strings, which compiled code cannot take\n"
            "hint: feed the numeric tensors that are made from it, with --feed"
        )
    return ArrayType(element_type(dtype), shape)

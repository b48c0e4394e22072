"""One StableHLO operation's types and attributes, in HLO's terms."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import numpy as np

from ingot import hlo
from ingot.errors import UnsupportedError
from ingot.hlo import DType, Shape

Mlir: TypeAlias = Any
"""An object of jaxlib's MLIR bindings, which have no types to import without jaxlib."""


def element_name(dtype: DType) -> str:
    if dtype.is_complex:
        return f"complex<{dtype.real}>"
    if dtype.is_integer:
        return f"{'i' if dtype.is_signed else 'ui'}{dtype.bits}"
    return "i1" if dtype is hlo.pred else dtype.name


_DTYPES = {element_name(dtype): dtype for dtype in DType}


def dtype_of(value: Mlir) -> DType:
    name = str(getattr(value.type, "element_type", value.type))
    if name not in _DTYPES:
        raise UnsupportedError(f"it has a value of the type {value.type}")
    return _DTYPES[name]


class Attributes:
    def __init__(self, attributes: Mlir) -> None:
        self._attributes = attributes

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def __getitem__(self, name: str) -> Any:
        """A number, a truth or a string."""
        return self._attributes[name].value

    def within(self, name: str) -> Attributes:
        return Attributes(self._attributes[name])

    def integers(self, name: str) -> Shape | None:
        return tuple(map(int, self._attributes[name])) if name in self else None

    def pairs(self, name: str) -> list[Shape] | None:
        flat = self.integers(name)
        return None if flat is None else [*zip(flat[::2], flat[1::2])]

    def choice(self, name: str) -> str:
        """The member of an enumeration, as in `#stablehlo<comparison_direction LT>`."""
        return str(self._attributes[name]).split()[-1].rstrip(">") if name in self else ""

    def text(self, name: str) -> str:
        return str(self._attributes[name])

    def axes(self, name: str) -> dict[str, Any]:
        """Dimension numbers, as in `#stablehlo.gather<offset_dims = [1], index_vector_dim = 1>`."""
        fields = re.findall(r"(\w+) = (?:\[(.*?)\]|(\d+))", self.text(name))
        return {
            field: int(one) if one else tuple(map(int, re.findall(r"\d+", several)))
            for field, several, one in fields
        }

    def elements(self, name: str, dtype: DType) -> np.ndarray:
        """A constant's array, or a scalar if all its elements are alike."""
        dense = self._attributes[name]
        if dtype.numpy.kind in "iuf" and dtype is not hlo.bf16:
            array = np.array(dense, dtype.numpy, copy=None)
            return np.array(array.flat[0] if dense.is_splat else array)
        if dtype.is_complex:
            raise UnsupportedError(f"it has a constant of the type {dtype}")
        if dense.is_splat:
            return np.array(dense.get_splat_value().value, dtype.numpy)
        if dtype is not hlo.pred:
            raise UnsupportedError(f"it has a constant of the type {dtype}")
        return np.array([*dense], bool).reshape(dense.type.shape)

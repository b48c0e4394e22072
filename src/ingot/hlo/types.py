"""Element types, array types and tuple types."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ingot.errors import Error
from ingot.hlo.sizes import Size, as_size
from ingot.lazy import cached_property

Shape: TypeAlias = tuple[Size, ...]


class Kind(enum.Flag):
    """A family of element types. Ops state what they accept as a union of these."""

    PRED = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    INTEGER = SIGNED | UNSIGNED
    BITS = PRED | INTEGER
    REAL = INTEGER | FLOAT
    INEXACT = FLOAT | COMPLEX
    NUMERIC = REAL | COMPLEX
    ORDERED = PRED | REAL
    ANY = PRED | NUMERIC


class DType(enum.Enum):
    """An element type, under XLA's name for it."""

    pred = "bool", Kind.PRED, 8
    s8 = "int8", Kind.SIGNED, 8
    s16 = "int16", Kind.SIGNED, 16
    s32 = "int32", Kind.SIGNED, 32
    s64 = "int64", Kind.SIGNED, 64
    u8 = "uint8", Kind.UNSIGNED, 8
    u16 = "uint16", Kind.UNSIGNED, 16
    u32 = "uint32", Kind.UNSIGNED, 32
    u64 = "uint64", Kind.UNSIGNED, 64
    f16 = "float16", Kind.FLOAT, 16
    bf16 = "bfloat16", Kind.FLOAT, 16
    f32 = "float32", Kind.FLOAT, 32
    f64 = "float64", Kind.FLOAT, 64
    c64 = "complex64", Kind.COMPLEX, 64
    c128 = "complex128", Kind.COMPLEX, 128

    __hash__ = object.__hash__  # Enum's own hash is Python code, and types are hashed constantly.

    def __init__(self, numpy_name: str, kind: Kind, bits: int) -> None:
        self.numpy_name = numpy_name
        self.kind = kind
        self.bits = bits
        self.itemsize = bits // 8
        self.is_signed = kind is Kind.SIGNED
        self.is_unsigned = kind is Kind.UNSIGNED
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_float = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import ml_dtypes  # Slow to import, and few programs need it.

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.numpy_name)

    @property
    def real(self) -> DType:
        """The type of a complex number's parts, or this type if it is not complex."""
        return {c64: f32, c128: f64}.get(self, self)

    @property
    def mantissa_bits(self) -> int:
        """How many bits of a float, or of a complex number's part, follow the binary point."""
        return {f16: 10, bf16: 7, f32: 23, f64: 52}[self.real]

    @property
    def exponent_bits(self) -> int:
        return self.real.bits - 1 - self.mantissa_bits

    @property
    def epsilon(self) -> float:
        """The gap from 1 to the next float."""
        return 2.0**-self.mantissa_bits

    @property
    def largest(self) -> float:
        """The greatest finite float."""
        return math.ldexp(2 - self.epsilon, 2 ** (self.exponent_bits - 1) - 1)

    @property
    def tiny(self) -> float:
        """The least positive float that is not denormal."""
        return math.ldexp(1, 2 - 2 ** (self.exponent_bits - 1))

    @staticmethod
    def of(spec: DTypeLike) -> DType:
        """Find a type from XLA's name for it, or from anything that NumPy takes as a dtype."""
        if isinstance(spec, DType):
            return spec
        try:
            return _BY_NAME[spec if spec in _BY_NAME else np.dtype(spec).name]
        except (KeyError, TypeError):
            known = ", ".join(DType.__members__)
            raise Error(f"{spec!r} is not an element type; the types are {known}") from None

    @staticmethod
    def sized(kind: Kind, bits: int) -> DType:
        """The type of a kind and width, such as the unsigned integer as wide as some float."""
        return next(dtype for dtype in DType if (dtype.kind, dtype.bits) == (kind, bits))


DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]
_BY_NAME: dict[Any, DType] = {name: t for t in DType for name in (t.name, t.numpy_name)}

pred = DType.pred
s8, s16, s32, s64 = DType.s8, DType.s16, DType.s32, DType.s64
u8, u16, u32, u64 = DType.u8, DType.u16, DType.u32, DType.u64
f16, bf16, f32, f64 = DType.f16, DType.bf16, DType.f32, DType.f64
c64, c128 = DType.c64, DType.c128


def as_shape(sizes: Any) -> Shape:
    try:
        return tuple(map(as_size, sizes))
    except TypeError:
        raise Error(f"{sizes!r} is not a sequence of integers") from None


@dataclass(frozen=True, slots=True)
class ArrayType:
    """A dense row-major array. Its sizes may be symbolic."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

    __repr__ = __str__

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @staticmethod
    def of(array: np.ndarray) -> ArrayType:
        return ArrayType(DType.of(array.dtype), array.shape)


@dataclass(frozen=True, slots=True)
class TupleType:
    elements: tuple[Type, ...] = ()

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.elements))})"

    __repr__ = __str__


Type: TypeAlias = ArrayType | TupleType


def leaf_types(type: Type) -> list[ArrayType]:
    """The arrays in a type, with nested tuples flattened."""
    if isinstance(type, ArrayType):
        return [type]
    return [leaf for element in type.elements for leaf in leaf_types(element)]

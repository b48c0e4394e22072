"""The base of every op. An op is immutable, and stands for the value that it computes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Self,
    TypeAlias,
    TypeGuard,
    TypeVar,
    cast,
    dataclass_transform,
)

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo.sizes import Size, Symbol, Symbolic, same_sizes, symbols_in
from ingot.hlo.sizes.guards import guards_equality
from ingot.hlo.types import ArrayType, DType, DTypeLike, Shape, TupleType, Type
from ingot.lazy import cached_property

if TYPE_CHECKING:
    from ingot.hlo.computation import Computation

_Item = TypeVar("_Item")

OPS: dict[str, type[Value]] = {}
"""Every op, by its name in HLO text. Those that a back end makes for itself are not among them."""

MOST_DIMENSIONS = 64
"""As in NumPy."""

serial_numbers = itertools.count()


@dataclass_transform(eq_default=False)
class Value:
    """An op applied to its operands.

    A subclass declares its operands (`Value` or `tuple[Value, ...]`) and its attributes as fields,
    its shape rule as `infer`, and its meaning as `evaluate`. `==` is identity, so that values can
    key dictionaries; `hlo.equal` compares elements.
    """

    name: ClassVar[str]
    operand_fields: ClassVar[dict[str, bool]] = {}  # Whether each holds several operands.
    attribute_fields: ClassVar[tuple[str, ...]] = ()
    passes_on_sizes: ClassVar[bool] = False
    """Whether `evaluate` copes with symbols. Other ops are given the sizes' present values."""
    __array_ufunc__ = None  # Makes `array * value` reach our reflected operators.

    origin = ""
    """Where the op came from, such as the name of a TensorFlow node. It never affects meaning."""
    _symbols = cast("frozenset[Symbol] | None", None)

    def __init_subclass__(cls) -> None:
        if "name" in cls.__dict__ and cls.__module__.startswith(f"{__package__}."):
            OPS[cls.name] = cls
        if any(not text.startswith("ClassVar") for text in cls.__annotations__.values()):
            fields = dataclasses.fields(dataclasses.dataclass(eq=False, repr=False)(cls))  # type: ignore[arg-type]
            cls.operand_fields = {
                f.name: f.type != "Value" for f in fields if "Value" in str(f.type)
            }
            cls.attribute_fields = tuple(f.name for f in fields if f.name not in cls.operand_fields)

    def __post_init__(self) -> None:
        operands: tuple[Value, ...] = ()
        for field, is_variadic in self.operand_fields.items():
            operands += tuple(getattr(self, field)) if is_variadic else (getattr(self, field),)
        self.operands, self.serial = operands, next(serial_numbers)
        # What a shape rule requires must hold, even where an optimisation builds the op.
        token = guards_equality.set(True)
        try:
            self.type: Type = self.infer()
            if isinstance(self.type, ArrayType):
                self.dtype, self.shape = self.type.dtype, self.type.shape
                if len(self.shape) > MOST_DIMENSIONS:
                    raise Error(f"an array may have {MOST_DIMENSIONS} dimensions at most")
        except Error as error:
            types = ", ".join(str(operand.type) for operand in operands)
            raise type(error)(f"{self.name}({types}): {error}") from None
        finally:
            guards_equality.reset(token)

    def infer(self) -> Type:
        """Return the result's type, or raise an `Error` that says what is wrong."""
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Any:
        """Compute the result in NumPy. The interpreter casts it to the result's element type."""
        raise NotImplementedError

    @property
    def attributes(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.attribute_fields}

    @property
    def symbols(self) -> frozenset[Symbol]:
        """Those in its type and its attributes."""
        if self._symbols is None:
            parts = [self.type, *[getattr(self, field) for field in self.attribute_fields]]
            self._symbols = symbols_in(_symbolic_sizes(parts))
        return self._symbols

    def with_sizes(self, change: Callable[[Size], Size], operands: Iterable[Value]) -> Self:
        """The same op on other operands, with `change` applied to the sizes that it states."""
        fields = {name: map_sizes(change, x) for name, x in self.attributes.items()}
        return self.with_operands(operands, **fields)

    @property
    def computations(self) -> tuple[Computation, ...]:
        """The computations that this op calls."""
        return ()

    @property
    def defines(self) -> Symbol | None:
        """The symbol to which it gives a value."""
        return None

    @property
    def has_effect(self) -> bool:
        return bool(self.computations) and any(inner.effects for inner in self.computations)

    def replace(self, **fields: Any) -> Self:
        """A copy with some fields changed."""
        own = {
            field: getattr(self, field) for field in (*self.operand_fields, *self.attribute_fields)
        }
        copy = type(self)(**(own | fields))
        copy.origin = self.origin
        return copy

    def with_operands(self, operands: Iterable[Value], **attributes: Any) -> Self:
        """The same op on other operands, or this very op if they are the same."""
        operands = tuple(operands)
        if operands == self.operands and not attributes:
            return self
        rest = iter(operands)
        fields: dict[str, object] = {
            field: tuple([next(rest) for _ in getattr(self, field)]) if variadic else next(rest)
            for field, variadic in self.operand_fields.items()
        }
        if attributes or not _have_same_types(operands, self.operands):
            return self.replace(**attributes, **fields)
        # Passes copy every op many times, and the shape rule would only say the same again.
        copy = object.__new__(type(self))
        fields |= {"operands": operands, "serial": next(serial_numbers)}
        copy.__dict__ = self.__dict__ | fields
        return copy

    def with_computations(
        self, change: Callable[[Computation], Computation], **fields: Any
    ) -> Self:
        """The same op with `change` applied to each computation that it calls."""
        changed = {old: change(old) for old in self.computations}
        if not fields and all(old is new for old, new in changed.items()):
            return self
        for field, attribute in self.attributes.items():
            if isinstance(attribute, hlo.Computation):
                fields[field] = changed[attribute]
            elif attribute is self.computations:
                fields[field] = tuple(changed[old] for old in attribute)
        return self.replace(**fields)

    @property
    def array_type(self) -> ArrayType:
        if not isinstance(self.type, ArrayType):
            raise Error(f"expected an array, but got the tuple {self.type}")
        return self.type

    @cached_property
    def dtype(self) -> DType:
        return self.array_type.dtype

    @cached_property
    def shape(self) -> Shape:
        return self.array_type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.name} {self.type}>"

    def __bool__(self) -> bool:
        raise Error(f"{self!r} has no truth value until it runs; use select or cond")

    def __iter__(self) -> Iterator[Value]:
        if isinstance(self.type, ArrayType) and not self.shape:
            raise Error(f"cannot iterate over the scalar {self!r}")
        count = self.shape[0] if isinstance(self.type, ArrayType) else len(self.type.elements)
        return (self[position] for position in range(count))

    def __getitem__(self, index: Any) -> Value:
        """A tuple's element, or NumPy's basic indexing, where an integer may be a scalar value."""
        if isinstance(self.type, ArrayType):
            return hlo.subscript(self, index)
        return hlo.get_tuple_element(self, index)

    def astype(self, dtype: DTypeLike) -> Value:
        return hlo.convert(self, dtype)

    def reshape(self, shape: Sequence[int]) -> Value:
        return hlo.reshape(self, shape)

    def __neg__(self) -> Value:
        return hlo.negate(self)

    def __abs__(self) -> Value:
        return hlo.abs(self)

    def __invert__(self) -> Value:
        return hlo.not_(self)

    def __matmul__(self, other: Operand) -> Value:
        return hlo.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return hlo.matmul(other, self)

    def __lt__(self, other: Operand) -> Value:
        return hlo.compare(self, other, "LT")

    def __le__(self, other: Operand) -> Value:
        return hlo.compare(self, other, "LE")

    def __gt__(self, other: Operand) -> Value:
        return hlo.compare(self, other, "GT")

    def __ge__(self, other: Operand) -> Value:
        return hlo.compare(self, other, "GE")

    @staticmethod
    def _operator(function: str) -> tuple[BinaryMethod, BinaryMethod]:
        """A binary operator and its reflection, from the name of a function in `hlo`."""
        return (
            lambda self, other: getattr(hlo, function)(self, other),
            lambda self, other: getattr(hlo, function)(other, self),
        )

    # As in XLA, `/` and `%` on integers round towards zero.
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("power")
    __and__, __rand__ = _operator("and_")
    __or__, __ror__ = _operator("or_")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shift_left")
    __rshift__, __rrshift__ = _operator("shift_right")


Op: TypeAlias = Value
Operand: TypeAlias = Value | bool | int | float | complex | np.ndarray | np.generic
"""A value, or something that becomes a constant with the type of the values beside it."""
BinaryMethod: TypeAlias = Callable[[Value, Operand], Value]


def _have_same_types(values: Sequence[Value], others: Sequence[Value]) -> bool:
    """It records no guard."""
    for value, other in zip(values, others, strict=True):
        if value.type is not other.type:
            are_arrays = isinstance(value.type, ArrayType) and isinstance(other.type, ArrayType)
            if not (
                are_arrays and value.dtype is other.dtype and same_sizes(value.shape, other.shape)
            ):
                return False
    return True


def _symbolic_sizes(parts: Iterable[object]) -> list[Symbolic]:
    found, pending = [], list(parts)
    for part in pending:
        if type(part) is int:
            continue
        if isinstance(part, Symbolic):
            found.append(part)
        elif isinstance(part, ArrayType):
            pending += part.shape
        elif isinstance(part, tuple):
            pending += part
        elif _holds_sizes(part):
            pending += [getattr(part, x.name) for x in dataclasses.fields(part)]
    return found


def map_sizes(change: Callable[[Size], Size], part: Any) -> Any:
    """A type or an attribute, with `change` applied to each symbolic size in it."""
    if isinstance(part, Symbolic):
        return change(part)
    if type(part) is tuple:
        return tuple([x if type(x) is int else map_sizes(change, x) for x in part])
    if type(part) is ArrayType:
        return ArrayType(part.dtype, map_sizes(change, part.shape))
    if _holds_sizes(part):
        return type(part)(
            *(map_sizes(change, getattr(part, x.name)) for x in dataclasses.fields(part))
        )
    return part


def _holds_sizes(part: object) -> TypeGuard[Any]:
    return isinstance(part, (ArrayType, TupleType, hlo.Window))


def post_order(roots: Iterable[Value], stop: Callable[[Value], bool] | None = None) -> list[Value]:
    """Every op that `roots` need, operands first. Ops where `stop` holds are listed as leaves."""
    order: list[Value] = []
    seen: set[Value] = set()
    stack: list[tuple[Value | None, Iterator[Value]]] = []
    current, rest = None, iter(roots)
    while True:
        for op in rest:
            if op not in seen:
                seen.add(op)
                if (stop and stop(op)) or seen.issuperset(op.operands):
                    order.append(op)
                else:
                    stack.append((current, rest))
                    current, rest = op, iter(op.operands)
                    break
        else:
            if current is None:
                return order
            order.append(current)
            current, rest = stack.pop()


def require(condition: object, message: str) -> None:
    """State one condition of a shape rule."""
    if not condition:
        raise Error(message)


def require_axes(axes: Sequence[int], rank: int, what: str = "dimensions") -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise Error(f"{what} {list(axes)} must be distinct and in [0, {rank})")


def other_axes(rank: int, *excluded: Sequence[int]) -> Shape:
    taken = {axis for axes in excluded for axis in axes}
    return tuple([axis for axis in range(rank) if axis not in taken])


def with_item(items: Sequence[_Item], axis: int, item: _Item) -> tuple[_Item, ...]:
    """A shape, a position or the like, with what it has for one axis replaced."""
    return (*items[:axis], item, *items[axis + 1 :])


def pick(sizes: Sequence[int], axes: Iterable[int]) -> Shape:
    return tuple([sizes[axis] for axis in axes])

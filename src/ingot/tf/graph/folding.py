"""Works out what is known about values at compile time: elements, sizes, or a bound."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot import hlo
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import Size, at_most, is_static, presume_at_most, same
from ingot.passes.ranges import Range, range_of, spanning
from ingot.passes.rules.algebra import starts_at_identity
from ingot.passes.rules.sizes import SIZE_FUNCTIONS, limits_of

_OPAQUE = (ops.Parameter, ops.While, ops.Conditional, ops.CustomCall, ops.DefineSize)
_MOVES = (
    ops.Reshape,
    ops.Slice,
    ops.Concatenate,
    ops.Broadcast,
    ops.Reverse,
    ops.Transpose,
    ops.Pad,
)
LONGEST_SHAPE = 32


@dataclass(frozen=True)
class _Unknown:
    """An element of a partly known array. NumPy would try to iterate over a bare value."""

    source: Value
    position: int


Element = Size | _Unknown


class Folder:
    """A shape may have some sizes that are fixed, some symbolic, and some that depend on data.

    So short arrays of integers and truths are followed element by element.
    """

    def __init__(self) -> None:
        self.pinned: dict[Value, np.ndarray] = {}
        """Values that the program is specialised on. Those of type `object` hold sizes."""
        self.ceilings: dict[Value, Value] = {}
        """Integers that do not exceed another, such as a loop's counter and its limit."""
        self.stored: set[Value] = set()
        """Results of earlier stages, behind which there is no need to look."""
        self._known: dict[Value, Any] = {}
        self._is_constant: dict[Value, bool] = {}
        self._partial: dict[Value, np.ndarray] = {}
        self._ranges: dict[Value, Range | None] = {}

    def pin(self, value: Value, array: np.ndarray) -> None:
        if array.dtype == object and is_static(*array.flat):
            array = array.astype(value.dtype.numpy)
        self.pinned[value] = array
        self._partial = {x: sizes for x, sizes in self.pinned.items() if sizes.dtype == object}
        self._is_constant = {x: x not in self._partial for x in self.pinned}
        self._ranges.clear()
        if value not in self._partial:
            self._known[value] = array

    def fold(self, value: Value) -> np.ndarray | None:
        """The elements of `value`, if no call can change them."""
        if type(value) is ops.Constant:
            return value.literal
        if value not in self._known:
            if not self.is_constant(value):
                return None
            self._known[value] = hlo.evaluate(value, self._known)
        return self._known[value]

    def is_constant(self, value: Value) -> bool:
        settled = self._is_constant

        def is_leaf(op: Value) -> bool:
            return op in settled or op in self._known or op in self.stored

        for op in hlo.post_order([value], is_leaf):
            if op in self._known:
                settled[op] = True
            elif op not in settled:
                is_open = not isinstance(op, _OPAQUE) and op not in self.stored
                is_fixed = is_open and all(settled[x] for x in op.operands) and not op.symbols
                settled[op] = is_fixed or (is_open and self._follow(op))
        return settled[value]

    def elements(self, value: Value) -> list[Size | Value]:
        """The elements of a short integer array: sizes, or scalars where they are not known."""
        self.is_constant(value)
        return [_scalar(x) if isinstance(x, _Unknown) else x for x in self._spread(value).flat]

    def sizes(self, value: Value) -> np.ndarray | None:
        """The elements of `value`, if each is a number or a symbolic size."""
        if (known := self.fold(value)) is not None:
            return known
        spread = self._partial.get(value)
        return None if spread is None or _any_unknown(spread.flat) else spread

    def knows_part_of(self, value: Value) -> bool:
        return self.is_constant(value) or value in self._partial

    def size(self, value: Value) -> Size | None:
        """The one element of an integer array, if it is a number or a symbolic size."""
        sizes = self.sizes(value)
        return None if sizes is None else sizes.item()

    def _spread(self, value: Value) -> np.ndarray:
        if self._is_constant[value]:
            return np.asarray(self.fold(value)).astype(object)
        if value in self._partial:
            return self._partial[value]
        return _objects((_Unknown(value, at) for at in range(value.size)), value.shape)

    def _follow(self, op: Value) -> bool:
        """Find what is known of an op's elements, and say whether all are constant."""
        if not all(map(_is_short, (op, *op.operands))):
            return False
        if isinstance(op, ops.SizeValue):
            found: Any = _objects([op.expression], ())
        elif op.symbols:
            return False
        elif isinstance(op, _MOVES):
            found = op.evaluate(*map(self._spread, op.operands))
        elif isinstance(op, ops.Gather | ops.DynamicSlice):
            source, *indices = op.operands
            if not all(self._is_constant[x] for x in indices):
                return False
            numbered = np.arange(source.size).reshape(source.shape)
            places = (np.asarray(self.fold(x)) for x in indices)
            found = self._spread(source).ravel()[op.evaluate(numbered, *places)]
        elif any(x in self._partial for x in op.operands):
            found = self._computed(op)
        else:
            return False
        if found is None:
            return False
        spread = _objects(np.asarray(found, object).flat, op.shape)
        if _any_unknown(spread.flat) or not is_static(*spread.flat):
            self._partial[op] = spread
            return False
        self._known[op] = spread.astype(op.dtype.numpy)
        return True

    def _computed(self, op: Value) -> np.ndarray | None:
        if isinstance(op, ops.Elementwise):
            rows = zip(*(self._spread(x).flat for x in op.operands))
            results = [_applied(op, row) for row in rows]
        elif isinstance(op, ops.Scatter) and self._is_constant[op.indices]:
            results = self._scattered(op)
        elif isinstance(op, ops.Reduce) and starts_at_identity(op):
            order = hlo.other_axes(op.inputs[0].rank, op.dimensions) + op.dimensions
            terms = self._spread(op.inputs[0]).transpose(order).reshape(max(op.size, 1), -1)
            combine: Callable[..., Any] = functools.partial(_applied, op.to_apply.root)
            results = [functools.reduce(lambda a, b: combine((a, b)), row) for row in terms]
        else:
            return None
        known = (_Unknown(op, at) if _any_unknown([x]) else x for at, x in enumerate(results))
        return _objects(known, op.shape)

    def _scattered(self, op: ops.Scatter) -> list[Any]:
        results, combiner = [*self._spread(op.inputs[0]).flat], op.to_apply
        is_plain = (
            isinstance(combiner.root, ops.Binary) and combiner.root.operands == combiner.parameters
        )
        targets, (updates,) = op.targets(
            np.asarray(self.fold(op.indices)), self._spread(op.updates[0])
        )
        for at, new in zip(targets, updates):
            kept = new if combiner.root is combiner.parameters[1] else None
            results[at] = _applied(combiner.root, (results[at], new)) if is_plain else kept
        return results

    def upper_bound(self, value: Value) -> Size | None:
        """The most that an integer array's elements can be, where that comes from sizes."""
        known = self.range(value)
        is_useful = known and not at_most(min(limits_of(value.dtype)[1], 2**31 - 1), known.high)
        return known.high if known and is_useful else None

    def range(self, value: Value) -> Range | None:
        def is_leaf(op: Value) -> bool:
            return op in self._ranges or not _is_integral(op) or self.sizes(op) is not None

        for op in hlo.post_order([value], is_leaf):
            if op not in self._ranges:
                self._ranges[op] = self._range_of(op) if _is_integral(op) and _has_any(op) else None
        return self._ranges[value]

    def _range_of(self, op: Value) -> Range | None:
        if (sizes := self.sizes(op)) is not None:
            ends = sizes.flat if sizes.dtype == object else map(int, (sizes.min(), sizes.max()))
            return spanning(*(Range(size, size) for size in ends))
        match self._partial[op].tolist() if op in self._partial and not op.rank else None:
            case _Unknown(source) if source is not op and same(source.size, 1):
                return self.range(source)
        known = range_of(op, [self._ranges.get(x) for x in op.operands])
        if known and op in self.ceilings and (limit := self.range(self.ceilings[op])):
            return Range(known.low, limit.high)
        return known


def _applied(op: Value, operands: tuple[Any, ...]) -> Any:
    """One element of an elementwise op, or None if it is not known."""
    if isinstance(op, ops.And | ops.Or) and op.dtype is hlo.pred:
        deciding = isinstance(op, ops.Or)
        if any(x is deciding for x in operands):
            return deciding
    if isinstance(op, ops.Select):
        return None if _any_unknown(operands[:1]) else operands[1 if operands[0] else 2]
    if _any_unknown(operands):
        return None
    if is_static(*operands):
        arrays = (np.asarray(x, source.dtype.numpy) for x, source in zip(operands, op.operands))
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate(*arrays)).astype(op.dtype.numpy).item()
    if isinstance(op, ops.Compare):
        low, high = range_of(op, [Range(x, x) for x in operands]) or (0, 1)
        if same(*operands):
            return op.direction in ("EQ", "LE", "GE")
        return bool(low) if low == high else None
    if isinstance(op, ops.Divide | ops.Remainder):
        if not (presume_at_most(0, operands[0]) and presume_at_most(1, operands[1])):
            return None
        return divmod(operands[0], operands[1])[isinstance(op, ops.Remainder)]
    if type(op) not in SIZE_FUNCTIONS or op.dtype is hlo.pred:
        return None
    result, (lowest, highest) = SIZE_FUNCTIONS[type(op)](*operands), limits_of(op.dtype)
    return result if presume_at_most(lowest, result) and presume_at_most(result, highest) else None


def _any_unknown(elements: Iterable[object]) -> bool:
    return any(x is None or isinstance(x, _Unknown) for x in elements)


def _objects(elements: Iterable[object], shape: hlo.Shape) -> np.ndarray:
    return np.fromiter(elements, object).reshape(shape)


def _is_integral(value: Value) -> bool:
    return isinstance(value.type, ArrayType) and value.type.dtype.kind in hlo.Kind.BITS


def _has_any(value: Value) -> bool:
    return not same(value.size, 0)


def _is_short(value: Value) -> bool:
    return _is_integral(value) and is_static(*value.shape) and value.size <= LONGEST_SHAPE


def _scalar(element: _Unknown) -> Value:
    source = element.source
    return source.reshape([-1])[element.position] if source.rank else source

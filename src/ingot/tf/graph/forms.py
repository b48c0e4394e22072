"""How values of any kind cross into loops and out of branches, which carry only arrays.

A form describes every value that may arrive at one place. What is the same in all of them stays in
the form, and the rest are its leaves. Only those are carried.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from ingot import hlo
from ingot.hlo import ArrayType, Value
from ingot.hlo.sizes import Size, at_most, greatest, least, same, symbols_in
from ingot.hlo.sizes.guards import current_example
from ingot.tf.graph.builder import NodeBuilder, Unstructured
from ingot.tf.graph.nodes import Node
from ingot.tf.lists import PackedList, RaggedList, TensorList
from ingot.tf.values import ABSENT, EdgeValue

_SIZE = ArrayType(hlo.s32)

Length = int | Value | None
"""None is a length that is carried."""


@dataclass(frozen=True)
class Growth:
    """The loop in which a value grows, and how to learn the iterations that it has capacity for."""

    loop: Node
    steps: Callable[[], Size]


@dataclass(frozen=True)
class Crossing:
    """Where values leave a loop's body or a branch."""

    bound: Callable[[Size], Size] = lambda size: size
    """The most that a size can be, in the symbols that are known outside."""
    growth: Growth | None = None


class Form(Protocol):
    @property
    def types(self) -> list[ArrayType]:
        """The types of the leaves."""

    def widen(self, value: EdgeValue, crossing: Crossing) -> Form:
        """A form that also describes `value`. It equals this one if this one does."""

    def leaves(self, value: EdgeValue, builder: NodeBuilder) -> list[Value]: ...

    def rebuild(self, leaves: Iterator[Value], builder: NodeBuilder) -> EdgeValue: ...


@dataclass(frozen=True)
class Fixed:
    value: EdgeValue

    @property
    def types(self) -> list[ArrayType]:
        return []

    def widen(self, value: EdgeValue, crossing: Crossing) -> Form:
        if value is self.value:
            return self
        if self.value is ABSENT:
            return carrying(value, crossing, everything=True)
        return carrying(self.value, crossing, everything=value is ABSENT).widen(value, crossing)

    def leaves(self, value: EdgeValue, builder: NodeBuilder) -> list[Value]:
        return []

    def rebuild(self, leaves: Iterator[Value], builder: NodeBuilder) -> EdgeValue:
        return self.value


@dataclass(frozen=True)
class ArrayForm:
    """An array. Along the `carried` axes it is padded to its type, and its size goes with it."""

    type: ArrayType
    carried: frozenset[int] = frozenset()
    growing: frozenset[int] = frozenset()
    """The axes that have been given capacity to grow, in `loop`."""
    loop: Node | None = None

    @property
    def types(self) -> list[ArrayType]:
        return [self.type, *[_SIZE] * len(self.carried)]

    def widen(self, value: EdgeValue, crossing: Crossing) -> Form:
        if value is ABSENT:
            return self
        if not isinstance(value, Value):
            raise Unstructured
        if (value.dtype, value.rank) != (self.type.dtype, self.type.rank):
            raise Unstructured
        shape, carried, growing = list(self.type.shape), set(self.carried), set(self.growing)
        for axis, (old, size) in enumerate(zip(self.type.shape, value.shape)):
            if axis in growing or (axis not in carried and _are_equal(old, size)):
                continue
            new = crossing.bound(size)
            # Needing more capacity once may be a change of shape. Needing it twice is growth.
            if crossing.growth is not None and axis in carried and not at_most(new, old):
                shape[axis] += crossing.growth.steps() * greatest(new - old, 0)
                growing.add(axis)
            else:
                shape[axis] = greatest(old, new)
            carried.add(axis)
        loop = crossing.growth.loop if crossing.growth and growing else None
        type = ArrayType(value.dtype, tuple(shape))
        return ArrayForm(type, frozenset(carried), frozenset(growing), loop)

    def leaves(self, value: EdgeValue, builder: NodeBuilder) -> list[Value]:
        if value is ABSENT:
            return _zeros(self.types)
        sizes = {axis: hlo.constant(value.shape[axis], hlo.s64) for axis in sorted(self.carried)}
        for axis in sorted(self.growing):
            if self.loop is not None and not at_most(value.shape[axis], self.type.shape[axis]):
                builder.check_capacity(sizes[axis] <= self.type.shape[axis], self.loop)
        extra = [(0, most - size) for most, size in zip(self.type.shape, value.shape)]
        return [hlo.pad(value, 0, extra), *(size.astype(hlo.s32) for size in sizes.values())]

    def rebuild(self, leaves: Iterator[Value], builder: NodeBuilder) -> EdgeValue:
        array = next(leaves)
        for axis in sorted(self.carried):
            array = builder.leading(array, next(leaves), axis)
        return array


def _are_equal(a: Size, b: Size) -> bool:
    """A size that depends on data is carried, rather than compared by a stage."""
    return same(a, b) or (symbols_in([a, b]) <= current_example().keys() and a == b)


@dataclass(frozen=True)
class ListForm:
    """A packed list like `model`, whose buffer is carried if `element` is given."""

    model: PackedList
    length: Length
    capacity: Size
    element: ArrayType | None = None
    repeated: Value | None = None
    is_enlarged: bool = False
    grown: int = 0

    @property
    def types(self) -> list[ArrayType]:
        element = self.element
        buffer = [ArrayType(element.dtype, (self.capacity, *element.shape))] if element else []
        return buffer + [_SIZE] * (self.length is None)

    def widen(self, value: EdgeValue, crossing: Crossing) -> Form:
        if value is ABSENT:
            return self
        if isinstance(value, RaggedList) and self.element is None and self.model.buffer is None:
            sizes = replace(self, model=self.model.for_sizes())
            return RaggedForm(self, sizes).widen(value, crossing)
        other, growth = _packed(value, crossing), crossing.growth
        form = replace(self, length=_common(self.length, other.length))
        if other.buffer is not self.model.buffer:
            kinds = {self.element, _element(self.model), _element(other)} - {None}
            if len(kinds) > 1:
                raise Unstructured
            form = replace(form, element=kinds.pop(), repeated=self._repeated_with(other))
        if growth is None:
            capacity, grown = (
                greatest(self.capacity, crossing.bound(other.capacity)),
                greatest(self.grown, other.grown),
            )
            return replace(form, capacity=capacity, grown=grown)
        # An outer loop reserves capacity for all the iterations of the loops inside it.
        carrier = self.model.carrier
        if carrier and carrier.most_grown and carrier.loop is growth.loop and not self.is_enlarged:
            capacity = self.capacity + growth.steps() * carrier.most_grown
            limit = (
                capacity if self.model.limit is None else greatest(self.model.limit, self.capacity)
            )
            model = self.model.with_capacity(least(capacity, limit))
            return replace(form, model=model, capacity=model.capacity, is_enlarged=True)
        if not at_most(other.capacity, self.capacity):
            raise Unstructured
        return form

    def _repeated_with(self, other: PackedList) -> Value | None:
        if isinstance(self.length, int) and self.length == 0:
            return other.repeated
        return self.repeated if other.repeated is self.repeated else None

    def leaves(self, value: EdgeValue, builder: NodeBuilder) -> list[Value]:
        if value is ABSENT:
            return _zeros(self.types)
        other = _packed(value).with_capacity(self.capacity)
        buffer = [other.filled(self.element)] if self.element else []
        return buffer + [hlo.as_value(other.length)] * (self.length is None)

    def rebuild(self, leaves: Iterator[Value], builder: NodeBuilder) -> EdgeValue:
        buffer = next(leaves) if self.element else self.model.buffer
        return replace(
            self.model,
            buffer=buffer,
            length=next(leaves) if self.length is None else self.length,
            capacity=self.capacity,
            repeated=self.repeated,
            grown=self.grown,
        )


@dataclass(frozen=True)
class RaggedForm:
    rows: Form
    sizes: Form

    @property
    def types(self) -> list[ArrayType]:
        return self.rows.types + self.sizes.types

    def widen(self, value: EdgeValue, crossing: Crossing) -> Form:
        rows, sizes = _ragged_parts(value)
        return RaggedForm(self.rows.widen(rows, crossing), self.sizes.widen(sizes, crossing))

    def leaves(self, value: EdgeValue, builder: NodeBuilder) -> list[Value]:
        rows, sizes = _ragged_parts(value)
        return self.rows.leaves(rows, builder) + self.sizes.leaves(sizes, builder)

    def rebuild(self, leaves: Iterator[Value], builder: NodeBuilder) -> EdgeValue:
        rows, sizes = (form.rebuild(leaves, builder) for form in (self.rows, self.sizes))
        return RaggedList.of(rows, replace(sizes, length=rows.length))


def _ragged_parts(value: EdgeValue) -> tuple[PackedList, PackedList]:
    if isinstance(value, RaggedList):
        return value.rows, value.sizes
    if (packed := _packed(value)).buffer is not None:
        raise Unstructured
    return packed, packed.for_sizes()


def carrying(value: EdgeValue, crossing: Crossing, everything: bool = False) -> Form:
    """The narrowest form for a value that changes. With `everything`, it keeps no HLO value."""
    if isinstance(value, Value):
        shape = tuple(map(crossing.bound, value.shape))
        inner = (axis for axis, size in enumerate(shape) if not same(size, value.shape[axis]))
        return ArrayForm(ArrayType(value.dtype, shape), frozenset(inner))
    model = _packed(value, crossing)
    if not same(capacity := crossing.bound(model.capacity), model.capacity):
        return ListForm(model, None, capacity, _element(model), grown=model.grown)
    if everything:
        return ListForm(model, None, model.capacity, _element(model), grown=model.grown)
    return ListForm(model, model.length, model.capacity, None, model.repeated, grown=model.grown)


def common(values: Iterable[EdgeValue], crossing: Crossing) -> Form:
    """The form of results that come from different branches."""
    first, *others = values
    form: Form = Fixed(first)
    for value in others:
        form = form.widen(value, crossing)
    return form


def choose(
    builder: NodeBuilder, condition: Value, on_true: EdgeValue, on_false: EdgeValue
) -> EdgeValue:
    """`hlo.select` for values of any kind."""
    form = common([on_true, on_false], Crossing())
    pairs = zip(form.leaves(on_true, builder), form.leaves(on_false, builder))
    return form.rebuild((hlo.select(condition, *pair) for pair in pairs), builder)


def _common(first: Length, second: Length) -> Length:
    return first if first == second else None


def _packed(value: EdgeValue, crossing: Crossing | None = None) -> PackedList:
    packed = value.packed() if isinstance(value, TensorList) else None
    if packed is None:
        raise Unstructured
    element = packed.buffer.shape[1:] if packed.buffer is not None else ()
    if crossing and not hlo.same_shape(element, [*map(crossing.bound, element)]):
        raise Unstructured
    return packed


def _element(packed: PackedList) -> ArrayType | None:
    buffer = packed.buffer
    return None if buffer is None else ArrayType(buffer.dtype, buffer.shape[1:])


def _zeros(types: Iterable[ArrayType]) -> list[Value]:
    return [hlo.full(type.shape, 0, type.dtype) for type in types]

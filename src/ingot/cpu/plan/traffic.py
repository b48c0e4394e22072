"""Finds the loops of a nest kernel, and what each of them loads, computes and stores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ingot import hlo
from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.index import (
    Division,
    Guard,
    Index,
    InductionVariable,
    Loaded,
    Position,
    dense_strides,
    offset_of,
)
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.ops import PRODUCTS, Mix, WordProducts
from ingot.codegen.sources import sources
from ingot.cpu.plan.domain import Axis, Domain
from ingot.hlo import Computation, Shape, Value, ops
from ingot.hlo.sizes import Size, at_most, exact_quotient, hint, is_static
from ingot.lazy import cached_property

Axes = frozenset[int]


@dataclass(frozen=True)
class Access:
    array: Value
    strides: tuple[int | None, ...]
    """In elements, along each axis. None is an irregular step."""
    is_store: bool

    @property
    def elements(self) -> int:
        """Those that the array typically has."""
        return hint(self.array.size)

    @property
    def footprint(self) -> int:
        return self.elements * self.array.dtype.itemsize

    @cached_property
    def axes(self) -> Axes:
        return frozenset(axis for axis, stride in enumerate(self.strides) if stride != 0)


@dataclass
class Traffic:
    axes: list[Axis]
    accesses: list[Access]
    arithmetic: dict[Axes, float]
    """Instructions for each element, grouped by the axes on which their results depend."""
    combining: float = 0
    """The instructions that add one element to the accumulators of all the reductions."""
    accumulators: int = 0
    itemsize: int = 4
    temporaries: int = 0
    """The vector registers that a product needs on its way into a sum."""

    @cached_property
    def parallel(self) -> range:
        return range(sum(not axis.is_reduced for axis in self.axes))

    @cached_property
    def reduced(self) -> range:
        return range(len(self.parallel), len(self.axes))

    @cached_property
    def reduced_loads(self) -> list[Access]:
        return [x for x in self.accesses if not x.is_store and not x.axes.isdisjoint(self.reduced)]

    @cached_property
    def is_contraction(self) -> bool:
        """Whether the sums read two arrays that are each reused along some parallel axis."""
        sides = self.reduced_loads
        return len(sides) == 2 and not any(side.axes.issuperset(self.parallel) for side in sides)

    def touched_bytes(self, access: Access) -> int:
        elements = math.prod(self.axes[axis].size for axis in access.axes)
        return min(elements, access.elements) * access.array.dtype.itemsize

    @cached_property
    def widest_accesses(self) -> list[Access]:
        """For each array, the load and the store that touch the most of it."""
        rising = sorted(self.accesses, key=self.touched_bytes)
        return [*{(access.array, access.is_store): access for access in rising}.values()]

    def estimated(
        self,
        size: Callable[[Axis], int] = lambda axis: hint(axis.size),
        stride: Callable[[Size], int] = hint,
    ) -> Traffic:
        """With numbers in place of the sizes and strides that vary, as a cost model needs."""
        axes = [replace(x, size=size(x), is_estimate=True) if x.varies else x for x in self.axes]
        accesses = [
            replace(
                x, strides=tuple(n if n is None or is_static(n) else stride(n) for n in x.strides)
            )
            for x in self.accesses
        ]
        return replace(self, axes=axes, accesses=accesses)


def measure_traffic(kernel: Kernel, strides: Mapping[Value, Shape]) -> Traffic:
    """Split axes until strides are regular, and then join those that are one run in memory."""
    axes = list(Domain(kernel).axes)
    for _ in range(8):
        tracer = _Tracer(Domain(kernel, axes), strides)
        if (finer := tracer.refined_axes()) is None:
            break
        axes = finer
    return tracer.summary()


def combiner_cost(combiner: Computation) -> float:
    return sum(elementwise_cost(op) for op in combiner.ops if isinstance(op, ops.Elementwise))


@dataclass
class _Tracer:
    """Walks a kernel's expressions at a symbolic position."""

    domain: Domain
    strides: Mapping[Value, Shape]
    axis_of: dict[InductionVariable, int] = field(default_factory=dict)
    seen: dict[tuple[Value, Position], Axes] = field(default_factory=dict)
    offsets: dict[tuple[Value, Index, bool], None] = field(default_factory=dict)
    """Each load and store: the array, the offset, and whether it is a store."""
    counters: list[Index] = field(default_factory=list)
    """Indices that are used as values, or as bounds."""
    bounds: list[Index] = field(default_factory=list)
    unrolled: set[int] = field(default_factory=set)
    arithmetic: dict[Axes, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.fine: list[InductionVariable] = []
        at = tuple(self._counter(number, axis) for number, axis in enumerate(self.domain.axes))
        for reduction in self.domain.reductions:
            for operand in reduction.inputs:
                # A product that is summed costs nothing more than the sum.
                is_fused = isinstance(operand, PRODUCTS) and operand in self.domain.kernel.members
                for part in operand.operands if is_fused else [operand]:
                    self._visit(part, self.domain.inner(at, operand.shape), ())
        for output in self.domain.kernel.outputs:
            source, position = self.domain.store(output, at)
            self._visit(source.array, source.position, ())
            self._access(output, position, is_store=True)

    def _counter(self, number: int, axis: Axis) -> Index:
        step = axis.extent
        fine = InductionVariable(0, step - 1)
        coarse = InductionVariable(0, (axis.size - 1) // step if axis.granule else 0)
        self.axis_of[fine] = self.axis_of[coarse] = number
        self.fine.append(fine)
        return Index.of(coarse) * step + Index.of(fine)

    def _axes(self, indices: Iterable[Index]) -> Axes:
        return frozenset(self.axis_of[x] for index in indices for x in index.variables)

    def _visit(self, op: Value, at: Position, guard: Guard) -> Axes:
        """Note what computing an element takes, and return the axes on which it depends."""
        if (op, at) not in self.seen:
            self.seen[op, at] = self._first_visit(op, at, guard)
        return self.seen[op, at]

    def _first_visit(self, op: Value, at: Position, guard: Guard) -> Axes:
        kernel = self.domain.kernel
        if op not in kernel.members:
            return self._access(op, at, is_store=False) if op.size not in (0, 1) else frozenset()
        if isinstance(op, ops.GetTupleElement) or op in self.domain.reductions:
            return self._axes(at)
        if isinstance(op, ops.SizeValue):
            return frozenset()
        if isinstance(op, ops.Iota):
            self.counters.append(at[op.iota_dimension])
            return self._count(self._axes(self.counters[-1:]), 1)
        found, axes = sources(op, at, guard), frozenset[int]()
        for array, position, conditions in found:
            self.bounds += conditions
            axes |= self._visit(array, position, guard + conditions) | self._axes(conditions)
        if isinstance(op, Mix):
            self.unrolled |= self._axes([at[op.axis]])
            axes |= self._axes([at[op.axis]])
        is_elementwise = isinstance(op, ops.Elementwise)
        return self._count(axes, elementwise_cost(op) if is_elementwise else len(found) - 1)

    def _count(self, axes: Axes, instructions: float) -> Axes:
        if instructions > 0:
            self.arithmetic[axes] = self.arithmetic.get(axes, 0) + instructions
        return axes

    def _access(self, array: Value, at: Position, is_store: bool) -> Axes:
        offset = offset_of(at, self.strides.get(array) or dense_strides(array.shape))
        self.offsets[array, offset, is_store] = None
        for atom in _atoms([offset]):
            if isinstance(atom, Loaded):
                self._visit(atom.array, atom.position, atom.guard)
        return self._axes([offset])

    @property
    def _indices(self) -> list[Index]:
        return [*(offset for _, offset, _ in self.offsets), *self.counters, *self.bounds]

    def refined_axes(self) -> list[Axis] | None:
        """The axes with some of them cut where a division falls, or None if none can be."""
        cuts: dict[int, int] = {}
        for atom in _atoms(self._indices):
            if isinstance(atom, Division):
                for term, factor in atom.dividend.terms.items():
                    step = exact_quotient(atom.divisor, -factor if at_most(factor, 0) else factor)
                    if (
                        term in self.fine
                        and step
                        and step != 1
                        and not at_most(term.high + 1, step)
                    ):
                        cuts.setdefault(self.fine.index(term), step)
        axes: list[Axis] = []
        for number, axis in enumerate(self.domain.axes):
            step = 0 if axis.granule else cuts.get(number, 0)
            if step and (count := exact_quotient(axis.size, step)) is not None:
                axes += [replace(axis, size=count), replace(axis, size=step)]
            else:
                axes.append(replace(axis, granule=(is_static(step) and step) or axis.granule))
        return None if axes == list(self.domain.axes) else axes

    def _strides(self, index: Index) -> list[int | None]:
        irregular = {
            x
            for atom in index.terms
            if not isinstance(atom, InductionVariable)
            for x in atom.variables
        }
        strides: list[int | None] = [
            None if x in irregular else index.terms.get(x, 0) for x in self.fine
        ]
        for axis in self._axes([index]):
            strides[axis] = strides[axis] or None
        return strides

    def _edges(self, fine: InductionVariable) -> frozenset[int]:
        """Where each bound starts or stops holding for sure, as the axis's counter grows."""
        edges = set()
        for bound in self.bounds:
            if (factor := bound.terms.get(fine, 0)) and is_static(factor):
                rest = bound - Index.of(fine) * factor
                if hint(rest.high - rest.low) * 4 <= hint(fine.high) * abs(factor):
                    for end in (rest.low, rest.high):
                        edges.add(-(end // factor) if factor > 0 else end // -factor + 1)
        inside = (x for x in edges if not at_most(x, 0) and not at_most(fine.high + 1, x))
        return frozenset(x for x in inside if is_static(x) or not is_static(fine.high))

    def _joins_the_last(self, number: int, table: Sequence[Sequence[int | None]]) -> bool:
        pair = self.domain.axes[number - 1 : number + 1]
        if pair[0].is_reduced != pair[1].is_reduced or any(axis.granule for axis in pair):
            return False
        divided = (atom.dividend for atom in _atoms(self._indices) if isinstance(atom, Division))
        return not {number - 1, number} & (self.unrolled | self._axes(divided)) and all(
            row[number - 1] == (None if (step := row[number]) is None else step * pair[1].size)
            for row in table
        )

    def summary(self) -> Traffic:
        table = [self._strides(index) for index in self._indices]
        axes: list[Axis] = []
        renumbered: list[int] = []
        innermost: list[int] = []
        for number, axis in enumerate(self.domain.axes):
            if number and self._joins_the_last(number, table):
                axes[-1] = Axis(axes[-1].size * axis.size, axis.is_reduced)
                innermost[-1] = number
            else:
                edges = frozenset() if axis.granule else self._edges(self.fine[number])
                axes.append(replace(axis, is_unrolled=number in self.unrolled, edges=edges))
                innermost.append(number)
            renumbered.append(len(axes) - 1)
        accesses = [
            Access(array, tuple(row[axis] for axis in innermost), is_store)
            for (array, _, is_store), row in zip(self.offsets, table)
        ]
        arithmetic: dict[Axes, float] = {}
        for old, instructions in self.arithmetic.items():
            new = frozenset(renumbered[axis] for axis in old)
            arithmetic[new] = arithmetic.get(new, 0) + instructions
        reductions = self.domain.reductions
        return Traffic(
            axes,
            accesses,
            arithmetic,
            sum(combiner_cost(op.to_apply) for op in reductions),
            sum(len(op.inputs) for op in reductions),
            _itemsize([op.dtype for (op, _), depends in self.seen.items() if depends or not axes]),
            sum(
                x.temporaries for op in reductions for x in op.inputs if isinstance(x, WordProducts)
            ),
        )


def _atoms(indices: Iterable[Index]) -> Iterable[object]:
    for index in indices:
        for atom in index.terms:
            yield atom
            if isinstance(atom, Division):
                yield from _atoms([atom.dividend])


def _itemsize(dtypes: Sequence[hlo.DType]) -> int:
    """The element size that sets the number of lanes. Floats decide, and halves work as f32."""
    floats = [max(dtype.itemsize, 4) for dtype in dtypes if dtype.is_float]
    return max(floats or [2, *(dtype.itemsize for dtype in dtypes)])

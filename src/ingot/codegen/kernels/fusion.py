"""Decides which arrays are stored. Every other op is computed inside the kernels that read it.

Ops are visited from the results back, so that each knows how all its readers would evaluate it.
It is fused if that computes no element twice, or if doing so costs less than a trip to memory.
"""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

from ingot import hlo
from ingot.codegen.elementwise import elementwise_cost
from ingot.codegen.kernels.assembly import Placement, is_assembled, is_costly_to_fuse, parts_of
from ingot.codegen.kernels.kernel import Kernel, Level, is_short_reduction
from ingot.codegen.ops import Mix, Tiled, Words
from ingot.codegen.sources import VIEWS
from ingot.hlo import Computation, TupleType, Value, ops
from ingot.hlo.sizes import Size, Symbol, hint, is_static, symbols_in
from ingot.passes.invariance import Stored

DEEPEST_EXPRESSION = 60
"""Emitters recurse through expressions, and LLVM is slow on very long blocks."""
MOST_COPIES = 4
"""How many times one op's code may be repeated."""
_MOST_DIVIDING_RESHAPES = 3
"""Each that follows another view may double the size of an index."""
OPAQUE = (ops.While, ops.Conditional, ops.CustomCall, Tiled)
"""Ops that take the addresses of dense arrays, which may be runs within larger ones."""
_GENERATED = (ops.Iota, ops.SizeValue)
_SELECTING = (ops.Pad, ops.Concatenate, ops.Gather)


class Visit(NamedTuple):
    """One way in which a kernel evaluates an op. Equal paths mean equal positions."""

    kernel: Kernel
    path: Level | int


class Demand(NamedTuple):
    elements: float
    """How many elements the visit evaluates, repeats included."""
    depth: int = 0
    is_broadcast: bool = False
    dividing_reshapes: int = 0


@dataclass
class Fused:
    kernels: list[Kernel] = field(default_factory=list)
    """In an order in which they can run."""
    placements: dict[Value, Placement] = field(default_factory=dict)


def fuse(computation: Computation) -> Fused:
    return _Fuser(computation).run()


def is_fusible(op: Value) -> bool:
    return is_short_reduction(op) or isinstance(
        op, (ops.Elementwise, ops.BitcastConvert, *_GENERATED, Mix, *VIEWS, *_SELECTING)
    )


class _Fuser:
    def __init__(self, computation: Computation) -> None:
        self.computation, self.users = computation, computation.users
        self.fused = Fused()
        self.order = {op: place for place, op in enumerate(computation.ops)}
        self.definitions = {op.defines: op for op in computation.effects if op.defines}
        self.visits: dict[Value, dict[Visit, Demand]] = {}
        self.paths: dict[tuple[Level | int, Value, int], int] = {}
        self.stored = set(computation.root.operands)
        passed = [
            _runs_behind(x) for op in computation.ops if isinstance(op, OPAQUE) for x in _arrays(op)
        ]
        self.dense = {x for chain in passed for x in chain}
        self.whole = {chain[-1] for chain in passed}
        self.overwritten = {x for op in computation.ops for x in _overwritten_by(op)}
        self.cheap: set[Value] = set()
        for op in computation.ops:
            if self._is_cheap(op):
                self.cheap.add(op)

    def run(self) -> Fused:
        for op in reversed(self.computation.ops):
            visits = self.visits.pop(op, {})
            if is_fusible(op) and not self._must_store(op, visits):
                self._inline(op, visits)
                continue
            for kernel, path in visits:
                kernel.reads.setdefault(op, set()).add(
                    path if isinstance(path, Level) else Level.OTHER
                )
            if not isinstance(op, ops.Parameter | ops.Constant | ops.Tuple | ops.GetTupleElement):
                self._start_kernel(op)
        self.fused.kernels.reverse()
        self._read_definitions()
        return self.fused

    def _read_definitions(self) -> None:
        """A kernel depends on the ops that define its sizes, just as on those of its operands."""
        for kernel in self.fused.kernels if self.definitions else ():
            touched = [kernel.op, *kernel.members, *kernel.inputs, *kernel.roots]
            used = {symbol for op in touched for symbol in op.symbols}
            used.update(*(inner.free_symbols for inner in kernel.op.computations))
            used.update(*(self._symbols_of(self.fused.placements.get(x)) for x in kernel.roots))
            for symbol, op in self.definitions.items():
                if symbol in used and op is not kernel.op:
                    kernel.reads.setdefault(op, set()).add(Level.OTHER)

    def _symbols_of(self, placement: Placement | None) -> frozenset[Symbol]:
        """Those on which a part's address and strides depend."""
        sizes: list[Size] = []
        while placement:
            sizes += [*placement.corner, *placement.whole.shape[1:]]
            placement = self.fused.placements.get(placement.whole)
        return symbols_in(sizes)

    def _is_known_in_time(self, placement: Placement, part: Value) -> bool:
        """Whether the sizes that say where a part belongs are defined before it is computed."""
        while isinstance(part, ops.GetTupleElement):
            part = part.operand
        needed = self._symbols_of(placement) & self.definitions.keys()
        return all(self.order[self.definitions[x]] < self.order[part] for x in needed)

    def _is_cheap(self, op: Value) -> bool:
        """Whether computing `op` again costs a few instructions, and no more memory traffic."""
        if not isinstance(op, ops.Elementwise) or elementwise_cost(op) > 2:
            return False
        large = [
            x for x in dict.fromkeys(op.operands) if not isinstance(x, ops.Broadcast | ops.Iota)
        ]
        if not large:
            return True
        source = large[0]
        while isinstance(source, VIEWS) and len(self.users[source]) == 1:
            source = source.operands[0]
        is_in_memory = (
            isinstance(source, ops.Parameter | ops.GetTupleElement) or len(self.users[source]) > 1
        )
        is_narrower = op.dtype.itemsize < large[0].dtype.itemsize
        is_one_array = len({_behind_slices(x) for x in large}) == 1  # As in a stencil.
        return is_one_array and not is_narrower and (is_in_memory or source in self.cheap)

    def _must_store(self, op: Value, visits: dict[Visit, Demand]) -> bool:
        if op in self.stored or op in self.whole or op in self.overwritten:
            return True
        demands = visits.values()
        if isinstance(op, (*_GENERATED, ops.Broadcast)) or not demands:
            return False
        if max(demand.depth for demand in demands) > DEEPEST_EXPRESSION:
            return True
        if _divides_an_index(op):
            return max(demand.dividing_reshapes for demand in demands) >= _MOST_DIVIDING_RESHAPES
        if op.operands[0] in self.overwritten and _is_small_part(op):
            return True  # Reading a part early lets the whole be updated in place.
        if isinstance(op, (*VIEWS, ops.BitcastConvert)):
            return False
        if isinstance(op, ops.Pad | ops.Concatenate):
            most = math.inf if _is_cheap_to_read_again(op) else 1.5 * _size(op)
            is_repeated = any(x.is_broadcast or x.elements > most for x in demands)
            return is_repeated or len(visits) > 2 * MOST_COPIES or is_costly_to_fuse(op)
        if len(visits) > MOST_COPIES:
            return True
        counts = [demand.elements for demand in demands]
        return (max(counts) if op in self.cheap else sum(counts)) > _size(op) * 1.01

    def _inline(self, op: Value, visits: dict[Visit, Demand]) -> None:
        is_in_step = isinstance(op, ops.Elementwise | ops.BitcastConvert | ops.Reshape | Stored)
        divides = _divides_an_index(op)
        for (kernel, path), demand in visits.items():
            kernel.members[op] = None
            reshapes = demand.dividing_reshapes + divides
            for slot, operand in enumerate(op.operands):
                onward = (
                    path if is_in_step else self.paths.setdefault((path, op, slot), len(self.paths))
                )
                asked = _demand_on(op, slot, demand)._replace(dividing_reshapes=reshapes)
                self._visit(operand, Visit(kernel, onward), asked)

    def _visit(self, op: Value, visit: Visit, demand: Demand) -> None:
        self.visits.setdefault(op, {}).setdefault(visit, demand)

    def _start_kernel(self, op: Value) -> None:
        results = self._results(op)
        kernel = Kernel(op, roots=dict.fromkeys(results, Level.OTHER), outputs=results)
        self.fused.kernels.append(kernel)
        kernel.starts_from = dict(zip(results, _overwritten_by(op)))
        if isinstance(op, OPAQUE):
            for array in _arrays(op, len(kernel.starts_from)):
                self._visit(array, Visit(kernel, Level.OTHER), Demand(_size(array)))
        elif is_assembled(op):
            self._assemble(kernel)
        elif is_fusible(op) or isinstance(op, Stored):
            kernel.is_nest, kernel.roots = True, {op: Level.OUTER}
            self._inline(op, {Visit(kernel, Level.OUTER): Demand(_size(op))})
        else:
            kernel.is_nest = isinstance(op, ops.Reduce | ops.DynamicUpdateSlice)
            if isinstance(op, ops.Reduce):
                kernel.roots = dict.fromkeys(results, Level.OUTER)
                kernel.members = dict.fromkeys([op, *results])
            for operand in op.operands[len(kernel.starts_from) :]:
                is_reduced = isinstance(op, ops.Reduce) and operand in op.inputs
                level = Level.INNER if is_reduced else Level.OTHER
                self._visit(operand, Visit(kernel, level), Demand(_size(operand)))

    def _assemble(self, kernel: Kernel) -> None:
        """Have each part of a pad or a concatenation written straight into its place."""
        for part, corner in parts_of(kernel.op):
            is_free = not any(
                part in taken for taken in (self.stored, self.dense, self.overwritten)
            )
            placement = Placement(kernel.op, corner)
            can_move = is_free and part in self.users and can_write_strided(part)
            if not (can_move and self._is_known_in_time(placement, part)):
                part = self._copy(part, kernel.op.origin)
            self.stored.add(part)
            self.fused.placements[part] = placement
            kernel.reads[part] = {Level.OTHER}

    def _copy(self, part: Value, origin: str) -> Value:
        copy = Stored(part)
        copy.origin = origin
        self._start_kernel(copy)
        if part not in self.users:  # A border of a pad, which is not among the computation's ops.
            self._inline(part, self.visits.pop(part))
        return copy

    def _results(self, op: Value) -> list[Value]:
        """The arrays that `op` makes: itself, or the ops that pick them from its tuple."""
        if not isinstance(op.type, TupleType):
            return [op]
        picks = {x.index: x for x in self.users.get(op, ()) if isinstance(x, ops.GetTupleElement)}
        elements = (picks.get(at, element) for at, element in enumerate(op))
        return [result for element in elements for result in self._results(element)]


def _is_small_part(op: Value) -> bool:
    """Whether copying it costs far less than copying the array that it is read from."""
    part, whole = _size(op), _size(op.operands[0])
    return part < whole and (4 * part <= whole or part <= 1024)


def _divides_an_index(op: Value) -> bool:
    """Whether it is a reshape that both joins and splits axes, so that no loops can follow it."""
    if not isinstance(op, ops.Reshape):
        return False
    before, after = ({*itertools.accumulate(x.shape, operator.mul), 1} for x in (op.operand, op))
    return not (before <= after or after <= before)


def _is_cheap_to_read_again(op: Value) -> bool:
    """A window may read a pad many times, since loops are cut where its fill begins.

    Where sizes vary that takes too much code, so a computed operand is better written in place.
    """
    return isinstance(op, ops.Pad) and not (op.symbols and isinstance(op.operand, ops.Elementwise))


def _behind_slices(op: Value) -> Value:
    return op.operand if isinstance(op, ops.Slice) else op


def _size(op: Value) -> int:
    return hint(op.size)


def can_write_strided(op: Value) -> bool:
    is_banded = isinstance(op, ops.GetTupleElement) and isinstance(op.operand, Tiled)
    return is_banded or is_fusible(op) or isinstance(op, ops.Reduce)


def _runs_behind(array: Value) -> list[Value]:
    """`array`, and each array of which the one before is just a run of neighbouring elements."""
    chain = [array]
    while isinstance(op := chain[-1], ops.Reshape | ops.Slice | ops.DynamicSlice):
        long = next((axis for axis, size in enumerate(op.shape) if size != 1), op.rank)
        is_strided = isinstance(op, ops.Slice) and max(op.strides[long:], default=1) > 1
        is_cut_within = op.shape[long + 1 :] != op.operand.shape[long + 1 :]
        if not isinstance(op, ops.Reshape) and (is_strided or is_cut_within):
            break
        chain.append(op.operand)
    if is_fusible(chain[-1]):  # Storing the whole for the sake of a part would be a waste.
        del chain[
            1 + sum(1 for _ in itertools.takewhile(lambda x: isinstance(x, ops.Reshape), chain)) :
        ]
    return chain


def _arrays(op: Value, first: int = 0) -> list[Value]:
    return [leaf for operand in op.operands[first:] for leaf in hlo.leaves(operand)]


def _overwritten_by(op: Value) -> tuple[Value, ...]:
    match op:
        case ops.DynamicUpdateSlice(operand) | Words(operand):
            return (operand,)
        case ops.Scatter(inputs) | ops.While(inputs):
            return inputs
    return ()


def _demand_on(op: Value, slot: int, demand: Demand) -> Demand:
    """What evaluating `op` asks of one of its operands."""
    operand, (elements, depth, is_broadcast, _) = op.operands[slot], demand
    share = elements * _size(operand) / max(_size(op), 1)
    if operand.size == 1:  # It is computed once, outside every loop.
        return Demand(1, depth + 1)
    if isinstance(op, ops.Broadcast):
        added = hlo.pick(op.shape, hlo.other_axes(op.rank, op.dimensions))
        if (
            is_static(*added) and math.prod(added) <= MOST_COPIES
        ):  # Short axes are unrolled, and share the work.
            return Demand(share, depth + 1, is_broadcast)
        return Demand(elements, depth + 1, True)
    if slot and isinstance(op, ops.Gather):  # The indices are read again for each outer slice.
        outer = itertools.takewhile(op.offset_dims.__contains__, range(op.rank))
        repeats = hint(math.prod(hlo.pick(op.shape, outer)))
        return Demand(share * repeats, depth + 1, is_broadcast)
    if slot or isinstance(op, ops.Pad | ops.Concatenate | ops.Reduce | Mix):
        return Demand(share, depth + 1, is_broadcast)
    return Demand(elements, depth + 1, is_broadcast)

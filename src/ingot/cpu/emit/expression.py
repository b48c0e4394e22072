"""Evaluates fused expressions: from an op and a position to the value there, in a register."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ingot.codegen.elementwise import emit_elementwise
from ingot.codegen.index import ZERO, Guard, Index, Position, dense_strides
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.codegen.ops import Mix, WideningProduct, WordProducts
from ingot.codegen.sources import VIEWS, Source, sources
from ingot.cpu.emit.indices import Indices
from ingot.cpu.emit.memory import Array, Memory
from ingot.cpu.emit.products import add_product
from ingot.errors import UnsupportedError
from ingot.hlo import ArrayType, Computation, DType, Kind, Value, ops
from ingot.hlo.sizes import at_most, is_static
from ingot.passes.rules.algebra import starts_at_identity


class Expression:
    """The values of one kernel. `members` are computed, and all other ops are in `arrays`.

    A position that holds a `Lane` gives a vector, unless all lanes would be equal.
    """

    def __init__(
        self, code: Code, members: Collection[Value], arrays: Mapping[Value, Array]
    ) -> None:
        self.code, self.members, self.arrays = code, members, arrays
        # With no cycle, all that it remembers is freed at once and not by the garbage collector.
        self.indices = Indices(code, functools.partial(Expression.element, weakref.proxy(self)))
        self.memory = Memory(self.indices)
        self.given: dict[Value, Register] = {}
        """Results of reductions, at the position that is being finished."""
        self._known: dict[tuple[Value, Position, Guard], Register] = {}

    def element(self, op: Value, at: Position, guard: Guard = ()) -> Register:
        if op in self.given:
            return self.given[op]
        if type(op) is ops.Broadcast and op in self.members:  # Its positions seldom recur.
            return self.element(op.operand, tuple([at[axis] for axis in op.dimensions]), guard)
        key = op, at, guard
        known = self._known.get(key)
        if known is None or not known.scope.is_open:
            known = self._known[key] = self._compute(op, at, guard)
        return known

    def remember(self, op: Value, at: Position, element: Register) -> None:
        """Use an element that was computed earlier, for as long as the current scope is open."""
        self._known[op, at, ()] = element

    def _compute(self, op: Value, at: Position, guard: Guard) -> Register:
        code = self.code
        if op not in self.members:
            return self._load(op, at, guard)
        if isinstance(op, ops.SizeValue):
            return code.constant(op.expression, op.dtype)
        if isinstance(op, ops.Iota):
            count = self.indices.value(at[op.iota_dimension])
            return emit_elementwise(code, _conversion(count.dtype, op.dtype), [count])
        found = sources(op, at, guard)
        if isinstance(op, VIEWS):
            return self.element(found[0].array, found[0].position, guard)
        if isinstance(op, Mix):
            return self._mix(op, at[op.axis], found, guard)
        values = [self.element(x, where, guard + conditions) for x, where, conditions in found]
        match op:
            case WideningProduct() | WordProducts():
                return add_product(op, values[0], values[1], code.constant(0, op.dtype))
            case ops.Elementwise() | ops.BitcastConvert():
                return emit_elementwise(code, op, values)
            case ops.Reduce(_, (initial,), combiner):
                if not starts_at_identity(op):
                    values.insert(0, self.element(initial, ()))
                return functools.reduce(lambda a, b: apply(code, combiner, [a, b])[0], values)
        result = values.pop() if values else code.constant(0, op.dtype)
        for source, value in reversed(list(zip(found, values))):
            is_zero = result.number == 0 and math.copysign(1, result.number) > 0
            if is_zero and self.memory.zero_unless.get(value) == guard + source.conditions:
                result = value
            else:
                result = code.select(self.indices.holds(source.conditions), value, result)
        return result

    def _mix(self, op: Mix, index: Index, found: list[Source], guard: Guard) -> Register:
        """The planner unrolls the axis, so there is seldom more than one row to choose from."""
        result = self.code.constant(0, op.dtype)
        rows = [
            number
            for number in range(len(op.matrix))
            if not at_most(number + 1, index.low) and not at_most(index.high + 1, number)
        ]
        for number in rows:
            row = zip(op.matrix[number], found)
            value = self._weighted_sum(
                [(n, self.element(x, at, guard)) for n, (x, at, _) in row if n]
            )
            is_first = number == rows[0]
            result = (
                value
                if is_first
                else self.code.select(self.indices.value(index).eq(number), value, result)
            )
        return result

    def _weighted_sum(self, terms: list[tuple[float, Register]]) -> Register:
        """Terms whose weights differ only in sign are combined first, as rows often share them."""
        groups: dict[float, tuple[float, Register]] = {}
        for weight, x in terms:
            if (group := groups.get(abs(weight))) is None:
                groups[abs(weight)] = weight, x
            else:
                groups[abs(weight)] = group[0], group[1] + x if weight == group[0] else group[1] - x
        (weight, total), *rest = sorted(groups.values(), key=lambda term: abs(term[0]) != 1)
        total = total if weight == 1 else -total if weight == -1 else total * weight
        for weight, x in rest:
            total = self.code.fma(x, weight, total)
        return total

    def _load(self, op: Value, at: Position, guard: Guard) -> Register:
        if not isinstance(op, ops.Constant):
            return self.memory.load(self.arrays[op], self.arrays[op].offset(at), guard)
        if op.size == 1:
            return literal(self.code, op.literal)
        array = constant_array(self.code, op)
        offset = array.offset(at)
        if not offset.terms and is_static(offset.constant):
            return literal(self.code, op.literal.flat[min(max(offset.constant, 0), op.size - 1)])
        return self.memory.load(array, offset, guard)

    def store(self, output: Value, elements: Sequence[tuple[Position, Register]]) -> None:
        array = self.arrays[output]
        self.memory.store(array, [(array.offset(at), value) for at, value in elements])

    def address(self, array: Value, at: Sequence[Index]) -> Register:
        return self.memory.address(self.arrays[array], self.arrays[array].offset(tuple(at)))

    def start_of(self, array: Value) -> Register:
        """The address of an array that is stored, or that is a view of a run within one."""
        op, at = array, (ZERO,) * array.rank
        while op in self.members:
            op, at, _ = sources(op, at, ())[0]
        stored = constant_array(self.code, op) if isinstance(op, ops.Constant) else self.arrays[op]
        return self.memory.address(stored, stored.offset(at))


def constant_array(code: Code, op: ops.Constant) -> Array:
    """Only small constants are left in a program. The large ones arrive as weights."""
    symbol = code.module.data(op.literal.tobytes(), 64 if op.literal.nbytes >= 64 else 16)
    return Array(code.literal(symbol, None), op.array_type, dense_strides(op.shape))


def literal(code: Code, scalar: np.ndarray | np.generic) -> Register:
    dtype = DType.of(scalar.dtype)
    if dtype.is_float and scalar != scalar:  # A NaN may hold bits that a conversion would change.
        integer = DType.sized(Kind.SIGNED, dtype.bits)
        return code.bitcast(code.constant(scalar.view(integer.numpy).item(), integer), dtype)
    return code.constant(scalar.item(), dtype)


@functools.cache
def _conversion(source: DType, target: DType) -> Value:
    return ops.Convert(ops.Parameter(0, ArrayType(source)), target)


def apply(code: Code, computation: Computation, arguments: Sequence[Register]) -> list[Register]:
    """Run a computation on scalars, such as a combiner, in every lane of its arguments."""
    values = dict(zip(computation.parameters, arguments, strict=True))
    for op in computation.ops[len(arguments) :]:
        if isinstance(op, ops.Constant) and op.size == 1:
            values[op] = literal(code, op.literal)
        elif isinstance(op, ops.Elementwise | ops.BitcastConvert):
            values[op] = emit_elementwise(code, op, [values[x] for x in op.operands])
        elif op is not computation.root or not isinstance(op, ops.Tuple):
            raise UnsupportedError(f"a combiner or comparator may not hold {op!r}")
    root = computation.root
    return [values[x] for x in (root.elements if isinstance(root, ops.Tuple) else [root])]

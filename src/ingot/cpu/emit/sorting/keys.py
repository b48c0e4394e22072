"""Orders that compare one key of each element, and the integer records that sort the same way."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ingot.codegen.elementwise import total_order_key
from ingot.codegen.instruction_set import InstructionSet
from ingot.codegen.llvm.register import Register
from ingot.codegen.math.conversion import widen
from ingot.cpu.emit.expression import apply
from ingot.cpu.emit.sorting.network import Record
from ingot.cpu.emit.sorting.records import RecordFormat
from ingot.hlo import Computation, DType, Kind, Value, ops, s32, s64


@dataclass(frozen=True)
class KeyOrder:
    """A key is turned into a rank, a signed integer that is lower for what goes earlier."""

    key: Computation
    """It takes a comparator's parameters, and reads one of each pair."""
    is_descending: bool
    ties_zeros: bool
    """Whether the keys are floats that are not compared in total order."""
    keeps_places: bool = True
    """Whether records end with the element's place, which breaks ties and finds its companions."""

    @staticmethod
    def of(comparator: Computation) -> KeyOrder | None:
        """Recognise `f(a) < f(b)` and `f(a) > f(b)`, either way round."""
        root = comparator.root
        if not isinstance(root, ops.Compare) or root.direction not in ("LT", "GT"):
            return None
        forms, sides = _forms_and_sides(comparator)
        if forms[root.lhs] != forms[root.rhs] or {sides[root.lhs], sides[root.rhs]} != {1, 2}:
            return None
        is_descending = (root.direction == "GT") == (sides[root.lhs] == 1)
        ties_zeros = root.lhs.dtype.is_float and not root.total_order
        order = KeyOrder(replace(comparator, root=root.lhs), is_descending, ties_zeros)
        is_whole_element = len(comparator.parameters) == 2 and order.is_in_rank(0)
        return replace(order, keeps_places=not is_whole_element)

    def is_in_rank(self, number: int) -> bool:
        """Whether the rank holds all the bits of an input's element."""
        own = self.key.parameters[2 * number : 2 * number + 2]
        return self.key.root in own and not self.ties_zeros

    @property
    def rank_dtype(self) -> DType:
        return s64 if self.key.root.dtype.bits == 64 else s32

    def layout(self, target: InstructionSet, count: int) -> RecordFormat:
        if not self.keeps_places:
            return RecordFormat.of(target, self.rank_dtype, 1, count)
        return RecordFormat.of(target, s64, 1 if self.rank_dtype is s32 else 2, count)

    def rank(self, elements: Sequence[Register]) -> Register:
        code = elements[0].code
        (key,) = apply(code, self.key, [x for x in elements for _ in range(2)])
        if self.ties_zeros:
            key = code.select(widen(key).eq(0), 0, widen(key))
        rank = self._flip(code.convert(total_order_key(key), self.rank_dtype))
        return code.splat(rank, elements[0].lanes)

    def _flip(self, rank: Register) -> Register:
        dtype = self.key.root.dtype
        sign = 1 << (dtype.bits - 1) if dtype.is_unsigned and dtype.bits >= 32 else 0
        flipped = ~sign if self.is_descending else sign
        return rank ^ flipped if flipped else rank

    def element(self, rank: Register) -> Register:
        """The key that has a rank."""
        code, dtype = rank.code, self.key.root.dtype
        if not dtype.is_float:
            return code.convert(self._flip(rank), dtype)
        bits = code.convert(self._flip(rank), DType.sized(Kind.SIGNED, dtype.bits))
        return code.bitcast(total_order_key(code.bitcast(bits, dtype)), dtype)

    def record(self, rank: Register, place: Register) -> Record:
        if not self.keeps_places:
            return [rank]
        code = rank.code
        place = code.splat(code.convert(place, s64), rank.lanes)
        return [code.convert(rank, s64) << 32 | place] if rank.dtype is s32 else [rank, place]

    def rank_in(self, record: Record) -> Register:
        first = record[0]
        return first if first.dtype is self.rank_dtype else first.code.convert(first >> 32, s32)

    def place_in(self, record: Record) -> Register:
        return record[0] & 0xFFFF_FFFF if len(record) == 1 else record[1]


def _forms_and_sides(comparator: Computation) -> tuple[dict[Value, int], dict[Value, int]]:
    """For each op, a number that its mirror image shares, and a bit for each side it reads."""
    numbers: dict[Hashable, int] = {}
    forms: dict[Value, int] = {}
    sides: dict[Value, int] = {}
    for op in comparator.ops:
        form: Hashable
        sides[op] = 0
        if isinstance(op, ops.Parameter):
            form, sides[op] = op.number // 2, 1 << op.number % 2
        elif isinstance(op, ops.Constant):
            form = op.type, op.literal.tobytes()
        else:
            form = op.name, *op.attributes.values(), *(forms[x] for x in op.operands)
        for operand in op.operands:
            sides[op] |= sides[operand]
        forms[op] = numbers.setdefault(form, len(numbers))
    return forms, sides

"""Arrays of integer records in scratch memory, and a merge sort of them that works on vectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ingot.codegen.instruction_set import InstructionSet
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.cpu.abi import round_up
from ingot.cpu.emit.sorting import network
from ingot.cpu.emit.sorting.network import Record
from ingot.cpu.plan.tile import power_of_two
from ingot.hlo import DType, s64
from ingot.hlo.sizes import hint, is_static, symbols_in

_LONG = 1 << 14
"""A sort of this many records repays the time to compile a network of twice the size."""


@dataclass(frozen=True)
class RecordFormat:
    """Records are sorted in whole blocks, so the last is filled up with the greatest record."""

    dtype: DType
    columns: int
    lanes: int
    vectors: int
    """How many make a block: enough to hide the network's latency, but not to spill."""
    capacity: int
    """The records in one array. Each column is a run of that many integers."""

    @staticmethod
    def of(target: InstructionSet, dtype: DType, columns: int, count: int) -> RecordFormat:
        """The best for sorting `count` records."""
        vectors = 8 if hint(count) >= _LONG and target.registers >= 32 * columns else 4
        lanes = target.lanes(dtype)
        if is_static(count):
            lanes = min(lanes, max(power_of_two(count) // vectors, 1))
        return RecordFormat(dtype, columns, lanes, vectors, 0).holding(count)

    def holding(self, count: int) -> RecordFormat:
        """With room for `count` records in whole blocks, and a block more."""
        return replace(self, capacity=self.whole_blocks(count) + self.block)

    @property
    def block(self) -> int:
        return self.lanes * self.vectors

    @property
    def greatest(self) -> int:
        return (1 << (self.dtype.bits - 1)) - 1

    @property
    def nbytes(self) -> int:
        return self.columns * self.capacity * self.dtype.itemsize

    def whole_blocks(self, count: int) -> int:
        return round_up(count, self.block)


@dataclass(frozen=True)
class Records:
    layout: RecordFormat
    pointer: Register

    def after(self, count: Register | int) -> Records:
        return replace(
            self, pointer=self.pointer.code.offset(self.pointer, count, self.layout.dtype)
        )

    def _columns(self) -> list[Register]:
        return [self.after(n * self.layout.capacity).pointer for n in range(self.layout.columns)]

    def load(self, lanes: int = 1) -> Record:
        return [at.code.load(at, self.layout.dtype, lanes) for at in self._columns()]

    def store(self, record: Record) -> None:
        for at, column in zip(self._columns(), record):
            at.code.store(at, column)

    def load_block(self) -> list[Record]:
        lanes = self.layout.lanes
        return [self.after(at).load(lanes) for at in range(0, self.layout.block, lanes)]

    def store_block(self, vectors: list[Record]) -> None:
        for number, vector in enumerate(vectors):
            self.after(number * self.layout.lanes).store(vector)

    def fill_block(self) -> None:
        """Write a block of the greatest record."""
        layout = self.layout
        greatest = self.pointer.code.constant(layout.greatest, layout.dtype, layout.lanes)
        self.store_block([[greatest] * layout.columns] * layout.vectors)

    def sorted(self, spare: Records, count: Register | int, longest: int = 0) -> Records:
        """Sort the first records, a whole number of blocks, and return the array that has them.

        Given the `longest` count, all shorter ones end in the same array as that does.
        """
        code = self.pointer.code
        self._run(_sort_blocks, [self], count)
        if isinstance(count, int) and count == self.layout.block:
            return self
        total = code.operand(count, s64)
        final_run = code.operand(longest or count, s64)
        first = [code.constant(self.layout.block, s64), self.pointer, spare.pointer]

        def merged() -> list[Register]:
            with code.repeat(first) as level:
                run, source, target = level
                Records(self.layout, source).merge_runs(Records(self.layout, target), total, run)
                level.update([run * 2, target, source])
                level.repeat_if(run * 2 < final_run)
            return [level[1]]

        (pointer,) = code.choose(final_run > self.layout.block, merged, lambda: [self.pointer])
        return replace(self, pointer=pointer)

    def merge_runs(self, target: Records, count: Register | int, run: Register | int) -> None:
        """Merge each two sorted runs among the first `count` records. The last may be shorter."""
        self._run(_merge_runs, [self, target], count, run)

    def _run(
        self, write: Callable[..., None], arrays: list[Records], *counts: Register | int
    ) -> None:
        """The networks are long, so each is a function that all sorts of one layout share."""
        caller = self.pointer.code
        symbols = sorted(symbols_in([self.layout.capacity]), key=str)
        counts = (*(symbol.size for symbol in symbols), *counts)
        code = Code(caller.module, [None] * len(arrays) + [s64] * len(counts))
        code.sizes.defined = dict(zip(symbols, code.parameters[len(arrays) :]))
        inside = [Records(self.layout, pointer) for pointer in code.parameters[: len(arrays)]]
        write(code, *inside, *code.parameters[len(arrays) + len(symbols) :])
        numbers = (caller.operand(count, s64) for count in counts)
        caller.run(code.finish("sort"), *(array.pointer for array in arrays), *numbers)


def _sort_blocks(code: Code, records: Records, count: Register) -> None:
    with code.loop(count / records.layout.block) as (number, _):
        block = records.after(number * records.layout.block)
        block.store_block(network.sort(block.load_block()))


def _merge_runs(
    code: Code, source: Records, target: Records, count: Register, run: Register
) -> None:
    """Each step merges the block with the lesser head into the greater half of the last step."""
    block, columns = source.layout.block, source.layout.columns

    def as_vectors(registers: list[Register]) -> list[Record]:
        return [registers[at : at + columns] for at in range(0, len(registers), columns)]

    def as_registers(vectors: list[Record]) -> list[Register]:
        return [column for vector in vectors for column in vector]

    with code.repeat([code.constant(0, s64)]) as pair:
        first = pair[0]
        middle, stop = code.minimum(first + run, count), code.minimum(first + 2 * run, count)
        held = as_registers(source.after(first).load_block())

        def merge_all() -> list[Register]:
            with code.repeat([first, first + block, middle, *held]) as step:
                at, left, right, *waiting = step
                is_lesser = network.is_before(source.after(right).load(), source.after(left).load())
                takes_right = (left >= middle) | (right < stop) & is_lesser
                taken = source.after(code.select(takes_right, right, left)).load_block()
                merged = network.merge(as_vectors(waiting), taken)
                target.after(at).store_block(merged[: len(taken)])
                moved = code.convert(takes_right, s64) * block
                heads = left + block - moved, right + moved
                step.update([at + block, *heads, *as_registers(merged[len(taken) :])])
                step.repeat_if(at + 2 * block < stop)
            return step.values[3:]

        last = code.choose(first + block < stop, merge_all, lambda: held)
        target.after(stop - block).store_block(as_vectors(last))
        pair.update([stop])
        pair.repeat_if(stop < count)

"""Writes top-k.

One pass with no branches finds the best of each of many groups of a row. The k-th best of those
bounds the k-th best of the row, so only the few elements within that bound have to be sorted, and
only the chunks that hold one have to be read again. No order of the input makes that slow.
Hits are too rare to predict, so each step lists them by counting rather than by branching.
"""

from __future__ import annotations

import functools
import math

from ingot import hlo
from ingot.codegen.index import Index, Lane
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.register import Register
from ingot.codegen.math.integer import shift_right_logical
from ingot.cpu.emit.frame import Frame, Task
from ingot.cpu.emit.rows import each_row, index_of
from ingot.cpu.emit.sorting.keyed import KeyedRow
from ingot.cpu.emit.sorting.keys import KeyOrder
from ingot.cpu.emit.sorting.records import Records
from ingot.cpu.emit.sorting.sort import sorting_cycles
from ingot.cpu.plan.threads import task_count
from ingot.hlo import ArrayType, Kind, ops, pred, s64, u16
from ingot.hlo.sizes import hint, is_static, least, scaled

_LANES = 16
"""A chunk has this many groups, one in each lane. Narrower targets use several registers."""
_SPAN = 64
"""The elements whose verdicts fit in the bits of one integer."""
_MOST_SPANS_A_CHUNK = 4
_GROUPS_PER_RESULT = 2.5
"""With this many, a shuffled row has about a quarter more candidates than results."""


def emit_top_k(frame: Frame, kernel: Kernel) -> None:
    op = kernel.op
    assert isinstance(op, ops.TopK)
    x, k = op.operand, op.k
    if not x.size or not k:
        return
    length, axis = x.shape[-1], x.rank - 1
    key = hlo.trace(lambda a, _: a, [ArrayType(x.dtype)] * 2)
    order = KeyOrder(key, is_descending=op.largest, ties_zeros=False)
    vectors = math.ceil(_GROUPS_PER_RESULT * hint(k) / _LANES)
    spans = max(1, min(_MOST_SPANS_A_CHUNK, hint(length) // (4 * vectors * _SPAN)))
    vectors = min(vectors, hint(length) // (spans * _SPAN))
    is_filtered = is_static(k) and vectors * _LANES > k
    rows, row_cycles = math.prod(x.shape[:-1]), sorting_cycles(length)
    if is_filtered:
        row_cycles = hint(length) / 6 + sorting_cycles(4 * k + 32)
    cycles = scaled(hint(rows) * row_cycles, x.size)
    tasks = least(task_count(cycles, frame.threads, frame.unit.planner.target.costs), rows)

    def write(task: Task) -> None:
        with each_row(task, x.shape, axis, tasks) as row:
            keyed = KeyedRow(task, order, [x], axis, row)
            if not is_filtered:
                keyed.write(keyed.sort_all(), kernel.outputs, k)
                return
            shortest = vectors * spans * _SPAN
            with task.code.unless_empty(length - shortest + 1):
                keyed.write(_Filter(keyed, k, spans, vectors).best(), kernel.outputs, k)
            if not is_static(length):
                with task.code.unless_empty(shortest - length):
                    keyed.write(keyed.sort_all(), kernel.outputs, k)

    with frame.code.unless_empty(*x.shape, k):
        frame.launch(kernel, write, cycles, tasks)


def _least_ranks(order: KeyOrder, vectors: list[Register]) -> Register:
    """The best of floats is the greatest or the least as integers, so only that needs a rank."""
    code, dtype = vectors[0].code, vectors[0].dtype
    if not dtype.is_float:
        return functools.reduce(code.minimum, (order.rank([x]) for x in vectors))
    bits = [code.bits(x, Kind.SIGNED if order.is_descending else Kind.UNSIGNED) for x in vectors]
    extremes = (functools.reduce(extreme, bits) for extreme in (code.minimum, code.maximum))
    return code.minimum(*(order.rank([code.bitcast(x, dtype)]) for x in extremes))


class _Filter:
    """A chunk is `spans` spans long. The bound comes from `vectors` vectors of leaders."""

    def __init__(self, row: KeyedRow, k: int, spans: int, vectors: int) -> None:
        self.row, self.code, self.k, self.spans, self.vectors = (
            row,
            row.task.code,
            k,
            spans,
            vectors,
        )
        self.chunks = row.length // (spans * _SPAN)
        self.dtype, self.layout = (
            row.order.rank_dtype,
            row.order.layout(self.code.target, vectors * _LANES).holding(row.length),
        )
        self.least_rank = -(2 ** (self.dtype.bits - 1))
        self.records, self.spare = row.scratch(self.layout), row.scratch(self.layout)
        self.leaders = row.task.arena.take((self.chunks + 1) * _LANES * self.dtype.itemsize)()

    def best(self) -> Records:
        """Sorted records, of which the first k are the row's best."""
        self._find_leaders()
        hits, hit_count, found = self._hits(self._bound())

        def take_all() -> list[Register]:
            """The passes disagree only if the input changed, or if LLVM rounded it differently."""
            self.row.read(self.records, self.row.length)
            return [self.code.constant(self.row.length, s64)]

        (count,) = self.code.choose(
            found < self.k, take_all, lambda: [self._collect(hits, hit_count)], is_rare=True
        )
        return self._sorted(count)

    def _leaders_of(self, chunk: Register | int) -> Register:
        return self.code.offset(self.leaders, chunk * _LANES, self.dtype)

    def _vectors(self, start: Index, count: int) -> list[Register]:
        lanes = Index.of(Lane(_LANES, _LANES))
        return [self.row.elements(start + lanes + at, _LANES)[0] for at in range(0, count, _LANES)]

    def _sorted(self, count: Register | int) -> Records:
        self.records.after(count).fill_block()
        if isinstance(count, int):
            return self.records.sorted(self.spare, self.layout.whole_blocks(count))
        return self.records.sorted(
            self.spare, (count + (self.layout.block - 1)) & -self.layout.block
        )

    def _find_leaders(self) -> None:
        code, size = self.code, self.spans * _SPAN
        with code.loop(self.chunks) as (chunk, _):
            vectors = self._vectors(index_of(chunk, self.chunks) * size, size)
            code.store(self._leaders_of(chunk), _least_ranks(self.row.order, vectors))
        # What is left over after the last whole chunk is always looked at.
        code.store(
            self._leaders_of(self.chunks), code.constant(self.least_rank, self.dtype, _LANES)
        )

    def _bound(self) -> Register:
        """A rank that at least k elements do not exceed."""
        code, order = self.code, self.row.order
        with code.loop(self.vectors) as (vector, _):
            worst = code.constant(~self.least_rank, self.dtype, _LANES)
            with code.repeat([vector, worst]) as iteration:
                chunk, best = iteration
                leaders = code.load(self._leaders_of(chunk), self.dtype, _LANES)
                iteration.update([chunk + self.vectors, code.minimum(best, leaders)])
                iteration.repeat_if(chunk + self.vectors < self.chunks)
            self.records.after(vector * _LANES).store(
                order.record(iteration[1], code.constant(0, s64))
            )
        return order.rank_in(self._sorted(self.vectors * _LANES).after(self.k - 1).load())

    def _promising_chunks(self, bound: Register) -> tuple[Register, Register]:
        """A list of the chunks that hold an element within the bound, and its length."""
        code, chunks = self.code, -(-self.row.length // (self.spans * _SPAN))
        listed = self.row.task.arena.take(8 * chunks)()
        with code.loop(chunks, [code.constant(0, s64)]) as (chunk, count):
            leaders = code.load(self._leaders_of(chunk), self.dtype, _LANES)
            code.store(code.offset(listed, count[0], s64), chunk)
            count.update([count[0] + code.convert(code.any(leaders <= bound), s64)])
        return listed, count[0]

    def _hits(self, bound: Register) -> tuple[Register, Register, Register]:
        """A list of places, each with a mask of candidates; its length; and their count."""
        code, (chunks, chunk_count) = self.code, self._promising_chunks(bound)
        listed = self.row.task.arena.take(16 * (self.row.length // _SPAN + self.spans + 1))()
        strict = code.maximum(bound, self.least_rank + 1) - 1
        with code.loop(chunk_count, [code.constant(0, s64)] * 2) as (number, outer):
            # Once k are found, a later element that only ties with the bound cannot win.
            limit = code.select(outer[1] < self.k, bound, strict)
            chunk = code.load(code.offset(chunks, number, s64), s64)
            with code.loop(self.spans, outer) as (span, inner):
                count, found = inner
                first = (chunk * self.spans + span) * _SPAN
                mask = self._mask(first, limit)
                for at, word in enumerate((first, mask)):
                    code.store(code.offset(listed, 2 * count + at, s64), word)
                inner.update(
                    [count + code.convert(mask.ne(0), s64), found + code.intrinsic("ctpop", mask)]
                )
            outer.update(inner)
        return listed, outer[0], outer[1]

    def _mask(self, first: Register, limit: Register) -> Register:
        """A bit for each element of a span that is within the limit, and within the row."""
        code, last_start = self.code, self.row.length - _SPAN
        start, mask = code.minimum(first, last_start), code.constant(0, s64)
        for number, x in enumerate(self._vectors(index_of(start, last_start + 1), _SPAN)):
            bits = code.cast("bitcast", self.row.order.rank([x]) <= limit, u16, 1)
            mask |= code.convert(bits, s64) << number * _LANES
        return shift_right_logical(mask, first - start)

    def _collect(self, hits: Register, hit_count: Register) -> Register:
        """Make records of the candidates, and return their count."""
        code, row = self.code, self.row
        with code.loop(hit_count, [code.constant(0, s64)]) as (number, count):
            first, mask = (code.load(code.offset(hits, 2 * number + at, s64), s64) for at in (0, 1))
            with code.repeat([count[0], mask]) as iteration:
                at, left = iteration
                place = first + code.pure_call(
                    "llvm.cttz.i64", s64, 1, left, code.constant(True, pred)
                )
                self.records.after(at).store(
                    row.order.record(row.ranks(index_of(place, row.length)), place)
                )
                iteration.update([at + 1, left & (left - 1)])
                iteration.repeat_if((left & (left - 1)).ne(0))
            count.update([iteration[0]])
        return count[0]

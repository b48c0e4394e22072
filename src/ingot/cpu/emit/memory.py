"""Loads and stores at symbolic offsets, by the cheapest instructions that stay inside the array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ingot.codegen.index import Guard, Index, Lane, Position, offset_of
from ingot.codegen.llvm.register import Register
from ingot.codegen.math.primitives import in_pieces
from ingot.cpu.emit.indices import Indices
from ingot.cpu.plan.tile import WIDEST_SHUFFLED_STRIDE, power_of_two
from ingot.hlo import ArrayType, Shape, pred, s32, s64
from ingot.hlo.sizes import at_most, is_static, split_constant
from ingot.lazy import cached_property

REGISTER_SIZED = 64
"""Arrays of up to this many bytes may live in registers, which masked moves would prevent."""


@dataclass(frozen=True)
class Array:
    """An array in memory."""

    pointer: Register
    type: ArrayType
    strides: Shape
    ahead: int = 0
    """If not 0, each vector that is read prompts a prefetch this many elements further on."""

    @cached_property
    def extent(self) -> int:
        """The elements from its first to its last. All may be read, even those not its own."""
        return 1 + sum((size - 1) * stride for size, stride in zip(self.type.shape, self.strides))

    def offset(self, at: Position) -> Index:
        return offset_of(at, self.strides)


def lane_of(index: Index) -> Lane:
    return next(x for x in index.variables if isinstance(x, Lane))


class Memory:
    def __init__(self, indices: Indices) -> None:
        self.indices, self.code = indices, indices.code
        self.zero_unless: dict[Register, Guard] = {}
        """Masked loads, which give zero in the lanes where their guard fails."""

    def address(self, array: Array, offset: Index) -> Register:
        """The constant goes last, so that unrolled copies share all the rest."""
        code, dtype = self.code, array.type.dtype
        shared, varying = offset.split()
        address = array.pointer
        if shared.terms:
            address = code.offset(address, self.indices.value(Index(shared.terms)), dtype)
        address = code.offset(address, shared.constant, dtype)
        return (
            code.offset(address, self.indices.value(varying), dtype) if varying.terms else address
        )

    def load(
        self, array: Array, offset: Index, guard: Guard = (), is_pure: bool = True
    ) -> Register:
        """Where `guard` fails, nothing outside the array is touched and the result is arbitrary."""
        code, dtype, extent = self.code, array.type.dtype, array.extent
        shared, varying = offset.split()
        if varying.terms:
            guard += lane_of(varying).guard
        if guard and offset.is_within(0, extent):
            guard = ()
        if not varying.terms:
            address = self._clamped(array, offset, 1) if guard else self.address(array, offset)
            return code.load(address, dtype, is_pure=is_pure)
        lane = lane_of(varying)
        active, unknown = _active_lanes(lane, guard)
        steps = varying.by_lane(lane.count)
        if not active:
            return code.constant(0, dtype, lane.width)
        if steps is not None:
            taken = steps if len(active) == lane.count else [steps[n] for n in active]
            first, last = min(taken), max(taken)
            start, span = shared + first, last - first + 1
            is_safe = not unknown or start.is_within(0, extent - span + 1)
            is_whole = not any(x.varies for x in unknown) and not at_most(extent + 1, span)
            is_contiguous = steps == list(range(lane.count))
            if not is_safe and is_contiguous and (code.target.has_masks or not is_whole):
                mask = self.indices.mask(guard, lane)
                strays = tuple(bound for bound in unknown if bound not in lane.guard)
                address = self._near(array, shared, strays, lane.width)
                loaded = code.load(address, dtype, lane.width, mask, is_pure)
                self.zero_unless[loaded] = guard
                return loaded
            if (is_safe or is_whole) and span <= WIDEST_SHUFFLED_STRIDE * lane.width:
                run = self._run(array, start, span, is_safe, is_pure)
                picks = [
                    steps[n] - first if n in active else n % run.lanes for n in range(lane.width)
                ]
                return code.shuffle(run, picks)
        if self._fits_in_a_permute(array, lane):
            return self._permuted(array, offset, lane, is_pure)
        mask = self.indices.mask(guard, lane)
        addresses = code.splat(self.address(array, offset), lane.width)  # Indices may all be equal.
        return code.load(addresses, dtype, lane.width, mask, is_pure)

    def _fits_in_a_permute(self, array: Array, lane: Lane) -> bool:
        target, dtype = self.code.target, array.type.dtype
        is_small = is_static(*array.type.shape, array.extent) and array.type.size > 1
        is_small = is_small and array.extent <= 2 * target.lanes(dtype)
        return target.has_masks and dtype.bits >= 32 and lane.width > 2 and is_small

    def _permuted(self, array: Array, offset: Index, lane: Lane, is_pure: bool) -> Register:
        """Look up a table that two registers hold, which is many times quicker than a gather."""
        code, dtype, lanes = self.code, array.type.dtype, self.code.target.lanes(array.type.dtype)
        integer, suffix = (s32, "d") if dtype.bits == 32 else (s64, "q")
        runs = [
            self._run(array, Index.of(at), min(lanes, array.extent - at), True, is_pure)
            for at in range(0, array.extent, lanes)
        ]
        low, high = (code.bitcast(code.resize(x, lanes), integer) for x in (runs[0], runs[-1]))
        name = f"llvm.x86.avx512.vpermi2var.{suffix}.512"
        indices = code.splat(code.convert(self.indices.value(offset), integer), lane.width)
        found = in_pieces(
            lambda part: code.pure_call(name, integer, lanes, low, part, high), lanes, indices
        )
        return code.bitcast(found, dtype)

    def _near(self, array: Array, start: Index, guard: Guard, width: int) -> Register:
        """The address for a masked load, moved into the array whenever no lane will be read.

        Lanes that are masked off never fault, but they are very slow on a page that is not mapped.
        """
        code, value = self.code, self.indices.value

        def is_near(index: Index) -> bool:
            return index.is_within(1 - width, array.extent)

        if not guard or is_near(start):
            return self.address(array, start)
        # If only outer loops stray, their share of the offset can be chosen outside the inner ones.
        uniform = tuple(bound for bound in guard if not bound.varies)
        deciding = {variable for bound in uniform for variable in bound.variables}
        outer = Index({x: n for x, n in start.terms.items() if x.variables & deciding})
        middle = (outer.low + outer.high) // 2
        if len(uniform) == len(guard) and is_near(start - outer + middle):
            chosen = code.select(self.indices.holds(uniform), value(outer), middle)
            moved = replace(array, pointer=code.offset(array.pointer, chosen, array.type.dtype))
            return self.address(moved, start - outer)
        is_inside = (value(start) > -width) & (value(start) < array.extent)
        return code.offset(array.pointer, code.select(is_inside, value(start), 0), array.type.dtype)

    def _clamped(self, array: Array, start: Index, span: int) -> Register:
        code, dtype = self.code, array.type.dtype
        at = code.minimum(code.maximum(self.indices.value(start), 0), array.extent - span)
        address = code.offset(array.pointer, at, dtype)
        if at_most(span, array.type.size):
            return address
        # The array may be too short to read from at all, and then the guard fails.
        blank = code.literal(code.module.data(bytes(span * dtype.itemsize), 8), None)
        is_readable = (code.constant(array.type.size, s64) > 0) & (at >= 0)
        return code.select(is_readable, address, blank)

    def _run(self, array: Array, start: Index, span: int, is_safe: bool, is_pure: bool) -> Register:
        """Read `span` neighbours into the first lanes of a vector."""
        code, dtype, width = self.code, array.type.dtype, power_of_two(span)
        address = self.address(array, start) if is_safe else self._clamped(array, start, span)
        if array.ahead and width * dtype.itemsize >= 32:
            code.prefetch(code.offset(address, array.ahead, dtype))
        if width == span or (is_safe and at_most(start.high + width, array.extent)):
            return code.load(address, dtype, width, is_pure=is_pure)
        if self._prefers_masks(array):
            return code.load(address, dtype, width, self._first_lanes(span, width), is_pure)
        pieces = [
            code.load(code.offset(address, at, dtype), dtype, length, is_pure=is_pure)
            for at, length in _powers_of_two(span)
        ]
        result = code.resize(pieces[0], width)
        for (at, length), piece in list(zip(_powers_of_two(span), pieces))[1:]:
            picks = [width + n - at if at <= n < at + length else n for n in range(width)]
            result = code.shuffle(result, picks, code.resize(piece, width))
        return result

    def _prefers_masks(self, array: Array) -> bool:
        return self.code.target.has_masks and not at_most(array.type.nbytes, REGISTER_SIZED)

    def _first_lanes(self, count: int, width: int) -> Register:
        return self.code.vector([lane < count for lane in range(width)], pred)

    def store(self, array: Array, elements: Sequence[tuple[Index, Register]]) -> None:
        """Store values at offsets. Strided vectors that interleave are transposed in registers."""
        groups: dict[Index, dict[int, Register]] = {}
        for offset, value in elements:
            shift, number = split_constant(offset.constant)
            groups.setdefault(Index(offset.terms, shift), {})[number] = value
        for base, values in groups.items():
            shared, varying = base.split()
            lane = lane_of(varying) if varying.terms else None
            stride = varying.terms.get(lane) if lane and len(varying.terms) == 1 else None
            for run in (
                _neighbours(sorted(values)) if stride not in (1, None) else [[n] for n in values]
            ):
                vectors = [self.code.splat(values[n], lane.width if lane else 1) for n in run]
                if lane and lane.guard:
                    for number, vector in zip(run, vectors):
                        address = self.address(array, (shared if stride == 1 else base) + number)
                        self.code.store(address, vector, self.indices.mask((), lane))
                elif lane is None or stride == 1:
                    self._store_run(array, shared + run[0], vectors[0], lane.count if lane else 1)
                elif stride is not None and len(run) > 1:
                    self._store_interleaved(array, shared + run[0], vectors, stride, lane.count)
                else:
                    self.code.store(
                        self.address(array, base + run[0]), vectors[0], self.indices.mask((), lane)
                    )

    def _store_run(self, array: Array, start: Index, value: Register, count: int) -> None:
        """Write the first `count` lanes."""
        code = self.code
        if count.bit_count() > 2 and self._prefers_masks(array):
            code.store(self.address(array, start), value, self._first_lanes(count, value.lanes))
            return
        for at, length in _powers_of_two(count):
            code.store(self.address(array, start + at), code.shuffle(value, range(at, at + length)))

    def _store_interleaved(
        self, array: Array, start: Index, vectors: list[Register], stride: int, count: int
    ) -> None:
        """Lane i of all the vectors, in order, goes to `start + i * stride`."""
        code, run, width = self.code, len(vectors), vectors[0].lanes
        if stride == run and run.bit_count() > 1:
            joined = code.concatenate(vectors + vectors[:1] * (power_of_two(run) - run))
            for at in range(0, run * count, width):
                picks = [n % run * width + n // run for n in range(at, at + width)]
                self._store_run(
                    array, start + at, code.shuffle(joined, picks), min(width, run * count - at)
                )
            return
        pitch = power_of_two(run)
        vectors = vectors + vectors[:1] * (pitch - run)
        zipped = [n // 2 + n % 2 * width for n in range(2 * width)]
        for _ in range(pitch.bit_length() - 1):
            pairs = zip(vectors, vectors[pitch // 2 :])
            vectors = [
                code.shuffle(a, half, b)
                for a, b in pairs
                for half in (zipped[:width], zipped[width:])
            ]
        rows = (
            [(0, 0, run * count)]
            if stride == run
            else [(n * stride, n * pitch, run) for n in range(count)]
        )
        for target, source, length in rows:
            for done in range(0, length, width):
                number, lane = divmod(source + done, width)
                taken = min(width, length - done)
                piece = code.shuffle(vectors[number], range(lane, lane + power_of_two(taken)))
                self._store_run(array, start + target + done, piece, taken)


def _active_lanes(lane: Lane, guard: Guard) -> tuple[set[int], Guard]:
    """The lanes that pass the bounds known now, and the bounds known only at run time."""
    active, unknown = set(range(lane.count)), []
    for bound in guard:
        if (values := bound.by_lane(lane.count)) is None:
            unknown.append(bound)
        else:
            active -= {number for number, value in enumerate(values) if value < 0}
    return active, tuple(unknown)


def _powers_of_two(count: int) -> list[tuple[int, int]]:
    """Cut `count` elements into runs whose lengths are powers of two, as (start, length)."""
    lengths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
    return [(count - count % (2 * length), length) for length in lengths]


def _neighbours(numbers: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs

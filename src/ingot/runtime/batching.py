"""Serves any batch size with code for a few tiles of rows, where the rows are independent.

The proof is made on the program of each size that arrives, since a graph may do something else at
any size. Sizes share tiles if their programs, rebuilt for one count of rows, are the same.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ingot.cpu.plan.threads import WORTH_A_THREAD
from ingot.hlo import Computation, Program
from ingot.hlo.fingerprint import fingerprint
from ingot.lazy import cached_property
from ingot.passes.counters import split_counters
from ingot.passes.pipeline import optimise
from ingot.passes.rows import Rows, without_messages
from ingot.passes.simplify import simplify
from ingot.runtime import locks
from ingot.runtime.executable import Executable
from ingot.runtime.function import Provisional, Specialisation
from ingot.runtime.image import Layout, counter_image, layouts
from ingot.runtime.options import Options
from ingot.runtime.tiles import Stretch, Tiles
from ingot.runtime.variable import Variable

_SMALL, _PRIVATE, _SHARED = 4, 16, 48
"""Rows in a tile. One thread runs a private tile, and all work together on a shared one."""
_GROWTH, _GROWS_FROM_TILES = 16, 64
_ENOUGH_CYCLES = 100_000
"""A private tile with this much work gains nothing from being larger."""
_CACHED_WEIGHTS = 16
"""The share of the last cache that weights can count on, in sizes of the second."""
_MOST_TILES = 1 << 20
_MOST_FAMILIES = 16


class Batches:
    """The tiles of one function."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._families: dict[Hashable, _Family] = {}
        self._first: tuple[Program, Sequence[Variable]] | None = None

    def serve(
        self,
        program: Program,
        variables: Sequence[Variable],
        earlier: Sequence[Sequence[Layout]],
        exact: Callable[[], Specialisation],
    ) -> Specialisation | None:
        """What can stand in for `exact` code, if the arguments differ from earlier ones in rows."""
        arguments, results = _arguments(program, variables), layouts(program.result_types)
        if not any(x.nbytes for x in results) and (empty := self._serve_empty(program, variables)):
            return empty
        self._first = self._first or (program, variables)
        batched = max((_changed_rows(arguments, other) for other in earlier), key=len, default=())
        if not batched or (count := arguments[batched[0]].shape[0]) == 0:
            return None
        key = _kind(program, variables, batched)
        if count > 1:
            family = self._family(program, variables, batched)
        else:  # A single row proves nothing, but it may be what another size was proved to do.
            family = self._families.get(key)
            if family is None and _kind(*self._first, batched) == key:
                family = self._family(*self._first, batched)
            if family and not family.has_single_row(program):
                return None
        return _Tiled(family, count, arguments, results, exact) if family else None

    def _serve_empty(
        self, program: Program, variables: Sequence[Variable]
    ) -> Specialisation | None:
        """With no elements to compute or to check, at most the counters need code."""
        rest, counting = split_counters(program)
        if rest.updates or (rest.computation.effects and optimise(rest).main.effects):
            return None
        first, results = len(_arguments(program, variables)), layouts(program.result_types)
        image = counting and counter_image(counting, first, self.options)
        count = Executable.load(image, variables, self.options) if image else tuple
        return lambda *_: (*count(), *(np.empty(x.shape, x.dtype) for x in results))

    def _family(
        self, program: Program, variables: Sequence[Variable], batched: tuple[int, ...]
    ) -> _Family | None:
        if (count := program.parameter_types[batched[0]].shape[0]) < 2:
            return None
        rows = Rows(program.computation, batched, count)
        batched_results = rows.batched_results()
        if batched_results is None or split_counters(program)[0].updates:
            return None
        has_rows = [at in batched for at in range(len(_arguments(program, variables)))]
        has_rows += batched_results[: len(program.result_types)]
        family = _Family(program, rows, has_rows, variables, self.options)
        key = _kind(program, variables, batched)
        if len(self._families) == _MOST_FAMILIES and key not in self._families:
            del self._families[next(iter(self._families))]
        known = self._families.setdefault(key, family)
        return known if known.identity == family.identity else None


def _arguments(program: Program, variables: Sequence[Variable]) -> tuple[Layout, ...]:
    return layouts(program.parameter_types[: len(program.parameter_types) - len(variables)])


def _kind(program: Program, variables: Sequence[Variable], batched: tuple[int, ...]) -> Hashable:
    """All that a program takes, apart from its count of rows."""
    arguments = enumerate(_arguments(program, variables))
    rows = [(x.dtype, len(x.shape), x.shape[1:]) if at in batched else x for at, x in arguments]
    return batched, *rows, *variables


def _changed_rows(arguments: Sequence[Layout], other: Sequence[Layout]) -> tuple[int, ...]:
    """The arguments that differ, if they differ only in a first dimension that they share."""
    changed = tuple(at for at, pair in enumerate(zip(arguments, other)) if pair[0] != pair[1])
    sizes = set()
    for at in changed:
        (dtype, shape), (other_dtype, other_shape) = arguments[at], other[at]
        if (dtype, len(shape), shape[1:]) != (other_dtype, len(other_shape), other_shape[1:]):
            return ()
        sizes.add(shape[0])
    return changed if len(sizes) == 1 else ()


class _Family:
    """One program, for any count of rows. A tile is compiled when it is first needed."""

    def __init__(
        self,
        program: Program,
        rows: Rows,
        has_rows: Sequence[bool],
        variables: Sequence[Variable],
        options: Options,
    ) -> None:
        self._program, self._rows, self._variables = program, rows, variables
        self._options = options
        self._tiles: dict[int, Executable] = {}
        self.has_rows = has_rows
        """For each argument, and then each result."""
        self.identity = fingerprint(self._rebuilt(_SMALL))

    def _rebuilt(self, size: int) -> Program:
        return dataclasses.replace(self._program, computation=self._rows.rebuilt(size))

    def has_single_row(self, program: Program) -> bool:
        """Whether `program` is this one for one row."""

        def digest(whole: Program, computation: Computation) -> bytes:
            return fingerprint(dataclasses.replace(whole, computation=simplify(computation)))

        own = digest(self._program, self._rows.rebuilt(1))
        return own == digest(program, without_messages(program.computation))

    def tile(self, size: int, is_private: bool = False) -> Executable:
        options = self._options.on_one_thread if is_private else self._options
        if size not in self._tiles:
            with locks.compiling:
                if size not in self._tiles:
                    self._tiles[size] = Executable(self._rebuilt(size), self._variables, options)
        return self._tiles[size]

    @cached_property
    def _has_small_weights(self) -> bool:
        """If the weights stay in cache, threads do best with rows of their own."""
        small = self.tile(_SMALL)
        small.prepare()
        room = _CACHED_WEIGHTS * self._options.target.level2_bytes
        return sum(x.nbytes for x in small.weights.arrays) <= room

    def cover(self, count: int) -> list[Stretch]:
        """Tiles for every row. The last may go over some rows again."""
        large = self._private(count) if self._has_small_weights else self._shared(count)
        done = min(count, sum(stretch.rows * stretch.tiles for stretch in large))
        return large + self._in_order(_SMALL, done, count)

    def _in_order(self, size: int, first: int, count: int) -> list[Stretch]:
        whole, rest = divmod(count - first, size)
        stretches = [(first, whole), (count - size, int(rest > 0))]
        return [Stretch(self.tile(size), size, *x) for x in stretches if x[1]]

    def _shared(self, count: int) -> list[Stretch]:
        """Each tile reads all the weights, so a long remainder is better off in a large one."""
        is_rest_long = count > _SHARED and count % _SHARED > _SHARED // 4
        return self._in_order(_SHARED, 0, count if is_rest_long else count - count % _SHARED)

    def _private(self, count: int) -> list[Stretch]:
        threads, size = self._options.threads, _PRIVATE
        while count // size > _MOST_TILES or (
            count // size >= _GROWS_FROM_TILES * threads
            and self.tile(size, is_private=True).image.cycles < _ENOUGH_CYCLES
        ):
            size *= _GROWTH
        stretches, done = [], 0
        while size >= _PRIVATE:
            tiles = (count - done) // size
            leaves_rest = size > _PRIVATE or self.tile(_SMALL).image.is_threaded
            if leaves_rest and tiles % threads <= threads // 2:
                tiles -= tiles % threads  # Most threads would have nothing to do meanwhile.
            if tiles:
                tile = self.tile(size, is_private=True)
                busy = min(threads, tiles, int(tile.image.cycles * tiles // WORTH_A_THREAD))
                stretches.append(Stretch(tile, size, done, tiles, max(busy, 1)))
            done, size = done + tiles * size, size // _GROWTH
        return stretches


class _Tiled(Provisional):
    def __init__(
        self,
        family: _Family,
        count: int,
        arguments: Sequence[Layout],
        results: Sequence[Layout],
        exact: Callable[[], Specialisation],
    ) -> None:
        self._family, self._count, self.exact = family, count, exact
        self._arguments, self._results = arguments, results

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._tiles(*arrays) if self._count >= _SMALL else self._call_padded(arrays)

    @cached_property
    def _tiles(self) -> Tiles:
        flagged = zip([*self._arguments, *self._results], self._family.has_rows)
        row_bytes = [layout.nbytes // self._count if flag else 0 for layout, flag in flagged]
        return Tiles(self._family.cover(self._count), self._arguments, self._results, row_bytes)

    def _call_padded(self, arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Pad with copies of the last row, which can fail no check that the batch would pass."""
        picks, has_rows = np.arange(_SMALL), self._family.has_rows
        padded = [x.take(picks, 0, mode="clip") if flag else x for x, flag in zip(arrays, has_rows)]
        results = zip(self._family.tile(_SMALL)(*padded), self._results, has_rows[len(arrays) :])
        return tuple([x[: layout.shape[0]].copy() if flag else x for x, layout, flag in results])

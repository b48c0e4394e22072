"""Prepared weights, and making them again when a variable that they came from has changed."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ingot.background import Background
from ingot.cpu.abi import round_up
from ingot.errors import Error
from ingot.runtime import locks, memory
from ingot.runtime.deferred import Deferred
from ingot.runtime.native.records import Prepared
from ingot.runtime.variable import Variable

if TYPE_CHECKING:
    from ingot.hlo import Computation, Value

_SHARED_FROM = 16 << 10
_THREADED_FROM = 4 << 20
_MOST_THREADS = 4
"""Each thread holds one weight twice, and more would only wait for the GIL."""
_DOMINANT_SHARE = 1 / 4

_shared: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
"""Large weights by how they were made. Code for other shapes mostly packs them in the same way."""


class Recipe(NamedTuple):
    """Equal for weights that are made in the same way."""

    fingerprint: bytes
    sources: tuple[int, ...]
    """The positions of those that it is made from."""


class Weights:
    """Its methods may be called only during a turn at the `sources`."""

    def __init__(
        self, prepare: Deferred[Computation], sources: Sequence[Variable], threads: int = 1
    ) -> None:
        self._prepare, self.sources, self._threads = prepare, tuple(sources), threads
        self.arrays: list[np.ndarray] = []
        self.recipes: Sequence[Recipe | None] = ()
        """Once there are arrays, that of each large one."""
        self.record = Prepared(version=-1)

    @property
    def _version(self) -> int:
        return sum(variable.version for variable in set(self.sources))

    def refresh(self) -> None:
        with locks.preparing:
            if self.record.version != self._version:
                try:
                    self.install(self._make(), self.recipes)
                except MemoryError:
                    raise Error("there is not enough memory to prepare the weights") from None

    def install(self, arrays: Sequence[np.ndarray], recipes: Sequence[Recipe | None]) -> None:
        """Take dense, aligned arrays as the weights for the sources' present values."""
        self.arrays, self.recipes = list(arrays), recipes
        for array, recipe in zip(arrays, recipes):
            if recipe:
                _shared[self._key(recipe)] = array
        self._addresses = (ctypes.c_void_p * len(arrays))(*map(memory.address_of, arrays))
        self.record.addresses = ctypes.addressof(self._addresses)
        self.record.version = self._version

    def _key(self, recipe: Recipe) -> Hashable:
        sources = [self.sources[position] for position in recipe.sources]
        return recipe.fingerprint, *[(source.identity, source.version) for source in sources]

    def _make(self) -> list[np.ndarray]:
        from ingot.hlo import evaluate, leaves, make_tuple, post_order

        prepare = self._prepare.value
        values = leaves(prepare.root)
        self.recipes = self.recipes or _recipes(values, prepare.parameters)
        arrays = {
            value: _as_type_of(value, found)
            for value, recipe in zip(values, self.recipes)
            if recipe and (found := _shared.get(self._key(recipe))) is not None
        }
        self.arrays = []  # No call is using stale weights, so their memory can go first.
        missing = list(dict.fromkeys(x for x in values if x not in arrays))
        # Pages that are never touched, because a weight is already in place, cost nothing.
        size = sum(round_up(x.array_type.nbytes) for x in missing)
        slab = memory.Slab(size)
        places = {value: slab.take(value.array_type.nbytes) for value in missing}
        variables = dict(zip(prepare.parameters, self.sources))
        # The back end sees complex numbers as pairs of their parts.
        known = {x: _as_type_of(x, variable.storage) for x, variable in variables.items()}

        def make(group: list[Value]) -> dict[Value, np.ndarray]:
            sources = [variables[op] for op in post_order(group) if op in variables]
            dense = dict(zip(group, evaluate(make_tuple(group), known)))
            _release(sources)  # What has been padded or scaled needs them no more.
            for value, array in dense.items():
                if not memory.is_aligned(array):
                    dense[value] = memory.aligned_copy(array, places[value])
            _release(sources)
            return dense

        helpers = min(self._threads, _MOST_THREADS) - 1 if size >= _THREADED_FROM else 0
        groups = _by_largest_source(missing)
        # One that dwarfs the rest is done first, so that its temporaries never lie beside them.
        if groups and sum(x.array_type.nbytes for x in groups[0]) > size * _DOMINANT_SHARE:
            arrays.update(make(groups.pop(0)))
        with Background(make, helpers) as made:
            made.add(groups)
            for results in made.results():
                arrays.update(results)
        return [arrays[value] for value in values]


def _release(variables: Sequence[Variable]) -> None:
    for variable in variables:
        variable.release()


def _by_largest_source(values: Sequence[Value]) -> list[list[Value]]:
    """Groups to make together, such as a matrix's bytes and their scales, which share much work."""
    from ingot.hlo import post_order

    groups: dict[Value, list[Value]] = {}
    for value in values:
        sources = (op for op in post_order([value]) if not op.operands)
        groups.setdefault(max(sources, key=lambda op: op.size), []).append(value)
    return [groups[source] for source in sorted(groups, key=lambda op: -op.size)]


def _as_type_of(value: Value, array: np.ndarray) -> np.ndarray:
    if (array.dtype, array.shape) == (value.dtype.numpy, value.shape):
        return array
    return array.ravel().view(value.dtype.numpy).reshape(value.shape)


def _recipes(values: Sequence[Value], parameters: Sequence[Value]) -> list[Recipe | None]:
    from ingot.hlo import Computation, Program, ops, post_order
    from ingot.hlo.fingerprint import fingerprint
    from ingot.passes.invariance import with_parameters

    positions = {parameter: position for position, parameter in enumerate(parameters)}

    def recipe(value: Value) -> Recipe:
        used = [op for op in post_order([value]) if op in positions]
        own = [ops.Parameter(number, op.type) for number, op in enumerate(used)]
        alone = with_parameters(Computation("weight", (), value), own, dict(zip(used, own)))
        return Recipe(fingerprint(Program(alone)), tuple(positions[op] for op in used))

    return [recipe(x) if x.array_type.nbytes >= _SHARED_FROM else None for x in values]

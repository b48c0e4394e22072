"""Turns TensorFlow functions or an HLO computation into the model that is built."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.aot.batches import TILE_ROWS, results_with_rows
from ingot.aot.model import Kept, Model, Port, Signature, Tile
from ingot.aot.shapes import InputShapes
from ingot.api.functions import GraphFunction
from ingot.api.programs import to_program
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Program, ops
from ingot.hlo.text.tuples import with_flat_signature
from ingot.lazy import cached_property
from ingot.passes.counters import split_counters
from ingot.passes.invariance import with_parameters
from ingot.runtime.variable import Variable

DEFAULT_SIGNATURE = "serving_default"

Fed = Iterable[str]
"""The names of the variables to leave unfrozen, or the word `all`."""


def freeze_computation(computation: hlo.Computation) -> Model:
    program = Program(with_flat_signature(computation))
    inputs, outputs = (
        tuple(Port(str(position), type) for position, type in enumerate(types))
        for types in (program.parameter_types, program.result_types)
    )
    return Model((Signature(DEFAULT_SIGNATURE, inputs, outputs, (Tile(1, program),)),))


def freeze(
    functions: Mapping[str, GraphFunction], shapes: InputShapes, fed: Fed, architecture: str
) -> Model:
    """The functions share their variables. Those that are neither fed nor written are frozen."""
    shapes.check(declared for function in functions.values() for declared in function.inputs)
    functions = {name: function.in_order_of_names() for name, function in functions.items()}
    first = next(iter(functions.values()))
    session = first.session.clone()  # Translating adds to a model's state.
    store = session.store
    store.is_repeatable = True
    store.restart_nodes(store.unseeded)
    store.architecture = architecture
    sources = [
        _Source(name, function.within(session), shapes.ports(function.inputs))
        for name, function in functions.items()
    ]
    keys = first.variables.keys_by_name()
    fed_keys = _fed_keys(fed, keys, sources, store.variables)
    observed = {key for source in sources for key in source.sample.observed}.union(fed_keys)
    for source in sources:
        source.ignores_counters = observed.isdisjoint(source.sample.counters)

    written = [
        key for x in sources for rows in x.tile_rows[:2] for key in x.translated(rows).written
    ]
    kept = list(dict.fromkeys([*fed_keys, *written]))
    names = {key: name for name, key in keys.items()}
    return Model(
        tuple(source.signature(kept, store.variables) for source in sources),
        tuple(
            Kept(names.get(key, key), store.read(key), key in written, key in fed_keys)
            for key in kept
        ),
    )


def _fed_keys(
    fed: Fed, keys: Mapping[str, str], sources: Sequence[_Source], held: Mapping[str, Variable]
) -> list[str]:
    if fed == "all":
        used = {key for source in sources for key in source.sample.keys}
        return sorted(used.intersection(keys.values()))
    chosen = [keys.get(name, name) for name in ([fed] if isinstance(fed, str) else fed)]
    for key in chosen:
        if key not in held:
            raise Error(f"there is no numeric variable {key!r} to feed; there are {list(keys)}")
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class _Translated:
    """A program whose last parameters are the variables with these keys."""

    program: Program
    keys: tuple[str, ...]

    @property
    def input_count(self) -> int:
        return len(self.program.parameter_types) - len(self.keys)

    @property
    def written(self) -> list[str]:
        return [self.keys[number - self.input_count] for number in self.program.updates]

    @cached_property
    def without_counters(self) -> _Translated:
        """Inference often advances a seed that only training uses. That need not be state."""
        rest, _ = split_counters(self.program)
        return self if rest.updates else replace(self, program=rest)

    @property
    def counters(self) -> set[str]:
        return set(self.written).difference(self.without_counters.written)

    @property
    def observed(self) -> set[str]:
        return set(self.keys) - self.counters

    def as_tile(self, rows: int, kept: Sequence[str], held: Mapping[str, Variable]) -> Tile:
        """Put the parameters in the order that every tile of the model shares."""
        computation, count = self.program.computation, self.input_count
        frozen = sorted(set(self.keys).difference(kept))
        numbers = {key: number for number, key in enumerate([*kept, *frozen], count)}
        new = {key: ops.Parameter(number, held[key].type) for key, number in numbers.items()}
        inputs, old = computation.parameters[:count], computation.parameters[count:]
        replaced = {parameter: new[key] for parameter, key in zip(old, self.keys)}
        program = Program(
            with_parameters(
                computation, [*inputs, *new.values()], dict(zip(inputs, inputs)) | replaced
            ),
            weights=frozenset(numbers[key] for key in frozen),
            updates=tuple(numbers[key] for key in self.written),
        )
        return Tile(rows, program, tuple(held[key] for key in frozen))


class _Source:
    """One function, which is translated for each count of rows that is asked about."""

    def __init__(self, name: str, function: GraphFunction, inputs: tuple[Port, ...]) -> None:
        self.name, self.function, self.inputs = name, function, inputs
        self.batched = [position for position, port in enumerate(inputs) if port.has_rows]
        self.tile_rows = TILE_ROWS if self.batched else (1,)
        self.ignores_counters = False
        self._translate = functools.cache(self._translate_anew)
        self.sample = self._translate(1)

    def _translate_anew(self, rows: int) -> _Translated:
        types = [
            _with_rows(port.type, rows) if port.has_rows else port.type for port in self.inputs
        ]
        try:
            whole = to_program(self.function, types)
        except Error as error:
            if not self.batched or (rows == 1 and isinstance(error, UnsupportedError)):
                raise
            raise self._needs_batch(f"for a batch of {rows}, {error}") from None
        return _Translated(whole.program, tuple(whole.variables))

    def _needs_batch(self, reason: str) -> Error:
        return _NeedsBatch(
            f"{self.name!r} cannot take its batch size at run time: {reason}\n"
            "hint: fix the size, as in --batch 1, or each input's with --shape NAME=SIZE,SIZE,..."
        )

    def translated(self, rows: int) -> _Translated:
        translated = self._translate(rows)
        return translated.without_counters if self.ignores_counters else translated

    def signature(self, kept: Sequence[str], held: Mapping[str, Variable]) -> Signature:
        tiles = tuple(self.translated(rows).as_tile(rows, kept, held) for rows in self.tile_rows)
        names = self.function.outputs or self.function.entry.fetches
        if not self.batched:
            outputs = tuple(map(Port, names, tiles[0].program.result_types))
            return Signature(self.name, self.inputs, outputs, tiles)
        try:
            has_rows = results_with_rows(
                lambda rows: self.translated(rows).as_tile(rows, kept, held).program,
                self.batched,
                self.function.session.proto,
            )
        except _NeedsBatch:
            raise
        except Error as error:
            raise self._needs_batch(str(error)) from None
        outputs = tuple(
            Port(name, _with_rows(type, type.shape[0] // 2) if flag else type, flag)
            for name, type, flag in zip(names, tiles[1].program.result_types, has_rows)
        )
        return Signature(self.name, self.inputs, outputs, tiles)


class _NeedsBatch(Error):
    """An error that already says how to fix the batch size."""


def _with_rows(type: ArrayType, rows: int) -> ArrayType:
    return ArrayType(type.dtype, (rows, *type.shape[1:]))

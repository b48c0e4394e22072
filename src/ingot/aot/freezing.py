"""Turns TensorFlow functions or an HLO computation into the model that is built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.aot.model import BuiltTensor, Kept, Model, Signature, Version
from ingot.aot.regions import Region
from ingot.aot.shapes import InputShapes
from ingot.aot.versions import Draft, draft_versions
from ingot.api.functions import GraphFunction
from ingot.cpu.emit.sizes import given_symbols
from ingot.errors import Error
from ingot.hlo import Program, ops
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
        tuple(BuiltTensor(str(position), type) for position, type in enumerate(types))
        for types in (program.parameter_types, program.result_types)
    )
    types = tuple(program.parameter_types)
    version = Version(program, Region(types, (), {x: x.hint for x in given_symbols(program)}))
    positions = tuple(port.name for port in inputs)
    return Model((Signature(DEFAULT_SIGNATURE, inputs, outputs, (version,), positions),))


def freeze(
    functions: Mapping[str, GraphFunction],
    shapes: InputShapes,
    fed: Fed,
    architecture: str,
    is_for_c: bool = True,
) -> Model:
    """The functions share their variables. Those that are neither fed nor written are frozen."""
    shapes.check(declared for function in functions.values() for declared in function.inputs)
    first = next(iter(functions.values()))
    session = first.session.clone()  # Translating adds to a model's state.
    store = session.store
    store.is_repeatable = True
    store.restart_nodes(store.unseeded)
    store.architecture = architecture
    sources = [
        _Source(name, function.within(session), shapes, is_for_c)
        for name, function in functions.items()
    ]
    keys = first.variables.keys_by_name()
    fed_keys = _fed_keys(fed, keys, sources, store.variables)
    observed = {key for x in sources for y in x.programs for key in y.observed}.union(fed_keys)
    for source in sources:
        if all(observed.isdisjoint(x.counters) for x in source.programs):
            source.programs = [x.without_counters for x in source.programs]

    written = [key for source in sources for x in source.programs for key in x.written]
    kept = list(dict.fromkeys([*fed_keys, *written]))
    names = {key: name for name, key in keys.items()}
    variables = tuple(
        Kept(
            names.get(x, x),
            store.read(x),
            x in written,
            x in fed_keys,
            is_internal=x in store.node_states,
            is_unseeded=x in store.unseeded,
        )
        for x in kept
    )
    return Model(tuple(source.signature(kept, store.variables) for source in sources), variables)


def _fed_keys(
    fed: Fed, keys: Mapping[str, str], sources: Sequence[_Source], held: Mapping[str, Variable]
) -> list[str]:
    if fed == "all":
        used = {key for source in sources for x in source.programs for key in x.keys}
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

    def as_version(
        self, draft: Draft, kept: Sequence[str], held: Mapping[str, Variable]
    ) -> Version:
        """Put the parameters in the order that every version of the model shares."""
        computation, count = self.program.computation, self.input_count
        frozen = sorted(set(self.keys).difference(kept))
        numbers = {key: number for number, key in enumerate([*kept, *frozen], count)}
        new = {key: ops.Parameter(number, held[key].type) for key, number in numbers.items()}
        inputs, old = computation.parameters[:count], computation.parameters[count:]
        replaced = {parameter: new[key] for parameter, key in zip(old, self.keys)}
        halves = {self.keys[number - count]: half for number, half in self.program.halves}
        program = Program(
            with_parameters(
                computation, [*inputs, *new.values()], dict(zip(inputs, inputs)) | replaced
            ),
            weights=frozenset(numbers[key] for key in frozen),
            updates=tuple(numbers[key] for key in self.written),
            guards=draft.region.guards,
            halves=tuple((numbers[key], halves[key]) for key in frozen if key in halves),
        )
        band = 0 if program.updates else draft.band
        return Version(program, draft.region, tuple(held[key] for key in frozen), band)


class _Source:
    """One function, and its programs."""

    def __init__(
        self, name: str, function: GraphFunction, shapes: InputShapes, is_for_c: bool
    ) -> None:
        self.name, self.function = name, function
        in_order = function.in_order_of_names()
        ports = shapes.ports(in_order.inputs)
        self.inputs, self.result_types, self.drafts = draft_versions(in_order, ports, is_for_c)
        self.programs = [_Translated(x.program, x.variables) for x in self.drafts]

    def signature(self, kept: Sequence[str], held: Mapping[str, Variable]) -> Signature:
        function = self.function
        versions = [x.as_version(y, kept, held) for x, y in zip(self.programs, self.drafts)]
        outputs = tuple(
            map(BuiltTensor, function.outputs or function.entry.fetches, self.result_types)
        )
        has_order = function.has_order or len(function.inputs) == 1
        positions = tuple(port.name for port in function.inputs if has_order)
        is_named = function.outputs is not None
        return Signature(self.name, self.inputs, outputs, tuple(versions), positions, is_named)

"""What a front end hands to a back end: a computation, and the role of each parameter."""

from __future__ import annotations

from dataclasses import dataclass

from ingot.hlo.computation import Computation
from ingot.hlo.sizes import Condition, symbols_in
from ingot.hlo.types import ArrayType, DType, leaf_types


@dataclass(frozen=True)
class Program:
    """A computation from arrays to a flat tuple of arrays: the results, and then the updates."""

    computation: Computation
    weights: frozenset[int] = frozenset()
    """Parameters that seldom change. Work that needs only these is done ahead of the calls."""
    updates: tuple[int, ...] = ()
    """The parameters that the last elements of the root overwrite, unless a check fails."""
    guards: tuple[Condition, ...] = ()
    """What must hold of its symbols. Each symbol is a whole dimension of some parameter."""
    halves: tuple[tuple[int, DType], ...] = ()
    """Weights of float32, each with a 16-bit type that will always hold its values exactly."""

    @property
    def parameter_types(self) -> list[ArrayType]:
        return [parameter.array_type for parameter in self.computation.parameters]

    @property
    def has_result_sizes(self) -> bool:
        """Whether the shape of some result depends on data."""
        defined = self.computation.defined_symbols
        return any(not symbols_in(x.shape).isdisjoint(defined) for x in self.result_types)

    @property
    def result_types(self) -> list[ArrayType]:
        types = leaf_types(self.computation.root.type)
        return types[: len(types) - len(self.updates)]

"""What is built: signatures as programs, and the variables that callers keep."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ingot.aot.regions import Region
from ingot.cpu.abi import round_up
from ingot.hlo import ArrayType, Program, Size
from ingot.hlo.sizes import Symbol, Symbolic, bind_symbols, same, substitute
from ingot.lazy import cached_property
from ingot.runtime.variable import Variable

ROWS = "rows"
"""The name of the size that all the open first dimensions share, if they do."""


@dataclass(frozen=True, eq=False)
class BuiltTensor:
    """An input or an output."""

    name: str
    type: ArrayType
    default: np.ndarray | None = None


@dataclass(frozen=True)
class Version:
    """A signature's program for the input shapes in one region.

    The program's parameters are the inputs, then all the model's kept variables, then `frozen`.
    """

    program: Program
    region: Region
    frozen: tuple[Variable, ...] = ()
    band: int = 0
    """If its one symbol counts rows that are independent, how many to take at a time."""


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    inputs: tuple[BuiltTensor, ...]
    outputs: tuple[BuiltTensor, ...]
    """Their types are those of one version."""
    versions: tuple[Version, ...]
    """A call takes the first that serves it."""
    positions: tuple[str, ...] = ()
    """The order in which Python may pass the inputs without their names."""
    has_named_outputs: bool = False

    @cached_property
    def dimensions(self) -> list[Size]:
        """Those of all the inputs, end to end."""
        return [size for port in self.inputs for size in port.type.shape]

    @cached_property
    def sizes(self) -> list[Symbol]:
        """What a caller must give."""
        symbols = (size.symbol for size in self.dimensions if isinstance(size, Symbolic))
        return list(dict.fromkeys(filter(None, symbols)))

    @property
    def has_result_sizes(self) -> bool:
        return any(version.program.has_result_sizes for version in self.versions)

    @property
    def is_fixed(self) -> bool:
        return not self.sizes and not self.has_result_sizes

    @cached_property
    def shape_slots(self) -> list[int]:
        """For each output, the most dimensions that it can have, or 1 if that is none."""
        types = zip(*(version.program.result_types for version in self.versions))
        return [max(1, *(type.rank for type in alike)) for alike in types]

    def always(self, position: int, measure: str) -> Size | None:
        """An output's `size` or `rank`, if every version agrees with the output's type on it."""
        stated: Size = getattr(self.outputs[position].type, measure)
        for version in self.versions:
            shapes = zip(self.inputs, version.region.types)
            values = bind_symbols((port.type.shape, type.shape) for port, type in shapes)
            actual = getattr(version.program.result_types[position], measure)
            if not same(substitute(stated, values), actual):
                return None
        return stated


@dataclass(frozen=True)
class Kept:
    """A variable that lives in the caller's memory."""

    name: str
    initial: np.ndarray
    is_written: bool
    is_fed: bool
    """Whether the user asked for it. The others are kept only because some signature writes."""
    is_internal: bool = False
    """Whether it is what a node keeps for itself, and none of the model's own variables."""
    is_unseeded: bool = False
    """Whether it is the state of a random op that has no seed, and so may start as any bytes."""

    @property
    def type(self) -> ArrayType:
        return ArrayType.of(self.initial)


@dataclass(frozen=True)
class Model:
    signatures: tuple[Signature, ...]
    variables: tuple[Kept, ...] = ()
    """Those that are fed come first."""

    @cached_property
    def offsets(self) -> list[int]:
        """Where each variable starts in the caller's block of them, and where the block ends."""
        sizes = (round_up(max(variable.type.nbytes, 1)) for variable in self.variables)
        return list(accumulate(sizes, initial=0))

"""What is built: signatures as programs of fixed shapes, and the variables that callers keep."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ingot.cpu.abi import round_up
from ingot.hlo import ArrayType, Program
from ingot.lazy import cached_property
from ingot.runtime.variable import Variable


@dataclass(frozen=True)
class Port:
    """An input or an output. If it `has_rows`, its type is that for a batch of one row."""

    name: str
    type: ArrayType
    has_rows: bool = False


@dataclass(frozen=True)
class Tile:
    """A signature for one count of rows.

    The program's parameters are the inputs, then all the model's kept variables, then `frozen`.
    """

    rows: int
    program: Program
    frozen: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    tiles: tuple[Tile, ...]
    """From the smallest up. There is just one unless the batch size is given at run time."""

    @property
    def takes_rows(self) -> bool:
        return any(port.has_rows for port in self.inputs)


@dataclass(frozen=True)
class Kept:
    """A variable that lives in the caller's memory."""

    name: str
    initial: np.ndarray
    is_written: bool
    is_fed: bool
    """Whether the user asked for it. The others are kept only because some signature writes."""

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

"""Compiles each tile of a model for each CPU, with the back end of the just-in-time path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ingot.aot.constants import Constants
from ingot.aot.model import Signature, Tile
from ingot.cpu.abi import Compiled
from ingot.cpu.compiler import compile_program
from ingot.cpu.llvm.code import Module
from ingot.cpu.target import Target
from ingot.precision import Precision
from ingot.runtime.deferred import Deferred
from ingot.runtime.weights import Weights

_ENOUGH_CYCLES = 2_000_000
"""With this much work for each thread, a larger tile is not worth its code and weights."""


@dataclass(frozen=True)
class CompiledTile:
    """One tile's code for one CPU, and the addresses of its weights."""

    rows: int
    module: Module
    compiled: Compiled
    weights: tuple[str, ...]


class TileCompiler:
    """Collects the code and the weights of one object."""

    def __init__(
        self,
        variants: Sequence[Target],
        threads: int,
        precision: Precision,
        report: Callable[[str], None],
    ) -> None:
        self.variants, self.threads, self._report = variants, threads, report
        self.precision = precision
        self.constants = Constants()
        self.tiles: list[CompiledTile] = []

    def add(self, signature: Signature) -> list[list[CompiledTile]]:
        """For each variant, as many tiles as are worth having."""
        return [self._add_tiles(signature, target) for target in self.variants]

    def _add_tiles(self, signature: Signature, target: Target) -> list[CompiledTile]:
        first = len(self.tiles)
        for tile in signature.tiles:
            batch = f", {tile.rows} at a time" if signature.takes_rows else ""
            self._report(f"Compiling {signature.name} for {target.cpu}{batch}")
            self.tiles.append(self._compile(tile, target))
            if tile.rows > 1 and self.tiles[-1].compiled.cycles >= _ENOUGH_CYCLES * self.threads:
                break
        return self.tiles[first:]

    def _compile(self, tile: Tile, target: Target) -> CompiledTile:
        modules: list[Module] = []

        def keep(module: Module) -> bytes:
            modules.append(module)
            return b""

        entry = f"tile.{len(self.tiles)}"
        compiled = compile_program(
            tile.program, target, self.threads, entry, assemble=keep, precision=self.precision
        )
        weights = map(self.constants.add, _weights(tile, compiled))
        return CompiledTile(tile.rows, modules[0], compiled, tuple(weights))


def _weights(tile: Tile, compiled: Compiled) -> list[np.ndarray]:
    first = len(tile.program.parameter_types) - len(tile.frozen)
    sources = [tile.frozen[number - first] for number in compiled.prepared_from]
    weights = Weights(Deferred(compiled.prepare), sources)
    weights.refresh()
    return weights.arrays

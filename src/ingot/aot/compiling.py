"""Compiles each version of a model for each CPU, with the back end of the just-in-time path."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingot.aot.constants import Constants
from ingot.aot.model import Signature, Version
from ingot.aot.regions import Region, Values, is_served
from ingot.codegen.llvm.code import Module
from ingot.cpu.abi import Compiled
from ingot.cpu.compiler import compile_program
from ingot.cpu.target import SharedLayout, Target
from ingot.hlo import Size, ops
from ingot.hlo.sizes import is_static, substitute
from ingot.lazy import cached_property
from ingot.precision import Precision
from ingot.runtime.deferred import Deferred
from ingot.runtime.weights import Weights

_MOST_COMPILES = 4
"""Of one version for one CPU."""
_SMALL_WEIGHT_BYTES, _UNSHARED_PART = 1 << 19, 0.1


@dataclass(frozen=True, eq=False)
class Routine:
    """One version's code for one CPU, and the addresses of its weights."""

    version: Version
    region: Region
    """The version's, less what the back end's own guards rule out."""
    module: Module
    compiled: Compiled
    weights: tuple[str, ...]

    @cached_property
    def band(self) -> int:
        """The most rows that it takes at a time, or 0 if it takes them all at once."""
        band = self.version.band
        if not band or is_static(self.compiled.workspace_bytes):
            return 0
        (rows,) = self.region.example
        return band * all(self.region.admits({rows: n}) for n in range(band // 2, band + 1))

    @cached_property
    def workspace_bytes(self) -> Size:
        if not self.band:
            return self.compiled.workspace_bytes
        (rows,) = self.region.example
        counts = filter(self.region.admits, ({rows: n} for n in range(self.band + 1)))
        return max(substitute(self.compiled.workspace_bytes, count) for count in counts)


class Compiler:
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
        self.routines: list[Routine] = []

    def add(self, signature: Signature) -> list[list[Routine]]:
        """For each variant, the routines in the order in which a call tries them."""
        routines: list[list[Routine]] = [[] for _ in self.variants]
        for version in signature.versions:
            shapes = ", ".join(map(str, version.region.types)) if signature.sizes else ""
            for target, earlier in zip(self.variants, routines):
                self._report(f"Compiling {signature.name} for {target.cpu} {shapes}".rstrip())
                self._cover(version, target, earlier)
        return routines

    def _cover(self, version: Version, target: Target, routines: list[Routine]) -> None:
        """Compile it, and then again for nearby sizes that the back end's guards rule out."""
        region, stop = version.region, len(routines) + _MOST_COMPILES
        queue = deque([region.example])
        while queue and len(routines) < stop:
            values = queue.popleft()
            is_new = not is_served((x.region for x in routines), region.shapes(values))
            if values is region.example or (is_new and region.admits(values)):
                routines.append(self._compile(version, target, values))
                if len(guards := routines[-1].region.guards) > len(region.guards):
                    queue += region.nearby(values, guards)

    def _compile(self, version: Version, target: Target, example: Values) -> Routine:
        modules: list[Module] = []

        def keep(module: Module) -> bytes:
            modules.append(module)
            return b""

        entry = f"routine.{len(self.routines)}"
        compiled = compile_program(
            version.program,
            target,
            self.threads,
            entry,
            assemble=keep,
            example=example,
            precision=self.precision,
            layout=_shared_layout(version, self.variants, self.precision),
        )
        region = replace(version.region, guards=compiled.guards, example=example)
        weights = map(self.constants.add, _weights(version, compiled))
        self.routines.append(Routine(version, region, modules[0], compiled, tuple(weights)))
        return self.routines[-1]


def _shared_layout(
    version: Version, variants: Sequence[Target], precision: Precision
) -> SharedLayout | None:
    """Panels as wide as the widest vectors, and as few of them as suit the fewest registers.

    A layout of its own is a little faster, so each CPU has that for the smallest weights, unless
    the user has asked for narrow ones.
    """
    constants = (op for op in version.program.computation.ops if isinstance(op, ops.Constant))
    sizes = sorted(
        [*(x.type.nbytes for x in version.frozen), *(x.literal.nbytes for x in constants)]
    )
    if len(variants) == 1 or sum(sizes) <= _SMALL_WEIGHT_BYTES:
        return None
    allowed, totals = sum(sizes) * _UNSHARED_PART, itertools.accumulate(sizes)
    least_bytes = next(size for size, total in zip(sizes, totals) if total > allowed)
    return SharedLayout(
        vector_bytes=max(target.vector_bytes for target in variants),
        registers=min(target.registers for target in variants),
        level2_bytes=variants[0].level2_bytes,
        least_bytes=0 if precision.is_narrow else least_bytes,
    )


def _weights(version: Version, compiled: Compiled) -> list[np.ndarray]:
    first = len(version.program.parameter_types) - len(version.frozen)
    sources = [version.frozen[number - first] for number in compiled.prepared_from]
    weights = Weights(Deferred(compiled.prepare), sources)
    weights.refresh()
    return weights.arrays

"""Profiles every compiled stage of a call, and shares its time among the kernels."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ingot import hlo
from ingot.api.functions import GraphFunction
from ingot.api.generalising import Signature
from ingot.cli import output
from ingot.cli.timing import time_calls
from ingot.codegen.llvm.code import Module
from ingot.codegen.ops import Tiled
from ingot.cpu.sites import KernelSite
from ingot.lazy import cached_property
from ingot.runtime.profile import Profile, profile
from ingot.tf.graph.stages import Stage

_OP_SCOPE = re.compile(r"/(while|cond|map|moments|batchnorm|einsum|Tensordot|Gelu)(_\d+)?/")
"""Scopes that TensorFlow's own functions open inside a layer's."""


@dataclass(frozen=True)
class Row:
    """A kernel. Its `sources` are the numbers of other rows, and its `runs` count a whole call."""

    number: int
    site: KernelSite
    seconds: float
    stage: int

    @property
    def read_bytes(self) -> int:
        return sum(type.nbytes for type in self.site.inputs)

    @property
    def written_bytes(self) -> int:
        return sum(type.nbytes for type in self.site.outputs)

    @property
    def flops_a_second(self) -> float:
        return self.site.flops * self.site.runs / self.seconds if self.seconds else 0

    @property
    def bytes_a_second(self) -> float:
        return self.site.traffic * self.site.runs / self.seconds if self.seconds else 0

    @property
    def rate(self) -> str:
        if not self.seconds:
            return ""
        if self.site.kind == "contraction":
            return f"{self.flops_a_second / 1e9:.1f} GFLOP/s"
        return f"{self.bytes_a_second / 1e9:.1f} GB/s"

    @property
    def result(self) -> str:
        return ", ".join(map(str, self.site.outputs))

    @property
    def nodes(self) -> str:
        first, *others = self.site.origins or ("",)
        return f"{first} and {len(others)} more" if others else first

    @property
    def layer(self) -> str:
        """The scope of the node that the kernel is built around. Others may be fused into it."""
        node = next(iter(self.site.origins), "")
        if scope := _OP_SCOPE.search(node):
            return node[: scope.start()]
        return node.rpartition("/")[0] or node or "(copies)"


@dataclass(frozen=True)
class Layer:
    name: str
    rows: list[Row]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)


@dataclass(frozen=True)
class Report:
    seconds: float
    """The median time of an ordinary call, with no counters in the code."""
    rows: list[Row]
    modules: list[Module]
    plans: list[str]
    """One for each stage."""
    workspace_bytes: int
    threads: int
    cpu: str

    @cached_property
    def kernel_seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @cached_property
    def layers(self) -> list[Layer]:
        """From the slowest."""
        rows = defaultdict(list)
        for row in self.rows:
            rows[row.layer].append(row)
        return sorted(map(Layer, rows, rows.values()), key=lambda layer: -layer.seconds)

    def share(self, part: Row | Layer) -> float:
        return part.seconds / self.kernel_seconds if part.seconds else 0

    @property
    def summary(self) -> str:
        stages = f" in {len(self.modules)} stages" if len(self.modules) > 1 else ""
        return (
            f"A call takes {output.duration(self.seconds)} on {self.cpu} with"
            f" {output.count(self.threads, 'thread')}, and {output.size(self.workspace_bytes)} of"
            f" workspace. It has {output.count(len(self.rows), 'kernel')}{stages}, which come to"
            f" {output.duration(self.kernel_seconds)} when each is timed."
        )

    def to_json(self) -> dict[str, Any]:
        kernels = [
            {
                "number": row.number,
                "stage": row.stage,
                "kind": row.site.kind,
                "seconds": row.seconds,
                "share": self.share(row),
                "runs": row.site.runs,
                "flops_per_second": row.flops_a_second,
                "bytes_per_second": row.bytes_a_second,
                "inputs": list(map(str, row.site.inputs)),
                "outputs": list(map(str, row.site.outputs)),
                "sources": row.site.sources,
                "nodes": row.site.origins,
            }
            for row in self.rows
        ]
        whole = {
            name: getattr(self, name) for name in ("seconds", "workspace_bytes", "threads", "cpu")
        }
        layers = [
            {
                "name": layer.name,
                "seconds": layer.seconds,
                "share": self.share(layer),
                "kernels": [row.number for row in layer.rows],
            }
            for layer in self.layers
        ]
        return whole | {"kernels": kernels, "layers": layers}


def measure(
    function: GraphFunction,
    arrays: Sequence[np.ndarray],
    seconds: float,
    step: Callable[[str], None],
) -> Report:
    step("Compiling")
    stages, options = stages_run(function, arrays), function.session.options
    named = {port.name: array for port, array in zip(function.inputs, arrays)}
    function(**named)
    step("Timing")
    whole = float(np.median(time_calls(functools.partial(function, **named), seconds / 2)))
    rows: list[Row] = []
    profiles = []
    for number, (program, parameters, repeats) in enumerate(stages):
        step(f"Timing the kernels of stage {number + 1} of {len(stages)}")
        profiles.append(profile(program, parameters, options, seconds / 2 / len(stages)))
        rows += _rows(profiles[-1], number, repeats, len(rows))
    workspace = max((each.workspace_bytes for each in profiles), default=0)
    modules, plans = [each.module for each in profiles], [each.plan for each in profiles]
    return Report(whole, rows, modules, plans, workspace, options.threads, options.target.cpu)


def stages_run(
    function: GraphFunction, arrays: Sequence[np.ndarray]
) -> list[tuple[hlo.Program, list[np.ndarray], int]]:
    """Each program that a call runs, with its parameters and the number of times that it runs."""
    session, staged = function.session, function.entry.staged_code(Signature.of(arrays))
    counts, firsts = Counter[Any](), {}

    def compile_and_watch(stage: Stage) -> Callable[..., tuple[np.ndarray, ...]]:
        executable = session.compile_once(stage)

        def run(*inputs: np.ndarray) -> tuple[np.ndarray, ...]:
            if executable not in firsts:
                variables = [variable.read() for variable in session.variables_of(stage)]
                firsts[executable] = stage.program, [*inputs, *variables]
            counts[executable] += 1
            return executable(*inputs)

        return run

    staged.compile = compile_and_watch
    staged(*arrays)  # A first call may make false starts, to learn the capacities that it needs.
    counts.clear()
    staged(*arrays)
    return [(*firsts[executable], count) for executable, count in counts.items()]


def _rows(measured: Profile, stage: int, repeats: int, first: int) -> list[Row]:
    """A tiled region's time is shared among the kernels in it, which count that of all threads."""
    regions: dict[int, int] = {}
    inner_seconds = defaultdict[int, float](float)
    for at, (site, seconds) in enumerate(measured.kernels):
        regions[at] = regions[at - 1] if site.is_inside_a_task else at
        if site.kind != Tiled.name:
            inner_seconds[regions[at]] += seconds
    kept = [at for at, (site, _) in enumerate(measured.kernels) if site.kind != Tiled.name]
    numbers = {at: number for number, at in enumerate(kept, first)}
    rows = []
    for at, number in numbers.items():
        (site, seconds), (region, whole) = measured.kernels[at], measured.kernels[regions[at]]
        site = replace(
            site,
            runs=site.runs * repeats,
            tasks=region.tasks,
            sources=tuple(numbers[source] for source in site.sources),
        )
        share = seconds / inner_seconds[regions[at]] if seconds else 0
        rows.append(Row(number, site, whole * share * repeats, stage))
    return rows

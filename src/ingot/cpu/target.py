"""What the back end needs to know about a CPU."""

from __future__ import annotations

import dataclasses
import functools
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ingot.codegen.instruction_set import BASELINES, InstructionSet, architecture_of
from ingot.cpu.costs import COSTS, TYPICAL, Costs
from ingot.cpu.processors import PROCESSORS
from ingot.errors import Error

_ARM_DOTS = {"dotprod": "asimddp", "i8mm": "i8mm"}
"""The word for each of these features in Linux's `/proc/cpuinfo`."""


@dataclass(frozen=True)
class SharedLayout:
    """A made-up CPU for which several real ones all lay out their weights, so as to share them."""

    vector_bytes: int
    registers: int
    level2_bytes: int
    least_bytes: int
    """Each CPU lays out for itself a weight that is smaller than this."""


@dataclass(frozen=True)
class Target(InstructionSet):
    level1_bytes: int = 32 << 10
    level2_bytes: int = 512 << 10
    """The data caches of one core."""
    layout: SharedLayout | None = None
    """If given, its registers are taken to be as that says. Such a target serves only to lower."""

    @property
    def costs(self) -> Costs:
        return COSTS.get(self.cpu, TYPICAL)

    @property
    def vector_bytes(self) -> int:
        return self.layout.vector_bytes if self.layout else super().vector_bytes

    @property
    def registers(self) -> int:
        return self.layout.registers if self.layout else super().registers

    def sharing(self, layout: SharedLayout | None) -> Target:
        if layout is None:
            return self
        return dataclasses.replace(self, layout=layout, level2_bytes=layout.level2_bytes)

    def for_weight(self, size: int, is_streamed: bool) -> Target:
        """The target that decides how to lay out a weight of so many bytes."""
        if self.layout is None or size < self.layout.least_bytes:
            return dataclasses.replace(self, layout=None) if self.layout else self
        # A weight that is read just once must be read in order, even by narrower vectors.
        width = min(self.vector_bytes, 32) if is_streamed else self.vector_bytes
        return self.sharing(dataclasses.replace(self.layout, vector_bytes=width))


@functools.cache
def host_target() -> Target:
    import llvmlite.binding as llvm

    baseline = baseline_target()
    features = set(baseline.features)
    with suppress(RuntimeError):  # LLVM cannot ask every system.
        features |= {name for name, is_on in llvm.get_host_cpu_features().items() if is_on}
    if baseline.architecture == "aarch64":
        features |= arm_dot_features(llvm.get_host_cpu_name(), Path("/proc/cpuinfo"))
    caches = core_caches(Path("/sys/devices/system/cpu/cpu0/cache"))
    return Target(
        baseline.triple, llvm.get_host_cpu_name(), frozenset(features), layout=None, **caches
    )


def arm_dot_features(cpu: str, cpuinfo: Path) -> set[str]:
    """LLVM leaves these out. Linux lists what it lets programs use; elsewhere the name tells."""
    try:
        words = cpuinfo.read_text().split()
    except OSError:
        return set(_ARM_DOTS) & PROCESSORS["aarch64"].get(cpu, frozenset())
    return {feature for feature, word in _ARM_DOTS.items() if word in words}


def baseline_target() -> Target:
    """The least CPU of the host's architecture."""
    import llvmlite.binding as llvm

    return named_target(llvm.get_process_triple())


def named_target(triple: str, cpu: str | None = None) -> Target:
    """Any target that ingot can generate code for. By default the CPU is the baseline."""
    architecture = architecture_of(triple)
    if architecture not in PROCESSORS:
        raise Error(f"cannot compile for {triple!r}; the architectures are {', '.join(PROCESSORS)}")
    known, name = PROCESSORS[architecture], cpu or BASELINES[architecture]
    if name not in known:
        raise Error(f"{name!r} is not a known {architecture} CPU; the names are {', '.join(known)}")
    return Target(triple, name, known[name])


def runnable_target(cpu: str | None) -> Target:
    """A target whose code this machine can run. By default it is the machine itself."""
    host = host_target()
    if cpu is None or cpu in ("native", host.cpu):
        return host
    features = named_target(host.triple, cpu).features
    if missing := sorted(features - host.features):
        raise Error(f"this {host.cpu} cannot run code for {cpu}: it lacks {', '.join(missing)}")
    return dataclasses.replace(host, cpu=cpu, features=features)


def core_caches(folder: Path) -> dict[str, int]:
    """One core's share of each data cache that Linux describes in a folder, by `Target` field."""
    found: dict[str, tuple[int, int]] = {}
    for cache in folder.glob("index*"):
        with suppress(OSError, ValueError):
            level, kind, size, sharers = (
                (cache / name).read_text().strip()
                for name in ("level", "type", "size", "shared_cpu_map")
            )
            if level in ("1", "2") and kind != "Instruction":
                mask = int(sharers.replace(",", ""), 16)
                found[level] = int(size.removesuffix("K")) << 10, max(mask.bit_count(), 1)
    # Hardware threads that share the first level are one core.
    threads = found["1"][1] if "1" in found else 1
    return {
        f"level{level}_bytes": total // max(count // threads, 1)
        for level, (total, count) in found.items()
        if total
    }

"""How much of the machine this process may use, within its container's limits."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """How many CPUs it may keep busy, by its affinity and its control groups' quotas."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits(root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_bytes(root: Path = Path("/")) -> float:
    """Past this the kernel kills the process, even though it grants the address space."""
    limits = _limits(root, "memory", ["memory.limit_in_bytes"])
    return min((limit for (limit,) in limits), default=math.inf)


def _limits(root: Path, controller: str, version_one_files: Sequence[str]) -> list[list[int]]:
    """The numbers that limit each control group that this process is in or under."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            files = version_one_files if controllers else [f"{controller}.max"]
            group = Path(path.lstrip("/"))
            mounts = _mounts(root / "sys/fs/cgroup", controller if controllers else None)
            for mount, ancestor in itertools.product(mounts, (group, *group.parents)):
                with suppress(OSError):
                    texts = [(mount / ancestor / name).read_text() for name in files]
                    words = " ".join(texts).split()
                    if words[0].isdecimal():  # No limit is written as `max` or -1.
                        limits.append([int(word) for word in words])
    return limits


def _mounts(folder: Path, controller: str | None) -> list[Path]:
    """Version 1 mounts controllers under their names, in an order that need not be the kernel's."""
    if controller is None:
        return [folder]
    return [mount for mount in folder.iterdir() if controller in mount.name.split(",")]

import math
import os

import pytest

from ingot import Error
from ingot.quotas import usable_bytes, usable_cpus
from ingot.runtime import memory


def container(root, groups, files):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (paths | {"proc/self/cgroup": groups}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        (
            "4:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            1,
        ),
        (
            "4:cpuacct,cpu:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
    ],
)
def test_a_container_quota_limits_the_threads(monkeypatch, tmp_path, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert usable_cpus(container(tmp_path, groups, files)) == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "4096"}, 4096),
        ("0::/", {"memory.max": "max"}, math.inf),
        ("5:memory:/docker/abc", {"memory/memory.limit_in_bytes": "8192"}, 8192),
    ],
)
def test_a_containers_memory_limit_is_found(tmp_path, groups, files, expected):
    assert usable_bytes(container(tmp_path, groups, files)) == expected


def test_a_block_larger_than_the_container_is_refused(monkeypatch):
    monkeypatch.setattr("ingot.allocation.usable_bytes", lambda: 100 << 20)
    with pytest.raises(Error, match="not enough memory for 200,000,000 bytes"):
        memory.allocate(200_000_000)

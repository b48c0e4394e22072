"""The settings that a user can give by keyword or in the environment."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ingot.cpu.abi import MOST_THREADS
from ingot.errors import Error
from ingot.lazy import cached_property
from ingot.precision import FLOAT32, Precision
from ingot.quotas import usable_cpus
from ingot.runtime.cache import Cache
from ingot.runtime.host import cpu_signature

if TYPE_CHECKING:
    from ingot.cpu.target import Target


class Options:
    """A keyword that is None takes its value from the environment, or else from the machine."""

    def __init__(
        self,
        threads: int | None = None,
        cpu: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        precision: Precision = FLOAT32,
    ) -> None:
        self._given = threads, cpu, cache_dir, precision
        self.precision = precision
        self.threads = _thread_count(threads)
        self.cpu = (os.environ.get("INGOT_CPU") if cpu is None else cpu) or None
        self.cache_dir = _cache_folder(cache_dir)

    @cached_property
    def target(self) -> Target:
        from ingot.cpu.target import runnable_target
        from ingot.runtime.linker import linkable

        return linkable(runnable_target(self.cpu))

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.cache_dir)

    @cached_property
    def on_one_thread(self) -> Options:
        return Options(1, self.cpu or "", self.cache_dir or "")

    @property
    def key(self) -> str:
        """All that generated code depends on, as text."""
        return f"{self._target_key} {self.threads} {self.precision}"

    @cached_property
    def _target_key(self) -> str:
        """Only LLVM knows the target, so the cache keeps its answer for each kind of CPU."""
        signature = self.cache_dir and cpu_signature()
        name = f"target {self.cpu} {signature}"
        key: str | None = self.cache.get(name) if signature else None
        if key is None:
            target = self.target
            caches = target.level1_bytes, target.level2_bytes
            key = repr((target.triple, target.cpu, sorted(target.features), caches))
            if signature:
                self.cache.put(name, key)
        return key

    def __reduce__(self) -> tuple[type[Options], tuple[object, ...]]:
        """Only what was asked for travels, so another machine fills in its own defaults."""
        return Options, self._given


def _thread_count(given: int | None) -> int:
    name = "INGOT_THREADS" if given is None else "threads"
    text = os.environ.get(name, "").strip() if given is None else str(given)
    if not text:
        return min(usable_cpus(), MOST_THREADS)
    if not (text.isdecimal() and 1 <= int(text) <= MOST_THREADS):
        raise Error(f"{name} must be a whole number from 1 to {MOST_THREADS}, not {text}")
    return int(text)


def _cache_folder(given: str | os.PathLike[str] | None) -> Path | None:
    folder = os.environ.get("INGOT_CACHE_DIR") if given is None else given
    if folder is None:
        import platformdirs  # Slow to import.

        return platformdirs.user_cache_path("ingot")
    return Path(os.path.expanduser(folder)).absolute() if folder else None

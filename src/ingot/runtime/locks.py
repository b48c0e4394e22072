"""The runtime's locks. A fork waits for each, so that a child never finds one taken for good."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class WouldDeadlock(Exception):
    """A thread that has a turn at variables needs the compiler, and must give up its turn first."""


class _RefusableLock:
    def __init__(self) -> None:
        self._lock, self._thread = threading.RLock(), _ThreadState()

    def __enter__(self) -> None:
        if self._thread.is_refused and not self._thread.depth:
            raise WouldDeadlock
        self._lock.acquire()
        self._thread.depth += 1

    def __exit__(self, *_: object) -> None:
        self._thread.depth -= 1
        self._lock.release()

    @contextmanager
    def refused(self) -> Iterator[None]:
        """Inside, taking the lock raises `WouldDeadlock` unless this thread has it already."""
        outer, self._thread.is_refused = self._thread.is_refused, True
        try:
            yield
        finally:
            self._thread.is_refused = outer


class _ThreadState(threading.local):
    depth, is_refused = 0, False


compiling = _RefusableLock()
"""Held to read a model, translate, compile or link, all of which import modules on first use.

That work needs the GIL anyway, so one lock costs little. A call that has its code never takes it,
and a thread that has a turn at variables may take it only if it held it before.
"""

preparing = threading.RLock()
"""Held to prepare weights. Its holder has a turn at variables, so it must never need the other."""


_held_for_fork = threading.local()


def _before_fork() -> None:
    """llvmlite has a lock too, which a build, or another library, takes without either of ours."""
    _held_for_fork.locks = held = ExitStack()
    held.enter_context(compiling)
    held.enter_context(preparing)
    if (library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)) is not None:
        held.enter_context(library._lock)


def _after_fork() -> None:
    _held_for_fork.locks.close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)

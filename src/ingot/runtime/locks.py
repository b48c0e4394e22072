"""The runtime's locks. A fork waits for each, so that a child never finds one taken for good."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class WouldDeadlock(Exception):
    """A thread that has a turn at variables needs the compiler, and must give up its turn first."""


_YOUNG_OBJECTS = 200_000
_SWITCH_SECONDS = 2e-4


@contextmanager
def _interpreter_set_for_compiling() -> Iterator[None]:
    """Compiling makes many objects that live on, so Python's frequent collections find nothing.

    And every other thread, such as LLVM's, would wait 5 ms each time that it needs the GIL.
    """
    thresholds, interval = gc.get_threshold(), sys.getswitchinterval()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _YOUNG_OBJECTS), *thresholds[1:])
    sys.setswitchinterval(min(interval, _SWITCH_SECONDS))
    ours = gc.get_threshold(), sys.getswitchinterval()
    try:
        yield
    finally:
        if gc.get_threshold() == ours[0]:
            gc.set_threshold(*thresholds)
        if sys.getswitchinterval() == ours[1]:
            sys.setswitchinterval(interval + 5e-7)  # It is cut to whole microseconds.


class _RefusableLock:
    def __init__(self) -> None:
        self._lock, self._thread = threading.RLock(), _ThreadState()
        self._settings = ExitStack()

    def __enter__(self) -> None:
        if self._thread.is_refused and not self._thread.depth:
            raise WouldDeadlock
        self._lock.acquire()
        self._thread.depth += 1
        if self._thread.depth == 1:
            self._settings.enter_context(_interpreter_set_for_compiling())

    def __exit__(self, *_: object) -> None:
        self._thread.depth -= 1
        try:
            if not self._thread.depth:
                self._settings.close()
        finally:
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

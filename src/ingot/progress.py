"""Times the phases of a compile, and shows on a terminal which of them a long one has reached."""

from __future__ import annotations

import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_QUIET_SECONDS = 1

is_shown = True
"""A program that draws its own progress turns this off."""


class _Clock(threading.local):
    def __init__(self) -> None:
        self.phases: list[str] = []
        self.seconds: dict[str, float] = defaultdict(float)
        self.start = self.latest = 0.0
        self.line = ""


_clock = _Clock()


def seconds_by_phase() -> dict[str, float]:
    """What this thread has spent so far. A phase's time excludes that of any within it."""
    return dict(_clock.seconds)


@contextmanager
def phase(name: str) -> Iterator[None]:
    if not _clock.phases:
        _clock.start = time.perf_counter()
    tick()
    _clock.phases.append(name)
    try:
        tick()
        yield
    finally:
        tick()
        _clock.phases.pop()
        if not _clock.phases:
            _show("")


def tick() -> None:
    """Call this often within a long phase."""
    now = time.perf_counter()
    if _clock.phases:
        _clock.seconds[_clock.phases[-1]] += now - _clock.latest
        if is_shown and now - _clock.start > _QUIET_SECONDS:
            _show(f"ingot: {_clock.phases[-1]}, {now - _clock.start:.0f} s")
    _clock.latest = now


def _show(line: str) -> None:
    if line != _clock.line:
        with suppress(AttributeError, OSError, ValueError):  # It may be None, or closed.
            if sys.stderr.isatty():
                sys.stderr.write(f"\r{line:{len(_clock.line)}}\r")
                sys.stderr.flush()
        _clock.line = line

"""Gives deeply recursive work room for its frames.

CPython keeps frames in chunks of 16 KiB. It maps a chunk at each call that crosses into it, and
unmaps it at the return, which a compile would do thousands of times.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SLOTS = 1 << 16


def with_room_for_frames(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A chunk is a power of two, so a frame just over one leaves as much again for its callees.

    That frame's own pages are never touched, and cost nothing.
    """

    def call(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        return function(*positional, **named)

    call.__code__ = call.__code__.replace(co_stacksize=_SLOTS)
    return functools.wraps(function)(call)

"""Decides which of JAX's modules ingot compiles, and records what became of each."""

from __future__ import annotations

import gc
import logging
import time
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax

from ingot.errors import Error, UnsupportedError
from ingot.hlo.text.jaxlib_modules import read_module
from ingot.jax import internals
from ingot.jax.programs import load
from ingot.jax.workload import is_slight
from ingot.passes.inline import inline
from ingot.precision import FLOAT32, PRECISIONS, Precision, TrainingError
from ingot.runtime.options import Options

MARK = ".ingot"
"""Ends the name of a function that goes to ingot whether or not `enable` was called."""

_MOST_DECISIONS = 10_000
_log = logging.getLogger("ingot.jax")


class FallbackWarning(UserWarning):
    """A function that was meant for ingot runs on XLA."""


@dataclass(frozen=True)
class Decision:
    """What became of one program that JAX compiled."""

    name: str
    compiler: str
    """Either "ingot" or "xla"."""
    reason: str
    """Why it stayed with XLA, if it did."""
    seconds: float
    """How long ingot spent on it."""

    def __str__(self) -> str:
        if self.reason:
            return f"{self.name} stays with XLA: {self.reason}"
        return f"{self.name} was compiled by ingot in {self.seconds:.2f} s"


_decisions: deque[Decision] = deque(maxlen=_MOST_DECISIONS)
_is_enabled = False


def enable() -> None:
    """Send ingot all that JAX compiles for the CPU, including what it has compiled already."""
    listen()
    _switch(True)


def disable() -> None:
    """Undo `enable`. Functions from `ingot.jax.jit` stay with ingot."""
    _switch(False)


def decisions() -> list[Decision]:
    """What became of the programs that ingot was offered, from the oldest."""
    return list(_decisions)


def mark_for(precision: Precision) -> str:
    return f"{MARK}.{precision.name}" if precision.is_narrow else MARK


def _precision_marked_in(name: str) -> Precision:
    return next((x for x in map(Precision, PRECISIONS[1:]) if mark_for(x) in name), FLOAT32)


def listen() -> None:
    internals.intercept(_serve)


def _switch(is_enabled: bool) -> None:
    global _is_enabled
    if is_enabled != _is_enabled:
        _is_enabled = is_enabled
        jax.clear_caches()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A compile makes many objects, and each full collection would walk all of JAX's too."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _serve(request: internals.Request) -> Any:
    is_marked = MARK in request.name
    if not (is_marked or (_is_enabled and request.is_for_cpu)):
        return None
    precision = _precision_marked_in(request.name)
    options, start = Options(precision=precision), time.perf_counter()
    executable, reason, is_surprising = None, "", is_marked
    try:
        if not request.is_for_cpu or len(request.devices) > 1:
            raise UnsupportedError("ingot runs a program on one CPU device")
        with _collector_paused():
            computation = inline(read_module(internals.as_xla_computation(request.bytecode)))
            if is_marked or not is_slight(computation):
                executable = load(request, computation, options)
            else:
                reason = "it is too slight to repay a compile"
    except TrainingError:
        raise
    except Error as error:
        reason = str(error)
    except Exception as error:  # XLA can still run what a fault in ingot would have stopped.
        _log.debug("compiling %s failed", request.name, exc_info=True)
        reason, is_surprising = f"ingot failed with {error!r}", True
    name, seconds = request.name.replace(mark_for(precision), ""), time.perf_counter() - start
    decision = Decision(name, "xla" if reason else "ingot", reason, seconds)
    _decisions.append(decision)
    _log.info("%s", decision)
    if reason and is_surprising:
        warnings.warn(str(decision), FallbackWarning, stacklevel=2)
    return executable

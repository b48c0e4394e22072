"""Runs calls that are not one native program: those with stages, padded results or growing loops.

The steps that calls have taken form a tree. A step looks at the slots, may add to them, and gives a
key that picks the next. Where there is no next step the graph is translated again, with the steps
so far answered from their results, and the translation carries out the rest of the call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ingot.api.state import State
from ingot.errors import Error
from ingot.runtime import locks
from ingot.tf.graph.nodes import Body
from ingot.tf.graph.room import Room
from ingot.tf.graph.stages import Runner, Source, Stage
from ingot.tf.graph.translation import Translation, read_source

MOST_STEPS = 4096

Slots = list[np.ndarray]
Action = Callable[[Slots], tuple[Sequence[np.ndarray], Hashable]]
"""Returns the arrays to add to the slots, and the key."""
Compile = Callable[[Stage], Callable[..., tuple[np.ndarray, ...]]]
Callee = Callable[[Body], Callable[..., tuple[np.ndarray, ...]]]
Translate = Callable[[Room, Runner], Translation]


@dataclass(eq=False)
class _Step:
    action: Action
    following: dict[Hashable, _Step] = field(default_factory=dict)
    translation: Translation | None = None
    """Given on a last step."""


class _NeedsCall(Exception):
    """Translation cannot go on without the values of a call."""


class _NoCall:
    """A runner for finding out whether a translation needs one."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _NeedsCall

    run = run_python = observe = callee = _refuse


class Plan:
    """Serves one set of input types."""

    def __init__(
        self, translate: Translate, compile: Compile, callee: Callee, store: State
    ) -> None:
        self.callee = callee
        self.translate, self.compile, self.store, self.room = translate, compile, store, Room()
        self._clear()

    def _clear(self) -> None:
        self.first: dict[Hashable, _Step] = {}
        self.step_count = 0
        self._only_reads = False

    def probe(self) -> Translation | None:
        """The translation, if it has one stage and depends on no values."""
        try:
            return self.translate(self.room, _NoCall())
        except _NeedsCall:
            return None
        except Error as error:
            if not self.room.grow(error):
                raise
            return None

    def seed(self, translation: Translation) -> None:
        """Start from a translation that has only its last stage."""
        self.first[None] = _Step(self.stage_action(translation.stage), translation=translation)

    def __call__(self, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        call, first, lineage = None, self.first, self.store.lineage
        if self._only_reads:
            with suppress(Error):  # It may call for more room, which is made under the lock.
                begun = _Call(self, list(arrays))
                if translation := begun.follow(may_write=False):
                    return translation.read(begun.slots)
                call = begun
        # Stages read variables that the last one writes, so such calls must not interleave.
        with self.store.staged_calls:
            if self.step_count > MOST_STEPS:
                self._clear()
            if self.first is not first or self.store.lineage != lineage or self.store.has_writers:
                call = None  # What it has computed may be out of date.
            while True:
                try:
                    return self._finish(call or _Call(self, list(arrays)))
                except Error as error:
                    if not self.room.grow(error):
                        raise
                    self._clear()
                    call = None

    def _finish(self, call: _Call) -> tuple[np.ndarray, ...]:
        slots = call.slots
        translation = call.follow()
        if translation is None:
            with locks.compiling:
                translation = self.translate(self.room, call)
            call.take(self.stage_action(translation.stage), translation)
        self._only_reads = not translation.writes
        results = translation.read(slots)
        for key, output in translation.replaced.items():
            self.store.replace(key, output.read(slots))
        return results

    def stage_action(self, stage: Stage) -> Action:
        if stage.is_empty:
            return lambda slots: ((), None)
        executable, inputs = self.compile(stage), stage.inputs
        return lambda slots: (executable(*[slots[slot] for slot in inputs]), None)


class _Call:
    """One call's way through the tree, and the runner for a translation that extends it."""

    def __init__(self, plan: Plan, slots: Slots) -> None:
        self.plan, self.slots = plan, slots
        self.choices = plan.first
        self.key: Hashable = None
        self.history: list[Sequence[np.ndarray]] = []
        self.replayed = 0
        self.callee = plan.callee

    def follow(self, may_write: bool = True) -> Translation | None:
        """Take the steps that are known, and return the translation if they reach an end."""
        while (step := self.choices.get(self.key)) is not None:
            if step.translation and step.translation.writes and not may_write:
                break
            self._run(step)
            if step.translation is not None:
                return step.translation
        return None

    def take(self, action: Action, translation: Translation | None = None) -> None:
        step = self.choices[self.key] = _Step(action, translation=translation)
        self.plan.step_count += 1
        self._run(step)

    def _run(self, step: _Step) -> None:
        added, self.key = step.action(self.slots)
        self.slots += added
        self.choices = step.following
        self.history.append(added)

    def _next(self, make: Callable[[], Action]) -> Sequence[np.ndarray]:
        if self.replayed == len(self.history):
            self.take(make())
        self.replayed += 1
        return self.history[self.replayed - 1]

    def run(self, stage: Stage) -> None:
        self._next(lambda: self.plan.stage_action(stage))

    def run_python(self, function: Callable[..., Any], inputs: Sequence[Source]) -> Slots:
        def action(slots: Slots) -> tuple[Slots, Hashable]:
            results = function(*[read_source(source, slots) for source in inputs])
            arrays = [np.asarray(result, order="C") for result in results]
            return arrays, tuple([(array.dtype, array.shape) for array in arrays])

        return list(self._next(lambda: action))

    def observe(self, slots: Sequence[int]) -> Slots:
        self._next(lambda: lambda held: ((), tuple([held[slot].tobytes() for slot in slots])))
        # These become constants of the program, and an input's memory is the caller's.
        return [self.slots[slot].copy() for slot in slots]

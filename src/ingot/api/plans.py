"""Runs calls that are not one native program: those with stages, padded results or growing loops.

The steps that calls have taken form a tree. A step looks at the slots, may add to them, and gives a
key that picks the next. Where there is no next step the graph is translated again, with the steps
so far answered from their results, and the translation carries out the rest of the call.

An early stage may read what the last one writes, so a call holds the model's variables throughout.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ingot.api.state import State
from ingot.errors import Error
from ingot.runtime import locks
from ingot.runtime.native.support import support
from ingot.runtime.variable import Variable, bindings_of
from ingot.tf.graph.nodes import Body
from ingot.tf.graph.room import Room
from ingot.tf.graph.stages import Runner, Source, Stage
from ingot.tf.graph.translation import Translation, read_source

MOST_STEPS = 4096

Slots = list[np.ndarray]
Results = tuple[np.ndarray, ...]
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
    number: int = 0
    """How many steps the tree had before it."""


class _Claim:
    """A hold on all of a model's variables and tables, which shuts readers out of some."""

    def __init__(self, store: State, written: Collection[str], step_count: int) -> None:
        self.variables, self.reserved = store.lockable(), store.lockable(written)
        self.variable_count, self.step_count = len(store.variables), step_count
        self._bindings = bindings_of(self.variables, (), reserved=self.reserved)

    def during(self, action: Callable[[_Claim], Results | None]) -> Results | None:
        results: Results | None = support().in_turn(
            self._bindings, len(self._bindings), lambda: action(self)
        )
        return results


@dataclass(eq=False)
class _Tree:
    """The steps that hold for one revision of the state."""

    revision: int
    first: dict[Hashable, _Step] = field(default_factory=dict)
    step_count: int = 0
    claim: _Claim | None = None
    """It covers the steps that there were when it was made, which is never during a turn.

    A translation may add variables that it does not hold, and no call may queue for those while it
    also waits for that translation.
    """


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
        self._callee, self.has_callees = callee, False
        self.translate, self.compile, self.store, self.room = translate, compile, store, Room()
        self.tree = _Tree(store.revision)
        self.written: set[str] = set()
        """The keys of the variables that some call writes or replaces."""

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
        step = self.stage_step(translation.stage, translation)
        self.tree = _Tree(self.store.revision, {None: step}, step_count=1)
        self._publish_claim()

    def __call__(self, *arrays: np.ndarray) -> Results:
        call, results = _Call(self, arrays), None
        if claim := call.tree.claim:
            try:
                results = claim.during(call.follow_known_steps)
            except locks.WouldDeadlock:
                pass
            except Error as error:
                if not self.room.may_have_caused(error):
                    raise
        return self._extend_tree(call, arrays) if results is None else results

    def _extend_tree(self, call: _Call, arrays: Sequence[np.ndarray]) -> Results:
        def finish(claim: _Claim) -> Results | None:
            nonlocal call
            if not call.can_resume():
                if self.tree.revision != self.store.revision or self.tree.step_count > MOST_STEPS:
                    self.tree = _Tree(self.store.revision)
                call = _Call(self, arrays)
            return call.finish(claim)

        results = None
        with locks.compiling:
            while results is None:
                try:
                    results = self._claim(may_call=True).during(finish)
                except Error as error:
                    if not self.room.grow(error):
                        raise
                    self.tree = _Tree(self.store.revision)
                finally:
                    self._publish_claim()
        return results

    def _claim(self, may_call: bool) -> _Claim:
        """A callee writes only what its nodes keep for themselves."""
        written = self.written.union(self.store.node_states if may_call else ())
        return _Claim(self.store, written, self.tree.step_count)

    def _publish_claim(self) -> None:
        self.tree.claim = self._claim(self.has_callees)

    def callee(self, body: Body) -> Callable[..., Results]:
        function, self.has_callees = self._callee(body), True

        def call(*arrays: np.ndarray) -> Results:
            with locks.compiling.refused():  # Unless this call holds it, it starts again.
                return function(*arrays)

        return call

    def stage_step(self, stage: Stage, translation: Translation | None = None) -> _Step:
        run, inputs = (lambda *_: ()) if stage.is_empty else self.compile(stage), stage.inputs
        self.written.update(stage.variables[at - len(inputs)] for at in stage.program.updates)
        self.written.update(translation.replaced if translation else ())

        def action(slots: Slots) -> tuple[Results, None]:
            return run(*[slots[slot] for slot in inputs]), None

        return _Step(action, translation=translation)


class _Call:
    """One call's way through the tree, and the runner for a translation that extends it."""

    def __init__(self, plan: Plan, arrays: Sequence[np.ndarray]) -> None:
        self.plan, self.tree, self.slots = plan, plan.tree, list(arrays)
        self.choices = self.tree.first
        self.key: Hashable = None
        self.history: list[Sequence[np.ndarray]] = []
        self.replayed = 0
        self._paused_at: tuple[int, dict[Variable, int]] | None = None
        self.callee = plan.callee

    def follow_known_steps(self, claim: _Claim) -> Results | None:
        """Take steps that need neither the compiler nor more than the claim, or else pause."""
        plan, store = self.plan, self.plan.store
        may_use_more = plan.has_callees and claim.variable_count != len(store.variables)
        if self.tree.revision != store.revision or may_use_more:
            return None
        while (step := self.choices.get(self.key)) and step.number < claim.step_count:
            if not step.translation:
                self._run(step)
            elif step.translation.replaced.keys() <= store.objects.keys():
                return self._end(step)
            else:
                break  # A variable that is replaced takes all the model's code with it.
        self._pause(claim)
        return None

    def finish(self, claim: _Claim) -> Results | None:
        """Go to the end, or pause before a last step that writes what the claim only reads."""
        plan = self.plan
        while (step := self.choices.get(self.key)) and not step.translation:
            self._run(step)
        if step is None:
            translation = plan.translate(plan.room, self)
            step = self._add(plan.stage_step(translation.stage, translation))
        if plan.store.lockable(plan.written) & claim.variables <= claim.reserved:
            return self._end(step)
        self._pause(claim)
        return None

    def _end(self, step: _Step) -> Results:
        assert step.translation is not None
        self._run(step)
        for key, output in step.translation.replaced.items():
            self.plan.store.replace(key, output.read(self.slots))
        return step.translation.read(self.slots)

    def _pause(self, claim: _Claim) -> None:
        self._paused_at = self.plan.store.revision, {x: x.version for x in claim.variables}

    def can_resume(self) -> bool:
        """Whether it paused, and nothing that it had seen has changed since."""
        if self._paused_at is None or self.tree is not self.plan.tree:
            return False
        (revision, versions), self._paused_at = self._paused_at, None
        is_unwritten = all(x.version == version for x, version in versions.items())
        return is_unwritten and revision == self.plan.store.revision

    def _add(self, step: _Step) -> _Step:
        step.number = self.tree.step_count
        self.choices[self.key] = step
        self.tree.step_count += 1
        return step

    def _run(self, step: _Step) -> None:
        added, self.key = step.action(self.slots)
        self.slots += added
        self.choices = step.following
        self.history.append(added)

    def _next(self, make: Callable[[], _Step]) -> Sequence[np.ndarray]:
        if self.replayed == len(self.history):
            self._run(self._add(make()))
        self.replayed += 1
        return self.history[self.replayed - 1]

    def run(self, stage: Stage) -> None:
        self._next(lambda: self.plan.stage_step(stage))

    def run_python(self, function: Callable[..., Any], inputs: Sequence[Source]) -> Slots:
        def action(slots: Slots) -> tuple[Slots, Hashable]:
            results = function(*[read_source(source, slots) for source in inputs])
            arrays = [np.asarray(result, order="C") for result in results]
            return arrays, tuple([(array.dtype, array.shape) for array in arrays])

        return list(self._next(lambda: _Step(action)))

    def observe(self, slots: Sequence[int]) -> Slots:
        def action(held: Slots) -> tuple[Results, Hashable]:
            return (), tuple([held[slot].tobytes() for slot in slots])

        self._next(lambda: _Step(action))
        # These become constants of the program, and an input's memory is the caller's.
        return [self.slots[slot].copy() for slot in slots]

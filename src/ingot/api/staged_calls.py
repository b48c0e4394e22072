"""Runs calls that are not one native program: those with stages, or with loops that may outgrow.

A call follows the steps in a `step_tree`. Where none fits, the graph is translated again, with the
steps so far answered from their results, and the translation carries out the rest of the call.

An early stage may read what the last one writes, so a call holds the model's variables throughout.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any, NoReturn

import numpy as np

from ingot.api.generalising import History, Signature
from ingot.api.state import State
from ingot.api.step_tree import Claim, Ending, Outcome, Pattern, Results, Slots, Step, Tree
from ingot.errors import Error, TaggedError
from ingot.hlo import ArrayType, Shape
from ingot.hlo.sizes import (
    Guards,
    Size,
    Symbol,
    symbols_in,
)
from ingot.runtime import locks
from ingot.runtime.variable import Variable
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.nodes import Body
from ingot.tf.graph.stages import Runner, Source, Stage
from ingot.tf.graph.translation import Translation, read_output, read_source
from ingot.tf.values import HostFunction

MOST_STEPS = 4096
_GROWTHS_REPORTED = 16

Compile = Callable[[Stage], Callable[..., Results]]
Callee = Callable[[Body], Callable[..., Results]]
Translate = Callable[[Guards, Assumptions, Runner], Translation]


class _NeedsCall(Exception):
    """Translation cannot go on without the values of a call."""


class _NotGeneral(Exception):
    """Translation for symbolic sizes failed. Exact sizes may do better, or explain it better."""


class _NoCall:
    """A runner for finding out whether a translation needs one."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _NeedsCall

    run = run_python = measure = observe = callee = _refuse


class StagedCode:
    """Serves the inputs that fit one signature."""

    def __init__(
        self,
        signature: Signature,
        translate: Translate,
        compile: Compile,
        callee: Callee,
        store: State,
        history: History,
    ) -> None:
        self.on_growth: Callable[[StagedCode], None] = lambda _: None
        """Called when it has learnt something, though ever more seldom if it never stops."""
        self._growth_count = 0
        self._callee, self.has_callees = callee, False
        self.signature, self.translate, self.compile = signature, translate, compile
        self.store, self.history, self.assumptions = store, history, Assumptions()
        self.pattern, self.is_general = Pattern(signature.sizes), bool(signature.example)
        self.tree = Tree(store.revision)
        self.written: set[str] = set()
        """The keys of the variables that some call writes or replaces."""
        self._kinds = [
            (x.dtype.numpy if isinstance(x, ArrayType) else np.dtype(object), len(x.shape))
            for x in signature.types
        ]

    @property
    def is_current(self) -> bool:
        """Whether it has steps, and they still hold."""
        return self.tree.step_count > 0 and self.tree.revision == self.store.revision

    def resume(self) -> None:
        """Call this once it has been read back."""
        self.tree.revision = self.store.revision
        self._publish_claim()

    def probe(self, guards: Guards | None = None) -> Translation | None:
        """The translation for the signature's example, if it has one stage and needs no values."""
        try:
            guards = guards or Guards(self.signature.example)
            return self.translate(guards, self.assumptions, _NoCall())
        except _NeedsCall:
            return None
        except Error as error:
            if not self.assumptions.revise(error):
                raise
            return None

    def seed(self, translation: Translation, guards: Guards) -> None:
        """Start from a translation that has only its last stage."""
        step = self.stage_step(translation.stage, translation)
        step.pattern, step.guards = self.pattern, tuple(guards.conditions)
        self.tree = Tree(self.store.revision, {None: [step]}, step_count=1)
        self._publish_claim()

    def takes(self, arrays: Sequence[np.ndarray]) -> bool:
        is_alike = [(array.dtype, array.ndim) for array in arrays] == self._kinds
        return is_alike and self.pattern.match(_dimensions(arrays), {}) is not None

    def attempt(self, arrays: Sequence[np.ndarray]) -> Results | None:
        """The results, or None if it does not serve these arrays."""
        if not self.takes(arrays):
            return None
        try:
            return self(*arrays)
        except _NotGeneral:
            return None

    def __call__(self, *arrays: np.ndarray) -> Results:
        call, results = _Call(self, arrays), None
        if claim := call.tree.claim:
            with suppress(locks.WouldDeadlock, TaggedError):
                results = claim.during(call.follow_known_steps)
        return self._extend_tree(call, arrays) if results is None else results

    def _extend_tree(self, call: _Call, arrays: Sequence[np.ndarray]) -> Results:
        def finish(claim: Claim) -> Results | None:
            nonlocal call
            if not call.can_resume():
                if self.tree.revision != self.store.revision or self.tree.step_count > MOST_STEPS:
                    self.tree = Tree(self.store.revision)
                call = _Call(self, arrays)
            return call.finish(claim)

        results = None
        with locks.compiling:
            before = self._progress
            while results is None:
                try:
                    results = self._claim(may_call=True).during(finish)
                except Error as error:
                    version = self.assumptions.version
                    if not self.assumptions.revise(error):
                        if self.is_general and error is call.translation_error:
                            raise _NotGeneral from None
                        raise
                    if self.assumptions.version != version:
                        self.tree = Tree(self.store.revision)
                finally:
                    self._publish_claim()
            if self._progress != before and self.is_current:
                self._growth_count += 1
                if self._growth_count <= _GROWTHS_REPORTED or self._growth_count.bit_count() == 1:
                    self.on_growth(self)
        return results

    @property
    def _progress(self) -> object:
        return self.tree, self.tree.step_count, [*self.assumptions.capacities.values()]

    def _claim(self, may_call: bool) -> Claim:
        """A callee writes only what its nodes keep for themselves."""
        written = self.written.union(self.store.node_states if may_call else ())
        return Claim(self.store, written, self.tree.step_count)

    def _publish_claim(self) -> None:
        self.tree.claim = self._claim(self.has_callees)

    def callee(self, body: Body) -> Callable[..., Results]:
        function, self.has_callees = self._callee(body), True

        def call(*arrays: np.ndarray) -> Results:
            with locks.compiling.refused():  # Unless this call holds it, it starts again.
                return function(*arrays)

        return call

    def stage_step(self, stage: Stage, translation: Translation | None = None) -> Step:
        run, inputs = (lambda *_: ()) if stage.is_empty else self.compile(stage), stage.inputs
        self.written.update(stage.written)
        self.written.update(translation.replaced if translation else ())
        symbols, defines = stage.sizes, stage.defines

        def action(slots: Slots, sizes: dict[Symbol, int]) -> Outcome:
            carriers = [np.empty((0, sizes[symbol]), np.uint8) for symbol in symbols]
            results = run(*[slots[slot] for slot in inputs], *carriers)
            return Outcome(results, None, tuple([int(results[at]) for _, at in defines]))

        ending = Ending(translation.outputs, translation.replaced) if translation else None
        return Step(action, ending=ending)


class _Call:
    """One call's way through the tree, and the runner for a translation that extends it."""

    def __init__(self, staged: StagedCode, arrays: Sequence[np.ndarray]) -> None:
        self.staged, self.tree, self.slots = staged, staged.tree, list(arrays)
        self.choices = self.tree.first
        self.sizes = dict(staged.assumptions.capacities)
        self.steps: list[Step] = []
        self.outcomes = [Outcome(numbers=_dimensions(arrays))]
        """That of looking at the inputs, and then that of each step."""
        self.translation_error: Error | None = None
        self._failure: Error | None = None
        self._paused_at: tuple[int, dict[Variable, int]] | None = None
        self.callee = staged.callee

    def follow_known_steps(self, claim: Claim) -> Results | None:
        """Take steps that need neither the compiler nor more than the claim, or else pause."""
        staged, store = self.staged, self.staged.store
        may_use_more = staged.has_callees and claim.variable_count != len(store.variables)
        if self.tree.revision != store.revision or may_use_more:
            return None
        while (step := self._choose()) and step.number < claim.step_count:
            if not step.ending:
                self._run(step)
            elif step.ending.replaced.keys() <= store.objects.keys():
                return self._end(step)
            else:
                break  # A variable that is replaced takes all the model's code with it.
        self._pause(claim)
        return None

    def finish(self, claim: Claim) -> Results | None:
        """Go to the end, or pause before a last step that writes what the claim only reads."""
        staged = self.staged
        while (step := self._choose()) and not step.ending:
            self._run(step)
        if step is None:
            translation = self._translate()
            step = self._add(staged.stage_step(translation.stage, translation))
        if staged.store.lockable(staged.written) & claim.variables <= claim.reserved:
            return self._end(step)
        self._pause(claim)
        return None

    def _end(self, step: Step) -> Results:
        assert step.ending is not None
        self._run(step)
        for key, output in step.ending.replaced.items():
            self.staged.store.replace(key, read_output(output, self.slots))
        return tuple([read_output(output, self.slots) for output in step.ending.outputs])

    def _pause(self, claim: Claim) -> None:
        self._paused_at = self.staged.store.revision, {x: x.version for x in claim.variables}

    def can_resume(self) -> bool:
        """Whether it paused, and nothing that it had seen has changed since."""
        if self._paused_at is None or self.tree is not self.staged.tree:
            return False
        (revision, versions), self._paused_at = self._paused_at, None
        is_unwritten = all(x.version == version for x, version in versions.items())
        return is_unwritten and revision == self.staged.store.revision

    def _choose(self) -> Step | None:
        """The step that follows the last outcome, if there is one yet."""
        _, key, numbers = self.outcomes[-1]
        for step in self.choices.get(key, ()):
            sizes = step.pattern.match(numbers, self.sizes)
            if sizes is not None and all(guard.holds(sizes) for guard in step.guards):
                self._chosen = sizes
                return step
        return None

    def _run(self, step: Step) -> None:
        self.sizes = self._chosen
        try:
            outcome = step.action(self.slots, self.sizes)
        except Error as error:
            self._failure = error
            raise
        self.slots += outcome.added
        self.choices = step.following
        self.steps.append(step)
        self.outcomes.append(outcome)

    # The runner's side

    def _translate(self) -> Translation:
        self._guards, self._position = Guards({}), 0
        self._go_on_with(lambda _: self.staged.pattern.sizes)
        try:
            return self.staged.translate(self._guards, self.staged.assumptions, self)
        except Error as error:
            self.translation_error = None if error is self._failure else error
            raise

    def _go_on_with(self, as_sizes: Callable[[tuple[int, ...]], Sequence[Size]]) -> Shape:
        """Settle the pattern for the outcome that translation has reached, and return it.

        Where steps are replayed, translation sees the sizes that it saw when it made them, so
        that it makes the very same ones.
        """
        if self._position < len(self.steps):
            self._pattern, values = (
                self.steps[self._position].pattern,
                self.steps[self._position].example,
            )
        else:
            numbers = self.outcomes[-1].numbers
            self._pattern = Pattern(as_sizes(numbers))
            matched = self._pattern.match(numbers, self.sizes)
            assert matched is not None
            values = self._chosen = matched
        example = self._guards.example
        known = (example.keys() | symbols_in(self._pattern.sizes)) & values.keys()
        example.update({symbol: values[symbol] for symbol in known})
        self._guard_count = len(self._guards.conditions)
        return self._pattern.sizes

    def _add(self, step: Step) -> Step:
        self._chosen = self.staged.assumptions.capacities | self._chosen
        step.number, step.pattern, step.example = self.tree.step_count, self._pattern, self._chosen
        step.guards = tuple(self._guards.conditions)[self._guard_count :]
        key = self.outcomes[-1].key
        self.choices[key] = [*self.choices.get(key, ()), step]
        self.tree.step_count += 1
        return step

    def _next(
        self, make: Callable[[], Step], as_sizes: Callable[[tuple[int, ...]], Sequence[Size]]
    ) -> tuple[Outcome, Shape]:
        if self._position == len(self.steps):
            self._run(self._add(make()))
        self._position += 1
        return self.outcomes[self._position], self._go_on_with(as_sizes)

    def _from_history(self, key: str) -> Callable[[tuple[int, ...]], Sequence[Size]]:
        staged = self.staged
        return lambda numbers: staged.history.sizes(key, numbers, self.sizes, staged.signature)

    def run(self, stage: Stage) -> None:
        self._next(
            lambda: self.staged.stage_step(stage), lambda _: [x.size for x, _ in stage.defines]
        )

    def run_python(
        self, function: HostFunction, inputs: Sequence[Source], key: str
    ) -> list[tuple[np.dtype, Shape]]:
        def action(slots: Slots, sizes: dict[Symbol, int]) -> Outcome:
            # A function that holds symbolic sizes sees their values in this call.
            with Guards(sizes).recording() if sizes else nullcontext():
                results = function(*[read_source(source, slots) for source in inputs])
            arrays = [np.asarray(result, order="C") for result in results]
            return Outcome(arrays, tuple([(x.dtype, x.ndim) for x in arrays]), _dimensions(arrays))

        outcome, sizes = self._next(lambda: Step(action), self._from_history(key))
        rest = iter(sizes)
        return [(x.dtype, tuple(itertools.islice(rest, x.ndim))) for x in outcome.added]

    def measure(self, slot: int, key: str) -> np.ndarray:
        def action(slots: Slots, _: dict[Symbol, int]) -> Outcome:
            return Outcome(numbers=tuple(slots[slot].ravel().tolist()))

        def as_sizes(numbers: tuple[int, ...]) -> Sequence[Size]:
            self.staged.history.vary_together(key, numbers)
            return self._from_history(key)(numbers)

        sizes = self._next(lambda: Step(action), as_sizes)[1]
        return np.fromiter(sizes, object).reshape(self.slots[slot].shape)

    def observe(self, slots: Sequence[int]) -> Slots:
        def action(held: Slots, _: dict[Symbol, int]) -> Outcome:
            return Outcome(key=tuple([(held[x].shape, held[x].tobytes()) for x in slots]))

        self._next(lambda: Step(action), lambda _: ())
        # These become constants of the program, and an input's memory is the caller's.
        return [self.slots[slot].copy() for slot in slots]


def _dimensions(arrays: Sequence[np.ndarray]) -> tuple[int, ...]:
    return tuple([size for array in arrays for size in array.shape])

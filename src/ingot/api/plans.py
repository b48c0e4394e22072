"""Runs calls that are not one native program: those with stages, or with loops that may outgrow.

The steps that calls have taken form a tree. A step looks at the slots, and may add to them. It
gives a key and some sizes, and the next step is the first under that key whose pattern and guards
the sizes fit. Where there is none the graph is translated again, with the steps so far answered
from their results, and the translation carries out the rest of the call.

An early stage may read what the last one writes, so a call holds the model's variables throughout.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ingot.api.generalising import History, Signature
from ingot.api.state import State
from ingot.errors import Error, TaggedError
from ingot.hlo import ArrayType, Shape
from ingot.hlo.sizes import (
    Condition,
    Guards,
    Size,
    Symbol,
    Symbolic,
    is_static,
    substitute,
    symbols_in,
)
from ingot.runtime import locks
from ingot.runtime.native.support import support
from ingot.runtime.variable import Variable, bindings_of
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.nodes import Body
from ingot.tf.graph.stages import Runner, Source, Stage
from ingot.tf.graph.translation import Translation, read_output, read_source

MOST_STEPS = 4096
_GROWTHS_REPORTED = 16

Slots = list[np.ndarray]
Results = tuple[np.ndarray, ...]
Compile = Callable[[Stage], Callable[..., tuple[np.ndarray, ...]]]
Callee = Callable[[Body], Callable[..., tuple[np.ndarray, ...]]]
Translate = Callable[[Guards, Assumptions, Runner], Translation]


class _Outcome(NamedTuple):
    added: Sequence[np.ndarray] = ()
    """Arrays for the slots."""
    key: Hashable = None
    numbers: tuple[int, ...] = ()


Action = Callable[[Slots, dict[Symbol, int]], _Outcome]


class _Pattern:
    """Sizes for some numbers to match. A symbol that has no value yet takes any in its range."""

    def __init__(self, sizes: Sequence[Size]) -> None:
        self.sizes, self._is_static = tuple(sizes), is_static(*sizes)
        self._symbols = [
            (at, x.symbol) for at, x in enumerate(sizes) if isinstance(x, Symbolic) and x.symbol
        ]

    def match(self, numbers: tuple[int, ...], known: dict[Symbol, int]) -> dict[Symbol, int] | None:
        """All the symbols' values, if the numbers fit."""
        if self._is_static:
            return known if numbers == self.sizes else None
        values = {symbol: numbers[at] for at, symbol in self._symbols} | known
        fits = all(x.low <= values[x] <= x.high for _, x in self._symbols) and all(
            substitute(size, values) == number for size, number in zip(self.sizes, numbers)
        )
        return values if fits else None


class _Ending(NamedTuple):
    """See `Translation`."""

    outputs: tuple[Source, ...]
    replaced: dict[str, Source]


@dataclass(eq=False)
class _Step:
    action: Action
    following: dict[Hashable, list[_Step]] = field(default_factory=dict)
    ending: _Ending | None = None
    """Given on a last step."""
    number: int = 0
    """How many steps the tree had before it."""
    pattern: _Pattern = field(default_factory=lambda: _Pattern(()))
    guards: tuple[Condition, ...] = ()
    """With the pattern, what must hold of the step before for this one to follow."""
    example: dict[Symbol, int] = field(default_factory=dict)
    """The sizes of the call that first took it."""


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
    first: dict[Hashable, list[_Step]] = field(default_factory=dict)
    step_count: int = 0
    claim: _Claim | None = None
    """It covers the steps that there were when it was made, which is never during a turn.

    A translation may add variables that it does not hold, and no call may queue for those while it
    also waits for that translation.
    """

    def __getstate__(self) -> dict[str, Any]:
        """Later steps are pickled first, so a long chain needs no deep recursion."""
        steps = [step for steps in self.first.values() for step in steps]
        for step in steps:
            steps += [later for steps in step.following.values() for later in steps]
        return {"steps": steps[::-1], "first": self.first, "step_count": self.step_count}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.first, self.step_count = state["first"], state["step_count"]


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
        self.pattern, self.is_general = _Pattern(signature.sizes), bool(signature.example)
        self.tree = _Tree(store.revision)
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
        """Call this on a plan that has been read back."""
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
        self.tree = _Tree(self.store.revision, {None: [step]}, step_count=1)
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
        def finish(claim: _Claim) -> Results | None:
            nonlocal call
            if not call.can_resume():
                if self.tree.revision != self.store.revision or self.tree.step_count > MOST_STEPS:
                    self.tree = _Tree(self.store.revision)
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
                        self.tree = _Tree(self.store.revision)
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
        self.written.update(stage.written)
        self.written.update(translation.replaced if translation else ())
        symbols, defines = stage.sizes, stage.defines

        def action(slots: Slots, sizes: dict[Symbol, int]) -> _Outcome:
            carriers = [np.empty((0, sizes[symbol]), np.uint8) for symbol in symbols]
            results = run(*[slots[slot] for slot in inputs], *carriers)
            return _Outcome(results, None, tuple([int(results[at]) for _, at in defines]))

        ending = _Ending(translation.outputs, translation.replaced) if translation else None
        return _Step(action, ending=ending)


class _Call:
    """One call's way through the tree, and the runner for a translation that extends it."""

    def __init__(self, plan: StagedCode, arrays: Sequence[np.ndarray]) -> None:
        self.plan, self.tree, self.slots = plan, plan.tree, list(arrays)
        self.choices = self.tree.first
        self.sizes = dict(plan.assumptions.capacities)
        self.steps: list[_Step] = []
        self.outcomes = [_Outcome(numbers=_dimensions(arrays))]
        """That of looking at the inputs, and then that of each step."""
        self.translation_error: Error | None = None
        self._failure: Error | None = None
        self._paused_at: tuple[int, dict[Variable, int]] | None = None
        self.callee = plan.callee

    def follow_known_steps(self, claim: _Claim) -> Results | None:
        """Take steps that need neither the compiler nor more than the claim, or else pause."""
        plan, store = self.plan, self.plan.store
        may_use_more = plan.has_callees and claim.variable_count != len(store.variables)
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

    def finish(self, claim: _Claim) -> Results | None:
        """Go to the end, or pause before a last step that writes what the claim only reads."""
        plan = self.plan
        while (step := self._choose()) and not step.ending:
            self._run(step)
        if step is None:
            translation = self._translate()
            step = self._add(plan.stage_step(translation.stage, translation))
        if plan.store.lockable(plan.written) & claim.variables <= claim.reserved:
            return self._end(step)
        self._pause(claim)
        return None

    def _end(self, step: _Step) -> Results:
        assert step.ending is not None
        self._run(step)
        for key, output in step.ending.replaced.items():
            self.plan.store.replace(key, read_output(output, self.slots))
        return tuple([read_output(output, self.slots) for output in step.ending.outputs])

    def _pause(self, claim: _Claim) -> None:
        self._paused_at = self.plan.store.revision, {x: x.version for x in claim.variables}

    def can_resume(self) -> bool:
        """Whether it paused, and nothing that it had seen has changed since."""
        if self._paused_at is None or self.tree is not self.plan.tree:
            return False
        (revision, versions), self._paused_at = self._paused_at, None
        is_unwritten = all(x.version == version for x, version in versions.items())
        return is_unwritten and revision == self.plan.store.revision

    def _choose(self) -> _Step | None:
        """The step that follows the last outcome, if there is one yet."""
        _, key, numbers = self.outcomes[-1]
        for step in self.choices.get(key, ()):
            sizes = step.pattern.match(numbers, self.sizes)
            if sizes is not None and all(guard.holds(sizes) for guard in step.guards):
                self._chosen = sizes
                return step
        return None

    def _run(self, step: _Step) -> None:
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
        self._go_on_with(lambda _: self.plan.pattern.sizes)
        try:
            return self.plan.translate(self._guards, self.plan.assumptions, self)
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
            self._pattern = _Pattern(as_sizes(numbers))
            matched = self._pattern.match(numbers, self.sizes)
            assert matched is not None
            values = self._chosen = matched
        example = self._guards.example
        known = (example.keys() | symbols_in(self._pattern.sizes)) & values.keys()
        example.update({symbol: values[symbol] for symbol in known})
        self._guard_count = len(self._guards.conditions)
        return self._pattern.sizes

    def _add(self, step: _Step) -> _Step:
        self._chosen = self.plan.assumptions.capacities | self._chosen
        step.number, step.pattern, step.example = self.tree.step_count, self._pattern, self._chosen
        step.guards = tuple(self._guards.conditions)[self._guard_count :]
        key = self.outcomes[-1].key
        self.choices[key] = [*self.choices.get(key, ()), step]
        self.tree.step_count += 1
        return step

    def _next(
        self, make: Callable[[], _Step], as_sizes: Callable[[tuple[int, ...]], Sequence[Size]]
    ) -> tuple[_Outcome, Shape]:
        if self._position == len(self.steps):
            self._run(self._add(make()))
        self._position += 1
        return self.outcomes[self._position], self._go_on_with(as_sizes)

    def _from_history(self, key: str) -> Callable[[tuple[int, ...]], Sequence[Size]]:
        plan = self.plan
        return lambda numbers: plan.history.sizes(key, numbers, self.sizes, plan.signature)

    def run(self, stage: Stage) -> None:
        self._next(
            lambda: self.plan.stage_step(stage), lambda _: [x.size for x, _ in stage.defines]
        )

    def run_python(
        self, function: Callable[..., Any], inputs: Sequence[Source], key: str
    ) -> list[tuple[np.dtype, Shape]]:
        def action(slots: Slots, sizes: dict[Symbol, int]) -> _Outcome:
            # A function that holds symbolic sizes sees their values in this call.
            with Guards(sizes).recording() if sizes else nullcontext():
                results = function(*[read_source(source, slots) for source in inputs])
            arrays = [np.asarray(result, order="C") for result in results]
            return _Outcome(arrays, tuple([(x.dtype, x.ndim) for x in arrays]), _dimensions(arrays))

        outcome, sizes = self._next(lambda: _Step(action), self._from_history(key))
        rest = iter(sizes)
        return [(x.dtype, tuple(itertools.islice(rest, x.ndim))) for x in outcome.added]

    def measure(self, slot: int, key: str) -> np.ndarray:
        def action(slots: Slots, _: dict[Symbol, int]) -> _Outcome:
            return _Outcome(numbers=tuple(slots[slot].ravel().tolist()))

        def as_sizes(numbers: tuple[int, ...]) -> Sequence[Size]:
            self.plan.history.vary_together(key, numbers)
            return self._from_history(key)(numbers)

        sizes = self._next(lambda: _Step(action), as_sizes)[1]
        return np.fromiter(sizes, object).reshape(self.slots[slot].shape)

    def observe(self, slots: Sequence[int]) -> Slots:
        def action(held: Slots, _: dict[Symbol, int]) -> _Outcome:
            return _Outcome(key=tuple([(held[x].shape, held[x].tobytes()) for x in slots]))

        self._next(lambda: _Step(action), lambda _: ())
        # These become constants of the program, and an input's memory is the caller's.
        return [self.slots[slot].copy() for slot in slots]


def _dimensions(arrays: Sequence[np.ndarray]) -> tuple[int, ...]:
    return tuple([size for array in arrays for size in array.shape])

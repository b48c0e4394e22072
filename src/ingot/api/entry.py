"""Finds or makes the code for a call: from its signature, through translation, to an executable."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ingot import progress
from ingot.api import restart, stored_stages
from ingot.api.open_sizes import Opening, OpenSizes
from ingot.api.session import Session
from ingot.api.stage_code import StageCode
from ingot.errors import Error, UnsupportedError
from ingot.lazy import cached_property
from ingot.runtime.executable import Executable
from ingot.runtime.function import MOST_SPECIALISATIONS, Function, Input, Place, Specialisation
from ingot.runtime.image import VARIES, ArraySpec
from ingot.runtime.variants import executable_for
from ingot.stack import with_room_for_frames

if TYPE_CHECKING:
    from ingot.api.generalising import History, Signature
    from ingot.api.staged_calls import StagedCode
    from ingot.hlo.sizes import Guards
    from ingot.tf.graph.assumptions import Assumptions
    from ingot.tf.graph.nodes import Body
    from ingot.tf.graph.stages import Runner, Stage
    from ingot.tf.graph.translation import Translation

_MOST_REFINEMENTS = 4


class _Passed(Input):
    """An input that a stage supplies, so it needs no checking and may hold any objects."""

    def convert(self, value: Any) -> np.ndarray:
        return np.asarray(value, order="C")


class Trial(NamedTuple):
    """An attempt to translate for symbolic sizes."""

    staged: StagedCode
    guards: Guards
    translation: Translation | None
    failure: Error | None


class Entry:
    """What to feed, fetch and run. Calling it with arrays gives code for their types."""

    def __init__(
        self, session: Session, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str]
    ) -> None:
        self.session = session
        self.feeds, self.fetches, self.targets = tuple(feeds), tuple(fetches), tuple(targets)
        self.open_sizes = OpenSizes()
        self._callees: dict[str, EntryFunction] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Entry, (self.session, self.feeds, self.fetches, self.targets)

    @cached_property
    def _history(self) -> History:
        from ingot.api.generalising import History

        return History()

    @cached_property
    def _general_staged(self) -> dict[str, StagedCode]:
        return {repr(staged.signature.types): staged for staged in self._find_staged("general")}

    @cached_property
    def body(self) -> Body:
        graph = self.session.graph
        try:
            return graph.prune(self.feeds, self.fetches, self.targets)
        except UnsupportedError:
            from ingot.tf.graph.hints import refuse_with_a_cut

            refuse_with_a_cut(graph, self.feeds, self.fetches, self.targets)
            raise

    def __call__(
        self, arrays: Sequence[np.ndarray], places: frozenset[Place] | None = None
    ) -> Specialisation:
        opening = self.open_sizes.opening(arrays, places)
        with progress.phase("reading"):
            return self._stored(arrays, places) or self._new(arrays, opening)

    @progress.phase("translating")
    @with_room_for_frames
    def _new(self, arrays: Sequence[np.ndarray], opening: Opening) -> Specialisation:
        from ingot.api.generalising import Signature

        for example in opening.examples() if opening.sizes else ():
            # Exact sizes may do better, and will explain it better if not.
            with suppress(Error):
                if general := self._general(arrays, example):
                    return general
        return self._specialise(Signature.of(arrays), arrays)

    def _name(self, variant: object) -> str:
        """What code is stored under. Exact code goes by its layouts, and the rest are numbered."""
        identity = self.session.graph_def.identity
        return repr((identity, self.feeds, self.fetches, self.targets, variant))

    def _find(self, variant: object) -> Executable | None:
        session = self.session
        return restart.find_executable(session.store, self._name(variant), session.options)

    def _find_staged(self, variant: object) -> list[StagedCode]:
        session = self.session
        finders = {
            "entry": lambda _: self,
            "session": lambda _: session,
            "state": lambda _: session.store,
            "stage": session.code_for,
            "callee": self._callee,
        }
        name = self._name(("staged", variant))
        revision = session.store.revision
        codes = stored_stages.find(session.store, name, session.options, finders) or []
        if session.store.revision != revision:  # A stage has replaced a variable that clones share.
            return self._find_staged(variant)
        for staged in codes:
            staged.resume()
        return codes

    def _keep_staged(self, variant: object, staged: StagedCode) -> None:
        session = self.session
        known: dict[int, stored_stages.Reference] = {
            id(self): ("entry", None),
            id(session): ("session", None),
            id(session.store): ("state", None),
        }
        known |= {id(callee): ("callee", callee.entry.body) for callee in self._callees.values()}

        def refer(thing: object) -> stored_stages.Reference | None:
            return ("stage", thing.source) if isinstance(thing, StageCode) else known.get(id(thing))

        codes = self._general_staged.values() if staged.is_general else [staged]
        current = [x for x in codes if x.is_current]
        name = self._name(("staged", variant))
        stored_stages.keep(session.store, name, session.options, current, refer)

    def _stored(
        self, arrays: Sequence[np.ndarray], places: frozenset[Place] | None
    ) -> Specialisation | None:
        """Code that a clone or an earlier process made."""
        if not places:
            exact = _layouts(arrays)
            if found := self._find(exact) or next(iter(self._find_staged(exact)), None):
                return found
        for number in range(MOST_SPECIALISATIONS) if places is None or places else ():
            if (general := self._find(number)) is None:
                break
            layouts = general.image.arguments
            if general.serves(arrays) and all(
                layouts[x].shape[n] == VARIES for x, n in places or ()
            ):
                return general
        for staged in self._general_staged.values() if places is None or places else ():
            shapes = [type.shape for type in staged.signature.types]
            is_open = (type(shapes[x][n]) is not int for x, n in places or ())
            if staged.is_current and staged.takes(arrays) and all(is_open):
                return staged
        return None

    def trials(self, signature: Signature) -> Iterator[Trial]:
        """Translate for symbolic sizes, and again with what each attempt has learnt built in."""
        from ingot.hlo.sizes import Guards

        for _ in range(_MOST_REFINEMENTS):
            staged, guards = self.staged_code(signature), Guards(signature.example)
            try:
                trial = Trial(staged, guards, staged.probe(guards), None)
            except Error as error:  # It may have mistaken equal sizes for different ones.
                trial = Trial(staged, guards, None, error)
            yield trial
            if (refined := signature.refined(guards.conditions)) is None:
                return
            signature = refined

    def _general(self, arrays: Sequence[np.ndarray], opening: Opening) -> Specialisation | None:
        """Code for symbolic sizes, unless that would not serve this call."""
        from ingot.api.generalising import Signature
        from ingot.hlo.sizes import bind_symbols, is_static

        names = [port.name for port in self.open_sizes.inputs]
        *_, (staged, guards, translation, failure) = self.trials(
            Signature.of(arrays, names, opening)
        )
        signature = staged.signature
        shapes = [(type.shape, array.shape) for type, array in zip(signature.types, arrays)]
        actual = bind_symbols(shapes)
        is_served = all(
            guard.holds(actual)
            for guard in guards.conditions
            if guard.size.symbols <= actual.keys()
        )
        is_served &= staged.pattern.match(tuple(n for x in arrays for n in x.shape), {}) is not None
        if failure or not is_served:
            return None
        fixed = [
            (x, n)
            for (x, n), size in opening.sizes.items()
            if size > 1 and is_static(signature.types[x].shape[n])
        ]
        self.open_sizes.fix(arrays, fixed)
        return self._compiled(staged, translation, guards, arrays)

    def _specialise(self, signature: Signature, arrays: Sequence[np.ndarray]) -> Specialisation:
        from ingot.hlo.sizes import Guards

        staged, guards = self.staged_code(signature), Guards({})
        return self._compiled(staged, staged.probe(guards), guards, arrays)

    def _compiled(
        self,
        staged: StagedCode,
        translation: Translation | None,
        guards: Guards,
        arrays: Sequence[np.ndarray],
    ) -> Specialisation:
        """One native program if the translation is that, and otherwise the staged code."""
        from ingot.hlo.sizes import Undecided

        try:
            if translation and not staged.assumptions and translation.is_whole(len(arrays)):
                return self._whole(translation.stage, guards, arrays)
            if translation:
                staged.seed(translation, guards)
        except Undecided as error:
            staged.assumptions.revise(error)
        if staged.is_general:  # An earlier one has declined the call, and has its steps to keep.
            staged = self._general_staged.setdefault(repr(staged.signature.types), staged)
        variant = "general" if staged.is_general else _layouts(arrays)
        staged.on_growth = functools.partial(self._keep_staged, variant)
        if staged.is_current:
            staged.on_growth(staged)
        return staged

    def _whole(self, stage: Stage, guards: Guards, arrays: Sequence[np.ndarray]) -> Executable:
        session, program = self.session, replace(stage.program, guards=tuple(guards.conditions))
        executable = executable_for(program, session.variables_of(stage), session.options, arrays)
        variant: object = _layouts(arrays)
        if executable.is_general:
            variant = next(n for n in itertools.count() if self._find(n) is None)
        restart.keep_executable(session.store, self._name(variant), executable, stage.variables)
        return executable

    def staged_code(self, signature: Signature) -> StagedCode:
        from ingot.api.staged_calls import StagedCode

        session, translate = self.session, functools.partial(self._translate, signature)
        return StagedCode(
            signature, translate, session.compile_once, self._callee, session.store, self._history
        )

    def _translate(
        self, signature: Signature, guards: Guards, assumptions: Assumptions, runner: Runner
    ) -> Translation:
        from ingot.tf.graph.translation import translate

        graph, store = self.session.graph, self.session.store
        return translate(graph, self.body, signature.types, store, guards, assumptions, runner)

    def _callee(self, body: Body) -> EntryFunction:
        """A function for a body that Python calls, such as an iteration of a loop on the host."""
        if body.name not in self._callees:
            entry = Entry(self.session, self.feeds, self.fetches, (*self.targets, body.name))
            entry.body = body
            inputs = [_Passed(node.name, None, None) for node in body.nodes if node.op == "_Arg"]
            self._callees[body.name] = EntryFunction(entry, inputs, None)
        return self._callees[body.name]


class EntryFunction(Function):
    """Keeps an entry's code, until something that it was specialised on changes."""

    def __init__(
        self, entry: Entry, inputs: Sequence[Input], outputs: Sequence[str] | None
    ) -> None:
        super().__init__(inputs, outputs, entry)
        self.entry, entry.open_sizes.inputs = entry, self.inputs
        entry.session.store.on_change.append(_weakly(self.forget))


def as_names(names: Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not isinstance(name, str):
            raise Error(f"tensors and nodes are given by name, as in 'x:0', not as {name!r}")
    return listed


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if (living := reference()) is not None:
            living()

    return call


def _layouts(arrays: Sequence[np.ndarray]) -> list[ArraySpec]:
    return [ArraySpec(array.dtype, array.shape) for array in arrays]

"""Translates a loop: to one HLO loop, or else unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Value, ops
from ingot.hlo.builder import Trace, close_over
from ingot.hlo.sizes import Size, at_most, equal_only_if_proved, greatest
from ingot.hlo.value import serial_numbers
from ingot.tf.graph import forms
from ingot.tf.graph.assumptions import Revised, capacity_tag
from ingot.tf.graph.builder import Unstructured
from ingot.tf.graph.counting import Trips, count_trips, ends_in_range, find_counter, upper_limits
from ingot.tf.graph.evaluator import CallFailed, Scope
from ingot.tf.graph.forms import Crossing, Fixed, Form, Growth, ListForm
from ingot.tf.graph.nodes import Body, Node
from ingot.tf.graph.translator import Translator
from ingot.tf.lists import Carrier, PackedList, RaggedList, TensorList
from ingot.tf.values import Cell, EdgeValue, Variable, values_in

MOST_UNROLLED_ITERATIONS = 10_000

_MOST_TRUSTED_BOUND = 256  # A loop with a larger bound and an early exit seldom needs all of it.
_MOST_WIDENINGS = 64

Test = Callable[[list[EdgeValue]], Value]
Step = Callable[[list[EdgeValue]], list[EdgeValue]]


def translate_loop(
    translator: Translator,
    node: Node,
    test: Test,
    body: Body,
    inputs: Sequence[EdgeValue],
    on_host: Callable[[list[EdgeValue]], list[EdgeValue] | None],
) -> list[EdgeValue]:
    """`on_host` may take over a loop that cannot be one HLO loop, before it is unrolled."""
    if len(body.results) != len(inputs):
        raise Error(f"the body returns {len(body.results)} results for {len(inputs)} inputs")

    def step(state: list[EdgeValue]) -> list[EdgeValue]:
        results = translator.call(body, state)
        return [
            old if at in body.invariants else translator.coerce(new, EdgeValue)
            for at, (old, new) in enumerate(zip(state, results))
        ]

    state = [
        x if at in body.invariants else translator.coerce(x, EdgeValue)
        for at, x in enumerate(inputs)
    ]
    # The body may be wrong for these shapes and never run, so its errors do not count yet.
    try:
        return _as_one_loop(
            translator, lambda: _Loop(translator, node, test, step, state, body.invariants)
        )
    except (Unstructured, Error) as failure:
        first_failure = failure
    if translator.builder.guard is not None:
        raise Unstructured
    if (results := on_host(state)) is not None:
        return results
    try:
        return _unroll(translator, test, step, state)
    except UnsupportedError:
        if translator.runner is None and isinstance(first_failure, Error):
            raise first_failure from None
        raise


def _as_one_loop(translator: Translator, start: Callable[[], _Loop]) -> list[EdgeValue]:
    """An attempt may find that kernels need larger sizes, which the next then guesses."""
    least_sizes = translator.assumptions.least_sizes
    given = dict(least_sizes)
    while True:
        tried = dict(least_sizes)
        try:
            with translator.undone_on_failure():
                results = start().translate()
        except (Unstructured, Error):
            if least_sizes != tried:
                continue
            if least_sizes == given:
                raise
        if least_sizes != given:  # Later translations must repeat this one, with no attempts.
            raise CallFailed(Revised())
        return results


def _unroll(
    translator: Translator, test: Test, step: Step, state: list[EdgeValue]
) -> list[EdgeValue]:
    """Translate each iteration for its own shapes. A test that is not constant ends a stage."""
    holder = Scope(Body("", [], []), state)
    translator.scopes.append(holder)
    try:
        for _ in range(MOST_UNROLLED_ITERATIONS):
            goes_on = test(state)
            # Finishing the iteration keeps stages alike, so that later ones find them compiled.
            pending = [x for x in values_in(state) if not translator.folder.is_constant(x)]
            if not translator.constants([goes_on], [] if translator.builder.traces else pending)[0]:
                return state
            holder.arguments = state = step(state)
    finally:
        translator.scopes.pop()
    raise UnsupportedError(
        f"a loop whose shapes change may take {MOST_UNROLLED_ITERATIONS} iterations at most"
    )


class _Loop:
    """The state is the loop's variables, and then the contents of the cells that it changes.

    Its forms start as narrow as they can be. Each trace of the body widens them, until one fits.
    """

    def __init__(
        self,
        translator: Translator,
        node: Node,
        test: Test,
        step: Step,
        variables: list[EdgeValue],
        invariants: Iterable[int],
    ) -> None:
        self.translator, self.builder, self.folder = (
            translator,
            translator.builder,
            translator.folder,
        )
        self.node, self.test, self.step = node, test, step
        self.count, self.invariants = len(variables), frozenset(invariants)
        self.before = dict(translator.contents)
        start = next(serial_numbers)
        self.crossing = Crossing(
            lambda size: self.builder.bound_in_scope(size, start), Growth(node, self._capacity)
        )
        self.cells: list[Cell] = []
        self.initial: list[EdgeValue] = []
        self.forms: list[Form] = []
        for at, value in enumerate(variables):
            self._add(value, is_fixed=at in self.invariants)
        # A stack or an array that can grow must know from the start that it is in a loop.
        handles = (x for x in variables if isinstance(x, Cell))
        for cell in dict.fromkeys(part for handle in handles for part in handle.parts):
            if not isinstance(cell, Variable) and cell.get().packed() is not None:
                self._add_cell(cell)

    def _add(self, value: EdgeValue, is_fixed: bool = False) -> None:
        if is_fixed or not isinstance(value, Value | TensorList):
            form: Form = Fixed(value)
        else:
            form = forms.carrying(value, self.crossing)
        if isinstance(form, ListForm):
            value = form.model
            enlarged = value.with_capacity(greatest(value.capacity, 1))
            model = replace(enlarged, carrier=value.carrier or Carrier(self.node))
            form = replace(form, model=model, capacity=model.capacity, grown=0)
        self.initial.append(value)
        self.forms.append(form)

    def _add_cell(self, cell: Cell) -> None:
        self.cells.append(cell)
        self._add(cell.get())

    def translate(self) -> list[EdgeValue]:
        guard, self.builder.guard = self.builder.guard, None
        for _ in range(_MOST_WIDENINGS):
            types = [type for form in self.forms for type in form.types]
            self.tested = self.builder.trace(self._trace_test, types)
            if self._take_new_cells() or self.test_writes:
                self.builder.guard = guard
                return self._rotated()
            stepped = self.builder.trace(self._trace_step, types)
            is_settled, self.forms = self._is_settled(), self.widened
            for cell in (new_cells := self._take_new_cells()):
                self._add_cell(cell)
            if is_settled and not new_cells:
                return self._finish(stepped, guard)
        raise Unstructured

    def _rotated(self) -> list[EdgeValue]:
        """An HLO condition cannot write, so test after each iteration and carry the answer."""

        def step(state: list[EdgeValue]) -> list[EdgeValue]:
            following = self.step(state[:-1])
            return [*following, self.test(following)]

        state = self.initial[: self.count]
        state.append(self.test(state))
        loop = _Loop(self.translator, self.node, lambda s: s[-1], step, state, self.invariants)
        return loop.translate()[:-1]

    def _take_new_cells(self) -> list[Cell]:
        return [
            cell for cell in self.translator.take_changes(self.before) if cell not in self.cells
        ]

    def _rebuild(self, leaves: Iterable[Value]) -> list[EdgeValue]:
        rest = iter(leaves)
        return [form.rebuild(rest, self.builder) for form in self.forms]

    def _is_settled(self) -> bool:
        with equal_only_if_proved():
            return self.widened == self.forms

    def _enter(self, parameters: Sequence[Value]) -> list[EdgeValue]:
        state = self._rebuild(parameters)
        self.translator.fill_cells(self.cells, state[self.count :])
        return state

    def _leaves(self, state: Sequence[EdgeValue]) -> list[Value]:
        groups = (form.leaves(value, self.builder) for form, value in zip(self.forms, state))
        return list(itertools.chain.from_iterable(groups))

    def _trace_test(self, *parameters: Value) -> Value:
        self.test_state = self._enter(parameters)
        goes_on = self.test(self.test_state[: self.count])
        held = zip(self.cells, self.test_state[self.count :])
        self.test_writes = any(cell.get() is not value for cell, value in held)
        return goes_on

    def _trace_step(self, *parameters: Value) -> list[Value]:
        limits = upper_limits(self.folder, self.tested.root)
        for tested, parameter in zip(self.tested.parameters, parameters):
            if tested in limits:
                self.folder.ceilings[parameter] = limits[tested]
        self.current = self._enter(parameters)
        self.following = self.step(self.current[: self.count])
        self.following += [cell.get() for cell in self.cells]
        self.widened = [form.widen(x, self.crossing) for form, x in zip(self.forms, self.following)]
        return self._leaves(self.following) if self._is_settled() else []

    def _trips(self) -> Trips:
        counters = {}
        for tested, *history in zip(self.test_state, self.initial, self.current, self.following):
            are_arrays = all(isinstance(value, Value) for value in history)
            if are_arrays and (counter := find_counter(self.folder, *history)):
                counters[tested] = counter
        return count_trips(self.builder, self.folder, self.tested.root, counters)

    def _capacity(self) -> Size:
        """For how many iterations to make space."""
        trips, has_retries = self._trips(), self.translator.runner is not None
        if trips.most is None and not has_retries:
            raise UnsupportedError(
                "it gathers values for an unknown number of iterations, so it cannot be one"
                " program; give the loop a constant maximum_iterations"
            )
        is_trusted = trips.most is not None and (
            trips.is_exact or at_most(trips.most, _MOST_TRUSTED_BOUND) or not has_retries
        )
        likely = trips.most if is_trusted else None
        return self.translator.capacity(capacity_tag(self.node), likely)

    def _finish(self, stepped: Trace, guard: Value | None) -> list[EdgeValue]:
        trips, initial = self._trips(), self._leaves(self.initial)
        if guard is not None:
            self.tested.root &= guard
        captures, (condition, body) = close_over("loop", self.tested, stepped)
        results = list(self.builder.keep(ops.While(tuple(initial), captures, condition, body)))

        # Knowing where counters end gives lists their lengths, and a gradient's loop its bound.
        for at, history in enumerate(zip(initial, stepped.parameters, stepped.root)):
            counter = find_counter(self.folder, *history)
            if history[2] is history[1]:
                results[at] = initial[at]
            elif counter and trips.is_exact and trips.most is not None:
                end = counter.start + counter.step * trips.most
                if ends_in_range(counter, trips.most, initial[at]):
                    results[at] = hlo.constant(end, initial[at].dtype)

        state = list(map(self._after, self._rebuild(results), self.initial, self.following))
        self.translator.fill_cells(self.cells, state[self.count :])
        return state[: self.count]

    def _after(self, value: EdgeValue, initial: EdgeValue, following: EdgeValue) -> EdgeValue:
        """Hand a list back to whichever loop carried it before."""
        if isinstance(value, RaggedList) and value is not initial:
            rows = self._after(value.rows, initial, following.rows)
            return RaggedList.of(
                rows, replace(value.sizes, carrier=rows.carrier, length=rows.length)
            )
        if not isinstance(value, PackedList) or value is initial:
            return value
        grown = initial.grown
        if initial.carrier is not None and (per_step := following.packed().grown):
            grown += per_step * self._capacity()
        length = value.length
        if isinstance(length, Value) and (known := self.folder.fold(length)) is not None:
            length = int(known)
        if value.buffer is initial.buffer and value.length == initial.length:
            return initial
        return replace(value, carrier=initial.carrier, length=length).grown_to(grown)

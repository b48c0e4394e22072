"""Finds the values that translation cannot go on without, by folding or by running stages."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import ArrayType, Value, ops
from ingot.hlo.sizes import (
    Guards,
    Size,
    Symbol,
    Symbolic,
    at_most,
    greatest,
    hint,
    is_static,
    symbols_in,
)
from ingot.hlo.value import serial_numbers
from ingot.tf.formats import tensors
from ingot.tf.graph.assumptions import Assumptions
from ingot.tf.graph.builder import NodeBuilder, Unstructured
from ingot.tf.graph.folding import Folder
from ingot.tf.graph.library import Graph
from ingot.tf.graph.nodes import Body, Node, Tensor, naming
from ingot.tf.graph.stages import Runner, Source, Stager
from ingot.tf.values import Cell, EdgeValue, Host, HostFunction, Variable, values_in

Apply = Callable[[Node, Sequence[EdgeValue]], list[EdgeValue]]
"""Translates one node, from its inputs to its outputs."""

LARGEST_BOUNDED_BYTES = 256 << 20
"""Memory is set aside for the most that a size can be. Past this, a stage finds its true value."""
_LARGEST_TRUSTED_BOUND = 1 << 24

# Many values of their operands give these the same result, so it is better to specialise on that.
_SUMMARIES = (
    ops.Compare,
    ops.CountLeadingZeros,
    ops.Reduce,
    ops.While,
    ops.Conditional,
    ops.CustomCall,
)


class CallFailed(Exception):
    """Carries an error out through a translation, past all that would try another way."""


class Declined(Exception):
    """Ends a tentative translation, for which there is a plainer way."""


def decline_unless(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass
class Scope:
    """A body as it runs. `outputs` holds those of the nodes before `position`."""

    body: Body
    arguments: Sequence[EdgeValue]
    outputs: dict[str, Sequence[EdgeValue]] = field(default_factory=dict)
    position: int = 0

    def lookup(self, wanted: Sequence[Tensor]) -> list[EdgeValue]:
        try:
            return [self.outputs[name][index] for name, index in wanted]
        except IndexError:
            name, index = next(t for t in wanted if t[1] >= len(self.outputs[t[0]]))
            raise Error(f"node {name!r} has no output {index}") from None

    def live(self) -> list[EdgeValue]:
        """The values that may yet be used. The rest are forgotten."""
        uses = self.body.last_uses
        self.outputs = {k: v for k, v in self.outputs.items() if uses.get(k, -1) >= self.position}
        return [*self.arguments, *(value for values in self.outputs.values() for value in values)]


class Evaluator:
    """Holds all that is live at a point of the translation, since a stage must hand that on."""

    def __init__(
        self, graph: Graph, guards: Guards, assumptions: Assumptions, runner: Runner | None
    ) -> None:
        self.graph = graph
        self.guards, self.assumptions, self.runner = guards, assumptions, runner
        guards.find = self._find
        self.folder = Folder()
        self.builder = NodeBuilder(self.folder)
        self.stager = Stager(self.folder)
        self.contents: dict[Cell, EdgeValue] = {}
        self.scopes: list[Scope] = []
        self._suspended: list[dict[Cell, EdgeValue]] = []
        self._requests = Counter[str]()
        self._size_tags: dict[Symbol, str] = {}
        self._is_tentative = False

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """For an attempt that runs nodes out of order, and must add no way for a call to fail."""
        outer, self._is_tentative = self._is_tentative, True
        try:
            yield
        finally:
            self._is_tentative = outer

    def commit(self) -> None:
        """Call this before using state or assuming anything, which ends a tentative attempt."""
        decline_unless(not self._is_tentative)

    @contextlib.contextmanager
    def undone_on_failure(self, also: type[Exception] = Error) -> Iterator[None]:
        """If an attempt fails, forget its effects and what it wrote."""
        before, guard, start = dict(self.contents), self.builder.guard, next(serial_numbers)
        self._suspended.append(before)
        try:
            yield
        except (Unstructured, Error, also):
            self.take_changes(before)
            self.builder.close_scope(op for op in self.builder.effects if op.serial > start)
            self.builder.effects[:] = [op for op in self.builder.effects if op.serial < start]
            raise
        finally:
            self.builder.guard = guard
            self._suspended.pop()

    def take_changes(self, before: dict[Cell, EdgeValue]) -> dict[Cell, EdgeValue]:
        """Put the cells back as they were, and return what those that still exist had become."""
        after = dict(self.contents)
        self.contents.clear()
        self.contents.update(before)
        depth = len(self.builder.traces)
        return {c: new for c, new in after.items() if c.depth <= depth and new is not c.get()}

    def fill_cells(self, cells: Iterable[Cell], contents: Iterable[EdgeValue]) -> None:
        """Give cells what control flow made of them. A variable's shape must not depend on data."""
        for cell, value in zip(cells, contents):
            is_array = isinstance(cell, Variable) and isinstance(value, Value)
            if is_array and self.unknown_symbols(value.shape):
                raise Unstructured
            cell.set(value)

    def unknown_symbols(self, sizes: Iterable[Size]) -> frozenset[Symbol]:
        """Those that depend on data which no stage has computed yet."""
        return (symbols_in(sizes) & self.builder.definitions.keys()) - self.guards.example.keys()

    def _find(self, symbol: Symbol, size: Symbolic) -> int:
        """The value of a symbol in this call, for a question that no proof settles."""
        definition = self.builder.definitions[symbol]
        if tags := {x: self._size_tags[x] for x in size.symbols if x in self._size_tags}:
            self.assumptions.settle_sign(size, tags)  # For the loop's next attempt.
        self._require_runner([definition], "a size that depends on data")
        self.store_in_slots([definition])
        return self.guards.example[symbol]

    def capacity(self, tag: str, likely: Size | None) -> Size:
        """As `Assumptions.capacity`. Guards may rest on its present value."""
        self.commit()
        capacity = self.assumptions.capacity(tag, likely)
        for symbol in symbols_in([capacity]) & self.assumptions.capacities.keys():
            self.guards.example.setdefault(symbol, self.assumptions.capacities[symbol])
        return capacity

    def guess(self, ok: Value, complaint: str) -> bool:
        """Whether to rely on the scalar `ok`, which usually holds. If so, it is checked."""
        if (known := self.folder.fold(ok)) is not None:
            return bool(known)
        self.commit()
        tag = f"{self.builder.node}: {complaint}"
        if is_trusted := self.assumptions.trusts(tag):
            self.builder.check(ok, complaint, tag=tag)
        return is_trusted

    def sizes(self, value: Value) -> np.ndarray:
        """The elements of an integer array. Those that vary are symbolic, in an array of objects.

        Counts with a bound stay in the program. For others, a stage computes them, or within a
        loop, where none can, they get a capacity that grows when a call exceeds it.
        """
        if (known := self.folder.sizes(value)) is not None:
            return known
        if not value.dtype.is_integer or value.symbols or not value.size:
            return self.constant(value)
        elements = self.folder.elements(value)
        bounds = [self.builder.upper_bound(x) if isinstance(x, Value) else x for x in elements]
        may_retry = self.runner is not None and bool(self.builder.traces)
        needs_capacity = may_retry and self._is_inner(self.stager.cone([value]))
        if needs_capacity or all(map(self._is_modest, bounds, elements)):
            counts = hlo.stack([x.astype(hlo.s64) for x in elements if isinstance(x, Value)])
            if self.guess(hlo.reduce_min(counts) >= 0, "a size is negative"):
                sizes = map(self._as_size, elements, bounds, itertools.count())
                return np.fromiter(sizes, object).reshape(value.shape)
        # The inputs behind it come first, since reading those needs no stage.
        for part in (*self._observable([value]), value):
            if self.folder.sizes(part) is None and part.dtype.is_integer:
                self.store_in_slots([part])
                request = methodcaller("measure", self.stager.slots[part], self._next_key())
                measured = self._ask(request)
                for at, element in enumerate(self.folder.elements(part)):
                    if not isinstance(element, Value):
                        measured.flat[at] = element
                self.folder.pin(part, measured)
        return np.asarray(self.folder.sizes(value))

    def _as_size(self, element: Size | Value, bound: Size | None, position: int) -> Size:
        if not isinstance(element, Value):
            return element
        if bound is not None and self._is_modest(bound, element):
            return self.builder.size_of(element, greatest(bound, 0))
        tag = f"capacity {self.builder.node and self.builder.node.key} {position}"
        least, count = self.assumptions.least_sizes.get(tag, 0), element.astype(hlo.s64)
        if least and not self.guess(count >= least, f"size {position} is less than {least}"):
            raise Unstructured
        capacity = self.capacity(tag, None)
        self.builder.check(count <= capacity, "the size ", count, " is too large", tag=tag)
        size = self.builder.size_of(element, greatest(capacity, least), least)
        self._size_tags.update(dict.fromkeys(symbols_in([size]), tag))
        return size

    def _is_modest(self, bound: Size | None, element: Size | Value) -> bool:
        if not isinstance(element, Value):
            return True
        return bound is not None and hint(bound) <= _LARGEST_TRUSTED_BOUND

    def _next_key(self) -> str:
        """Names a request, in the same way in every translation that makes it."""
        node = self.builder.node.key if self.builder.node else ""
        self._requests[node] += 1
        return f"{node} {self._requests[node]}"

    def _observable(self, wanted: Sequence[Value], also: Sequence[Value] = ()) -> Sequence[Value]:
        """Values in slots that give `wanted`. A stage that finds them computes `also` too."""
        self._require_runner(self.stager.cone(wanted), "a value that decides a shape")
        observed = self.inputs_behind(wanted) or wanted
        self.store_in_slots(observed, also)
        return observed

    def constant(self, value: Value) -> np.ndarray:
        known = self.folder.fold(value)
        return self.constants([value])[0] if known is None else known

    def constants(self, values: Sequence[Value], also: Sequence[Value] = ()) -> list[np.ndarray]:
        """The elements of `values` in this call. A stage that finds them computes `also` too."""
        while wanted := [value for value in values if self._fixed(value) is None]:
            if shaped := [value for value in wanted if not is_static(*value.shape)]:
                return self._with_fixed_shapes(values, shaped, also)
            observed = self._observable(wanted, also)
            slots = [self.stager.slots[value] for value in observed]
            for value, array in zip(observed, self._ask(methodcaller("observe", slots))):
                self.folder.pin(value, array)
        return [np.asarray(self._fixed(value)) for value in values]

    def _with_fixed_shapes(
        self, values: Sequence[Value], shaped: Sequence[Value], also: Sequence[Value]
    ) -> list[np.ndarray]:
        """A constant's shape is constant too."""
        fixed = {x: ops.Reshape(x, tuple(map(int, x.shape))) for x in shaped}
        return self.constants([fixed.get(value, value) for value in values], also)

    def _fixed(self, value: Value) -> np.ndarray | None:
        """The elements of `value` if they are known, with guards that fix any that are sizes."""
        sizes = self.folder.sizes(value)
        if sizes is None or sizes.dtype != object:
            return sizes
        return np.array([*map(int, sizes.flat)], value.dtype.numpy).reshape(sizes.shape)

    def inputs_behind(self, values: Sequence[Value]) -> list[Value]:
        """The few inputs that `values` only rearrange, if specialising on those loses nothing."""
        leaves = []
        for op in self.stager.cone(values):
            if op in self.folder.pinned or op.symbols:
                if op.symbols or self.folder.fold(op) is None:
                    return []
                continue
            if op in self.stager.slots:
                leaves.append(op)
            elif isinstance(op, (ops.Parameter, *_SUMMARIES)):
                return []
        is_small = at_most(sum(leaf.size for leaf in leaves), sum(value.size for value in values))
        return leaves if is_small and not any(leaf.dtype.is_float for leaf in leaves) else []

    def _is_inner(self, cone: Sequence[Value]) -> bool:
        """Whether some of these ops belong to a loop or branch that is being traced."""
        if not self.builder.traces:
            return False
        definitions = self.builder.definitions
        sources = [definitions[x] for op in cone for x in op.symbols if x in definitions]
        return any(
            (op.serial > self.builder.traces[0] and op.has_effect)
            or (type(op) is ops.Parameter and not self.stager.is_outer(op))
            for op in (*cone, *sources)
        )

    def _require_runner(self, cone: Sequence[Value], what: str) -> None:
        """A stage runs before any loop or branch that is being traced, so it cannot use one."""
        if self._is_inner(cone):
            raise Unstructured
        if self.runner is None:
            raise UnsupportedError(
                f"it needs {what} only once the model is running, so the model cannot be one"
                " program; make that input a constant, or feed or fetch the tensors around it"
            )

    def store_in_slots(self, values: Sequence[Value], also: Sequence[Value] = ()) -> None:
        """Compute, in a stage of their own, those of `values` that no slot holds yet."""
        if all(value in self.stager.slots for value in values):
            return
        if self.builder.guard is not None:
            raise Unstructured
        missing = [value for value in [*values, *also] if value not in self.stager.slots]
        stage = self.stager.cut(missing, self.builder.take_effects(), self._live_values())
        self._ask(lambda runner: runner.run(stage))

    def _live_values(self) -> Iterator[Value]:
        for scope in self.scopes:
            yield from values_in(scope.live())
        for contents in (*self._suspended, self.contents):
            yield from values_in(contents.values())

    def _ask(self, request: Callable[[Runner], Any]) -> Any:
        assert self.runner is not None
        try:
            return request(self.runner)
        except Error as error:
            raise CallFailed(error) from None

    def run_python(self, function: HostFunction, inputs: Sequence[Value | Host]) -> list[EdgeValue]:
        """Run a function of arrays in every call, after a stage that computes its inputs."""
        if self.builder.traces or self.builder.guard is not None:
            raise Unstructured
        self._require_runner((), "Python to run")
        node, key = str(self.builder.node), self._next_key()
        self.store_in_slots(
            [x for x in inputs if isinstance(x, Value) and self.folder.fold(x) is None]
        )

        def run(*arrays: np.ndarray) -> Any:
            try:
                return function(*arrays)
            except Error as error:
                raise naming(node, error) from None

        sources = [self.source_of(x) for x in inputs]
        return [
            Host(shape, slot=self.stager.new_slot())
            if dtype == tensors.STRING
            else self.stager.slot_parameter(ArrayType(hlo.DType.of(dtype), shape))
            for dtype, shape in self._ask(lambda runner: runner.run_python(run, sources, key))
        ]

    def source_of(self, value: Value | Host) -> Source:
        """Where to find a value that is known, or in a slot."""
        known = value.array if isinstance(value, Host) else self.folder.fold(value)
        if known is not None:
            return known
        slot = value.slot if isinstance(value, Host) else self.stager.slots[value]
        assert slot is not None
        return slot

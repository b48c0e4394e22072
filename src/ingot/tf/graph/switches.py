"""Runs a body that has TensorFlow 1's conditionals, which are `Switch` and `Merge` nodes.

A Switch makes one of its outputs dead, and so is every node after that one, up to a Merge. Where
the predicate is not known, each tensor has a guard: the predicates' values under which it is alive.
Both sides are then computed, a Merge selects, and checks and writes hold only under their guards.
Where that cannot be done, the program is specialised on the guard's predicates.
"""

from __future__ import annotations

import functools
import operator

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.graph import forms
from ingot.tf.graph.blocks import Block
from ingot.tf.graph.builder import Unstructured
from ingot.tf.graph.evaluator import Apply, Evaluator, Scope
from ingot.tf.graph.nodes import Node, Tensor, naming
from ingot.tf.graph.rolling import nodes_to_apply
from ingot.tf.host import deferred
from ingot.tf.values import EdgeValue, dereferenced

Guard = frozenset[tuple[Value, bool]]
_ALWAYS: Guard = frozenset()


def run(translator: Evaluator, scope: Scope, apply: Apply) -> list[EdgeValue]:
    return _Run(translator, scope, apply).results()


def _in_order(guard: Guard) -> list[tuple[Value, bool]]:
    return sorted(guard, key=lambda term: term[0].serial)


def _holds(guard: Guard) -> Value:
    terms = _in_order(guard)
    return functools.reduce(operator.and_, (value if sense else ~value for value, sense in terms))


class _Run:
    def __init__(self, translator: Evaluator, scope: Scope, apply: Apply) -> None:
        self.translator, self.scope, self.apply = translator, scope, apply
        self.nodes: dict[str, Guard | None] = {}
        """None is the guard of what is dead."""
        self.sides: dict[Tensor, Guard | None] = {}

    def results(self) -> list[EdgeValue]:
        scope = self.scope
        for node in nodes_to_apply(self.translator, scope, self.apply, self._is_alive):
            step = self._merge if node.op in ("Merge", "RefMerge") else self._apply
            try:
                step(node)
            except (Unstructured, Error) as failure:
                self._settle_guards(node, failure)
                step(node)
        for tensor in scope.body.results:
            message = f"node {tensor[0]!r} is in a branch that is not taken"
            if (guard := self._guard_of(tensor)) is None:
                raise Error(message)
            if guard:
                self.translator.builder.check(_holds(guard), message)
        return scope.lookup(scope.body.results)

    def _is_alive(self, block: Block) -> bool:
        """Whether all of a block runs in every call. If so, that is noted for its nodes."""
        guards = [self._guard_of(tensor) for column in block.inputs for tensor in column]
        guards += [self._unknown(self.nodes[name]) for name in block.controls]
        if is_alive := all(guard == _ALWAYS for guard in guards):
            self.nodes.update(dict.fromkeys(block.covers, _ALWAYS))
        return is_alive

    def _guard_of(self, tensor: Tensor) -> Guard | None:
        return self._unknown(self.sides[tensor] if tensor in self.sides else self.nodes[tensor[0]])

    def _unknown(self, guard: Guard | None) -> Guard | None:
        """What is left of a guard, now that some predicates may be known."""
        if not guard:
            return guard
        known = {term: self.translator.folder.fold(term[0]) for term in guard}
        if any(value is not None and bool(value) != sense for (_, sense), value in known.items()):
            return None
        return frozenset(term for term, value in known.items() if value is None)

    def _guards_into(self, node: Node) -> list[Guard | None]:
        controls = (self._unknown(self.nodes[name]) for name in node.controls)
        return [*map(self._guard_of, node.inputs), *controls]

    def _settle_guards(self, node: Node, failure: Exception) -> None:
        """A node may be wrong for these shapes and be dead, so its error does not count yet."""
        terms = _in_order(_ALWAYS.union(*filter(None, self._guards_into(node))))
        if not terms or (self.translator.runner is None and isinstance(failure, Error)):
            raise failure
        try:
            self.translator.constants([predicate for predicate, _ in terms])
        except Error as error:
            raise naming(node, error) from None

    def _apply(self, node: Node) -> None:
        guards = self._guards_into(node)
        self.nodes[node.name] = guard = _ALWAYS if node.op == "ControlTrigger" else _all_of(guards)
        if guard is None:
            return
        inputs = self.scope.lookup(node.inputs)
        outputs = self._guarded(node, inputs, guard) if guard else self.apply(node, inputs)
        self.scope.outputs[node.name] = outputs
        if node.op in ("Switch", "RefSwitch"):
            self._switch(node, inputs[1], guard)

    def _guarded(self, node: Node, inputs: list[EdgeValue], guard: Guard) -> list[EdgeValue]:
        translator, builder = self.translator, self.translator.builder
        outer, before, holds = builder.guard, dict(translator.contents), _holds(guard)
        with translator.undone_on_failure():
            builder.guard = holds if outer is None else outer & holds
            outputs = self.apply(node, inputs)
            changes = translator.take_changes(before)
            chosen = [forms.choose(builder, holds, new, c.get()) for c, new in changes.items()]
            translator.fill_cells(changes, chosen)
        return outputs

    def _switch(self, node: Node, predicate: EdgeValue, guard: Guard) -> None:
        translator = self.translator
        predicate = deferred.computed(translator, dereferenced(predicate))
        # A fed flag, such as `is_training`, is worth a program for each of its two values.
        if translator.runner and translator.inputs_behind([predicate]):
            translator.constant(predicate)
        for side in (False, True):
            self.sides[node.name, side] = _all_of([guard, frozenset([(predicate, side)])])

    def _merge(self, node: Node) -> None:
        guards = {at: self._guard_of(tensor) for at, tensor in enumerate(node.inputs)}
        alive = {at: guard for at, guard in guards.items() if guard is not None}
        if not alive:
            self.nodes[node.name] = None
            return
        shared = frozenset.intersection(*alive.values())
        rests = {at: guard - shared for at, guard in alive.items()}
        if not _covers_all(set(rests.values())):
            shared |= {(functools.reduce(operator.or_, map(_holds, rests.values())), True)}
        self.nodes[node.name] = shared

        outputs: list[EdgeValue] = []
        for at in reversed(rests):
            [value] = self.scope.lookup([node.inputs[at]])
            arrived = [self.apply(node, [value])[0], hlo.constant(at)]
            if outputs and rests[at]:
                holds, builder = _holds(rests[at]), self.translator.builder
                arrived = [forms.choose(builder, holds, *pair) for pair in zip(arrived, outputs)]
            outputs = arrived
        self.scope.outputs[node.name] = outputs


def _all_of(guards: list[Guard | None]) -> Guard | None:
    joined = _ALWAYS
    for guard in guards:
        if guard is None:
            return None
        joined |= guard
    return None if any((value, not sense) in joined for value, sense in joined) else joined


def _covers_all(guards: set[Guard]) -> bool:
    """Whether one of the guards is sure to hold."""
    singles = {term for guard in guards if len(guard) == 1 for term in guard}
    return _ALWAYS in guards or any((value, not sense) in singles for value, sense in singles)

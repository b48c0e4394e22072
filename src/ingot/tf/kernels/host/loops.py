"""Loops that hold ops on the host, such as a decoder mapped over a batch of files.

Python drives such a loop as one step of a call. An iteration is a function of its own, so it is
translated once, however many times it runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ingot import hlo
from ingot.tf.context import Context
from ingot.tf.formats import tensors
from ingot.tf.graph.nodes import Body, Node, argument
from ingot.tf.host import deferred
from ingot.tf.host.lists import HostList
from ingot.tf.kernels.host.sentencepiece import Tokeniser
from ingot.tf.kernels.host.tables import TableHandle
from ingot.tf.kernels.tensor_arrays import TensorArray
from ingot.tf.lists import ListTensor, LooseList, TensorList
from ingot.tf.registry import Function, Unread, Variable, kernel
from ingot.tf.values import ABSENT, Cell, EdgeValue

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_TABLE_WRITES = ("LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable")


@dataclass(frozen=True)
class _Tensor:
    """Each of these classes takes one kind of loop variable apart into arrays, and back."""

    def arrays(self, context: Context, value: EdgeValue) -> list[EdgeValue]:
        return [context.translator.coerce(value, EdgeValue)]

    def rebuild(self, context: Context, arrays: Iterator[EdgeValue]) -> EdgeValue:
        return next(arrays)


@dataclass(frozen=True)
class _List:
    dtype: np.dtype
    element_shape: tensors.Shape
    limit: int | None

    def arrays(self, context: Context, value: TensorList) -> list[EdgeValue]:
        held = value if isinstance(value, HostList) else HostList.of(context.translator, value)
        return [held.contents, hlo.as_value(held.length)]

    def rebuild(self, context: Context, arrays: Iterator[EdgeValue]) -> HostList:
        contents, length = next(arrays), next(arrays)
        return HostList(self.dtype, self.element_shape, length, self.limit, contents)


@dataclass(frozen=True)
class _Array:
    items: _List
    grows: bool

    def arrays(self, context: Context, value: TensorArray) -> list[EdgeValue]:
        return self.items.arrays(context, value.get())

    def rebuild(self, context: Context, arrays: Iterator[EdgeValue]) -> TensorArray:
        array = TensorArray(context.translator, self.items.rebuild(context, arrays), depth=0)
        array.grows = self.grows
        return array


@dataclass(frozen=True)
class _Resource:
    """A table, a tokeniser or a variable's key, which an iteration reads from the model."""

    handle: TableHandle | Tokeniser | str
    is_reference: bool = False

    def arrays(self, context: Context, value: EdgeValue) -> list[EdgeValue]:
        return []

    def rebuild(self, context: Context, arrays: Iterator[EdgeValue]) -> EdgeValue:
        if not isinstance(self.handle, str):
            return self.handle
        variable = context.translator.variable(self.handle)
        variable.is_reference = self.is_reference
        return variable


@dataclass(frozen=True)
class _Alias:
    """A tensor array that came in at an earlier position too."""

    position: int

    def arrays(self, context: Context, value: EdgeValue) -> list[EdgeValue]:
        return []


_Kind = _Tensor | _List | _Array | _Resource | _Alias


def _kind_of(context: Context, value: EdgeValue, earlier: Sequence[EdgeValue]) -> _Kind | None:
    """None for what an iteration could not see, such as a variable that this call has written."""
    translator = context.translator
    match value:
        case TableHandle():
            return None if value.pending(context).get() else _Resource(value)
        case Tokeniser():
            return _Resource(value)
        case Variable():
            is_written = value in translator.contents
            return None if is_written else _Resource(value.name, value.is_reference)
        case TensorArray() if not value.accumulates:
            aliases = (_Alias(at) for at, other in enumerate(earlier) if other is value)
            items = _kind_of(context, value.get(), ())
            return next(aliases, _Array(items, value.grows)) if isinstance(items, _List) else None
        case TensorList():
            held = value.items if isinstance(value, LooseList) else ()
            is_plain = not any(x is ABSENT or isinstance(x, TensorList) for x in held)
            return _List(value.dtype, value.element_shape, value.limit) if is_plain else None
    return None if value is ABSENT or isinstance(value, Cell | ListTensor) else _Tensor()


@dataclass(frozen=True)
class _Iteration:
    """Runs the body, and then tests whether to go on."""

    test: Function | Body = field(repr=False)
    body: Function | Body = field(repr=False)
    kinds: tuple[_Kind, ...]
    carried: tuple[int, ...]
    """The positions of the loop variables that change."""


@kernel("_HostIteration")
def iterate(context: Context, arrays: list[Unread], *, iteration: _Iteration) -> list[EdgeValue]:
    rest, state = iter(arrays), list[EdgeValue]()
    for kind in iteration.kinds:
        state.append(
            state[kind.position] if isinstance(kind, _Alias) else kind.rebuild(context, rest)
        )
    state = context.translator.call(iteration.body, state)
    [goes_on] = context.translator.call(iteration.test, state)
    changed = [
        x for at in iteration.carried for x in iteration.kinds[at].arrays(context, state[at])
    ]
    on_host = [x for x in [goes_on, *changed] if isinstance(x, deferred.Deferred)]
    deferred.compute(context.translator, on_host)
    return [goes_on, *changed]


def _holds_strings(value: EdgeValue) -> bool:
    items = value.get() if isinstance(value, TensorArray) else value
    if isinstance(items, TensorList):
        return isinstance(items, HostList) or items.dtype == tensors.STRING
    return deferred.is_text(value)


def _writes(node: Node) -> bool:
    """A call that fails must leave the model as it was, so an iteration may write nothing."""
    takes_variable = any(parameter.kind is Variable for parameter in node.kernel.inputs)
    return (takes_variable and node.op not in _READS) or node.op.startswith(_TABLE_WRITES)


def _is_true(condition: np.ndarray) -> bool:
    return bool(condition.size if condition.ndim else condition)


def run_on_host(
    context: Context, test: Function | Body, body: Function | Body, state: Sequence[EdgeValue]
) -> list[EdgeValue] | None:
    """The results of a loop, or None if it has no need of the host or cannot run there."""
    translator = context.translator
    if translator.runner is None or translator.builder.traces:
        return None
    nodes = [node for part in (test, body) for node in translator.graph.nodes_within(part)]
    needs_host = any(map(_holds_strings, state)) or any(x.kernel.runs_on_host for x in nodes)
    found = [_kind_of(context, value, state[:at]) for at, value in enumerate(state)]
    kinds = tuple(kind for kind in found if kind is not None)
    if not needs_host or len(kinds) < len(state) or any(map(_writes, nodes)):
        return None

    invariants = translator.graph.body_of(body).invariants
    carried = [
        at
        for at, kind in enumerate(kinds)
        if isinstance(kind, _Array) or (at not in invariants and isinstance(kind, _Tensor | _List))
    ]
    entering: list[EdgeValue] = [
        HostList.of(translator, x) if isinstance(x, HostList) else x for x in state
    ]
    groups = [kind.arrays(context, value) for kind, value in zip(kinds, entering)]
    owners = [at for at, group in enumerate(groups) for _ in group]
    changing = [slot for slot, owner in enumerate(owners) if owner in carried]
    iteration = _Iteration(test, body, kinds, tuple(carried))
    step = translator.runner.callee(_as_body(context.node, iteration, len(owners), len(changing)))

    def loop(goes_on: np.ndarray, *initial: np.ndarray) -> list[np.ndarray]:
        arrays = list(initial)
        while _is_true(goes_on):
            goes_on, *results = step(*arrays)
            for slot, result in zip(changing, results):
                arrays[slot] = result
        return [arrays[slot] for slot in changing]

    inputs = [*translator.call(test, state), *(x for group in groups for x in group)]
    deferred.compute(translator, [x for x in inputs if isinstance(x, deferred.Deferred)])
    ends = iter(context.on_host(loop, *(deferred.computed(translator, x) for x in inputs)))
    results = list(state)
    for at in carried:
        match kinds[at]:
            case _Array(items, grows):
                filled, state[at].record = items.rebuild(context, ends), None
                state[at].set(filled if grows else replace(filled, length=state[at].get().length))
            case _Tensor() | _List() as kind:
                results[at] = kind.rebuild(context, ends)
    return results


def _as_body(loop: Node, iteration: _Iteration, inputs: int, carried: int) -> Body:
    arguments = [argument(f"{loop.name}:{at}", at) for at in range(inputs)]
    sources = [(node.name, 0) for node in arguments]
    node = Node(loop.name, "_HostIteration", sources, given={"iteration": iteration})
    name = f"{loop.key} {loop.attribute('body')} {iteration}"
    return Body(name, [*arguments, node], [(node.name, at) for at in range(1 + carried)])

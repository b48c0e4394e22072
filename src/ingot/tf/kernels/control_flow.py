"""Calls, conditionals and loops."""

from __future__ import annotations

from functools import partial

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.context import Context
from ingot.tf.graph import branches as branching
from ingot.tf.graph.loops import translate_loop
from ingot.tf.kernels.host.loops import run_on_host
from ingot.tf.kernels.operands import has_elements
from ingot.tf.registry import Function, Unread, kernel
from ingot.tf.values import EdgeValue


@kernel("PartitionedCall", "StatefulPartitionedCall")
def call(context: Context, arguments: list[EdgeValue], *, f: Function) -> list[EdgeValue]:
    return context.call(f, *arguments)


@kernel("ToBool")
def to_bool(condition: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if condition.rank:
        return has_elements(condition)
    return condition if condition.dtype is hlo.pred else hlo.not_equal(condition, 0)


@kernel("If", "StatelessIf", "XlaIf")
def if_(
    context: Context,
    condition: Value,
    inputs: list[EdgeValue],
    *,
    then_branch: Function,
    else_branch: Function,
) -> list[EdgeValue]:
    both = [then_branch, else_branch]
    return branching.choose(context.translator, to_bool(condition), both, inputs)


@kernel("Case", "StatelessCase")
def case(
    context: Context, index: Value, inputs: list[EdgeValue], *, branches: tuple[Function, ...]
) -> list[EdgeValue]:
    if index.rank or not branches:
        raise Error(
            f"it needs a scalar index and a branch, but has {index.type} and {len(branches)}"
        )
    return branching.choose(context.translator, index, branches, inputs)


@kernel("While", "StatelessWhile", "XlaWhile")
def while_(
    context: Context, inputs: list[Unread], *, cond: Function, body: Function
) -> list[EdgeValue]:
    translator = context.translator

    def test(state: list[EdgeValue]) -> Value:
        [goes_on] = context.call(cond, *state)
        return to_bool(translator.coerce(goes_on, Value))

    step, on_host = translator.graph.body_of(body), partial(run_on_host, context, cond, body)
    return translate_loop(translator, context.node, test, step, inputs, on_host)


@kernel("Switch", "RefSwitch", outputs=("output_false", "output_true"))
def switch(data: Unread, predicate: Value) -> list[object]:
    """`graph.switches` decides which output is alive."""
    if predicate.type != hlo.ArrayType(hlo.pred):
        raise Error(f"the predicate must be a scalar bool, but it is {predicate.type}")
    return [data, data]


@kernel("Merge", "RefMerge", outputs=("output", "value_index"))
def merge(inputs: list[EdgeValue]) -> list[object]:
    """With no Switch in sight every input is alive, and any may be taken."""
    return [inputs[0], hlo.constant(0)]


@kernel("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond")
def frame_edge(data: Unread) -> list[object]:
    """`graph.frames` gives these their meaning. Outside a loop they only pass a value on."""
    return [data]

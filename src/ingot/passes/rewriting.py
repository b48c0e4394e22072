"""Applies rewrites until none fires, sharing equal ops as it goes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.hlo import ArrayType, Computation, Op, Value, ops, post_order

_LARGEST_COMPARED_LITERAL = 1 << 16


@dataclass(frozen=True)
class Rewrite:
    """A function that returns what should stand for an op, or None to decline."""

    kinds: tuple[type[Op], ...]
    function: Callable[[Any], Value | None]


def rewrite(*kinds: type[Op]) -> Callable[[Callable[[Any], Value | None]], Rewrite]:
    """Declare a rewrite, which is tried on ops of these classes once their operands are final."""
    return lambda function: Rewrite(kinds, function)


def rewrites_in(*modules: object) -> list[Rewrite]:
    return [x for module in modules for x in vars(module).values() if isinstance(x, Rewrite)]


def inherit_origin(new: Value, old: Value) -> Value:
    """Credit the ops that were made in place of `old` to where it came from."""
    if old.origin and new is not old:
        for op in post_order([new], lambda op: op.serial <= old.serial or bool(op.origin)):
            if op.serial > old.serial and not op.origin:
                op.origin = old.origin
    return new


_combiners: weakref.WeakValueDictionary[Hashable, Computation] = weakref.WeakValueDictionary()


class Rewriter:
    def __init__(self, rewrites: Iterable[Rewrite]) -> None:
        self._rewrites = list(rewrites)
        self._by_class: dict[type[Op], list[Rewrite]] = {}
        self.finished: weakref.WeakSet[Computation] = weakref.WeakSet()
        """Its own results. Most passes leave most computations alone, so these often come back."""

    def run(self, computation: Computation) -> Computation:
        """Rewrite a computation and all that it calls."""
        return _Run(self).rewritten(computation)

    def first_result(self, op: Op) -> Value | None:
        kind = type(op)
        if kind not in self._by_class:
            self._by_class[kind] = [x for x in self._rewrites if issubclass(kind, x.kinds)]
        for rule in self._by_class[kind]:
            if (result := rule.function(op)) is not None:
                assert result.type == op.type, f"{rule.function.__name__} changed {op!r}"
                return result
        return None


class _Run:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._results: dict[Computation, Computation] = {}
        self._small: dict[Hashable, Computation] = {}

    def rewritten(self, computation: Computation) -> Computation:
        if computation not in self._rewriter.finished:
            settled = _Settled(self._rewriter, self._inner)
            computation = computation.transform(lambda _, op: settled.op(op))
            self._rewriter.finished.add(computation)
        return computation

    def _inner(self, callee: Computation) -> Computation:
        """Equal combiners become one object, so that the ops which call them can be shared."""
        if callee not in self._results:
            result = self.rewritten(callee)
            if len(result.ops) <= 32 and not result.effects:
                known = _combiners if _is_on_scalars(result) else self._small
                result = known.setdefault(_key_of_body(result), result)
            self._results[callee] = self._results[result] = result
        return self._results[callee]


class _Settled:
    """The ops of one computation to which no rewrite applies."""

    def __init__(self, rewriter: Rewriter, inner: Callable[[Computation], Computation]) -> None:
        self._rewriter, self._inner = rewriter, inner
        self._by_key: dict[Hashable, Value] = {}
        self._final: set[Value] = set()

    def op(self, op: Op) -> Value:
        """Settle an op whose operands are settled."""
        if op.computations:
            op = op.with_computations(self._inner)
        key = op if op.has_effect and not isinstance(op, ops.Check) else key_of(op, op.operands)
        if (settled := self._by_key.get(key)) is None:
            result = None if isinstance(op, ops.Parameter) else self._rewriter.first_result(op)
            settled = self._by_key[key] = op if result is None else self._tree(result, op.origin)
            self._final.add(settled)
        return settled

    def _tree(self, root: Value, origin: str) -> Value:
        settled: dict[Value, Value] = {}
        for op in post_order([root], self._final.__contains__):
            if op in self._final:
                settled[op] = op
            else:
                op.origin = op.origin or origin
                settled[op] = self.op(op.with_operands([settled[x] for x in op.operands]))
        return settled[root]


def _is_on_scalars(computation: Computation) -> bool:
    """Whether it is a plain combiner, which has nothing to tie it to one program."""
    kinds = ops.Parameter, ops.Elementwise, ops.Constant
    return all(
        isinstance(op, kinds) and isinstance(op.type, ArrayType) and not op.shape
        for op in computation.ops
    )


def _key_of_body(computation: Computation) -> Hashable:
    numbers = {op: number for number, op in enumerate(computation.ops)}
    body = [key_of(op, tuple([numbers[x] for x in op.operands])) for op in computation.ops]
    return *body, numbers[computation.root]


def key_of(op: Op, operands: Hashable) -> Hashable:
    """Equal for ops that give the same result, if `operands` says what they read."""
    if isinstance(op, ops.Constant):
        is_small = op.literal.nbytes <= _LARGEST_COMPARED_LITERAL
        return op.type, np.asarray(op.literal).tobytes() if is_small else op
    return type(op), operands, *[getattr(op, field) for field in op.attribute_fields]

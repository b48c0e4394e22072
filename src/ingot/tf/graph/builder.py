"""The HLO builder that kernels get, which knows the node that it is working for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ingot import hlo
from ingot.hlo import Operand, Type, Value, ops
from ingot.hlo.builder import Trace
from ingot.hlo.sizes import (
    Size,
    Symbol,
    Symbolic,
    at_most,
    bound_of,
    clamped,
    same,
    symbols_in,
)
from ingot.tf.graph.assumptions import capacity_tag
from ingot.tf.graph.folding import Folder
from ingot.tf.graph.lane_names import LaneNames
from ingot.tf.graph.nodes import Node
from ingot.tf.graph.numbering import Numbering


class Unstructured(Exception):
    """Control flow cannot be one HLO op here, so its condition must be settled between stages."""


def _spelled_out(piece: object) -> list[object]:
    """A type as text and sizes, so that a message shows the sizes that the call has."""
    if not isinstance(piece, hlo.ArrayType):
        return [piece]
    return [f"{piece.dtype}[", *[x for size in piece.shape for x in (",", size)][1:], "]"]


def mark_origin(pending: list[Value], origin: str, start: int) -> None:
    """Mark the ops that were made after `start`, unless a node inside this one has."""
    while pending:
        op = pending.pop()
        if op.serial > start and not op.origin:
            op.origin = origin
            pending += op.operands


class NodeBuilder(hlo.Builder):
    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder
        self.node: Node | None = None
        self.guard: Value | None = None
        """In a branch of a TensorFlow 1 conditional, whether that branch is taken."""
        self.traces: list[int] = []
        """For each loop or branch that is being traced, the serial number at which it began."""
        self._outermost = self._effects
        self.definitions: dict[Symbol, Value] = {}
        """The op that defines each symbol that depends on data."""
        self._out_of_scope: set[Symbol] = set()
        self._numbering = Numbering()
        self.lane_names: dict[Node | None, LaneNames] = {}
        self.index_limits: dict[Value, Size] = {}
        """Arrays whose elements all lie in [0, limit) by the way that they were made."""

    def size_of(self, count: Size | Value, most: Size, least: int = 0) -> Size:
        """An integer scalar that lies in [least, most], as a size. Equal counts get one symbol."""
        known = self._folder.size(count) if isinstance(count, Value) else count
        if known is not None or same(most, 0):
            return 0 if known is None else clamped(known, 0, most)
        assert isinstance(count, Value)
        count = count.reshape([]).astype(hlo.s64)
        if (bound := self.upper_bound(count)) is not None and at_most(bound, most):
            most = bound if at_most(least, bound) else most
        for symbol, op in self.definitions.items():
            is_candidate = symbol not in self._out_of_scope and same(symbol.bound, most)
            is_candidate &= symbol.low == least
            if is_candidate and self._numbering.of(op.operands[0]) == self._numbering.of(count):
                return symbol.size
        size = self.define_size(count, most, least=least)
        self.definitions.update(dict.fromkeys(symbols_in([size]), self.effects[-1]))
        return size

    def leading(self, x: Value, count: Size | Value, axis: int = 0) -> Value:
        """The first `count` elements along an axis."""
        return hlo.slice_axis(x, axis, 0, self.size_of(count, x.shape[axis]))

    def upper_bound(self, value: Value) -> Size | None:
        bound = self._folder.upper_bound(value)
        return None if bound is None else self.bound_in_scope(bound)

    def bound_in_scope(self, size: Size, start: int | None = None) -> Size:
        """The most that `size` can be, in symbols that are in scope and older than `start`."""
        hidden = {
            symbol
            for symbol, op in self.definitions.items()
            if symbol in self._out_of_scope or (start is not None and op.serial > start)
        }
        while not (symbols := symbols_in([size])).isdisjoint(hidden):
            behind = symbols_in(symbol.bound for symbol in symbols & hidden)
            size = bound_of(size, (symbols | behind) - (symbols & hidden))
        return size

    def close_scope(self, effects: Iterable[Value]) -> None:
        self._out_of_scope.update(op.defines for op in effects if op.defines)

    def check_capacity(self, ok: Operand, loop: Node) -> None:
        message = f"the loop {loop.key!r} outgrew the capacity for what it gathers"
        self.check(ok, message, tag=capacity_tag(loop))

    @property
    def effects(self) -> list[Value]:
        """The effects of the innermost trace."""
        return self._effects

    def take_effects(self) -> list[Value]:
        """Remove and return the effects that lie outside all traces."""
        taken = self._outermost[:]
        self._outermost.clear()
        return taken

    def check(self, ok: Operand, *message: object, tag: str = "") -> None:
        ok = hlo.as_value(ok)
        if (known := self._folder.fold(ok)) is not None and known.all():
            return
        if self.guard is not None:
            ok = ~self.guard | ok
        pieces = [part for piece in message for part in _spelled_out(piece)]
        if (names := self.lane_names.get(self.node)) is None:
            super().check(ok, f"{self.node}: " if self.node else "", *pieces, tag=tag)
            return
        shown = sum(isinstance(piece, Value | Symbolic) for piece in pieces)
        for applies, name in names.spellings(ops.Check.MOST_VALUES - shown):
            super().check(ok | ~applies, *name, *pieces, tag=tag)

    @contextlib.contextmanager
    def naming_lanes(self, names: Iterable[LaneNames]) -> Iterator[None]:
        """Meanwhile the first node of each stands for the others."""
        outer = self.lane_names
        self.lane_names = outer | {each.nodes[0]: each for each in names}
        try:
            yield
        finally:
            self.lane_names = outer

    def keep(self, op: Value) -> Value:
        if self.guard is not None and isinstance(op, ops.CustomCall) and op.has_effect:
            raise Unstructured
        return super().keep(op)

    def trace(self, function: Callable[..., Any], types: Iterable[Type]) -> Trace:
        self.traces.append(next(hlo.value.serial_numbers))
        try:
            return super().trace(function, types)
        finally:
            start = self.traces.pop()
            self.close_scope(op for op in self.definitions.values() if op.serial > start)

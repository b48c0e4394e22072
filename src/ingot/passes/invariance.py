"""Finds the work that stays the same from call to call, or from one iteration to the next."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Type, Value, ops, post_order
from ingot.hlo.sizes import at_most, hint

LARGEST_INLINE_CONSTANT = 1024
"""In bytes. A larger constant is a weight, which code reads through a pointer."""
_LARGEST_EXPANSION = 1 << 24
_CHEAP = (
    ops.BitcastConvert,
    ops.Broadcast,
    ops.Concatenate,
    ops.Elementwise,
    ops.Gather,
    ops.Iota,
    ops.Pad,
    ops.Reshape,
    ops.Reverse,
    ops.Slice,
    ops.Transpose,
)
"""Ops that are better done again than kept, if their results are larger than their sources."""


class Stored(Value):
    """The operand, kept in memory in this very layout.

    Nothing is folded, hoisted or fused through it, so the views that read it stay where they are.
    """

    name = "stored"
    operand: Value
    is_scratch: bool = False
    """Whether it is made anew on every call, even if it could be kept."""

    def infer(self) -> Type:
        return self.operand.type

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return operands[0]


def is_quick_to_interpret(op: Value) -> bool:
    """Whether NumPy evaluates `op` on whole arrays, and not by elements or iterations."""
    if op.symbols or any(x.symbols for x in op.operands):
        return False
    slow = ops.CustomCall | ops.Check | ops.Convolution
    return not isinstance(op, slow) and (isinstance(op, ops.Reduce) or not op.computations)


def _is_approximated(op: Value) -> bool:
    return isinstance(op, ops.Elementwise) and op.is_approximate and op.dtype.is_float


class Invariants:
    """The ops of a computation that depend only on constants and on its `fixed` parameters."""

    def __init__(
        self,
        computation: Computation,
        fixed: Iterable[Value],
        can_move: Callable[[Value], bool] = is_quick_to_interpret,
    ) -> None:
        self.computation = computation
        self._held = {parameter: _bytes(parameter) for parameter in fixed}
        """For each invariant op, about how many bytes of data it is made from."""
        for op in computation.ops:
            if isinstance(op, ops.Constant):
                self._held[op] = op.literal.nbytes
            elif self._is_movable(op) and can_move(op) and all(map(self._passes_on, op.operands)):
                self._held[op] = self._bytes_behind(op)

    def __contains__(self, op: Value) -> bool:
        return op in self._held

    def is_compact(self, op: Value) -> bool:
        """Whether `op` is invariant, and no larger than what it is made from."""
        return op in self and not self._is_expansion(op)

    def _is_movable(self, op: Value) -> bool:
        if not op.symbols.isdisjoint(self.computation.defined_symbols):
            return False
        if isinstance(op, ops.Pad):  # Reading a part of it costs less than storing it all.
            return not all(isinstance(x, ops.DynamicSlice) for x in self.computation.users[op])
        if isinstance(op, ops.Transpose):  # A contraction reads its operand in any order.
            return not all(isinstance(x, ops.Broadcast) for x in self.computation.users[op])
        if isinstance(op, Stored):
            return not op.is_scratch
        return not isinstance(op, ops.Parameter | ops.Tuple) and not op.has_effect

    def _passes_on(self, op: Value) -> bool:
        if op not in self._held or isinstance(op, Stored):
            return False
        if _is_approximated(op):  # NumPy rounds it otherwise, so all users must see one result.
            return not self._is_expansion(op)
        return (
            not self._is_expansion(op)
            or _bytes(op) <= _LARGEST_EXPANSION
            or (isinstance(op, ops.Broadcast | ops.Elementwise))
        )

    def _bytes_behind(self, op: Value) -> int:
        held = sum(self._held[x] for x in set(op.operands))
        if not isinstance(op.type, ArrayType):
            return held
        if _is_approximated(op) and _bytes(op) <= _LARGEST_EXPANSION:
            return _bytes(op)
        return min(held, _bytes(op)) if isinstance(op, _CHEAP) else _bytes(op)

    def _is_expansion(self, op: Value) -> bool:
        """Whether `op` is cheaper to compute again, from its smaller sources, than to read."""
        if not isinstance(op.type, ArrayType):
            return False
        if isinstance(op, ops.Broadcast | ops.Iota | ops.SizeValue):
            return True
        is_small = at_most(op.type.nbytes, 16 * LARGEST_INLINE_CONSTANT)
        growth = 4.5 if op.dtype.itemsize == 1 else 1.5  # Packed nibbles are worth unpacking.
        return not is_small and _bytes(op) > growth * self._held[op]

    def frontier(self) -> list[Value]:
        """The invariant arrays that are worth keeping, and that the remaining ops read."""

        def is_kept(op: Value) -> bool:
            if op not in self or not isinstance(op.type, ArrayType) or self._is_expansion(op):
                return False
            return not isinstance(op, ops.Constant) or op.literal.nbytes > LARGEST_INLINE_CONSTANT

        roots = [*self.computation.effects, self.computation.root]
        return [op for op in post_order(roots, is_kept) if is_kept(op)]


def _bytes(op: Value) -> int:
    return hint(op.array_type.nbytes)


def with_parameters(
    computation: Computation, parameters: Sequence[Value], replaced: Mapping[Value, Value]
) -> Computation:
    """Give a computation new parameters, and replace some of its ops by values made of those."""
    *effects, root = copied([*computation.effects, computation.root], replaced)
    return replace(computation, parameters=tuple(parameters), root=root, effects=tuple(effects))


def copied(inner: Collection[Value], arguments: Mapping[Value, Value]) -> list[Value]:
    """Copy ops into another computation, given what stands there for the ops that they read."""
    copies = dict(arguments)
    for op in post_order(inner, arguments.__contains__):
        if op not in copies:
            copies[op] = op.with_operands([copies[x] for x in op.operands])
    return [copies[op] for op in inner]


def has_captures(op: Value) -> bool:
    """Whether `op` is control flow, whose computations end their parameters with its captures."""
    return "captures" in op.operand_fields


def captures_of(op: Value) -> tuple[Value, ...]:
    return op.captures if has_captures(op) else ()  # type: ignore[attr-defined]


def captured(op: Value, inner: Computation) -> dict[Value, Value]:
    """From the last, the parameters of a computation that `op` calls, each with its capture."""
    return dict(zip(reversed(inner.parameters), reversed(captures_of(op))))


def fixed_parameters(op: Value, inner: Computation, invariants: Invariants) -> list[Value]:
    """The parameters of a computation that `op` calls which stay the same for many of its runs."""
    if inner.is_rare:
        return []
    pairs = reversed(captured(op, inner).items())
    return [x for x, capture in pairs if capture in invariants or isinstance(op, ops.While)]


def tuple_of(computation: Computation) -> Computation:
    """The same computation, with a root that is a `Tuple` of arrays."""
    root = hlo.make_tuple(hlo.leaves(computation.root))
    return replace(computation, root=root)

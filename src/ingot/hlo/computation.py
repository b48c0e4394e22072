"""A function in the IR: parameters, a root, and the effects that must also happen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ingot.errors import Error
from ingot.hlo.sizes import Symbol, symbols_in
from ingot.hlo.types import Type
from ingot.hlo.value import Value, post_order
from ingot.lazy import cached_property


@dataclass(frozen=True, eq=False)
class Computation:
    name: str
    parameters: tuple[Value, ...]
    root: Value
    effects: tuple[Value, ...] = ()
    """Checks, and ops that hold checks, in the order in which they run. They are never dead."""
    is_rare: bool = False
    """Whether it is a branch that hardly ever runs, so that nothing is spent on making it quick."""

    def __reduce__(self) -> tuple[Callable[..., Computation], tuple[object, ...]]:
        """Operands are pickled before their users, so a long chain needs no deep recursion."""
        return _unpickle, (self.ops, (self.name, self.parameters, self.root, self.effects))

    @cached_property
    def ops(self) -> list[Value]:
        """Every live op, operands first."""
        return post_order([*self.parameters, *self.effects, self.root])

    @cached_property
    def users(self) -> dict[Value, list[Value]]:
        """The ops that read each op, once for each time that they do."""
        users: dict[Value, list[Value]] = {op: [] for op in self.ops}
        for op in self.ops:
            for operand in op.operands:
                users[operand].append(op)
        return users

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        """The symbols that it or its callees use, and that it leaves to its caller to define."""
        used = {symbol for op in self.ops for symbol in op.symbols}
        stack = list(self._callees)  # The innermost come first, so nesting needs no recursion.
        while stack:
            if unknown := [x for x in stack[-1]._callees if "free_symbols" not in vars(x)]:
                stack += unknown
            else:
                _ = stack.pop().free_symbols
        used.update(*(inner.free_symbols for inner in self._callees))
        used.update(symbols_in(x.bound for x in self.defined_symbols))
        return frozenset(used - self.defined_symbols)

    @cached_property
    def _callees(self) -> frozenset[Computation]:
        return frozenset(inner for op in self.ops for inner in op.computations)

    @cached_property
    def defined_symbols(self) -> frozenset[Symbol]:
        return frozenset(op.defines for op in self.effects if op.defines)

    @property
    def parameter_types(self) -> tuple[Type, ...]:
        return tuple(parameter.type for parameter in self.parameters)

    @property
    def signature(self) -> str:
        return f"({', '.join(map(str, self.parameter_types))}) -> {self.root.type}"

    def require_signature(self, role: str, parameters: Sequence[Type], result: Type) -> None:
        if (self.parameter_types, self.root.type) != (tuple(parameters), result):
            wanted = f"({', '.join(map(str, parameters))}) -> {result}"
            raise Error(f"the {role} must be {wanted}, not {self.signature}")

    def inline(self, arguments: Sequence[Value]) -> tuple[Value, list[Value]]:
        """Copy the body onto `arguments`, and return the copy's root and effects."""
        copies = dict(zip(self.parameters, arguments, strict=True))
        for op in self.ops[len(self.parameters) :]:
            copies[op] = op.with_operands(copies[operand] for operand in op.operands)
        return copies[self.root], [copies[effect] for effect in self.effects]

    def transform(self, change: Callable[[Value, Value], Value]) -> Computation:
        """Rebuild from the leaves up. `change` gets each op, and its copy on the new operands.

        It returns what stands for the op from then on. Effects that lose their effect are dropped.
        """
        new: dict[Value, Value] = {}
        for op in self.ops:
            operands = tuple(map(new.__getitem__, op.operands))
            new[op] = change(op, op if operands == op.operands else op.with_operands(operands))
        if list(new.values()) == self.ops:
            return self
        effects = dict.fromkeys(new[effect] for effect in self.effects if new[effect].has_effect)
        parameters = tuple(new[parameter] for parameter in self.parameters)
        return replace(self, parameters=parameters, root=new[self.root], effects=tuple(effects))


def _unpickle(_: list[Value], fields: tuple[Any, ...]) -> Computation:
    return Computation(*fields)

"""Tells when two values are computed alike, as when one mask is applied to two arrays."""

from __future__ import annotations

from ingot.hlo import Value, ops, post_order
from ingot.hlo.fingerprint import describe
from ingot.passes.rewriting import key_of


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}
        self._by_key: dict[object, int] = {}

    def of(self, value: Value) -> int:
        """Equal only for values that are equal."""
        for op in post_order([value], self._numbers.__contains__):
            if op not in self._numbers:
                self._numbers[op] = self._by_key.setdefault(self._key(op), len(self._by_key))
        return self._numbers[value]

    def _key(self, op: Value) -> object:
        if isinstance(op, ops.Parameter) or op.has_effect:
            return op
        if isinstance(op, ops.Constant):
            return key_of(op, ())
        operands = tuple(self._numbers[x] for x in op.operands)
        return type(op), operands, repr([describe(x) for x in op.attributes.values()])

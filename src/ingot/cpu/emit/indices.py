"""Computes symbolic indices, and the masks that guards make of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from ingot.codegen.index import (
    Atom,
    Division,
    Guard,
    Index,
    InductionVariable,
    Lane,
    Loaded,
    Position,
    Quotient,
)
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.hlo import DType, Value, pred, s32, s64, u64
from ingot.hlo.sizes import Size, at_most, greatest, is_static

_FAR = 1 << 24
_LARGEST_S32 = (1 << 31) - 1


def _fits_in_s32(index: Index) -> bool:
    """Both with its constant and without."""
    varying = Index(index.terms)
    return all(x.is_within(-_LARGEST_S32, _LARGEST_S32) for x in (index, varying))


def divided(dividend: Register, divisor: Size) -> tuple[Register, Register]:
    """The quotient and the remainder, where neither operand is negative."""
    code = dividend.code
    quotient = code.binary("udiv", dividend, greatest(divisor, 1))
    if is_static(divisor):
        return quotient, code.binary("urem", dividend, divisor)
    return quotient, dividend - quotient * divisor


class Indices:
    """Scalars are s64. Vectors are s32 where their range allows, since they are half the size."""

    def __init__(self, code: Code, element: Callable[[Value, Position, Guard], Register]) -> None:
        self.code, self._element = code, element

    def value(self, index: Index) -> Register:
        code, (shared, varying) = self.code, index.split()
        if not varying.terms:
            return self._sum(shared, s64)
        dtype = s32 if _fits_in_s32(index) else s64
        lane = next(x for x in varying.variables if isinstance(x, Lane))
        steps = (varying + index.constant).by_lane(lane.width)
        vector = (
            self._sum(varying + index.constant, dtype)
            if steps is None
            else code.vector(steps, dtype)
        )
        return (
            vector + code.convert(self._sum(Index(shared.terms), s64), dtype)
            if shared.terms
            else vector
        )

    def _sum(self, index: Index, dtype: DType) -> Register:
        """Add terms from the outermost loop in, so that partial sums leave the inner loops."""
        terms = [(self.code.convert(self._atom(atom), dtype), n) for atom, n in index.terms.items()]
        parts = [
            x if n == 1 else x * n for x, n in sorted(terms, key=lambda term: term[0].scope.depth)
        ]
        if index.constant or not parts:
            parts.append(self.code.constant(index.constant, dtype))
        return functools.reduce(operator.add, parts)

    def _atom(self, atom: Atom) -> Register:
        code = self.code
        match atom:
            case Lane():
                return code.vector(range(atom.width), s32)
            case InductionVariable(register=Register() as register):
                return register
            case Division(dividend, divisor):
                # Lifted above zero, unsigned division rounds down.
                lift = greatest(
                    0, -(dividend.low // divisor if is_static(divisor) else dividend.low)
                )
                lifted = self.value(dividend + lift * divisor)
                if not at_most(divisor, _LARGEST_S32):
                    lifted = code.convert(lifted, s64)
                quotient, residue = divided(lifted, divisor)
                if isinstance(atom, Quotient):
                    return quotient - lift if lift else quotient
                return residue
            case Loaded(array, position, guard, high):
                element = self._element(array, position, guard)
                is_wide = element.lanes == 1 or not at_most(high, _LARGEST_S32)
                if element.dtype.bits < 32 or is_wide:
                    wide = u64 if element.dtype is u64 else s64 if is_wide else s32
                    element = code.convert(element, wide)
                return code.minimum(code.maximum(element, 0), high)
        raise AssertionError(f"{atom} has no value")

    def holds(self, guard: Guard) -> Register:
        """Whether no bound is negative: a scalar, unless some bound varies."""
        tests = []
        for bound in guard:
            lane = next((x for x in bound.variables if isinstance(x, Lane)), None)
            if lane and (values := bound.by_lane(lane.width)):
                tests.append(self.code.vector([value >= 0 for value in values], pred))
            elif lane and (test := self._holds_by_lane(bound, lane)) is not None:
                tests.append(test)
            else:
                tests.append(self.value(Index(bound.terms)) >= -bound.constant)
        tests.sort(key=lambda test: (test.lanes, test.scope.depth))
        return functools.reduce(operator.and_, tests) if tests else self.code.constant(True, pred)

    def _holds_by_lane(self, bound: Index, lane: Lane) -> Register | None:
        """Compare in s32 even if the bound may not fit, where the lanes are close together."""
        shared, varying = bound.split()
        if _fits_in_s32(bound) or (steps := varying.by_lane(lane.width)) is None:
            return None
        if max(map(abs, steps)) >= _FAR:
            return None
        near = self.code.minimum(self.code.maximum(self.value(shared), -_FAR), _FAR)
        return self.code.vector([-step for step in steps], s32) <= self.code.convert(near, s32)

    def mask(self, guard: Guard, lane: Lane) -> Register | None:
        """The lanes that matter and pass `guard`, or None if that is all of them."""
        guard += tuple(bound for bound in lane.guard if bound not in guard)
        if lane.count < lane.width:
            guard = (*guard, Index({lane: -1}, lane.count - 1))
        return self.holds(guard) if guard else None

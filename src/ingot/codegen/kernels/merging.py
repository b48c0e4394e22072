"""Merges kernels whose loops run in step, so that one pass over memory serves them all.

This is what gives a contraction its epilogue, a softmax its exponentials and their sum in one
loop, and an optimiser all its updates at once.
"""

from __future__ import annotations

from collections.abc import Iterable

from ingot.codegen.kernels.kernel import Kernel, Level
from ingot.codegen.ops import PRODUCTS
from ingot.hlo import Value, ops

_MOST_MEMBERS = 200
_MOST_ROOTS = 8


def merge_kernels(kernels: list[Kernel], results: Iterable[Value]) -> list[Kernel]:
    merger = _Merger()
    for position, kernel in enumerate(kernels):
        merger.add(kernel, position)
    merged = sorted(merger.positions, key=merger.positions.__getitem__)
    needed = {*results, *(array for kernel in merged for array in kernel.inputs)}
    for kernel in merged:
        if kernel.is_nest:
            kernel.outputs = [root for root in kernel.roots if root in needed]
    return merged


class _Merger:
    """Keeps positions in a valid order, so that a few comparisons rule out a cycle."""

    def __init__(self) -> None:
        self.positions: dict[Kernel, int] = {}
        self.makers: dict[Value, Kernel] = {}
        self.readers: dict[Value, dict[Kernel, None]] = {}

    def add(self, kernel: Kernel, position: int) -> None:
        self._enter(kernel, position)
        while any(self._try_merge(earlier, kernel) for earlier in self._candidates(kernel)):
            pass

    def _enter(self, kernel: Kernel, position: int) -> None:
        self.positions[kernel] = position
        self.makers.update(dict.fromkeys(kernel.roots, kernel))
        for array in kernel.inputs:
            self.readers.setdefault(array, {})[kernel] = None

    def _producers(self, kernel: Kernel) -> list[Kernel]:
        return [self.makers[array] for array in kernel.inputs if array in self.makers]

    def _candidates(self, kernel: Kernel) -> list[Kernel]:
        """Its producers, and then the latest other reader of each array that it streams through."""
        if not _is_mergeable(kernel):
            return []
        found = sorted(self._producers(kernel), key=self.positions.__getitem__, reverse=True)
        for array, levels in kernel.reads.items():
            if Level.OTHER not in levels and array.size not in (0, 1):
                sibling = next((x for x in reversed(self.readers[array]) if x is not kernel), None)
                if sibling and Level.OTHER not in sibling.reads.get(array, {Level.OTHER}):
                    found.append(sibling)
        position = self.positions[kernel]
        return [x for x in found if self.positions[x] < position and _is_mergeable(x)]

    def _try_merge(self, earlier: Kernel, later: Kernel) -> bool:
        level = _level_in_merger(earlier, later)
        if level is None:
            return False
        first, last = self.positions[earlier], self.positions[later]
        consumers = (x for root in earlier.roots for x in self.readers.get(root, ()))
        if all(self.positions[x] <= first for x in self._producers(later)):
            position = first
        elif all(self.positions[x] >= last for x in consumers):
            position = last
        else:
            return False
        del self.positions[earlier]
        for kernel in (earlier, later):
            for array in kernel.inputs:
                del self.readers[array][kernel]
        _absorb(later, earlier, level)
        self._enter(later, position)
        return True


def _is_mergeable(kernel: Kernel) -> bool:
    return kernel.is_nest and not kernel.starts_from


def _outer_size(kernel: Kernel) -> int:
    return next(root.size for root, level in kernel.roots.items() if level is Level.OUTER)


def _level_in_merger(earlier: Kernel, later: Kernel) -> Level | None:
    """The level at which the earlier kernel's outer loop would run, if the two can merge."""
    if len(earlier.members) + len(later.members) > _MOST_MEMBERS:
        return None
    if len(earlier.roots) + len(later.roots) > _MOST_ROOTS:
        return None
    first, second = earlier.reductions, later.reductions
    passed = [root for root in earlier.roots if root in later.reads]
    if first and second:
        if not _can_share_loops(first[0], second[0]):
            return None
        level = Level.OUTER
    elif second and _outer_size(earlier) == second[0].inputs[0].size and passed:
        level = Level.INNER
    elif _outer_size(earlier) == _outer_size(later) and (passed or not (first or second)):
        level = Level.OUTER
    else:
        return None
    for root in passed:
        if later.reads[root] != {level if earlier.roots[root] is Level.OUTER else Level.INNER}:
            return None
    return level


def _can_share_loops(first: ops.Reduce, second: ops.Reduce) -> bool:
    """Contractions never do, since each needs all the registers."""
    alike = (first.inputs[0].shape, first.dimensions) == (second.inputs[0].shape, second.dimensions)
    return alike and not any(_is_contraction(op) for op in (first, second))


def _is_contraction(op: ops.Reduce) -> bool:
    product = op.inputs[0]
    return isinstance(product, PRODUCTS) and any(
        isinstance(factor, ops.Broadcast) and factor.dimensions for factor in product.operands
    )


def _absorb(kernel: Kernel, earlier: Kernel, level: Level) -> None:
    def moved(old: Level) -> Level:
        return level if old is Level.OUTER else old

    if earlier.reductions or not kernel.reductions:
        kernel.op = earlier.op
    kernel.roots = {root: moved(old) for root, old in earlier.roots.items()} | kernel.roots
    kernel.members = earlier.members | kernel.members
    kernel.reads = {x: levels for x, levels in kernel.reads.items() if x not in earlier.roots}
    for array, levels in earlier.reads.items():
        kernel.reads.setdefault(array, set()).update(map(moved, levels))

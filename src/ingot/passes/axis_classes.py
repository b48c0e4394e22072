"""Classes of axes that run together through a computation, as a union-find structure."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

MIXED = "mixed"
"""In the class of every axis along which some op mixes positions."""


class AxisClasses:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def find(self, axis: Hashable) -> Hashable:
        root = axis
        while root in self._parents:
            root = self._parents[root]
        while axis != root:
            self._parents[axis], axis = root, self._parents[axis]
        return root

    def join(self, first: Hashable, second: Hashable) -> None:
        if (first := self.find(first)) != (second := self.find(second)):
            self._parents[first] = second

    def join_labelled(self, labelled: Iterable[tuple[Hashable, Hashable]]) -> None:
        """Join the axes of one op that have the same label. It mixes those labelled None."""
        firsts: dict[Hashable, Hashable] = {None: MIXED}
        for axis, label in labelled:
            self.join(axis, firsts.setdefault(label, axis))

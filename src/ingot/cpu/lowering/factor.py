"""An operand of a contraction, whose dimensions go by label and not by position."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.codegen.index import Index, InductionVariable, dense_strides, offset_of
from ingot.codegen.sources import through_views
from ingot.hlo import Value
from ingot.hlo.sizes import hint, is_static

Label = Hashable

_LONG = 128


@dataclass(frozen=True)
class Factor:
    """One side of a contraction, with a label for each dimension, as in `einsum`."""

    value: Value
    labels: tuple[Label, ...]
    is_fixed: bool = False
    """Whether it is the same for many runs, so that rearranging it is free."""
    is_derived: bool = False
    """Whether it is worked out from much smaller weights, which are what should be kept."""

    def size(self, labels: Sequence[Label]) -> int:
        return math.prod(self.value.shape[self.labels.index(label)] for label in labels)

    def typical_size(self, labels: Sequence[Label]) -> int:
        """For choosing a layout. A size that varies counts as long, since long calls cost most."""
        size = self.size(labels)
        return size if is_static(size) else max(hint(size), _LONG)

    def arranged(self, order: Sequence[Label]) -> Factor:
        return replace(
            self,
            value=hlo.transpose(self.value, map(self.labels.index, order)),
            labels=tuple(order),
        )

    def split(self, label: Label, outer: Label, count: int) -> Factor:
        """Cut a dimension into `count` parts, along a new dimension before it."""
        axis, shape = self.labels.index(label), self.value.shape
        value = self.value.reshape((*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]))
        return replace(self, value=value, labels=(*self.labels[:axis], outer, *self.labels[axis:]))

    def sliced(self, label: Label, start: int, stop: int) -> Factor:
        return replace(
            self, value=hlo.slice_axis(self.value, self.labels.index(label), start, stop)
        )

    def squeezed(self) -> Factor:
        long = [(label, size) for label, size in zip(self.labels, self.value.shape) if size != 1]
        value = self.value.reshape([size for _, size in long])
        return replace(self, value=value, labels=tuple(label for label, _ in long))

    def stride(self, label: Label) -> int | None:
        """The step in memory along a dimension, seen through views, or None if it is irregular."""
        counters = [InductionVariable(0, size - 1) for size in self.value.shape]
        op, at, _ = through_views(self.value, tuple(map(Index.of, counters)))
        return offset_of(at, dense_strides(op.shape)).terms.get(counters[self.labels.index(label)])

"""The sliding window that convolutions and pooling share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ingot.hlo.ops.movement import Padding, pad_array, padded_size
from ingot.hlo.sizes import as_size
from ingot.hlo.types import Shape, as_shape
from ingot.hlo.value import require


@dataclass(frozen=True)
class Window:
    size: Shape
    stride: Shape
    pad: tuple[tuple[int, int], ...]
    lhs_dilate: Shape
    """The spacing of the operand's elements, with padding between them."""
    rhs_dilate: Shape
    """The spacing of the window's taps."""

    @staticmethod
    def of(
        size: Sequence[int],
        stride: Sequence[int] | None = None,
        pad: Sequence[Sequence[int]] | None = None,
        lhs_dilate: Sequence[int] | None = None,
        rhs_dilate: Sequence[int] | None = None,
    ) -> Window:
        """A window that is dense, unpadded and moves by one, except as given."""
        stride, lhs_dilate, rhs_dilate = (
            (1,) * len(size) if steps is None else as_shape(steps)
            for steps in (stride, lhs_dilate, rhs_dilate)
        )
        edges = (
            ((0, 0),) * len(size)
            if pad is None
            else tuple((as_size(a), as_size(b)) for a, b in pad)
        )
        return Window(as_shape(size), stride, edges, lhs_dilate, rhs_dilate)

    @property
    def padding(self) -> Padding:
        """The padding and dilation of the operand, as `Pad` takes them."""
        return tuple((*edges, step - 1) for edges, step in zip(self.pad, self.lhs_dilate))

    def positions(self, shape: Shape) -> Shape:
        """How many places the window takes along each dimension of an operand."""
        fields = self.size, self.stride, self.pad, self.lhs_dilate, self.rhs_dilate
        require({*map(len, fields)} == {len(shape)}, f"the window must have rank {len(shape)}")
        steps = self.size + self.stride + self.lhs_dilate + self.rhs_dilate
        require(all(n > 0 for n in steps), "window sizes, strides and dilations must be positive")
        counts = (
            (padded_size(n, *padding) - (size - 1) * dilation - 1) // stride + 1
            for n, padding, size, stride, dilation in zip(
                shape, self.padding, self.size, self.stride, self.rhs_dilate
            )
        )
        return tuple(count if count >= 0 else 0 for count in counts)

    def taps(self, array: np.ndarray, fill: object) -> Iterator[tuple[Shape, np.ndarray]]:
        """Each tap, and what it sees in every position. The window is on the leading axes."""
        rank = len(self.size)
        counts = self.positions(array.shape[:rank])
        padded = pad_array(array, fill, self.padding + ((0, 0, 0),) * (array.ndim - rank))
        for tap in np.ndindex(self.size):
            seen: Any = (
                slice(at * dilation, at * dilation + count * stride, stride)
                for at, dilation, count, stride in zip(tap, self.rhs_dilate, counts, self.stride)
            )
            yield tap, padded[(*seen, ...)]

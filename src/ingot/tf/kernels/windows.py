"""How TensorFlow's data formats, strides and paddings become sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ingot import hlo
from ingot.errors import Error, UnsupportedError
from ingot.hlo import Shape, Window
from ingot.hlo.sizes import greatest, is_static

Ints: TypeAlias = tuple[int, ...]

_LONGEST_TABLE = 1 << 24


def require_short(sizes: Shape, what: str) -> None:
    """For sizes that get a table with an entry for each place, before any array is allocated."""
    if any(is_static(size) and size > _LONGEST_TABLE for size in sizes):
        raise UnsupportedError(f"{what} may be {_LONGEST_TABLE:,} at most, not {list(sizes)}")


def read_sizes(what: str, sizes: np.ndarray, count: int, least: int = 0) -> Shape:
    """The sizes in a vector that must hold `count` of them."""
    if sizes.shape != (count,) or (sizes < least).any():
        raise Error(f"{what} must be {count} sizes of at least {least}, not {sizes.tolist()}")
    return tuple(sizes.tolist())


@dataclass(frozen=True)
class DataFormat:
    """Where an image keeps its channels. The batch is always first."""

    rank: int
    channel_axis: int

    @staticmethod
    def of(data_format: str) -> DataFormat:
        if data_format == "NCHW_VECT_C":
            raise UnsupportedError("the data format NCHW_VECT_C is only for GPUs")
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Error(f"{data_format!r} is not a data format")
        return DataFormat(len(data_format), data_format.index("C"))

    @property
    def spatial_axes(self) -> Shape:
        return hlo.other_axes(self.rank, (0, self.channel_axis))

    def spatial(self, shape: Sequence[int]) -> Shape:
        return hlo.pick(shape, self.spatial_axes)

    def shape(self, batch: int, spatial: Sequence[int], channels: int) -> Shape:
        sizes = [batch, *spatial]
        sizes.insert(self.channel_axis, channels)
        return tuple(sizes)

    def labels(self, batch: str = "b", channels: str = "f") -> str:
        """The axes as a convolution names them."""
        labels = [batch, *map(str, range(self.rank - 2))]
        labels.insert(self.channel_axis, channels)
        return "".join(labels)

    def steps(self, what: str, steps: Sequence[int]) -> Shape:
        """The spatial part of an attribute that has a positive entry for every axis."""
        if len(steps) != self.rank or min(steps) < 1:
            raise Error(f"{what} must be {self.rank} positive numbers, not {list(steps)}")
        if steps[0] != 1 or steps[self.channel_axis] != 1:
            raise Error(f"{what} must be 1 for the batch and the channels, but is {list(steps)}")
        return self.spatial(steps)

    def edges(self, padding: str, explicit_paddings: Ints = ()) -> str | list[tuple[int, int]]:
        """SAME, VALID, or the amounts before and after each spatial axis."""
        if padding != "EXPLICIT":
            if explicit_paddings:
                raise Error(f"explicit_paddings must be empty when the padding is {padding}")
            return padding
        amounts = list(explicit_paddings)
        if len(amounts) != 2 * self.rank or min(amounts) < 0:
            raise Error(f"explicit_paddings must be {2 * self.rank} sizes, not {amounts}")
        pairs = list(zip(amounts[::2], amounts[1::2]))
        if any(pairs[0] + pairs[self.channel_axis]):
            raise Error(f"explicit_paddings {amounts} must not pad the batch or the channels")
        return [pairs[axis] for axis in self.spatial_axes]

    def over_all_axes(self, window: Window) -> Window:
        """Extend a spatial window with the batch and the channels, one element at a time."""
        edges = dict(zip(self.spatial_axes, window.pad))
        return Window.of(
            self.shape(1, window.size, 1),
            self.shape(1, window.stride, 1),
            [edges.get(axis, (0, 0)) for axis in range(self.rank)],
            rhs_dilate=self.shape(1, window.rhs_dilate, 1),
        )


NHWC = DataFormat.of("NHWC")


def sliding_window(
    shape: Shape,
    taps: Shape,
    strides: Shape,
    edges: str | Sequence[tuple[int, int]],
    dilations: Shape | None = None,
) -> Window:
    """The window that slides over `shape`. SAME puts the odd element of padding at the end."""
    require_short(taps, "a window's size")
    spans = Window.of(taps, rhs_dilate=dilations)
    pads = []
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        span = (taps[axis] - 1) * spans.rhs_dilate[axis] + 1
        if edges == "SAME":
            total = greatest((size - 1) // stride * stride + span - size, 0)
            pads.append((total // 2, total - total // 2))
        elif edges == "VALID":
            pads.append((0, 0))
        elif isinstance(edges, str):
            raise Error(f"{edges!r} is not a kind of padding")
        else:
            pads.append(edges[axis])
        # A window that overhangs by less than two strides gives an empty result instead.
        if (padded := size + sum(pads[-1])) - span <= -2 * stride:
            raise Error(f"a window that spans {span} does not fit in a dimension of {padded}")
    return Window.of(taps, strides, pads, rhs_dilate=dilations)

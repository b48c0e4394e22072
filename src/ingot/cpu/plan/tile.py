"""A register tile: what one pass through the innermost code of a nest covers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ingot.hlo import with_item

WIDEST_SHUFFLED_STRIDE = 4
"""Loads with a stride up to this read whole vectors and shuffle. The others gather."""
MOST_VECTORS = 8
"""A tile is no wider than this."""


@dataclass(frozen=True)
class Tile:
    blocks: tuple[int, ...]
    """The elements along each axis."""
    vector_axis: int | None
    lanes: int
    folded_axis: int | None = None
    """If lanes run along a sum, the parallel axis whose results are gathered into one vector."""
    chains: int = 1
    """Among how many accumulators the terms of each sum are shared."""

    def copies(self, axis: int, extent: int | None = None) -> int:
        """How often the code is repeated to cover a block, or `extent` elements, of an axis."""
        extent = self.blocks[axis] if extent is None else extent
        return -(-extent // self.lanes) if axis == self.vector_axis else extent

    def with_block(self, axis: int, block: int) -> Tile:
        return replace(self, blocks=with_item(self.blocks, axis, block))


def power_of_two(count: int) -> int:
    """The least one that is at least `count`."""
    return 1 << (count - 1).bit_length()

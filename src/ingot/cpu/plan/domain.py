"""The axes of a nest, and how positions along them map to positions in its kernel's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ingot import hlo
from ingot.codegen.index import Position, reshaped
from ingot.codegen.kernels.kernel import Kernel, Level
from ingot.codegen.sources import Source, reduced_position, shifted
from ingot.hlo import Shape, Value, ops
from ingot.hlo.sizes import Size, is_static


@dataclass(frozen=True)
class Axis:
    """One loop of the nest."""

    size: Size
    is_reduced: bool = False
    granule: int = 0
    """If not 0, strides hold only within blocks of this size, which does not divide the axis."""
    is_unrolled: bool = False
    """Whether the code needs to know its position within a granule, or along the whole axis."""
    edges: frozenset[int] = frozenset()
    """Positions at which a pad or a concatenation switches from one source to another."""
    is_estimate: bool = False
    """Whether `size` only stands for one that varies."""

    @property
    def varies(self) -> bool:
        return not is_static(self.size)

    @property
    def extent(self) -> int:
        """How far its strides hold."""
        return self.granule or self.size


class Domain:
    """The parallel axes come first. They reshape the results, and the others what is summed."""

    def __init__(self, kernel: Kernel, axes: Sequence[Axis] | None = None) -> None:
        self.kernel, self.reductions = kernel, kernel.reductions
        self.summed_shape: Shape = ()
        if self.reductions:
            first = self.reductions[0]
            self.kept_shape = first.reduced_shape(first.inputs[0].shape)
            self.summed_shape = hlo.pick(first.inputs[0].shape, first.dimensions)
        else:
            self.kept_shape = self.value_of(kernel.op).shape
        if axes is None:
            axes = [Axis(size) for size in self.kept_shape if size != 1]
            axes += [Axis(size, True) for size in self.summed_shape if size != 1]
        self.axes = axes
        self.parallel = tuple(axis.size for axis in axes if not axis.is_reduced)
        self.reduced = tuple(axis.size for axis in axes if axis.is_reduced)

    @staticmethod
    def value_of(root: Value) -> Value:
        """What is stored for a root."""
        return root.update if isinstance(root, ops.DynamicUpdateSlice) else root

    def outer(self, at: Position, shape: Shape) -> Position:
        return reshaped(at[: len(self.parallel)], self.parallel, shape)

    def inner(self, at: Position, shape: Shape) -> Position:
        reduced = reshaped(at[len(self.parallel) :], self.reduced, self.summed_shape)
        whole = reduced_position(self.reductions[0], self.outer(at, self.kept_shape), reduced)
        return reshaped(whole, self.reductions[0].inputs[0].shape, shape)

    def store(self, output: Value, at: Position) -> tuple[Source, Position]:
        """The element to compute for an output, and its position in that output."""
        value = self.value_of(output)
        is_inner = self.kernel.roots[output] is Level.INNER
        position = (self.inner if is_inner else self.outer)(at, value.shape)
        if isinstance(output, ops.DynamicUpdateSlice):
            return Source(value, position), shifted(
                position, output.starts, output.shape, value.shape, ()
            )
        return Source(value, position), position

"""Ops that read and write at indices known only at run time. None can leave its operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot.hlo.computation import Computation
from ingot.hlo.interpreter import interpret_elementwise
from ingot.hlo.ops.reduction import have_one_shape, one_or_tuple, require_combiner, type_of_results
from ingot.hlo.types import ArrayType, Shape, Type
from ingot.hlo.value import Value, other_axes, pick, require, require_axes


def _require_window(operand: Value, sizes: Shape) -> None:
    fits = len(sizes) == operand.rank and all(0 <= s <= n for s, n in zip(sizes, operand.shape))
    require(fits, f"a slice of {list(sizes)} does not fit in the operand")


def _require_starts(operand: Value, starts: Sequence[Value]) -> None:
    are_scalars = all(start.rank == 0 and start.dtype.is_integer for start in starts)
    require(are_scalars and len(starts) == operand.rank, "each dimension needs an integer start")


def _clamped_window(shape: Shape, sizes: Shape, starts: Sequence[Any]) -> tuple[slice, ...]:
    firsts = [min(max(int(at), 0), n - size) for at, n, size in zip(starts, shape, sizes)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


class DynamicSlice(Value):
    """Starts are clamped so that the slice lies inside the operand."""

    name = "dynamic-slice"
    operand: Value
    starts: tuple[Value, ...]
    dynamic_slice_sizes: Shape

    def infer(self) -> Type:
        _require_starts(self.operand, self.starts)
        _require_window(self.operand, self.dynamic_slice_sizes)
        return ArrayType(self.operand.dtype, self.dynamic_slice_sizes)

    def evaluate(self, operand: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        return operand[_clamped_window(operand.shape, self.shape, starts)]


class DynamicUpdateSlice(Value):
    """Starts are clamped so that the update lies inside the operand."""

    name = "dynamic-update-slice"
    operand: Value
    update: Value
    starts: tuple[Value, ...]

    def infer(self) -> Type:
        require(self.update.dtype is self.operand.dtype, "the update must have the operand's type")
        _require_starts(self.operand, self.starts)
        _require_window(self.operand, self.update.shape)
        return self.operand.type

    def evaluate(self, operand: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
        result = np.array(operand)
        result[_clamped_window(operand.shape, update.shape, starts)] = update
        return result


class Windows:
    """How a gather or a scatter pairs each element of its windows with one of the operand.

    The array of windows (a gather's result, a scatter's updates) has `window_axes`, which run
    along the operand's `spanned` axes, and `batch_axes`, which run along `index_axes` of the
    indices. Component k of an index vector is the start along the operand's axis `mapped[k]`.
    """

    def __init__(
        self,
        operand: Value,
        indices: Value,
        window_axes: Shape,
        collapsed: Shape,
        mapped: Shape,
        vector_axis: int,
        operand_batch: Shape,
        indices_batch: Shape,
    ) -> None:
        require(indices.dtype.is_integer, "the indices must be integers")
        require(0 <= vector_axis <= indices.rank, "index_vector_dim is out of range")
        require_axes(collapsed + operand_batch, operand.rank, "collapsed and batching dimensions")
        require_axes(mapped + operand_batch, operand.rank, "indexed and batching dimensions")
        require_axes((*indices_batch, vector_axis), indices.rank + 1, "dimensions of the indices")
        components = (*indices.shape, 1)[vector_axis]
        require(components == len(mapped), f"index vectors must have {len(mapped)} components")
        paired = pick(operand.shape, operand_batch) == pick((*indices.shape, -1), indices_batch)
        require(paired, "batching dimensions must have equal sizes")
        self.window_axes, self.mapped, self.vector_axis = window_axes, mapped, vector_axis
        self.spanned = other_axes(operand.rank, collapsed, operand_batch)
        self.index_axes = other_axes(indices.rank, [vector_axis])
        self.rank = len(self.index_axes) + len(window_axes)
        require_axes(window_axes, self.rank, "window dimensions")
        require(len(window_axes) == len(self.spanned), "window dimensions do not match the operand")
        require(list(window_axes) == sorted(window_axes), "window dimensions must be sorted")
        self.batch_axes = other_axes(self.rank, window_axes)
        self.paired_axes = {
            operand_axis: self.batch_axes[self.index_axes.index(index_axis)]
            for operand_axis, index_axis in zip(operand_batch, indices_batch)
        }
        """For each batching axis of the operand, the axis of the windows that it follows."""
        self.operand_rank = operand.rank

    def locate(self, shape: Shape, indices: np.ndarray) -> tuple[list[Any], list[Any]]:
        """Along each axis of the operand, every element's window start and offset from that."""
        grid = np.indices(shape, sparse=True)
        if indices.dtype == np.uint64:
            indices = np.minimum(indices, np.uint64(2**62))
        if self.vector_axis == indices.ndim:
            indices = indices[..., None]
        vectors = np.moveaxis(indices, self.vector_axis, 0).astype(np.int64)
        starts: list[Any] = [0] * self.operand_rank
        offsets: list[Any] = [0] * self.operand_rank
        for axis, component in zip(self.mapped, vectors):
            starts[axis] = np.expand_dims(component, self.window_axes)
        for axis, along in (*zip(self.spanned, self.window_axes), *self.paired_axes.items()):
            offsets[axis] = grid[along]
        return starts, offsets


class Gather(Value):
    """Starts are clamped so that each slice lies inside the operand."""

    name = "gather"
    operand: Value
    indices: Value
    offset_dims: Shape
    collapsed_slice_dims: Shape
    start_index_map: Shape
    index_vector_dim: int
    slice_sizes: Shape
    operand_batching_dims: Shape = ()
    start_indices_batching_dims: Shape = ()

    def infer(self) -> Type:
        windows = self.windows = Windows(
            self.operand,
            self.indices,
            self.offset_dims,
            self.collapsed_slice_dims,
            self.start_index_map,
            self.index_vector_dim,
            self.operand_batching_dims,
            self.start_indices_batching_dims,
        )
        _require_window(self.operand, self.slice_sizes)
        dropped = pick(self.slice_sizes, other_axes(self.operand.rank, windows.spanned))
        require(
            all(size <= 1 for size in dropped), "a collapsed dimension must have a slice size of 1"
        )
        sizes = dict(zip(windows.window_axes, pick(self.slice_sizes, windows.spanned)))
        sizes.update(zip(windows.batch_axes, pick(self.indices.shape, windows.index_axes)))
        return ArrayType(self.operand.dtype, tuple(sizes[axis] for axis in range(windows.rank)))

    def evaluate(self, operand: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if not operand.size:
            return np.zeros(self.shape)
        starts, offsets = self.windows.locate(self.shape, indices)
        limits = [n - max(size, 1) for n, size in zip(operand.shape, self.slice_sizes)]
        at = [np.clip(s, 0, limit) + offset for s, limit, offset in zip(starts, limits, offsets)]
        return np.broadcast_to(operand[tuple(at)], self.shape)


class Scatter(Value):
    """Updates apply in order. A window that does not lie inside the operand is skipped whole."""

    name = "scatter"
    inputs: tuple[Value, ...]
    indices: Value
    updates: tuple[Value, ...]
    to_apply: Computation
    update_window_dims: Shape
    inserted_window_dims: Shape
    scatter_dims_to_operand_dims: Shape
    index_vector_dim: int
    input_batching_dims: Shape = ()
    scatter_indices_batching_dims: Shape = ()

    @property
    def computations(self) -> tuple[Computation, ...]:
        return (self.to_apply,)

    def infer(self) -> Type:
        require_combiner(self.to_apply, self.inputs)
        dtypes = [[x.dtype for x in group] for group in (self.inputs, self.updates)]
        require(dtypes[0] == dtypes[1], "each operand needs updates of its own type")
        require(have_one_shape(self.updates), "the updates must have one shape")
        operand, updates = self.inputs[0], self.updates[0]
        windows = self.windows = Windows(
            operand,
            self.indices,
            self.update_window_dims,
            self.inserted_window_dims,
            self.scatter_dims_to_operand_dims,
            self.index_vector_dim,
            self.input_batching_dims,
            self.scatter_indices_batching_dims,
        )
        require(updates.rank == windows.rank, f"the updates must have rank {windows.rank}")
        batch = pick(self.indices.shape, windows.index_axes)
        require(pick(updates.shape, windows.batch_axes) == batch, "each index needs one window")
        spans = dict(zip(windows.spanned, pick(updates.shape, windows.window_axes)))
        require(all(n <= operand.shape[axis] for axis, n in spans.items()), "windows are too large")
        self.window_sizes = tuple(spans.get(axis, 1) for axis in range(operand.rank))
        return type_of_results(self.inputs, operand.shape)

    def targets(
        self, indices: np.ndarray, *updates: np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The updates that apply, in order, and the flat position on which each lands."""
        shape, operand_shape = self.updates[0].shape, self.inputs[0].shape
        starts, offsets = self.windows.locate(shape, indices)
        inside, targets = np.ones(shape, bool), np.zeros(shape, np.int64)
        for start, offset, size, window in zip(starts, offsets, operand_shape, self.window_sizes):
            inside &= (start >= 0) & (start <= size - window)
            targets = targets * size + start + offset
        order = self.windows.batch_axes + self.windows.window_axes
        inside = inside.transpose(order)
        return targets.transpose(order)[inside], [x.transpose(order)[inside] for x in updates]

    def evaluate(self, *operands: np.ndarray) -> Any:
        count, operand_shape = len(self.inputs), self.inputs[0].shape
        results = [np.array(x).reshape(-1) for x in operands[:count]]
        targets, updates = self.targets(*operands[count:])
        pending = np.arange(targets.size)
        while pending.size:  # Each round applies the earliest update left for every element.
            at, first = np.unique(targets[pending], return_index=True)
            pairs = [x[at] for x in results] + [x[pending[first]] for x in updates]
            for result, combined in zip(results, interpret_elementwise(self.to_apply, *pairs)):
                result[at] = combined
            pending = np.delete(pending, first)
        return one_or_tuple([result.reshape(operand_shape) for result in results])

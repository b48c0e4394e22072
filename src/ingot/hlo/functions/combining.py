"""Reductions, windows, sorting, gathers and scatters.

A combiner is a Python function on scalar values, such as `hlo.add`, or a built computation.
Variadic functions take one array and return one, or take a sequence and return a tuple value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ingot.hlo import ops
from ingot.hlo.builder import trace
from ingot.hlo.computation import Computation
from ingot.hlo.functions import arithmetic
from ingot.hlo.functions.shaping import concatenate, expand_dims
from ingot.hlo.functions.values import as_value, constant, iota, make_tuple, wrap_axes, wrap_axis
from ingot.hlo.sizes import as_size, at_most, greatest, is_static, least
from ingot.hlo.types import ArrayType, DType, DTypeLike, as_shape, pred, s32, s64
from ingot.hlo.value import Operand, Value, require

_BLOCK = 1024

Combiner: TypeAlias = Callable[..., Any] | Computation
Axes: TypeAlias = int | Iterable[int] | None
Inputs: TypeAlias = Value | Sequence[Value]


def _on_scalars(function: Combiner, likes: Sequence[Value]) -> Computation:
    if isinstance(function, Computation):
        return function
    return trace(function, [ArrayType(x.dtype) for x in likes], "combiner")


def _several(inputs: Inputs) -> tuple[Value, ...]:
    return (inputs,) if isinstance(inputs, Value) else tuple(inputs)


def _reduction(inputs: Inputs, initial: Any, combiner: Combiner) -> tuple[Any, Any, Computation]:
    values, firsts = _several(inputs), [initial] if isinstance(inputs, Value) else initial
    require(values and len(values) == len(firsts), "each operand needs one initial value")
    starts = tuple(as_value(first, x.dtype) for first, x in zip(firsts, values))
    return values, starts, _on_scalars(combiner, values * 2)


def _shaped_like(inputs: Inputs, result: Value) -> Value:
    is_lone = not isinstance(inputs, Value) and len(inputs) == 1
    return make_tuple([result]) if is_lone else result


def reduce(inputs: Inputs, initial: Any, combiner: Combiner, axes: Axes = None) -> Value:
    """Combine along axes. The combiner takes all the running values, then all the new ones."""
    values, starts, computation = _reduction(inputs, initial, combiner)
    dimensions = tuple(sorted(wrap_axes(axes, values[0].rank)))
    return _shaped_like(inputs, ops.Reduce(values, starts, computation, dimensions))


def extreme(dtype: DType, highest: bool) -> Value:
    """The value that no other of its type exceeds, or that none is below."""
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        return constant(limits.max if highest else limits.min, dtype)
    return constant(highest if dtype is pred else np.inf if highest else -np.inf, dtype)


def _simple(combiner: Combiner, identity: Callable[[DType], Value]) -> Callable[..., Value]:
    def function(x: Value, axes: Axes = None, keepdims: bool = False) -> Value:
        axes = wrap_axes(axes, x.rank)
        result = reduce(x, identity(x.dtype), combiner, axes) if axes else x
        return expand_dims(result, axes) if keepdims else result

    return function


reduce_sum = _simple(arithmetic.add, lambda dtype: constant(0, dtype))
reduce_product = _simple(arithmetic.multiply, lambda dtype: constant(1, dtype))
reduce_max = _simple(arithmetic.maximum, lambda dtype: extreme(dtype, highest=False))
reduce_min = _simple(arithmetic.minimum, lambda dtype: extreme(dtype, highest=True))
reduce_all = _simple(arithmetic.and_, lambda dtype: constant(True))
reduce_any = _simple(arithmetic.or_, lambda dtype: constant(False))


def _arg_extreme(x: Value, axis: int, dtype: DTypeLike, largest: bool) -> Value:
    def better(best: Value, best_at: Value, new: Value, new_at: Value) -> tuple[Value, Value]:
        wins = (new > best) if largest else (new < best)
        wins |= arithmetic.equal(new, best) & (new_at < best_at)
        return arithmetic.select(wins, new, best), arithmetic.select(wins, new_at, best_at)

    axis, worst = wrap_axis(axis, x.rank), extreme(x.dtype, not largest)
    if is_static(x.shape[axis]) and x.shape[axis] >= 16 * _BLOCK and axis == x.rank - 1:
        return _arg_extreme_by_blocks(x, largest).astype(dtype)
    positions = iota(s32 if at_most(x.shape[axis], 2**31 - 1) else s64, x.shape, axis)
    if x.dtype.is_float:
        x = arithmetic.select((x > worst) if largest else (x < worst), x, worst)
    return reduce([x, positions], [worst, 0], better, axis)[1].astype(dtype)


def _arg_extreme_by_blocks(x: Value, largest: bool) -> Value:
    """Find the first block that holds the extreme, and track positions only within that block."""

    def better(best: Value, new: Value) -> Value:
        return arithmetic.select((new > best) if largest else (new < best), new, best)

    *rows, length = x.shape
    whole, batch = length // _BLOCK * _BLOCK, range(len(rows))
    blocks = [x[..., :whole], *([x[..., -_BLOCK:]] if whole < length else [])]
    worst = extreme(x.dtype, not largest)
    extremes = [
        reduce(part.reshape((*rows, part.shape[-1] // _BLOCK, _BLOCK)), worst, better, -1)
        for part in blocks
    ]
    first = _arg_extreme(concatenate(extremes, -1), -1, s64, largest)
    start = arithmetic.minimum(first * _BLOCK, length - _BLOCK)
    block = gather(
        x,
        start,
        offset_dims=[len(rows)],
        collapsed_slice_dims=[],
        start_index_map=[len(rows)],
        index_vector_dim=len(rows),
        slice_sizes=[*(least(size, 1) for size in rows), _BLOCK],
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
    )
    return start + _arg_extreme(block, -1, s64, largest)


def argmax(x: Value, axis: int, dtype: DTypeLike = s32) -> Value:
    """The index of the first largest element. NaN counts as the least value."""
    return _arg_extreme(x, axis, dtype, largest=True)


def argmin(x: Value, axis: int, dtype: DTypeLike = s32) -> Value:
    """The index of the first smallest element. NaN counts as the greatest value."""
    return _arg_extreme(x, axis, dtype, largest=False)


def reduce_window(inputs: Inputs, initial: Any, combiner: Combiner, window: ops.Window) -> Value:
    return _shaped_like(inputs, ops.ReduceWindow(*_reduction(inputs, initial, combiner), window))


def cumulative(
    inputs: Inputs, initial: Any, combiner: Combiner, axis: int, reverse: bool = False
) -> Value:
    """An inclusive scan. It is a window as long as the axis, which back ends run in linear time."""
    shape = _several(inputs)[0].shape
    sizes, padding = [1] * len(shape), [(0, 0)] * len(shape)
    reach = greatest(shape[wrap_axis(axis, len(shape))] - 1, 0)
    sizes[axis], padding[axis] = reach + 1, (0, reach) if reverse else (reach, 0)
    return reduce_window(inputs, initial, combiner, ops.Window.of(sizes, pad=padding))


def select_and_scatter(
    x: Value,
    source: Value,
    initial: Operand,
    window: ops.Window,
    select: Combiner,
    scatter: Combiner,
) -> Value:
    """`select(a, b)` says whether a window keeps its choice `a` on seeing `b`."""
    computations = _on_scalars(select, [x, x]), _on_scalars(scatter, [source, source])
    return ops.SelectAndScatter(x, source, as_value(initial, source.dtype), window, *computations)


def sort(inputs: Inputs, axis: int = -1, before: Combiner | None = None) -> Value:
    """Sort stably by `before(a0, b0, a1, b1, ...)`, or by the first input in total order."""

    def ascending(a: Value, b: Value, *_: Value) -> Value:
        return arithmetic.compare(a, b, "LT", total_order=True)

    values = _several(inputs)
    comparator = _on_scalars(before or ascending, [x for x in values for _ in range(2)])
    return _shaped_like(inputs, ops.Sort(values, comparator, wrap_axis(axis, values[0].rank)))


def top_k(x: Value, k: int, largest: bool = True) -> Value:
    """The tuple of values and s32 indices, along the last axis."""
    return ops.TopK(x, as_size(k), largest)


def _dimension_numbers(numbers: dict[str, Any]) -> dict[str, Any]:
    return {key: as_shape(n) if isinstance(n, Iterable) else int(n) for key, n in numbers.items()}


def gather(x: Value, indices: Value, **dimension_numbers: Any) -> Value:
    """XLA's general gather. The keywords are the attributes of `ops.Gather`."""
    return ops.Gather(x, indices, **_dimension_numbers(dimension_numbers))


def take(x: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
    """Index one axis by an array, clamping. The first `batch_dims` axes of both are paired."""
    axis, batch = wrap_axis(axis, x.rank), range(batch_dims)
    after = axis + indices.rank - batch_dims
    return gather(
        x,
        indices,
        offset_dims=[*range(batch_dims, axis), *range(after, after + x.rank - axis - 1)],
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        index_vector_dim=indices.rank,
        slice_sizes=[
            least(n, 1) if at == axis or at in batch else n for at, n in enumerate(x.shape)
        ],
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
    )


def scatter(
    inputs: Inputs, indices: Value, updates: Inputs, combiner: Combiner, **dimension_numbers: Any
) -> Value:
    """XLA's general scatter, by `combiner(old, new)`. Keywords are attributes of `ops.Scatter`."""
    values, numbers = _several(inputs), _dimension_numbers(dimension_numbers)
    computation = _on_scalars(combiner, values * 2)
    return _shaped_like(
        inputs, ops.Scatter(values, indices, _several(updates), computation, **numbers)
    )

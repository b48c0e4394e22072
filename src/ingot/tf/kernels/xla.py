"""The ops that stand for HLO's own. They mean what they mean in XLA, and so check nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import ArrayType, Computation, DType, Shape, Value, Window, ops
from ingot.hlo.sizes import Symbolic
from ingot.lib.einsum import einsum
from ingot.tf.context import Context
from ingot.tf.formats import xla_schema
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.kernels.windows import Ints
from ingot.tf.registry import Const, Function, Sizes, kernel


def _vector(what: str, numbers: Const, length: int) -> Shape:
    require_shape(numbers, (length,), what)
    return tuple(numbers.tolist())


def _pairs(padding: Sizes, length: int) -> list[list[int]]:
    require_shape(padding, (length, 2), "padding")
    return padding.tolist()


def _on_scalars(context: Context, function: Function, likes: Sequence[Value]) -> Computation:
    """A function attribute as a combiner. It can hold no checks, and XLA would make none."""

    def call(*scalars: Value) -> Any:
        results = context.call(function, *scalars)
        return results[0] if len(results) == 1 else results

    trace = context.builder.trace(call, [ArrayType(x.dtype) for x in likes])
    return Computation("combiner", tuple(trace.parameters), trace.root)


@kernel("XlaBroadcastHelper", outputs=("lhs_output", "rhs_output"))
def broadcast_helper(lhs: Value, rhs: Value, broadcast_dims: Const) -> tuple[Value, Value]:
    """Give the operand of lower rank the other's rank, by adding dimensions of size 1."""
    small, large = (lhs, rhs) if lhs.rank < rhs.rank else (rhs, lhs)
    if not broadcast_dims.size and small.rank in (0, large.rank):
        return lhs, rhs
    axes = _vector("broadcast_dims", broadcast_dims, small.rank)
    if list(axes) != sorted(set(axes) & set(range(large.rank))):
        raise Error(f"broadcast_dims {list(axes)} must be increasing and in [0, {large.rank})")
    expanded = hlo.expand_dims(small, hlo.other_axes(large.rank, axes))
    return (expanded, rhs) if lhs.rank < rhs.rank else (lhs, expanded)


@kernel("XlaConvV2")
def conv_v2(
    lhs: Value,
    rhs: Value,
    strides: Const,
    padding: Sizes,
    lhs_dilation: Const,
    rhs_dilation: Const,
    feature_group_count: Const,
    *,
    dimension_numbers: bytes,
    preferred_element_type: DType,
    batch_group_count: int = 1,
) -> Value:
    image, filters, result = xla_schema.convolution_labels(
        "ConvolutionDimensionNumbers", dimension_numbers
    )
    require_rank(feature_group_count, 0, "feature_group_count")
    rank = lhs.rank - 2
    return hlo.convolution(
        lhs,
        rhs,
        _vector("window_strides", strides, rank),
        _pairs(padding, rank),
        _vector("lhs_dilation", lhs_dilation, rank) if lhs_dilation.size else None,
        _vector("rhs_dilation", rhs_dilation, rank) if rhs_dilation.size else None,
        f"{image}_{filters}->{result}",
        int(feature_group_count),
        batch_group_count,
        preferred_element_type,
    )


@kernel("XlaConv")
def conv(
    lhs: Value,
    rhs: Value,
    strides: Const,
    padding: Sizes,
    lhs_dilation: Const,
    rhs_dilation: Const,
    feature_group_count: Const,
    *,
    dimension_numbers: bytes,
) -> Value:
    window = strides, padding, lhs_dilation, rhs_dilation, feature_group_count
    return conv_v2(
        lhs, rhs, *window, dimension_numbers=dimension_numbers, preferred_element_type=lhs.dtype
    )


@kernel("XlaDotV2")
def dot_v2(
    lhs: Value, rhs: Value, *, dimension_numbers: bytes, preferred_element_type: DType
) -> Value:
    numbers = xla_schema.parse("DotDimensionNumbers", dimension_numbers)
    contracting, batch = (
        (numbers[f"lhs_{role}_dimensions"], numbers[f"rhs_{role}_dimensions"])
        for role in ("contracting", "batch")
    )
    return hlo.dot(lhs, rhs, contracting, batch, preferred_element_type)


@kernel("XlaDot")
def dot(lhs: Value, rhs: Value, *, dimension_numbers: bytes) -> Value:
    return dot_v2(lhs, rhs, dimension_numbers=dimension_numbers, preferred_element_type=lhs.dtype)


@kernel("XlaEinsum")
def xla_einsum(a: Value, b: Value, *, equation: str) -> Value:
    return einsum(equation, a, b)


@kernel("XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Sizes) -> Value:
    require_shape(starts, (x.rank,), "start_indices")
    return hlo.dynamic_slice(x, starts, _vector("size_indices", sizes, x.rank))


@kernel("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    require_shape(starts, (x.rank,), "indices")
    return hlo.dynamic_update_slice(x, update, starts)


@kernel("XlaPad")
def pad(x: Value, fill: Value, low: Sizes, high: Sizes, interior: Const) -> Value:
    amounts = {"padding_low": low, "padding_high": high, "padding_interior": interior}
    return hlo.pad(x, fill, zip(*(_vector(*named, x.rank) for named in amounts.items())))


@kernel("XlaGather")
def gather(x: Value, indices: Value, slice_sizes: Sizes, *, dimension_numbers: bytes) -> Value:
    numbers = xla_schema.parse("GatherDimensionNumbers", dimension_numbers)
    sizes = _vector("slice_sizes", slice_sizes, x.rank)
    return hlo.gather(x, indices, slice_sizes=sizes, **numbers)


@kernel("XlaScatter")
def scatter(
    context: Context,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_computation: Function,
    dimension_numbers: bytes,
) -> Value:
    numbers = xla_schema.parse("ScatterDimensionNumbers", dimension_numbers)
    combiner = _on_scalars(context, update_computation, [x, x])
    return hlo.scatter(x, indices, updates, combiner, **numbers)


@kernel("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduce(
    context: Context,
    inputs: list[Value],
    initial: list[Value],
    *,
    dimensions_to_reduce: Ints,
    reducer: Function,
) -> list[Value]:
    combiner = _on_scalars(context, reducer, inputs * 2)
    return list(hlo.reduce(inputs, initial, combiner, dimensions_to_reduce))


@kernel("XlaReduceWindow")
def reduce_window(
    context: Context,
    x: Value,
    initial: Value,
    sizes: Const,
    strides: Const,
    base_dilations: Const,
    window_dilations: Const,
    padding: Sizes,
    *,
    computation: Function,
) -> Value:
    window = Window.of(
        _vector("window_dimensions", sizes, x.rank),
        _vector("window_strides", strides, x.rank),
        _pairs(padding, x.rank),
        _vector("base_dilations", base_dilations, x.rank),
        _vector("window_dilations", window_dilations, x.rank),
    )
    return hlo.reduce_window(x, initial, _on_scalars(context, computation, [x, x]), window)


@kernel("XlaSelectAndScatter")
def select_and_scatter(
    context: Context,
    x: Value,
    sizes: Const,
    strides: Const,
    padding: Sizes,
    source: Value,
    initial: Value,
    *,
    select: Function,
    scatter: Function,
) -> Value:
    window = Window.of(
        _vector("window_dimensions", sizes, x.rank),
        _vector("window_strides", strides, x.rank),
        _pairs(padding, x.rank),
    )
    selector, combiner = (_on_scalars(context, function, [x, x]) for function in (select, scatter))
    return hlo.select_and_scatter(x, source, initial, window, selector, combiner)


@kernel("XlaSort")
def sort(x: Value) -> Value:
    return hlo.sort(x)


@kernel("XlaKeyValueSort", outputs=("sorted_keys", "sorted_values"))
def key_value_sort(keys: Value, values: Value) -> list[Value]:
    return list(hlo.sort([keys, values]))


@kernel("XlaVariadicSort")
def variadic_sort(
    context: Context, inputs: list[Value], dimension: Const, *, comparator: Function
) -> list[Value]:
    require_rank(dimension, 0, "dimension")
    before = _on_scalars(context, comparator, [x for x in inputs for _ in range(2)])
    return list(hlo.sort(inputs, int(dimension), before))


@kernel("XlaReducePrecision")
def reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return hlo.reduce_precision(x, exponent_bits, mantissa_bits)


@kernel("XlaOptimizationBarrier", "XlaSharding")
def hint(inputs: list[Value]) -> list[Value]:
    return inputs


@kernel("XlaSetBound")
def set_bound(size: Value, bound: Value) -> Value:
    """Sizes need no bound here, since a stage finds those that have none."""
    return size


def _whole_along(x: Value, dimension: np.ndarray) -> tuple[Value, int]:
    """Undo the cut that gave one dimension a run-time size. What was cut off is arbitrary."""
    require_rank(dimension, 0, "dim_index")
    axis = hlo.wrap_axis(int(dimension), x.rank)
    size = x.shape[axis]
    if not (isinstance(size, Symbolic) and size.symbol and size.symbol.low == 0):
        return x, axis
    if isinstance(x, ops.Slice) and hlo.same_shape(
        hlo.with_item(x.shape, axis, size.symbol.bound), x.operand.shape
    ):
        return x.operand, axis
    return hlo.pad_axis(x, 0, axis, 0, size.symbol.bound - size), axis


@kernel("XlaSetDynamicDimensionSize")
def set_dynamic_dimension_size(context: Context, x: Value, dimension: Const, size: Value) -> Value:
    require_rank(size, 0, "size")
    whole, axis = _whole_along(x, dimension)
    return context.leading(whole, size, axis)


@kernel("XlaRemoveDynamicDimensionSize")
def remove_dynamic_dimension_size(x: Value, dimension: Const) -> Value:
    return _whole_along(x, dimension)[0]

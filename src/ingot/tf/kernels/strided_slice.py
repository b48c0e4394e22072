"""Python's subscripts: reading a strided slice, writing one, and the gradient of reading."""

from __future__ import annotations

from dataclasses import replace

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.hlo.sizes import greatest, presume_at_most, same
from ingot.tf.context import Context
from ingot.tf.kernels.offsets import Offset
from ingot.tf.kernels.operands import as_sizes, require_shape
from ingot.tf.kernels.slice_specs import Masks, Selection, Span, select_spans
from ingot.tf.registry import Sizes, Variable, kernel


@kernel("StridedSlice")
def strided_slice(
    context: Context, x: Value, begin: Value, end: Value, strides: Value, *, masks: Masks
) -> Value:
    selection = select_spans(context, x.shape, begin, end, strides, masks)
    selection = _with_sizes(context, selection, [])
    for axis, span in enumerate(selection.spans):
        x = _read(x, axis, span)
    return x.reshape(selection.bounds)


@kernel("StridedSliceGrad")
def strided_slice_grad(
    context: Context,
    shape: Sizes,
    begin: Value,
    end: Value,
    strides: Value,
    gradient: Value,
    *,
    masks: Masks,
) -> Value:
    sizes = as_sizes(shape, "shape")
    selection = select_spans(context, sizes, begin, end, strides, masks)
    selection = _with_sizes(context, selection, list(gradient.shape))
    require_shape(gradient, selection.bounds, "the gradient of this slice")
    if hlo.is_empty(gradient):
        return hlo.full(sizes, 0, gradient.dtype)
    box, corner = _spread(gradient, selection.spans), list(map(_lowest, selection.spans))
    known = [start for start in corner if not isinstance(start, Value)]
    if len(known) < len(corner):
        return hlo.dynamic_update_slice(hlo.full(sizes, 0, box.dtype), box, corner)
    return hlo.pad(box, 0, [(at, size - at - n) for at, size, n in zip(known, sizes, box.shape)])


@kernel("TensorStridedSliceUpdate")
def strided_slice_update(
    context: Context,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    value: Value,
    *,
    masks: Masks,
) -> Value:
    return _write(context, x, select_spans(context, x.shape, begin, end, strides, masks), value)


@kernel("ResourceStridedSliceAssign", "StridedSliceAssign")
def strided_slice_assign(
    context: Context,
    variable: Variable,
    begin: Value,
    end: Value,
    strides: Value,
    value: Value,
    *,
    masks: Masks,
) -> Variable | None:
    x = variable.read()
    selection = select_spans(context, x.shape, begin, end, strides, masks)
    variable.write(_write(context, x, selection, value))
    return variable if variable.is_reference else None


def _read(x: Value, axis: int, span: Span) -> Value:
    start = _lowest(span)
    if isinstance(start, Value):
        # An index is checked at run time, and so the axis may be empty here.
        x = hlo.pad_axis(x, 0, axis, 0, greatest(_extent(span) - x.shape[axis], 0))
        x, start = hlo.dynamic_slice_axis(x, axis, start, _extent(span)), 0
    x = hlo.slice_axis(x, axis, start, start + _extent(span), abs(span.stride))
    # This adds nothing, but gives the count in the form that the span has it.
    x = hlo.pad_axis(x, 0, axis, 0, span.bound - x.shape[axis])
    return hlo.reverse(x, axis) if span.stride < 0 else x


def _write(context: Context, x: Value, selection: Selection, value: Value) -> Value:
    surplus = value.rank - len(selection.axes)
    if surplus > 0 and all(size == 1 for size in value.shape[:surplus]):
        value = value.reshape(value.shape[surplus:])
    # A size of 1 broadcasts, so it says nothing about the slice.
    expected = [None] * -surplus + [None if same(size, 1) else size for size in value.shape]
    selection = _with_sizes(context, selection, expected)
    if any(same(size, 0) for size in selection.bounds):
        return x
    try:
        value = hlo.broadcast_to(value, selection.bounds)
    except Error:
        raise Error(f"cannot assign {value.type} to a slice of {list(selection.bounds)}") from None
    box, corner = _spread(value, selection.spans), list(map(_lowest, selection.spans))
    if not same(box.size, value.size):
        is_written = _spread(hlo.full(value.shape, True), selection.spans)
        box = hlo.select(is_written, box, hlo.dynamic_slice(x, corner, box.shape))
    return box if hlo.same_shape(box.shape, x.shape) else hlo.dynamic_update_slice(x, box, corner)


def _with_sizes(context: Context, selection: Selection, expected: list[int | None]) -> Selection:
    """Make a size of each count that depends on data: the one expected, or else a new symbol."""
    spans, sizes = list(selection.spans), dict(zip(selection.axes, expected))
    for axis, span in enumerate(spans):
        if isinstance(span.count, Value):
            size = sizes.get(axis)
            if size is None or not presume_at_most(size, span.bound):
                size = context.size(span.count, span.bound)
            else:
                context.check(
                    hlo.equal(span.count, size),
                    f"the slice of dimension {axis} has ",
                    span.count,
                    " elements, but ",
                    size,
                    " are given",
                )
            spans[axis] = replace(span, count=size, bound=size)
    return Selection(spans, selection.axes)


def _spread(value: Value, spans: list[Span]) -> Value:
    """Lay a slice's elements out as they lie in the whole array, with zeros between them."""
    value = value.reshape([span.bound for span in spans])
    value = hlo.reverse(value, [axis for axis, span in enumerate(spans) if span.stride < 0])
    return hlo.pad(value, 0, [(0, 0, abs(span.stride) - 1) for span in spans])


def _extent(span: Span) -> int:
    return greatest((span.bound - 1) * abs(span.stride) + 1, 0)


def _lowest(span: Span) -> Offset:
    return span.start - (_extent(span) - 1) if span.stride < 0 else span.start

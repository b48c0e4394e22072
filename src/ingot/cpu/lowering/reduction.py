"""Lowers windows to reductions over patches, and shapes reductions for accuracy and for threads."""

from __future__ import annotations

import math
from typing import cast

from ingot import hlo
from ingot.codegen.ops import Patches
from ingot.hlo import Value, Window, ops
from ingot.hlo.sizes import at_most, greatest, hint, is_static
from ingot.passes.rules.algebra import identity_of, starts_at_identity

_PART_BYTES = 128 << 10
_FEW_RESULTS = 16


def best_divisor(length: int, wanted: float) -> int:
    """The divisor of `length` that is nearest to `wanted` in ratio, or 1 if none is near."""
    near = range(max(2, math.ceil(wanted / 3)), min(length, int(wanted * 3)) + 1)
    divisors = (count for count in near if length % count == 0)
    return min(divisors, key=lambda count: abs(math.log(count / wanted)) + count % 2, default=1)


def scan_axis(op: ops.ReduceWindow) -> tuple[int, bool] | None:
    """If the window makes a cumulative op, its axis and whether it runs backwards."""
    window, shape = op.window, op.inputs[0].shape
    long = [axis for axis, size in enumerate(window.size) if size != 1]
    if len(long) != 1 or (identity_of(op.to_apply) is not None and not starts_at_identity(op)):
        return None
    axis, reach = long[0], greatest(shape[long[0]] - 1, 0)
    for is_reversed, edges in ((False, (reach, 0)), (True, (0, reach))):
        padding = [edges if other == axis else (0, 0) for other in range(len(shape))]
        if window == Window.of(window.size, pad=padding) and window.size[axis] == reach + 1:
            return axis, is_reversed
    return None


def patches(x: Value, fill: hlo.Operand, window: Window) -> Value:
    plain = Window.of(window.size, window.stride, rhs_dilate=window.rhs_dilate)
    return Patches(hlo.pad(x, fill, window.padding), plain)


def lower_reduce_window(op: ops.ReduceWindow) -> Value:
    if scan_axis(op):
        return op
    if (by_axes := _one_axis_first(op)) is not None:
        return by_axes
    rank = op.inputs[0].rank
    inputs = tuple(patches(x, fill, op.window) for x, fill in zip(op.inputs, op.initial))
    return _widened(ops.Reduce(inputs, op.initial, op.to_apply, tuple(range(rank, 2 * rank))))


def _one_axis_first(op: ops.ReduceWindow) -> Value | None:
    """Where large windows overlap, their neighbours can share the work along the first axis."""
    window, rank = op.window, op.inputs[0].rank
    if window != Window.of(window.size, window.stride, window.pad) or not starts_at_identity(op):
        return None
    axis = next((axis for axis, size in enumerate(window.size) if size != 1), None)
    if axis is None or op.dtype.bits == 16 or not is_static(*window.size):
        return None
    taps, others = window.size[axis], math.prod(window.size[axis + 1 :])
    if taps * others <= 2 * (taps * math.prod(window.stride[axis + 1 :]) + others):
        return None
    result = op.inputs[0]
    for axes in (range(axis + 1), range(axis + 1, rank)):
        part = Window.of(
            [size if at in axes else 1 for at, size in enumerate(window.size)],
            [step if at in axes else 1 for at, step in enumerate(window.stride)],
            [edges if at in axes else (0, 0) for at, edges in enumerate(window.pad)],
        )
        result = lower_reduce_window(op.replace(inputs=(result,), window=part))
    return result


def lower_reduce(op: ops.Reduce) -> Value:
    op = op.replace(dimensions=tuple(sorted(op.dimensions)))
    if _sums_halves(op):
        return hlo.convert(lower_reduce(_in_float32(op)), op.dtype)
    in_parts = _in_parts(op)
    return op if in_parts is None else in_parts


def _sums_halves(op: ops.Reduce) -> bool:
    is_sum = isinstance(op.to_apply.root, ops.Add) and identity_of(op.to_apply) is not None
    return is_sum and op.dtype in (hlo.f16, hlo.bf16)


def _in_float32(op: ops.Reduce) -> ops.Reduce:
    wide, initial = (x.astype(hlo.f32) for x in op.operands)
    return cast(ops.Reduce, hlo.reduce(wide, initial, hlo.add, op.dimensions))


def _widened(op: ops.Reduce) -> Value:
    return _in_float32(op).astype(op.dtype) if _sums_halves(op) else op


def _in_parts(op: ops.Reduce) -> Value | None:
    """Reduce parts of the first reduction axis, and then their results.

    That gives threads work when there are few results, keeps a pass down columns inside the cache,
    and stops a long float sum from swamping its terms.
    """
    shape, itemsize = op.inputs[0].shape, op.inputs[0].dtype.itemsize
    long = [axis for axis in op.dimensions if shape[axis] not in (0, 1)]
    if not long:
        return None
    axis, terms = long[0], math.prod(hlo.pick(shape, op.dimensions))
    before, length = math.prod(shape[:axis]), shape[axis]
    wanted = min(hint(math.prod(shape[axis:])) * itemsize / _PART_BYTES, hint(terms) / 64, 256)
    is_worthwhile = wanted >= 2 and (hint(before) < 8 or hint(terms) >= 1 << 18)
    if not is_static(length):
        # Any length may come, and with few results nothing else would give threads work.
        has_few_results = at_most(math.prod(op.reduced_shape(shape)), _FEW_RESULTS)
        if not (is_worthwhile or has_few_results):
            return None
        step = max(_PART_BYTES // (hint(math.prod(shape[axis + 1 :])) * itemsize), 1)
        count, rest = divmod(length, step)
    elif not is_worthwhile:
        return None
    else:
        count, rest = best_divisor(length, wanted), 0
        step = length // count
        if count == 1 or (length == math.prod(shape[axis:]) and step % 16):
            step = max(1, int(length / wanted) // 64 * 64 or int(length / wanted))
            count, rest = divmod(length, step)
    neutral = (
        op.initial if (identity := identity_of(op.to_apply)) is None else (hlo.constant(identity),)
    )

    def reduce_parts(start: int, parts: int, each: int) -> list[Value]:
        cut, stop = (*shape[:axis], parts, each, *shape[axis + 1 :]), start + parts * each
        inputs = [hlo.slice_axis(x, axis, start, stop).reshape(cut) for x in op.inputs]
        return list(
            hlo.reduce(inputs, neutral, op.to_apply, [at + (at >= axis) for at in op.dimensions])
        )

    kept_before = axis - sum(at < axis for at in op.dimensions)
    groups = [
        reduce_parts(0, count, step),
        *([reduce_parts(length - rest, 1, rest)] if rest else []),
    ]
    partials = tuple(hlo.concatenate(group, kept_before) for group in zip(*groups))
    total = ops.Reduce(partials, op.initial, op.to_apply, (kept_before,))
    return lower_reduce(total) if is_static(length) else total

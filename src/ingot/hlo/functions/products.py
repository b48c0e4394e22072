"""Matrix products and convolutions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ingot.hlo import ops
from ingot.hlo.functions.values import as_values, broadcast_to, broadcast_together, full, wrap_axes
from ingot.hlo.types import DType, DTypeLike
from ingot.hlo.value import Operand, Value, require

_are_precise = ContextVar("are_precise", default=False)


@contextmanager
def precise_products(are_precise: bool = True) -> Iterator[None]:
    """Dots and convolutions that are built within this are exempt from a narrow precision."""
    token = _are_precise.set(are_precise)
    try:
        yield
    finally:
        _are_precise.reset(token)


def _result_dtype(name: str, lhs: Value, rhs: Value, dtype: DTypeLike | None) -> DType:
    is_clear = dtype is not None or lhs.dtype is rhs.dtype
    require(is_clear, f"{name}({lhs.type}, {rhs.type}): operands of two types need a result type")
    return lhs.dtype if dtype is None else DType.of(dtype)


def dot(
    lhs: Value,
    rhs: Value,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    dtype: DTypeLike | None = None,
) -> Value:
    """XLA's general dot. `contracting` and `batch` each list the axes of `lhs` and of `rhs`."""
    return ops.Dot(
        lhs,
        rhs,
        wrap_axes(contracting[0], lhs.rank),
        wrap_axes(contracting[1], rhs.rank),
        wrap_axes(batch[0], lhs.rank),
        wrap_axes(batch[1], rhs.rank),
        _result_dtype("dot", lhs, rhs, dtype),
        _are_precise.get(),
    )


def matmul(lhs: Operand, rhs: Operand, dtype: DTypeLike | None = None) -> Value:
    """NumPy's `matmul`: a product over the last two axes, with the others broadcast."""
    lhs, rhs = as_values(lhs, rhs)
    require(lhs.rank and rhs.rank, f"matmul({lhs.type}, {rhs.type}): a scalar is not a matrix")
    if rhs.rank <= 2 or lhs.rank == 1:
        return dot(lhs, rhs, ([-1], [max(rhs.rank - 2, 0)]), dtype=dtype)
    batches = (full(x.shape[:-2], 0, x.dtype) for x in (lhs, rhs))
    batch = broadcast_together("the batches of matmul", *batches)[0].shape
    lhs, rhs = (broadcast_to(x, batch + x.shape[-2:]) for x in (lhs, rhs))
    return dot(lhs, rhs, ([-1], [-2]), (range(len(batch)), range(len(batch))), dtype)


def convolution(
    lhs: Value,
    rhs: Value,
    strides: Sequence[int] | None = None,
    padding: Sequence[Sequence[int]] | None = None,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    labels: str | None = None,
    feature_groups: int = 1,
    batch_groups: int = 1,
    dtype: DTypeLike | None = None,
) -> Value:
    """XLA's general convolution. The default labels are channels last, as in `b01f_01io->b01f`."""
    labels = labels or ops.channels_last_labels(rhs.rank - 2)
    kernel = dict(zip(re.sub(".*_|->.*", "", labels), rhs.shape))
    sizes = [kernel[label] for label in sorted(kernel) if label.isdigit()]
    window = ops.Window.of(sizes, strides, padding, lhs_dilation, rhs_dilation)
    dtype = _result_dtype("convolution", lhs, rhs, dtype)
    groups = int(feature_groups), int(batch_groups)
    return ops.Convolution(lhs, rhs, window, labels, *groups, dtype, _are_precise.get())

"""Ops that move elements, where they meet strings or numbers whose count varies from call to call.

These are the ops that TensorFlow's ragged and string functions are built from. They work for any
shape, so nothing is compiled for a number of words. Other ops on such numbers are compiled.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ingot.errors import Error
from ingot.tf.context import Context
from ingot.tf.formats.tensors import Shape
from ingot.tf.host.declaring import Gives, belongs_on_host, defer, elements, host_overload
from ingot.tf.host.deferred import OnHost, known_array
from ingot.tf.kernels.host.ragged import require_within
from ingot.tf.registry import Unread, kernel
from ingot.tf.values import EdgeValue

_INT32 = np.dtype(np.int32)


@host_overload("Select")
def select_rows(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


@host_overload("SelectV2")
def select(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(condition, x, y)


@host_overload("Where", gives=Gives.NUMBERS | Gives.RAGGED)
def where(condition: np.ndarray) -> np.ndarray:
    return np.argwhere(condition)


@host_overload("ZerosLike")
def zeros_like(x: np.ndarray) -> np.ndarray:
    return np.full(x.shape, b"" if x.dtype == object else 0, x.dtype)


@host_overload("OnesLike")
def ones_like(x: np.ndarray) -> np.ndarray:
    return np.ones_like(x)


@host_overload("Fill")
def fill(shape: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.full(elements(shape), value, value.dtype)


@host_overload("Reshape")
def reshape(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    sizes = elements(shape)
    if not x.size and 0 in sizes and -1 in sizes:  # TensorFlow infers from the other dimensions.
        rest = np.prod([size for size in sizes if size > 0], dtype=int)
        sizes[sizes.index(-1)] = np.prod([size for size in x.shape if size], dtype=int) // rest
    return x.reshape(sizes)


@host_overload("ExpandDims")
def expand_dims(x: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return np.expand_dims(x, axis.item())


@host_overload("Squeeze")
def squeeze(x: np.ndarray, *, squeeze_dims: tuple[int, ...] = ()) -> np.ndarray:
    return x.squeeze(squeeze_dims or None)


@host_overload("ConcatV2")
def concatenate(*inputs: np.ndarray) -> np.ndarray:
    return np.concatenate(inputs[:-1], inputs[-1].item())


@host_overload("Pack")
def pack(*parts: np.ndarray, axis: int = 0) -> np.ndarray:
    return np.stack(parts, axis)


@host_overload("Transpose")
def transpose(x: np.ndarray, permutation: np.ndarray) -> np.ndarray:
    return x.transpose(elements(permutation))


@host_overload("ReverseV2")
def reverse(x: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.flip(x, tuple(elements(axes))) if x.ndim else x


@host_overload("Tile")
def tile(x: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    if multiples.shape != (x.ndim,):
        raise Error(f"{list(x.shape)} cannot be tiled by {multiples.tolist()}")
    return np.tile(x, elements(multiples))


@host_overload("BroadcastTo")
def broadcast_to(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, elements(shape)).copy()


@host_overload("EnsureShape")
def ensure_shape(x: np.ndarray, *, shape: Shape) -> np.ndarray:
    if shape is not None and (
        len(shape) != x.ndim or any(size not in (None, n) for size, n in zip(shape, x.shape))
    ):
        raise Error(f"the shape {list(x.shape)} does not fit {list(shape)}")
    return x


@host_overload("Pad", "PadV2")
def pad(x: np.ndarray, amounts: np.ndarray, fill: np.ndarray | None = None) -> np.ndarray:
    if amounts.shape != (x.ndim, 2) or np.any(amounts < 0):
        raise Error(f"{list(x.shape)} cannot be padded by {amounts.tolist()}")
    padded = np.empty(elements(amounts.sum(1) + x.shape) if x.ndim else (), x.dtype)
    padded[...] = (b"" if x.dtype == object else 0) if fill is None else fill
    inside: Any = (*(slice(low, low + size) for low, size in zip(amounts[:, 0], x.shape)), ...)
    padded[inside] = x
    return padded


@host_overload("Slice")
def slice_(x: np.ndarray, begin: np.ndarray, size: np.ndarray) -> np.ndarray:
    index: list[Any] = [...]
    for start, count, whole in zip(elements(begin), elements(size), x.shape, strict=True):
        stop = whole if count == -1 else start + count
        if not 0 <= start <= stop <= whole:
            raise Error(f"{size.tolist()} from {begin.tolist()} is not inside {list(x.shape)}")
        index.insert(-1, slice(start, stop))
    return x[tuple(index)]


def _into_parts(
    context: Context, function: Callable[..., list[np.ndarray]], inputs: list[object], count: int
) -> EdgeValue:
    if not belongs_on_host(context, inputs):
        return NotImplemented
    first = (lambda *arrays: function(*arrays)[0]) if count == 1 else function
    return defer(context.translator, first, inputs, *[Gives.MOVED] * count)


@kernel("Unpack", on=OnHost)
def unpack(context: Context, x: Unread, *, num: int, axis: int = 0) -> EdgeValue:
    def parts(x: np.ndarray) -> list[np.ndarray]:
        if len(rows := np.moveaxis(x, axis, 0)) != num:
            raise Error(f"axis {axis} of {list(x.shape)} does not have {num} elements")
        return [rows[at, ...] for at in range(num)]

    return _into_parts(context, parts, [x], num)


@kernel("Split", on=OnHost)
def split(context: Context, axis: Unread, x: Unread, *, num_split: int) -> EdgeValue:
    def parts(axis: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, num_split, axis.item())

    return _into_parts(context, parts, [axis, x], num_split)


@kernel("SplitV", on=OnHost)
def split_unevenly(
    context: Context, x: Unread, sizes: Unread, axis: Unread, *, num_split: int
) -> EdgeValue:
    def parts(x: np.ndarray, sizes: np.ndarray, axis: np.ndarray) -> list[np.ndarray]:
        whole = x.shape[axis.item()]
        known = np.where(sizes == -1, whole - sizes.sum() - 1, sizes)
        if known.shape != (num_split,) or known.sum() != whole or known.min() < 0:
            raise Error(f"the sizes {sizes.tolist()} do not add up to {whole}")
        return np.split(x, known.cumsum()[:-1], axis.item())

    return _into_parts(context, parts, [x, sizes, axis], num_split)


@kernel("Unique", "UniqueWithCounts", on=OnHost)
def unique(context: Context, x: Unread, *, out_idx: np.dtype = _INT32) -> EdgeValue:
    count = 2 if context.op == "Unique" else 3

    def find(x: np.ndarray) -> list[np.ndarray]:
        if x.ndim != 1:
            raise Error(f"it needs a vector, not the shape {list(x.shape)}")
        numbers: dict[Any, int] = {}
        places = np.array([numbers.setdefault(item, len(numbers)) for item in elements(x)], out_idx)
        return [np.fromiter(numbers, x.dtype), places, np.bincount(places).astype(out_idx)][:count]

    gives = Gives.MOVED | Gives.RAGGED, Gives.NUMBERS, Gives.NUMBERS | Gives.RAGGED
    return defer(context.translator, find, [x], *gives[:count])


@host_overload("TensorScatterUpdate")
def scatter_update(x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    indices = indices[:, None] if indices.ndim == 1 else indices
    for axis in range(indices.shape[-1]):
        require_within(indices[..., axis], x.shape[axis], "indices")
    if updates.shape != indices.shape[:-1] + x.shape[indices.shape[-1] :]:
        raise Error(f"updates of shape {list(updates.shape)} do not fit the indices")
    result = x.copy()
    result[*np.moveaxis(indices, -1, 0)] = updates
    return result


@host_overload("Gather")
def gather_rows(x: np.ndarray, indices: np.ndarray) -> Any:
    return gather(x, indices, np.array(0))


@host_overload("GatherV2")
def gather(x: np.ndarray, indices: np.ndarray, axis: np.ndarray, *, batch_dims: int = 0) -> Any:
    at = np.lib.array_utils.normalize_axis_index(axis.item(), x.ndim)
    require_within(indices, x.shape[at], "indices")
    paired = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    shape = x.shape[:at] + indices.shape[paired:] + x.shape[at + 1 :]
    result = np.empty(shape, x.dtype)
    for batch in np.ndindex(x.shape[:paired]):
        x[batch].take(indices[batch], at - paired, out=result[*batch, ...])
    return result


@host_overload("GatherNd")
def gather_by_coordinates(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    for axis in range(indices.shape[-1]):
        require_within(indices[..., axis], x.shape[axis], "indices")
    return x[*np.moveaxis(indices, -1, 0), ...]


@kernel("StridedSlice", on=OnHost)
def strided_slice(
    context: Context,
    x: Unread,
    bounds: list[Unread],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> EdgeValue:
    def as_index(begin: Any, end: Any, strides: Any) -> tuple[Any, ...]:
        index: list[Any] = []
        for position, (start, stop, stride) in enumerate(zip(begin, end, strides)):
            bit = 1 << position
            if ellipsis_mask & bit:
                index.append(...)
            elif new_axis_mask & bit:
                index.append(None)
            elif shrink_axis_mask & bit:
                index.append(int(start))
            else:
                ends = None if begin_mask & bit else start, None if end_mask & bit else stop
                index.append(slice(*ends, stride))
        # An ellipsis makes even a single element an array.
        return tuple(index) if ellipsis_mask else (*index, ...)

    if not belongs_on_host(context, [x, *bounds]):
        return NotImplemented
    known = [known_array(context.translator, bound) for bound in bounds]
    if all(bound is not None for bound in known):
        return defer(context.translator, operator.itemgetter(as_index(*known)), [x], Gives.MOVED)
    return defer(
        context.translator, lambda x, *bounds: x[as_index(*bounds)], [x, *bounds], Gives.MOVED
    )

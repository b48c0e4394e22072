"""The op that cuts a box out of an array."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, s64
from ingot.hlo.sizes import at_most, greatest, is_static, presume_at_most, same
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_range
from ingot.tf.kernels.offsets import Offset, components
from ingot.tf.registry import kernel


@kernel("Slice")
def slice_(context: Context, x: Value, begin: Value, size: Value) -> Value:
    if begin.shape != (x.rank,) or size.shape != (x.rank,):
        raise Error(
            f"begin and size must be vectors of length {x.rank}, but have the shapes"
            f" {list(begin.shape)} and {list(size.shape)}"
        )
    starts, sizes = components(context, begin), components(context, size)
    spans = [_span(context, axis, *rest) for axis, rest in enumerate(zip(x.shape, starts, sizes))]
    starts, counts = [start for start, _ in spans], [count for _, count in spans]
    known = [start for start in starts if not isinstance(start, Value)]
    if len(known) == x.rank:
        return hlo.slice(x, known, [start + count for start, count in zip(known, counts)])
    # The checks do not tell the shape rule that the slice fits.
    x = hlo.pad(x, 0, [(0, greatest(count - length, 0)) for count, length in zip(counts, x.shape)])
    return hlo.dynamic_slice(x, starts, counts)


def _span(
    context: Context, axis: int, length: int, start: Offset, size: Offset
) -> tuple[Offset, int]:
    """The start and the size of the slice along one dimension, where -1 means the rest."""
    if not isinstance(size, Value):
        first = 0 if isinstance(start, Value) else start
        count = length - first if same(size, -1) else size
        if is_static(length, first, size):
            _require_fit(axis, length, first, size)
        if all(
            presume_at_most(*pair) for pair in ((0, first), (0, count), (first + count, length))
        ):
            if not isinstance(start, Value):
                return start, count
            if not same(size, -1):
                check_range(context, start, length - count + 1, f"begin[{axis}]")
                return start, count
    at, wanted = (hlo.as_value(x, s64).astype(s64) for x in (start, size))
    rest = length - at
    context.check(
        (at >= 0) & (rest >= 0), f"begin[{axis}] must be in [0, ", length, "], but is ", at
    )
    message = f"size[{axis}] must be -1 or in [0, ", rest, "], but is ", wanted
    context.check((wanted >= -1) & (wanted <= rest), *message)
    if not isinstance(size, Value) and at_most(0, size):
        return at, size
    return at, context.size(hlo.select(wanted < 0, rest, wanted), length)


def _require_fit(axis: int, length: int, start: int, size: int) -> None:
    if length == 0 and (start != 0 or size not in (0, -1)):
        raise Error(
            f"dimension {axis} is empty, so begin[{axis}] and size[{axis}] must be 0,"
            f" but are {start} and {size}"
        )
    if not 0 <= start <= length:
        raise Error(f"begin[{axis}] must be in [0, {length}], but is {start}")
    if not -1 <= size <= length - start:
        raise Error(f"size[{axis}] must be -1 or in [0, {length - start}], but is {size}")

"""Ops whose job is to fail."""

from __future__ import annotations

from collections.abc import Iterator

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, ops
from ingot.hlo.sizes import at_most, is_static
from ingot.tf.context import Context
from ingot.tf.registry import Host, kernel
from ingot.tf.values import EdgeValue


@kernel("Assert")
def assert_(
    context: Context, condition: Value, data: list[EdgeValue], *, summarize: int = 3
) -> None:
    if condition.size != 1 or condition.rank > 1:
        raise Error(f"the condition must be a scalar, but it is {condition.type}")
    known = context.maybe_constant(condition)
    if known is not None and known.all():
        return
    message: list[object] = ["assertion failed:"]
    spare = ops.Check.MOST_VALUES
    for item in data:
        message.append(" [")
        for at, piece in enumerate(_pieces(context, item, summarize if summarize >= 0 else spare)):
            if isinstance(piece, Value) and (spare := spare - 1) < 0:
                message.append("...")
                break
            message += [" " * bool(at), piece]
        message.append("]")
    context.check(condition.reshape([]), *message)


def _pieces(context: Context, item: EdgeValue, count: int) -> Iterator[object]:
    """The first elements of a tensor: as text where they are known, and otherwise as values."""
    if isinstance(item, Host) and item.array is not None:
        yield from (text.decode(errors="replace") for text in item.array.flat[:count])
        total = item.array.size
    elif isinstance(item, Value) and not item.dtype.is_complex and not is_static(item.size):
        shown = hlo.take(item.reshape([item.size]), hlo.iota(hlo.s32, [count]))
        yield from shown[: sum(at_most(n + 1, item.size) for n in range(count))]
        total = count + 1
    elif isinstance(item, Value) and not item.dtype.is_complex:
        first = item.reshape([item.size])[:count]
        known = context.maybe_constant(first)
        yield from first if known is None else known
        total = item.size
    else:
        total = count + 1
    if total > count:
        yield "..."


@kernel("CheckNumerics", "CheckNumericsV2")
def check_numerics(context: Context, x: Value, *, message: str) -> Value:
    # The sum is zero where all is finite, and NaN otherwise. It is one plain vector pass.
    is_finite = hlo.equal(
        hlo.reduce_sum(x.astype(hlo.f64 if x.dtype.bits > 32 else hlo.f32) * 0), 0
    )
    context.check(is_finite, f"{message}: the tensor holds NaN or an infinity")
    return x

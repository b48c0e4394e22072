"""Run-time checks on arrays of indices.

A check is one reduction. The search for the offending element feeds only the message, so it runs
only on failure.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Kind, Shape, Value
from ingot.hlo.sizes import at_most, is_static
from ingot.lib.indexing import as_indices, positions, unravel
from ingot.tf.context import Context

_MOST_COORDINATES = 4
"""The rank up to which a message gives an element's coordinates, and not its flat position."""


def ignores_bad_indices(policy: str) -> bool:
    """Read the attribute `bad_indices_policy`."""
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise Error(f"bad_indices_policy must be DEFAULT, ERROR or IGNORE, but is {policy!r}")
    return policy == "IGNORE"


def is_within(indices: Value, limit: int) -> Value:
    """Whether each index is in [0, limit)."""
    return _unsigned(indices, limit) < limit


def are_within(indices: Value, shape: Shape) -> Value:
    """Whether each vector of coordinates, in the last axis, lies in the leading axes of `shape`."""
    inside = hlo.full(indices.shape[:-1], True)
    for axis, size in enumerate(shape[: indices.shape[-1]]):
        inside &= is_within(indices[..., axis], size)
    return inside


def as_within(context: Context, indices: Value, limit: int) -> Value:
    """Vouch that every index is in [0, limit), which spares whatever uses them a check."""
    context.translator.builder.index_limits[indices] = limit
    return indices


def _is_vouched_for(context: Context, indices: Value, limit: int) -> bool:
    limits = context.translator.builder.index_limits
    while indices not in limits:
        is_wide = indices.dtype in (hlo.s32, hlo.s64)
        if not (is_wide and isinstance(indices, hlo.ops.Reshape | hlo.ops.Slice | hlo.ops.Convert)):
            return False
        indices = indices.operand
    return at_most(limits[indices], limit) and at_most(limits[indices], 1 << 31)


def check_range(context: Context, indices: Value, limit: int, name: str) -> None:
    """Fail unless every index is in [0, limit)."""
    if not hlo.is_empty(indices) and not _is_vouched_for(context, indices, limit):
        ok = hlo.reduce_max(_unsigned(indices, limit)) < limit
        if not at_most(1, indices.size):
            ok |= hlo.equal(hlo.constant(indices.size, hlo.s64), 0)
        _check(context, ok, is_within(indices, limit), indices, name, "is not in [0, ", limit, ")")


def check_coordinates(context: Context, indices: Value, shape: Shape, name: str) -> None:
    """Fail unless every vector of coordinates lies in the leading axes of `shape`."""
    complaint = "does not index into the shape ", *_listed(shape)
    check_each(context, are_within(indices, shape), indices, name, *complaint)


def check_each(context: Context, valid: Value, shown: Value, name: str, *complaint: object) -> None:
    """Fail unless all are `valid`, showing the element or vector of `shown` where one is not."""
    if not hlo.is_empty(valid) and not hlo.is_empty(shown):
        _check(context, hlo.reduce_all(valid), valid, shown, name, *complaint)


def _unsigned(indices: Value, limit: int) -> Value:
    """Read as unsigned, a negative index is above any limit, so one comparison tests both ends."""
    indices = as_indices(indices, limit)
    return hlo.bitcast(indices, DType.sized(Kind.UNSIGNED, indices.dtype.bits))


def _check(
    context: Context, ok: Value, valid: Value, shown: Value, name: str, *complaint: object
) -> None:
    if context.maybe_constant(ok):
        return
    if not valid.rank and not shown.rank:
        context.check(ok, f"{name} = ", shown, " ", *complaint)
        return
    count = valid.size
    first = hlo.reduce_min(hlo.select(valid.reshape([count]), count, positions(count)))
    place = unravel(first, valid.shape) if valid.rank <= _MOST_COORDINATES else [first]
    row = hlo.take(shown.reshape([count, math.prod(shown.shape[valid.rank :])]), first)
    spare = hlo.ops.Check.MOST_VALUES - len(place) - sum(not is_static(x) for x in complaint)  # type: ignore[arg-type]
    elements = [*row[:spare], *(["..."] if row.size > spare else [])]
    where = _listed(place) if place else []
    what = elements if shown.rank == valid.rank else _listed(elements)
    context.check(ok, name, *where, " = ", *what, " ", *complaint)


def _listed(pieces: Sequence[object]) -> list[object]:
    return ["[", *[part for piece in pieces for part in (", ", piece)][1:], "]"]

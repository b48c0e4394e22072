"""Ops that add a border to an array."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value
from ingot.tf.kernels.operands import as_margins, require_rank
from ingot.tf.registry import Sizes, kernel


@kernel("Pad", "PadV2")
def pad(x: Value, paddings: Sizes, fill: Value | None = None) -> Value:
    if fill is not None:
        require_rank(fill, 0, "constant_values")
    return hlo.pad(x, 0 if fill is None else fill, as_margins(paddings, x.rank, "paddings"))


@kernel("MirrorPad")
def mirror_pad(x: Value, paddings: Sizes, *, mode: str) -> Value:
    for axis, (before, after) in enumerate(as_margins(paddings, x.rank, "paddings")):
        size = x.shape[axis]
        head, tail = _mirrored_starts(size, before, after, mode)
        parts = [_flipped(x, axis, head, before), x, _flipped(x, axis, tail, after)]
        x = hlo.concatenate([part for part in parts if part.shape[axis]] or [x], axis)
    return x


@kernel("MirrorPadGrad")
def mirror_pad_grad(gradient: Value, paddings: Sizes, *, mode: str) -> Value:
    for axis, (before, after) in enumerate(as_margins(paddings, gradient.rank, "paddings")):
        size = gradient.shape[axis] - before - after
        head, tail = _mirrored_starts(size, before, after, mode)
        total = hlo.slice_axis(gradient, axis, before, before + size)
        for source, target, count in (0, head, before), (before + size, tail, after):
            if count:
                border = _flipped(gradient, axis, source, count)
                total += hlo.pad_axis(border, 0, axis, target, size - target - count)
        gradient = total
    return gradient


def _mirrored_starts(size: int, before: int, after: int, mode: str) -> tuple[int, int]:
    """Where the two runs of elements begin that the borders of a dimension repeat."""
    if mode not in ("REFLECT", "SYMMETRIC"):
        raise Error(f"mode must be REFLECT or SYMMETRIC, but is {mode!r}")
    edge = int(mode == "REFLECT")
    if max(before, after) > size - edge:
        raise Error(f"{mode} cannot add {before} and {after} to a dimension of {size}")
    return edge, size - edge - after


def _flipped(x: Value, axis: int, start: int, count: int) -> Value:
    return hlo.reverse(hlo.slice_axis(x, axis, start, start + count), axis)

"""Decides which keys an attention's masks close, and proves that their shares are exactly zero.

Each step from a score to its logit is monotonic, rounding included. So the same steps, applied to
the ends of the scores' range, give the ends of the logits' range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value, f32, ops, post_order, s32
from ingot.passes.padding.attention import Attention
from ingot.passes.padding.named_axes import Named

_CLOSED = -1024
"""A key whose score of 0 would give a logit below this is a candidate for skipping."""
_UNDERFLOW = -128
"""The exponential of anything less is zero in float32, even with denormals."""
_MOST_OPS = 32
"""A mask that takes more is stored."""


class Scores(NamedTuple):
    """Bounds on the magnitudes of the scores, with real keys and with those of the padding."""

    real: Value
    padding: Value


def open_keys(op: Attention) -> Value:
    """For each sequence and key, whether some query may attend to it."""
    is_open = ~(_logits(op, hlo.constant(0, f32)) < _CLOSED)
    return hlo.broadcast_to(hlo.reduce_any(is_open, [1, 2]), op.keys.shape[:2])


def is_finite(op: Attention, bound: Value) -> Value:
    """Whether the softmax is finite for every query, if no score's magnitude exceeds `bound`."""
    low, high = (hlo.reduce_max(x, 3) for x in _logit_range(op, bound))
    return hlo.reduce_all((low > -math.inf) & (high < math.inf))


def ignores_padding(op: Attention, bounds: Scores, lengths: Value, skips_queries: bool) -> Value:
    """For each sequence, whether the keys past its length get no share."""
    (low, _), (_, high) = _logit_range(op, bounds.real), _logit_range(op, bounds.padding)
    shape = (op.keys.shape[0], *low.shape[1:])
    lengths = lengths[:, None, None]
    is_padding = hlo.iota(s32, shape, 3) >= lengths[..., None]
    closed = hlo.reduce_max(hlo.select(is_padding, high, -math.inf), 3)
    holds = closed - hlo.reduce_max(hlo.select(is_padding, -math.inf, low), 3) < _UNDERFLOW
    if skips_queries:
        holds |= hlo.iota(s32, shape[:3], 2) >= lengths
    return hlo.reduce_all(holds | (lengths >= op.keys.shape[1]), [1, 2])


def worked_out(mask: Value, part_of: Callable[[Value], Value] = lambda x: x) -> Value:
    """A mask anew, from a part of each `bhqk` array that it is made of.

    A square of queries by keys would otherwise be stored whole, to be passed into a loop.
    """

    @functools.cache
    def made(x: Named) -> Value:
        match op := x.value if {*"qk"} <= {*x.names} else None:
            case ops.Elementwise() if len(post_order([op], _is_leaf)) <= _MOST_OPS:
                return op.with_operands(hlo.broadcast_together(op.name, *map(made, x.operands())))
            case ops.Iota() if name := x.axes.get(op.iota_dimension):
                return made(Named(hlo.iota(op.dtype, [op.shape[op.iota_dimension]]), name))
        return part_of(x.arranged("bhqk"))

    return made(Named.of(mask, dict(enumerate("bhqk"))).source())


def _is_leaf(op: Value) -> bool:
    return not isinstance(op, ops.Elementwise)


def _logits(op: Attention, score: Value) -> Value:
    """They have size 1 along the axes that no mask runs along."""
    return op.logits(hlo.full((1, 1, 1, op.keys.shape[1]), score), map(worked_out, op.masks))


def _logit_range(op: Attention, bound: Value) -> tuple[Value, Value]:
    ends = _logits(op, -bound), _logits(op, bound)
    return hlo.minimum(*ends), hlo.maximum(*ends)

"""Decides which keys an attention's masks close, and proves that their shares are exactly zero.

Each step from a score to its logit is monotonic, rounding included. So the same steps, applied to
the ends of the scores' range, give the ends of the logits' range.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value, f32, s32
from ingot.passes.padding.attention import Attention

_CLOSED = -1024
"""A key whose score of 0 would give a logit below this is a candidate for skipping."""
_UNDERFLOW = -128
"""The exponential of anything less is zero in float32, even with denormals."""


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


def _logits(op: Attention, score: Value) -> Value:
    """They have size 1 along the axes that no mask runs along."""
    return op.logits(hlo.full((1, 1, 1, op.keys.shape[1]), score), iter(op.masks))


def _logit_range(op: Attention, bound: Value) -> tuple[Value, Value]:
    ends = _logits(op, -bound), _logits(op, bound)
    return hlo.minimum(*ends), hlo.maximum(*ends)

"""Greedy non-maximum suppression of overlapping boxes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Operand, Value, f32, s32
from ingot.hlo.sizes import same

_GONE = -math.inf


class Selection(NamedTuple):
    """What was picked, best first. Entries past `found` are zero."""

    found: Value
    classes: Value
    indices: Value
    scores: Value


def corners(boxes: Value) -> Value:
    """Order each box's corners, and turn [..., count, 4] into [..., 5, count] to vectorise.

    The fifth row is the area.
    """
    boxes = hlo.move_axis(boxes, -1, -2)
    first, second = boxes[..., :2, :], boxes[..., 2:, :]
    low, high = _lesser(first, second), _greater(first, second)
    area = (high - low)[..., :1, :] * (high - low)[..., 1:, :]
    return hlo.concatenate([low, high, area], -2)


def overlaps(corners: Value, index: Value) -> Value:
    """The intersection over union of every box with one of them. Empty boxes overlap nothing."""
    top, left, bottom, right, areas = corners
    y0, x0, y1, x1, area = hlo.dynamic_slice_axis(corners, 1, index, 1)
    height = _greater(_lesser(bottom, y1) - _greater(top, y0), 0)
    width = _greater(_lesser(right, x1) - _greater(left, x0), 0)
    shared = height * width
    return hlo.select((areas <= 0) | (area <= 0), 0, shared / (areas + area - shared))


def _lesser(x: Value, y: Operand) -> Value:
    """As `std::min`, which keeps its first argument if either is NaN."""
    return hlo.select(x > y, y, x)


def _greater(x: Value, y: Operand) -> Value:
    return hlo.select(x < y, y, x)


def select_greedily(
    scores: Value,
    rescore: Callable[[Value, Value, Value], Value],
    threshold: Operand,
    capacity: int,
    limit: Operand,
    limit_per_class: Operand,
) -> Selection:
    """Pick the best of `scores[class, box]` above `threshold`, at most `limit` <= `capacity` times.

    After each pick, `rescore(scores, class, box)` changes the scores of that class. A box whose
    score rises, as a negative one does when it decays, keeps its place in the order. Each class
    keeps its best score, so a step costs one pass over the classes and one over the boxes.
    """
    classes, boxes = scores.shape
    nothing = Selection(hlo.constant(0), *(hlo.full([capacity], 0, t) for t in (s32, s32, f32)))
    if hlo.is_empty(scores) or same(capacity, 0):
        return nothing

    def put(array: Value, at: Value, entry: Value) -> Value:
        return hlo.dynamic_update_axis(array, entry[None], 0, at)

    def goes_on(live: Value, best: Value, taken: Value, found: Value, *_: Value) -> Value:
        return (found < limit) & (hlo.reduce_max(best) > _GONE)

    def pick(live: Value, best: Value, taken: Value, found: Value, *picks: Value) -> list[Value]:
        label = hlo.argmax(best, 0) if classes > 1 else hlo.constant(0)
        row, count = live[label], taken[label] + 1
        box = hlo.argmax(hlo.minimum(row, initial[label]), 0)
        score, row = row[box], rescore(row, label, box)
        stays = (row > threshold) & hlo.not_equal(hlo.iota(s32, [boxes]), box)
        row = hlo.select(stays & (count < limit_per_class), row, _GONE)
        return [
            put(live, label, row),
            put(best, label, hlo.reduce_max(row)),
            put(taken, label, count),
            found + 1,
            *(put(array, found, new) for array, new in zip(picks, (label, box, score))),
        ]

    initial = hlo.select(scores > threshold, scores, _GONE)
    state = initial, hlo.reduce_max(initial, 1), hlo.full([classes], 0, s32), *nothing
    return Selection(*hlo.while_loop(goes_on, pick, state)[3:])


def suppress(scores: Value, overlap: Value, most_overlap: Operand) -> Value:
    return hlo.select(overlap > most_overlap, _GONE, scores)


def soften(scores: Value, overlap: Value, sigma: Value) -> Value:
    """The Gaussian decay of Soft-NMS (Bodla and others, 2017)."""
    return scores * hlo.exp(-0.5 / sigma * overlap * overlap)

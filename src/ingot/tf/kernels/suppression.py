"""Non-maximum suppression, in each of its versions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, f32, s32
from ingot.hlo.sizes import greatest, least
from ingot.lib import suppression
from ingot.lib.constants import min_finite_value
from ingot.lib.precision import widen
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import as_within
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.registry import Const, kernel


def _require_scalars(**inputs: Value | np.ndarray) -> None:
    for name, scalar in inputs.items():
        require_rank(scalar, 0, name)


def _check_overlap(context: Context, iou_threshold: Value) -> None:
    _require_scalars(iou_threshold=iou_threshold)
    is_fraction = (iou_threshold >= 0) & (iou_threshold <= 1)
    context.check(is_fraction, "iou_threshold must be in [0, 1], but is ", iou_threshold)


def _suppress_or_zero(scores: Value, overlap: Value, most_overlap: Value) -> Value:
    """An overlap of NaN does not remove a box, but it does multiply its score by zero."""
    scores = hlo.select(hlo.is_nan(overlap), scores * 0, scores)
    return suppression.suppress(scores, overlap, most_overlap)


def _keep(
    context: Context,
    scores: Value,
    rescore: Callable[[Value, Value, Value], Value],
    limit: Value,
    score_threshold: Value,
    is_padded: bool = False,
) -> tuple[Value, Value, Value]:
    """The indices and the scores of the boxes that remain, and their number."""
    _require_scalars(max_output_size=limit, score_threshold=score_threshold)
    context.check(limit >= 0, "max_output_size must not be negative, but is ", limit)
    if is_padded:
        capacity = greatest(context.sizes(limit).item(), 0)
    else:
        most = context.translator.builder.upper_bound(limit)
        capacity = scores.size if most is None else least(greatest(most, 1), scores.size)
    threshold = widen(score_threshold.astype(scores.dtype))
    found, _, indices, kept = suppression.select_greedily(
        widen(scores)[None], rescore, threshold, capacity, limit, limit
    )
    kept = kept.astype(scores.dtype)
    if is_padded:
        return indices, kept, found
    return context.leading(indices, found), context.leading(kept, found), found


def _never_empty(x: Value, axes: int = 1) -> Value:
    """Add a box that is never picked, if there may be no other to look at."""
    extra = [
        (0, greatest(size, 1) - size if axis < axes else 0) for axis, size in enumerate(x.shape)
    ]
    return hlo.pad(x, -math.inf, extra)


def _select(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value | None = None,
    is_padded: bool = False,
) -> tuple[Value, Value, Value]:
    """As `_keep`, by the intersection over union of the boxes."""
    require_rank(scores, 1, "scores")
    require_shape(boxes, (scores.size, 4), "boxes")
    _check_overlap(context, iou_threshold)
    count, boxes, scores = scores.size, _never_empty(boxes), _never_empty(scores)
    corners, most_overlap = suppression.corners(widen(boxes)), iou_threshold.astype(scores.dtype)

    def rescore(row: Value, _: Value, box: Value) -> Value:
        overlap = suppression.overlaps(corners, box)
        hard = _suppress_or_zero(row, overlap, widen(most_overlap))
        if sigma is None:
            return hard
        return hlo.select(sigma > 0, suppression.soften(row, overlap, sigma), hard)

    indices, kept, found = _keep(context, scores, rescore, limit, score_threshold, is_padded)
    return indices if is_padded else as_within(context, indices, count), kept, found


@kernel("NonMaxSuppressionWithOverlaps")
def non_max_suppression_with_overlaps(
    context: Context,
    overlaps: Value,
    scores: Value,
    limit: Value,
    overlap_threshold: Value,
    score_threshold: Value,
) -> Value:
    require_rank(scores, 1, "scores")
    require_shape(overlaps, scores.shape * 2, "overlaps")
    _require_scalars(overlap_threshold=overlap_threshold)
    overlaps, scores = _never_empty(overlaps, 2), _never_empty(scores)

    def rescore(row: Value, _: Value, box: Value) -> Value:
        return _suppress_or_zero(row, overlaps[:, box], overlap_threshold)

    return _keep(context, scores, rescore, limit, score_threshold)[0]


@kernel("NonMaxSuppression")
def non_max_suppression(
    context: Context, boxes: Value, scores: Value, limit: Value, *, iou_threshold: float = 0.5
) -> Value:
    return non_max_suppression_v3(context, boxes, scores, limit, hlo.constant(iou_threshold))


@kernel("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def non_max_suppression_v3(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value | None = None,
) -> Value:
    if score_threshold is None:
        score_threshold = min_finite_value(None, scores.dtype)
    return _select(context, boxes, scores, limit, iou_threshold, score_threshold)[0]


@kernel("NonMaxSuppressionV4", outputs=("selected_indices", "valid_outputs"))
def non_max_suppression_v4(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value]:
    indices, _, found = _select(
        context, boxes, scores, limit, iou_threshold, score_threshold, None, pad_to_max_output_size
    )
    return indices, found


@kernel("NonMaxSuppressionV5", outputs=("selected_indices", "selected_scores", "valid_outputs"))
def non_max_suppression_v5(
    context: Context,
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool = False,
) -> tuple[Value, Value, Value]:
    _require_scalars(soft_nms_sigma=sigma)
    context.check(sigma >= 0, "soft_nms_sigma must not be negative, but is ", sigma)
    soft = None if context.maybe_constant(sigma) == 0 else widen(sigma)
    return _select(
        context, boxes, scores, limit, iou_threshold, score_threshold, soft, pad_to_max_output_size
    )


@kernel(
    "CombinedNonMaxSuppression",
    outputs=("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
)
def combined_non_max_suppression(
    context: Context,
    boxes: Value,
    scores: Value,
    per_class: Const,
    total: Const,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> list[Value]:
    """Boxes are [batch, box, class or 1, 4], and scores are [batch, box, class]."""
    require_rank(scores, 3, "scores")
    batch, count, classes = scores.shape
    if boxes.shape not in [(batch, count, variants, 4) for variants in (1, classes)]:
        raise Error(f"boxes must be [{batch}, {count}, 1 or {classes}, 4], not {boxes.type}")
    _require_scalars(max_output_size_per_class=per_class, max_total_size=total)
    _require_scalars(score_threshold=score_threshold)
    if per_class < 1 or total < 1:
        raise Error(f"the size limits must be positive, but are {per_class} and {total}")
    _check_overlap(context, iou_threshold)
    size = least(int(total), int(per_class) * classes) if pad_per_class else int(total)

    def detect(image: Value, *results: Value) -> list[Value]:
        by_class = hlo.transpose(boxes[image], [1, 0, 2])
        corners = suppression.corners(by_class)

        def variant(label: Value) -> Value:
            return hlo.minimum(label, by_class.shape[0] - 1)

        def rescore(row: Value, label: Value, box: Value) -> Value:
            overlap = suppression.overlaps(corners[variant(label)], box)
            return suppression.suppress(row, overlap, iou_threshold)

        found, labels, indices, kept = suppression.select_greedily(
            hlo.transpose(scores[image], [1, 0]), rescore, score_threshold, size, size, per_class
        )
        picked = hlo.take(by_class.reshape([-1, 4]), variant(labels) * count + indices)
        picked = hlo.clamp(0, picked, 1) if clip_boxes else picked
        picked = hlo.select(hlo.iota(s32, [size, 1]) < found, picked, 0)
        rows = picked, kept, labels.astype(f32), found
        return [hlo.dynamic_update_axis(x, row[None], 0, image) for x, row in zip(results, rows)]

    results = [hlo.full(shape, 0, f32) for shape in ([batch, size, 4], *[[batch, size]] * 2)]
    results.append(hlo.full([batch], 0, s32))
    return hlo.for_loop(0, batch, detect, results) if scores.size else results

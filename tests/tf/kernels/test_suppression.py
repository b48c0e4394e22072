import numpy as np
import pytest
import tensorflow as tf
from images import fractions, noise
from oracle import Pair, assert_both_fail, assert_matches, assert_op_matches

THRESHOLDS = {"iou_threshold": 0.3, "score_threshold": 0.2}


def boxes_of(*shape):
    """Corners in any order, so that some boxes are flipped, and some a little past the image."""
    return fractions((*shape, 4)) * 1.2 - 0.1


@pytest.mark.parametrize(
    ("op", "rest"),
    [
        ("NonMaxSuppression", {}),
        ("NonMaxSuppressionV2", {"iou_threshold": 0.1}),
        ("NonMaxSuppressionV3", THRESHOLDS),
        ("NonMaxSuppressionV4", {**THRESHOLDS, "pad_to_max_output_size": True}),
        ("NonMaxSuppressionV5", {**THRESHOLDS, "soft_nms_sigma": 0.0}),
        ("NonMaxSuppressionV5", {**THRESHOLDS, "soft_nms_sigma": 0.5}),
    ],
)
@pytest.mark.parametrize(
    ("count", "limit"), [(0, 3), (37, 50), pytest.param(3000, 60, marks=pytest.mark.slow)]
)
def test_each_version_keeps_the_same_boxes(op, rest, count, limit):
    inputs = {"boxes": boxes_of(count), "scores": fractions([count])}
    assert_op_matches(op, **inputs, max_output_size=limit, **rest)


def test_ties_special_scores_and_empty_boxes_match():
    boxes, scores = boxes_of(40), noise([40], "int32").astype(np.float32)
    boxes[:5, 2], scores[8:11] = boxes[:5, 0], [np.nan, np.inf, -np.inf]
    inputs = {"boxes": boxes, "scores": scores, "max_output_size": 40}
    assert_op_matches("NonMaxSuppressionV2", **inputs, iou_threshold=0.2)


@pytest.mark.parametrize("threshold", [-1.0, 0.1])
def test_boxes_with_nan_for_a_coordinate_match(threshold):
    boxes, scores = boxes_of(40), fractions([40])
    boxes[np.argsort(-scores)[[5, 2, 9, 1]], range(4)] = np.nan
    limits = {"iou_threshold": 0.3, "score_threshold": threshold}
    inputs = {"boxes": boxes, "scores": scores, "max_output_size": 40}
    assert_op_matches("NonMaxSuppressionV3", **inputs, **limits)


def test_negative_scores_decay_upwards_but_keep_their_order():
    inputs = {"boxes": boxes_of(30), "scores": noise([30]), "max_output_size": 30}
    thresholds = {"iou_threshold": 0.5, "score_threshold": -9.0, "soft_nms_sigma": 0.1}
    assert_op_matches("NonMaxSuppressionV5", **inputs, **thresholds)


def test_overlaps_may_be_given_and_need_not_be_symmetric():
    inputs = fractions((20, 20)), fractions([20])
    assert_matches(tf.image.non_max_suppression_overlaps, *inputs, 15, 0.8, 0.1)


def test_an_overlap_equal_to_the_threshold_is_allowed():
    inputs = {"boxes": np.float32([[0, 0, 1, 1], [0, 0, 1, 2]]), "scores": np.float32([2, 1])}
    (kept,) = assert_op_matches("NonMaxSuppression", **inputs, max_output_size=2)
    assert kept.tolist() == [0, 1]


def test_the_limit_and_the_thresholds_may_vary_between_calls():
    boxes, scores = boxes_of(30).astype(np.float16), fractions([30], "float16")
    pair = Pair(tf.image.non_max_suppression, boxes, scores, np.int32(0), np.float32(0))
    for limit, overlap in [(0, 0.5), (4, 0.5), (99, 0.0), (99, 1.0)]:
        pair.assert_matches(boxes, scores, np.int32(limit), np.float32(overlap))


@pytest.mark.parametrize(
    ("count", "limit", "overlap", "message"),
    [(3, 2, 1.5, "is 1.5"), (3, -1, 0.5, "is -1"), (4, 2, 0.5, r"shape \[3, 4\]")],
)
def test_bad_arguments_are_named(count, limit, overlap, message):
    inputs = boxes_of(count), fractions([3]), np.array(limit, "int32"), np.array(overlap, "float32")
    assert_both_fail(tf.image.non_max_suppression, *inputs, match=message)


@pytest.mark.parametrize(
    ("variants", "per_class", "total", "attributes"),
    [
        (1, 3, 10, {}),
        (5, 40, 100, {"clip_boxes": False}),
        (1, 2, 100, {"pad_per_class": True}),
    ],
)
def test_combined_suppression_matches(variants, per_class, total, attributes):
    assert_op_matches(
        "CombinedNonMaxSuppression",
        boxes=boxes_of(2, 23, variants),
        scores=fractions((2, 23, 5)),
        max_output_size_per_class=per_class,
        max_total_size=total,
        **THRESHOLDS,
        **attributes,
    )


@pytest.mark.parametrize("kind", ["where", "suppression"])
def test_chosen_positions_need_a_check_only_in_a_shorter_array(kind, compilations):
    def picked(boxes, scores, source):
        if kind == "where":
            return tf.gather(source, tf.cast(tf.reshape(tf.where(scores > 0), [-1]), tf.int32))
        return tf.gather(source, tf.image.non_max_suppression(boxes, scores, 9, 1.0))

    boxes, scores = boxes_of(9), fractions((9,)) + 1
    assert_matches(picked, boxes, scores, scores)
    texts = [text for x in compilations for op in x.computation.effects for text in _texts(op)]
    assert compilations and not any("is not in" in text for text in texts)
    assert_both_fail(picked, boxes, scores, scores[:8], match="is not in")


def _texts(op):
    return op.attributes.get("texts", ())

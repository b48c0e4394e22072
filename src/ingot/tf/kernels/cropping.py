"""Cropping boxes out of images and resizing them, and the gradients of that."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import DType, Shape, Value, f32
from ingot.lib import warping
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import check_each, check_range
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.kernels.resize import choose, require_pixels, target_size
from ingot.tf.kernels.windows import read_sizes
from ingot.tf.registry import Sizes, kernel

_IS_LINEAR = {"bilinear": True, "nearest": False}


def _check_boxes(context: Context, boxes: Value, sources: Value, batch: int) -> None:
    require_rank(sources, 1, "box_index")
    require_shape(boxes, (sources.size, 4), "boxes")
    check_range(context, sources, batch, "box_index")
    if not batch:
        raise Error(f"there are no images to crop {sources.size} boxes from")


def _require_gradient(gradient: Value, sources: Value, shape: Shape) -> None:
    require_pixels(gradient)
    require_shape(gradient, (sources.size, *gradient.shape[1:3], shape[3]), "grads")


@kernel("CropAndResize")
def crop_and_resize(
    context: Context,
    images: Value,
    boxes: Value,
    sources: Value,
    size: Sizes,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    is_linear = choose("method", method, _IS_LINEAR)
    require_pixels(images)
    if hlo.is_empty(boxes) and hlo.is_empty(sources):
        return hlo.full([0, *target_size(size), images.shape[3]], 0, f32)
    _check_boxes(context, boxes, sources, images.shape[0])
    check_each(context, hlo.is_finite(boxes), boxes, "boxes", "is not finite")
    return warping.crop_and_resize(
        images, boxes, sources, target_size(size), is_linear, extrapolation_value
    )


@kernel("CropAndResizeGradImage")
def crop_and_resize_grad_image(
    context: Context,
    gradient: Value,
    boxes: Value,
    sources: Value,
    image_size: Sizes,
    *,
    T: DType,
    method: str = "bilinear",
) -> Value:
    is_linear = choose("method", method, _IS_LINEAR)
    shape = read_sizes("image_size", image_size, 4)
    require_pixels(zeros := hlo.full(shape, 0, T))
    _require_gradient(gradient, sources, shape)
    if hlo.is_empty(boxes) and hlo.is_empty(sources):
        return zeros
    _check_boxes(context, boxes, sources, shape[0])
    return warping.crop_gradient_of_images(gradient, shape, boxes, sources, is_linear).astype(T)


@kernel("CropAndResizeGradBoxes")
def crop_and_resize_grad_boxes(
    context: Context, gradient: Value, images: Value, boxes: Value, sources: Value
) -> Value:
    require_pixels(images)
    _require_gradient(gradient, sources, images.shape)
    if hlo.is_empty(boxes) and hlo.is_empty(sources):
        return hlo.full([0, 4], 0, f32)
    _check_boxes(context, boxes, sources, images.shape[0])
    return warping.crop_gradient_of_boxes(gradient, images, boxes, sources)

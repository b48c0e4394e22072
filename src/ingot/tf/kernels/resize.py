"""Resizing and warping images."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Shape, Value, f32
from ingot.hlo.sizes import hint, same
from ingot.lib import filters, warping
from ingot.lib.precision import widen
from ingot.lib.resampling import Taps, resample, resample_gradient
from ingot.lib.resize import Grid, resize_linearly
from ingot.tf.context import Context
from ingot.tf.kernels.operands import require_rank, require_shape
from ingot.tf.kernels.windows import NHWC, read_sizes, require_short
from ingot.tf.registry import Attributes, Sizes, kernel

_Choice = TypeVar("_Choice")

_FILTERS = {
    "lanczos1": filters.lanczos(1),
    "lanczos3": filters.lanczos(3),
    "lanczos5": filters.lanczos(5),
    "gaussian": filters.gaussian(0.5),
    "box": filters.BOX,
    "triangle": filters.TRIANGLE,
    "keyscubic": filters.cubic(0, 0.5),
    "mitchellcubic": filters.cubic(1 / 3, 1 / 3),
}
_BOUNDARIES = {
    "CONSTANT": warping.unbounded,
    "NEAREST": warping.clamped,
    "REFLECT": warping.reflected,
    "WRAP": warping.wrapped,
}


@dataclass(frozen=True)
class Alignment(Attributes):
    align_corners: bool = False
    half_pixel_centers: bool = False

    def grid(self, inputs: int, outputs: int) -> Grid:
        return Grid(inputs, outputs, self.align_corners, self.half_pixel_centers)


def choose(attribute: str, name: str, choices: Mapping[str, _Choice]) -> _Choice:
    if name not in choices:
        raise Error(f"{attribute} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name]


def require_pixels(images: Value) -> None:
    require_rank(images, 4, "the images")
    if 0 in NHWC.spatial(images.shape):
        raise Error(f"the images must have rows and columns, but are {images.type}")


def _grids(images: Value, size: Shape, alignment: Alignment) -> dict[int, Grid]:
    """How to resize each spatial axis of `images`."""
    require_pixels(images)
    if alignment.align_corners and alignment.half_pixel_centers:
        raise Error("align_corners and half_pixel_centers cannot both be true")
    return {
        axis: alignment.grid(images.shape[axis], count)
        for axis, count in zip(NHWC.spatial_axes, size)
        if not same(count, images.shape[axis])
    }


def target_size(size: Sizes) -> Shape:
    sizes = read_sizes("the size", size, 2, least=1)
    require_short(sizes, "the size")
    return sizes


def _resize(x: Value, grids: dict[int, Grid], method: Callable[[Grid], Taps]) -> Value:
    for axis, grid in grids.items():
        x = resample(x, axis, method(grid))
    return x


def _gradient(
    gradient: Value, original: Value, alignment: Alignment, method: Callable[[Grid], Taps]
) -> Value:
    require_rank(gradient, 4, "the gradient")
    grids = _grids(original, NHWC.spatial(gradient.shape), alignment)
    for axis, grid in grids.items():
        gradient = resample_gradient(gradient, axis, method(grid), grid.inputs)
    require_shape(original, gradient.shape, "the original image")
    return gradient.astype(original.dtype)


@kernel("ResizeNearestNeighbor")
def resize_nearest_neighbor(images: Value, size: Sizes, *, alignment: Alignment) -> Value:
    grids = _grids(images, target_size(size), alignment)
    return _resize(images, grids, Grid.nearest)


@kernel("ResizeBilinear")
def resize_bilinear(images: Value, size: Sizes, *, alignment: Alignment) -> Value:
    grids, x = (
        _grids(images, target_size(size), alignment),
        images.astype(f32),
    )
    # Picking columns is the costlier pass, so it runs when there are fewer rows.
    for axis in sorted(grids, reverse=hint(size.item(0)) > hint(images.shape[1])):
        x = resize_linearly(x, axis, grids[axis])
    return x


@kernel("ResizeBicubic")
def resize_bicubic(images: Value, size: Sizes, *, alignment: Alignment) -> Value:
    grids = _grids(images, target_size(size), alignment)
    return _resize(images.astype(f32), grids, Grid.cubic)


@kernel("ResizeArea")
def resize_area(images: Value, size: Sizes, *, align_corners: bool = False) -> Value:
    return _resize(
        images.astype(f32), _grids(images, target_size(size), Alignment(align_corners)), Grid.area
    )


@kernel("ResizeNearestNeighborGrad")
def resize_nearest_neighbor_grad(gradient: Value, size: Sizes, *, alignment: Alignment) -> Value:
    require_rank(gradient, 4, "the gradient")
    shape = NHWC.shape(gradient.shape[0], target_size(size), gradient.shape[3])
    original = hlo.full(shape, 0, gradient.dtype)
    return _gradient(widen(gradient), original, alignment, Grid.nearest)


@kernel("ResizeBilinearGrad", "ResizeBicubicGrad")
def resize_grad(
    context: Context,
    gradient: Value,
    original: Value,
    *,
    alignment: Alignment,
) -> Value:
    method = Grid.linear if context.op == "ResizeBilinearGrad" else Grid.cubic
    return _gradient(gradient, original, alignment, method)


@kernel("ScaleAndTranslate")
def scale_and_translate(
    context: Context,
    images: Value,
    size: Sizes,
    scale: Value,
    translation: Value,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Value:
    filter = choose("kernel_type", kernel_type.lower(), _FILTERS)
    require_pixels(images)
    require_shape(scale, (2,), "scale")
    require_shape(translation, (2,), "translation")
    context.check(
        hlo.reduce_all(scale > 0), "scale must be positive, but is ", scale[0], " by ", scale[1]
    )
    stretch = hlo.maximum(1 / scale, 1) if antialias else hlo.full_like(scale, 1)
    x = images.astype(f32)
    for at, count in enumerate(target_size(size)):
        length = images.shape[at + 1]
        radius = hlo.ceil(hlo.minimum(stretch[at] * filter.radius, length)).astype(hlo.s32)
        reach = context.size(radius, length) if antialias else math.ceil(filter.radius)
        x = filters.scale_axis(
            x, at + 1, count, scale[at], translation[at], filter, stretch[at], reach
        )
    return x


@kernel("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def image_projective_transform(
    images: Value,
    transforms: Value,
    size: Sizes,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Value:
    is_linear = choose("interpolation", interpolation, {"BILINEAR": True, "NEAREST": False})
    boundary = choose("fill_mode", fill_mode, _BOUNDARIES)
    require_rank(images, 4, "the images")
    if transforms.shape not in ((1, 8), (images.shape[0], 8)):
        raise Error(f"transforms must be [1 or {images.shape[0]}, 8], not {transforms.type}")
    fill = hlo.constant(0.0) if fill is None else fill
    require_rank(fill, 0, "fill_value")
    return warping.project(
        images, transforms, target_size(size), is_linear, boundary, fill.astype(images.dtype)
    )

"""A convolution and its two gradients, each as one HLO convolution.

Filters are laid out as [taps..., inputs of one group, outputs]. `labels` names the axes of the
images, as in `b01f`.
"""

from __future__ import annotations

from ingot import hlo
from ingot.hlo import Shape, Value, Window


def _spatial(labels: str) -> str:
    return "".join(filter(str.isdigit, labels))


def _spatial_sizes(shape: Shape, labels: str) -> Shape:
    return hlo.pick(shape, map(labels.index, _spatial(labels)))


def _spans(window: Window) -> list[int]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(window.size, window.rhs_dilate)]


def _reached(window: Window, positions: Shape) -> list[int]:
    """How far into the image, past its leading padding, the last position of the window reads."""
    return [
        (count - 1) * stride + span - before
        for count, stride, span, (before, _) in zip(
            positions, window.stride, _spans(window), window.pad
        )
    ]


def convolve(image: Value, filters: Value, window: Window, labels: str, groups: int) -> Value:
    return hlo.convolution(
        image,
        filters,
        window.stride,
        window.pad,
        rhs_dilation=window.rhs_dilate,
        labels=f"{labels}_{_spatial(labels)}io->{labels}",
        feature_groups=groups,
    )


def image_gradient(
    shape: Shape, filters: Value, gradient: Value, window: Window, labels: str, groups: int
) -> Value:
    """The transposed convolution, whose result has the given shape."""
    if hlo.is_empty(gradient) or 0 in _spatial_sizes(shape, labels) or hlo.is_empty(filters):
        return hlo.full(shape, 0, gradient.dtype)
    *taps, inputs, outputs = filters.shape
    if groups > 1:
        grouped = filters.reshape([*taps, inputs, groups, outputs // groups])
        filters = hlo.move_axis(grouped, -2, -3).reshape([*taps, groups * inputs, -1])
    reached = _reached(window, _spatial_sizes(gradient.shape, labels))
    padding = [
        (span - 1 - before, span - 1 + size - end)
        for span, (before, _), size, end in zip(
            _spans(window), window.pad, _spatial_sizes(shape, labels), reached
        )
    ]
    return hlo.convolution(
        gradient,
        hlo.reverse(filters, range(len(taps))),
        padding=padding,
        lhs_dilation=window.stride,
        rhs_dilation=window.rhs_dilate,
        labels=f"{labels}_{_spatial(labels)}oi->{labels}",
        feature_groups=groups,
    )


def filter_gradient(
    image: Value, shape: Shape, gradient: Value, window: Window, labels: str, groups: int
) -> Value:
    """The image convolved with the gradient, summing over the batch as if it were the channels."""
    if hlo.is_empty(gradient) or hlo.is_empty(image):
        return hlo.full(shape, 0, gradient.dtype)
    reached = _reached(window, _spatial_sizes(gradient.shape, labels))
    padding = [
        (before, end - size)
        for (before, _), size, end in zip(window.pad, _spatial_sizes(image.shape, labels), reached)
    ]
    image_labels, gradient_labels = (
        labels.translate(str.maketrans("bf", to)) for to in ("fb", "io")
    )
    return hlo.convolution(
        image,
        gradient,
        window.rhs_dilate,
        padding,
        rhs_dilation=window.stride,
        labels=f"{image_labels}_{gradient_labels}->{_spatial(labels)}bf",
        batch_groups=groups,
    )

"""Convolutions, plain, grouped and depthwise, and their gradients."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Shape, Value, Window
from ingot.lib import convolution
from ingot.tf.kernels.operands import require_rank, require_shape, size_array
from ingot.tf.kernels.windows import DataFormat, Ints, read_sizes, sliding_window
from ingot.tf.registry import Attributes, Sizes, kernel


@dataclass(frozen=True)
class _Geometry(Attributes):
    strides: Ints
    padding: str
    explicit_paddings: Ints = ()
    data_format: str = "NHWC"
    dilations: Ints = (1, 1, 1, 1)
    is_depthwise: ClassVar[bool] = False

    @property
    def layout(self) -> DataFormat:
        return DataFormat.of(self.data_format)

    def convolve(self, image: Value, filters: Value) -> Value:
        grouped, window, groups, shape = self._plan(image.shape, filters.shape)
        zeros = hlo.full(shape, 0, image.dtype)
        if any(map(hlo.is_empty, (image, filters, zeros))):
            return zeros
        labels = self.layout.labels()
        return convolution.convolve(image, filters.reshape(grouped), window, labels, groups)

    def image_gradient(self, sizes: Sizes, filters: Value, gradient: Value) -> Value:
        if sizes.shape == (2,) and self.layout.rank == 4:  # The height and the width alone.
            require_rank(filters, 4, "the filter")
            require_rank(gradient, 4, "the gradient")
            sizes = size_array(
                self.layout.shape(gradient.shape[0], sizes.tolist(), filters.shape[2])
            )
        shape = read_sizes("input_sizes", sizes, self.layout.rank)
        # It runs in phases, each with its own share of the taps.
        filters = filters.reshape([*map(int, filters.shape[:-2]), *filters.shape[-2:]])
        grouped, window, groups, result_shape = self._plan(shape, filters.shape)
        require_shape(gradient, result_shape, "the gradient")
        return convolution.image_gradient(
            shape, filters.reshape(grouped), gradient, window, self.layout.labels(), groups
        )

    def filter_gradient(self, image: Value, sizes: Sizes, gradient: Value) -> Value:
        shape = read_sizes("filter_sizes", sizes, self.layout.rank)
        grouped, window, groups, result_shape = self._plan(image.shape, shape)
        require_shape(gradient, result_shape, "the gradient")
        labels = self.layout.labels()
        result = convolution.filter_gradient(image, grouped, gradient, window, labels, groups)
        return result.reshape(shape)

    def _plan(self, image: Shape, filters: Shape) -> tuple[Shape, Window, int, Shape]:
        """The filter's shape as HLO groups it, the window, the group count, the result's shape."""
        layout = self.layout
        shapes = f"the input {list(image)} and the filter {list(filters)}"
        if not len(image) == len(filters) == layout.rank:
            raise Error(f"{shapes} must both have rank {layout.rank}")
        taps, (inputs, outputs), channels = filters[:-2], filters[-2:], image[layout.channel_axis]
        if self.is_depthwise:
            if channels != inputs:
                raise Error(f"{shapes} must have the same number of input channels")
            inputs, outputs = 1, inputs * outputs
        if 0 in (*taps, inputs):
            raise Error(f"the filter {list(filters)} must not be empty")
        groups = int(max(channels // inputs, 1))
        if channels % inputs or outputs % groups:
            raise Error(f"the channels of {shapes} do not divide into equal groups")
        window = sliding_window(
            layout.spatial(image),
            taps,
            layout.steps("strides", self.strides),
            layout.edges(self.padding, self.explicit_paddings),
            layout.steps("dilations", self.dilations),
        )
        shape = layout.shape(image[0], window.positions(layout.spatial(image)), outputs)
        return (*taps, inputs, outputs), window, groups, shape


class _Depthwise(_Geometry):
    """Its filter is [taps..., channels, multiplier]."""

    is_depthwise = True


@dataclass(frozen=True)
class _Volume(_Geometry):
    data_format: str = "NDHWC"
    dilations: Ints = (1, 1, 1, 1, 1)


@kernel("Conv2D")
def conv_2d(image: Value, filters: Value, *, geometry: _Geometry) -> Value:
    return geometry.convolve(image, filters)


@kernel("Conv2DBackpropInput")
def conv_2d_input_grad(
    sizes: Sizes, filters: Value, gradient: Value, *, geometry: _Geometry
) -> Value:
    return geometry.image_gradient(sizes, filters, gradient)


@kernel("Conv2DBackpropFilter")
def conv_2d_filter_grad(
    image: Value, sizes: Sizes, gradient: Value, *, geometry: _Geometry
) -> Value:
    return geometry.filter_gradient(image, sizes, gradient)


@kernel("DepthwiseConv2dNative")
def depthwise(image: Value, filters: Value, *, geometry: _Depthwise) -> Value:
    return geometry.convolve(image, filters)


@kernel("DepthwiseConv2dNativeBackpropInput")
def depthwise_input_grad(
    sizes: Sizes, filters: Value, gradient: Value, *, geometry: _Depthwise
) -> Value:
    return geometry.image_gradient(sizes, filters, gradient)


@kernel("DepthwiseConv2dNativeBackpropFilter")
def depthwise_filter_grad(
    image: Value, sizes: Sizes, gradient: Value, *, geometry: _Depthwise
) -> Value:
    return geometry.filter_gradient(image, sizes, gradient)


@kernel("Conv3D")
def conv_3d(image: Value, filters: Value, *, geometry: _Volume) -> Value:
    return geometry.convolve(image, filters)


@kernel("Conv3DBackpropInputV2")
def conv_3d_input_grad(
    sizes: Sizes, filters: Value, gradient: Value, *, geometry: _Volume
) -> Value:
    return geometry.image_gradient(sizes, filters, gradient)


@kernel("Conv3DBackpropFilterV2")
def conv_3d_filter_grad(image: Value, sizes: Sizes, gradient: Value, *, geometry: _Volume) -> Value:
    return geometry.filter_gradient(image, sizes, gradient)


@kernel("Conv")
def conv(
    image: Value,
    filters: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
) -> Value:
    """Two or three spatial dimensions, after any number of batch dimensions."""
    spatial_rank = image.rank - batch_dims - 1
    if batch_dims < 0 or spatial_rank not in (2, 3):
        raise Error(f"{image.type} with batch_dims {batch_dims} needs 2 or 3 spatial dimensions")
    spatial = "DHW"[-spatial_rank:]
    geometry = _Geometry(
        strides,
        padding,
        explicit_paddings,
        f"NC{spatial}" if data_format == "CHANNELS_FIRST" else f"N{spatial}C",
        dilations or (1,) * (spatial_rank + 2),
    )
    batch, rest = image.shape[:batch_dims], image.shape[batch_dims:]
    result = geometry.convolve(image.reshape([math.prod(batch), *rest]), filters)
    return result.reshape(batch + result.shape[1:])

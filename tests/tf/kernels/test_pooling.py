from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from images import noise, through_xla, with_gradients
from oracle import Pair, assert_both_fail, assert_matches, assert_op_matches, assert_same

WINDOWS = [
    ((2, 7, 8, 3), [1, 2, 2, 1], [1, 2, 2, 1], "VALID"),
    ((1, 7, 6, 17), [1, 3, 4, 1], [1, 2, 1, 1], "SAME"),
    ((2, 9, 5, 1), [1, 1, 5, 1], [1, 3, 4, 1], "SAME"),
    pytest.param((1, 19, 20, 5), [1, 9, 8, 1], [1, 2, 1, 1], "SAME", marks=pytest.mark.slow),
    pytest.param((4, 57, 56, 40), [1, 3, 3, 1], [1, 2, 2, 1], "SAME", marks=pytest.mark.slow),
]
VOLUME = (2, 5, 4, 6, 3), [1, 2, 3, 2, 1], [1, 2, 1, 3, 1], "SAME"


def pool(op, ksize, strides, padding, **attributes):
    """The op as a function of its one array."""
    attributes |= {"ksize": ksize, "strides": strides, "padding": padding}
    name = "value" if op == "AvgPool" else "input"
    return lambda x: getattr(tf.raw_ops, op)(**{name: x}, **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "MaxPoolV2", "AvgPool"])
@pytest.mark.parametrize(("shape", "ksize", "strides", "padding"), WINDOWS)
def test_pooling_and_its_gradient_match(op, shape, ksize, strides, padding):
    assert_matches(with_gradients(pool(op, ksize, strides, padding)), noise(shape))


@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D"])
def test_pooling_a_volume_and_its_gradient_match(op):
    assert_matches(with_gradients(pool(op, *VOLUME[1:])), noise(VOLUME[0]))


@pytest.mark.parametrize(
    ("op", "second", "window"),
    [
        ("MaxPool", tf.raw_ops.MaxPoolGradGrad, WINDOWS[1]),
        ("MaxPoolV2", tf.raw_ops.MaxPoolGradGradV2, WINDOWS[0]),
        ("MaxPool3D", tf.raw_ops.MaxPool3DGradGrad, VOLUME),
    ],
)
def test_second_gradients_match(op, second, window):
    shape, *settings = window
    attributes = dict(zip(["ksize", "strides", "padding"], settings))
    x = noise(shape).round()
    maxima = pool(op, **attributes)(x).numpy()
    assert_matches(second, orig_input=x, orig_output=maxima, grad=noise(shape), **attributes)


@pytest.mark.parametrize("op", ["MaxPool", "MaxPoolWithArgmax"])
def test_max_pooling_treats_nan_and_infinity_as_tensorflow_does(op):
    nan, inf = np.nan, np.inf
    x = np.float32([nan, 1, 1, nan, nan, nan, -inf, -inf, 2, inf]).reshape(1, 1, 10, 1)
    assert_matches(pool(op, [1, 1, 2, 1], [1, 1, 2, 1], "VALID"), x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint16", "int64"])
def test_max_pooling_keeps_its_type(dtype):
    assert_matches(pool("MaxPool", *WINDOWS[1][1:]), noise((1, 5, 6, 3), dtype))


@pytest.mark.parametrize("op", ["MaxPool", "AvgPool"])
def test_channels_may_come_first(op):
    function = pool(op, [1, 1, 3, 2], [1, 1, 2, 2], "SAME", data_format="NCHW")
    assert_matches(through_xla(with_gradients(function)), noise((2, 3, 7, 5)))


def test_max_pooling_takes_explicit_padding():
    padding = [0, 0, 2, 1, 0, 1, 0, 0]
    function = pool("MaxPool", [1, 3, 2, 1], [1, 2, 1, 1], "EXPLICIT", explicit_paddings=padding)
    assert_matches(with_gradients(function), noise((2, 5, 4, 3)))


def test_max_pooling_may_run_over_the_channels():
    assert_matches(pool("MaxPool", [1, 1, 1, 3], [1, 1, 1, 3], "SAME"), noise((2, 3, 2, 12)))


def test_an_infinite_gradient_stays_inside_its_window():
    gradient = noise((1, 3, 3, 2))
    gradient[0, 0, 0] = np.inf
    window = {"ksize": [1, 3, 3, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    assert_op_matches("AvgPoolGrad", orig_input_shape=[1, 8, 7, 2], grad=gradient, **window)


@pytest.mark.parametrize("with_batch", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_the_argmax_is_the_first_maximum(with_batch, dtype):
    function = pool("MaxPoolWithArgmax", *WINDOWS[1][1:], include_batch_in_index=with_batch)
    assert_matches(function, noise((2, 7, 6, 3), dtype))


@pytest.mark.parametrize("with_batch", [False, True])
def test_the_gradient_goes_to_the_argmax(with_batch):
    function = pool("MaxPoolWithArgmax", *WINDOWS[1][1:], include_batch_in_index=with_batch)
    assert_matches(with_gradients(function), noise((2, 7, 6, 3)))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "complex64"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_patches_match(dtype, padding):
    window = {"ksizes": [1, 2, 3, 1], "strides": [1, 2, 1, 1], "rates": [1, 3, 2, 1]}
    images = noise((2, 7, 8, 3), "int32").astype(dtype)
    assert_op_matches("ExtractImagePatches", images=images, padding=padding, **window)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilation_matches(dtype, padding):
    image, filters = noise((2, 7, 8, 3), dtype), noise((3, 2, 3), dtype)
    if dtype == "float32":
        image[0, 2, 2], image[1] = np.nan, -np.inf
    window = {"strides": [1, 2, 1, 1], "rates": [1, 2, 3, 1], "padding": padding}
    assert_op_matches("Dilation2D", input=image, filter=filters, **window)


def test_the_gradients_of_dilation_match():
    image, filters = noise((2, 7, 8, 3)).round(), noise((3, 2, 3)).round()
    image[1, :5] = np.nan

    def dilate(image, filters):
        return tf.nn.dilation2d(image, filters, [1, 2, 1, 1], "SAME", "NHWC", [1, 2, 3, 1])

    assert_matches(with_gradients(dilate), image, filters)


@pytest.mark.parametrize(
    ("shape", "ksize", "strides", "message"),
    [
        ((1, 4, 4), [1, 2, 2, 1], [1, 1, 1, 1], "rank 4"),
        ((2, 4, 4, 1), [2, 2, 2, 1], [1, 1, 1, 1], "must be 1 for the batch"),
        ((1, 4, 4, 1), [1, 0, 2, 1], [1, 1, 1, 1], "at least 1"),
        ((1, 4, 4, 5), [1, 1, 1, 2], [1, 1, 1, 2], "divide the channels"),
    ],
)
def test_a_bad_window_is_refused(shape, ksize, strides, message):
    function = partial(tf.raw_ops.MaxPoolV2, padding="VALID")
    window = {"ksize": np.int32(ksize), "strides": np.int32(strides)}
    assert_both_fail(function, input=noise(shape), **window, match=message)


OVERSIZED = pytest.mark.parametrize(("ksize", "strides"), [((9, 30), (1, 2)), ((12, 7), (5, 4))])


def pooled_with_gradient(pool, ksize, strides):
    def run(x):
        pooled = pool(x, ksize, strides, "SAME")
        return pooled, tf.gradients(pooled * pooled, x)

    return run


@OVERSIZED
def test_a_maximum_larger_than_the_image_matches_with_its_gradient(ksize, strides):
    assert_matches(pooled_with_gradient(tf.nn.max_pool2d, ksize, strides), noise((2, 4, 5, 3)))


@OVERSIZED
def test_an_average_larger_than_the_image_is_right_with_its_gradient(ksize, strides):
    """TensorFlow's own kernel gets this gradient wrong."""

    def averaging(length, size, stride):
        starts = np.arange(0, length, stride)[:, None]
        starts -= max(starts.max() + size - length, 0) // 2
        is_seen = (starts <= np.arange(length)) & (np.arange(length) < starts + size)
        return is_seen / is_seen.sum(1, keepdims=True)

    x = noise((2, 4, 5, 3))
    rows, columns = map(averaging, x.shape[1:3], ksize, strides)
    pooled = np.einsum("yh,xw,bhwc->byxc", rows, columns, x)
    gradient = np.einsum("yh,xw,byxc->bhwc", rows, columns, 2 * pooled)
    results = Pair(pooled_with_gradient(tf.nn.avg_pool2d, ksize, strides), x).compiled(x)
    for actual, expected in zip(results, (pooled, gradient), strict=True):
        assert_same(actual, expected.astype(np.float32))

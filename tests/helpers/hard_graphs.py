"""Random graphs of arithmetic, and data on which a careless rewrite changes the answer."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

IMAGE = (2, 24, 24, 16)

EXACT_STEPS = [
    lambda a, b, w: a * a - b * b,
    lambda a, b, w: a * w - b * w,
    lambda a, b, w: a * w + b,
    lambda a, b, w: (a - w) * w,
    lambda a, b, w: (a + 12582912.0) - 12582912.0,
    lambda a, b, w: a * 0.3 - tf.reduce_min(a * 0.3, -1, keepdims=True),
    lambda a, b, w: tf.reduce_max(a * w, 1, keepdims=True) - a * w,
    lambda a, b, w: a / w - b / 3.0,
    lambda a, b, w: a / tf.reduce_max(tf.abs(a) + 1, -1, keepdims=True),
    lambda a, b, w: a * 0.0 + b,
    lambda a, b, w: tf.math.squared_difference(a * w, b),
    lambda a, b, w: tf.where(a * w > b * w, a, -b),
    lambda a, b, w: tf.sqrt(tf.abs(a)) * tf.sqrt(tf.abs(b)) - a,
    lambda a, b, w: tf.floor(a * 0.1) * 10.0 - a,
    lambda a, b, w: tf.round(a / w) * w,
    lambda a, b, w: tf.math.floormod(a, 0.7) + b,
    lambda a, b, w: tf.nn.leaky_relu(a, 0.1) - 0.1 * b,
    lambda a, b, w: tf.cast(tf.cast(a * w, tf.int32), tf.float32) - b,
    lambda a, b, w: tf.cast(tf.cast(a, tf.bfloat16) * tf.cast(w, tf.bfloat16), tf.float32) - a * w,
]
"""Every op in these rounds correctly, so TensorFlow's bits are the only right ones."""


class Sum(NamedTuple):
    """A function of an image and of weights, which is linear in each."""

    function: object
    weights: tuple = ()


def _transposed(stride):
    shape = (IMAGE[0], IMAGE[1] * stride, IMAGE[2] * stride, 8)
    return lambda x, w: tf.nn.conv2d_transpose(x, w, shape, stride)


def _filter_gradient(x, w):
    return tf.compat.v1.nn.conv2d_backprop_filter(x, (3, 3, 16, 16), w, [1] * 4, "SAME")


def _causal(x, w):
    return tf.nn.conv1d(tf.pad(tf.reshape(x, (1, -1, 32)), [(0, 0), (2, 0), (0, 0)]), w, 1, "VALID")


SUMS = {
    "product": Sum(lambda x, w: tf.matmul(x, w), (16, 24)),
    "convolution": Sum(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), (3, 3, 16, 32)),
    "wide": Sum(lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), (5, 5, 16, 32)),
    "dilated": Sum(lambda x, w: tf.nn.conv2d(x, w, 1, "SAME", dilations=2), (3, 3, 16, 32)),
    "strided": Sum(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"), (3, 3, 16, 8)),
    "causal": Sum(_causal, (3, 32, 64)),
    "depthwise": Sum(lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME"), (3, 3, 16, 1)),
    "transposed": Sum(_transposed(2), (3, 3, 8, 16)),
    "transposed with gaps": Sum(_transposed(3), (2, 5, 8, 16)),
    "filter gradient": Sum(_filter_gradient, IMAGE),
    "rows": Sum(lambda x, w: tf.reduce_sum(x * w, -1, keepdims=True), (16,)),
    "mean": Sum(lambda x, w: tf.reduce_mean(x * w, 2, keepdims=True)),
    "cumulative": Sum(lambda x, w: tf.cumsum(x * w, 1, exclusive=True)),
    "cumulative rows": Sum(lambda x, w: tf.cumsum(tf.reshape(x * w, (6, -1)), 1, reverse=True)),
    "average": Sum(lambda x, w: tf.nn.avg_pool2d(x * w, 7, 1, "SAME")),
    "resized": Sum(lambda x, w: tf.image.resize(x * w, (35, 17))),
}


def hard_array(random, shape, kind):
    x = random.standard_normal(shape, np.float32)
    region = np.s_[..., 5:17, 7:20, :] if len(shape) == 4 else np.s_[..., :0]
    spots = tuple(random.integers(0, size, 2) for size in shape)
    match kind:
        case "integers":
            x = np.round(x * 5)
        case "blank":
            x = np.abs(x)
            x[region] = 0
        case "masked":
            x[region] = -1e9
        case "sparse":
            x *= x > 2.5
        case "outliers":
            x[spots] = 10.0 ** random.integers(2, 10)
        case "infinite":
            x[spots] = np.inf
    return x


KINDS = ["plain", "integers", "blank", "masked", "sparse", "outliers", "infinite"]


class Chain:
    """A few exact steps on two arrays, with weights, and the tests that magnify a small error."""

    def __init__(self, random, channels):
        self.steps = [EXACT_STEPS[at] for at in random.choice(len(EXACT_STEPS), 4)]
        scales = [1, 1 / 0.07, 1e10, 1.7e9, np.inf]
        sizes = random.choice(scales, (len(self.steps), 1), p=[0.5, 0.2, 0.1, 0.1, 0.1])
        self.weights = [
            tf.Variable(random.uniform(0.5, 2, channels) * n, dtype="float32") for n in sizes
        ]

    def __call__(self, a, b):
        results = []
        for step, weights in zip(self.steps, self.weights):
            a, b = step(a, b, weights), step(b, a, weights) if len(results) % 2 else b
            results += [tf.sqrt(a), a > 0, tf.cast(a, tf.int64)]
            # Which operand a maximum prefers, when one is NaN, is not what is being tested.
            a, b = (tf.where(tf.math.is_nan(x), 1.0, x) for x in (a, b))
        return results

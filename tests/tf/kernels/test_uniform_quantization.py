import numpy as np
import pytest
import tensorflow as tf
from oracle import Pair
from rewritten import noise

pytestmark = pytest.mark.slow

BYTES, WORDS = (-128, 127), (-(2**31), 2**31 - 1)
SCALES, ZEROS = np.float32([0.02, 0.3, 0.007, 1.5]), np.int32([3, -100, 0, 17])
CHANNELS_LAST = bytes.fromhex("0800 1003 1a020102 2002 2803 32020001 3800 4003 4a020102")
ops = tf.raw_ops


def ranges(**sides):
    """The attributes for each side, given its axis and its limits."""
    names = "quantization_axis", "quantization_min_val", "quantization_max_val"
    return {
        f"{side}_{name}".removeprefix("own_"): value
        for side, (axis, limits) in sides.items()
        for name, value in zip(names, (axis, *limits))
    }


def grid(side, axis, scales=SCALES):
    at = slice(None) if axis >= 0 else 0
    return {f"{side}scales": scales[at], f"{side}zero_points": ZEROS[at]}


def quantized(x, axis=-1, dtype=tf.qint8):
    limits = ranges(own=(axis, BYTES if dtype is tf.qint8 else WORDS))
    return ops.UniformQuantize(input=x, **grid("", axis), Tout=dtype, **limits)


def plain(levels):
    return tf.bitcast(levels, levels.dtype.name[1:])


def test_conversions_and_elementwise_ops_give_tensorflows_levels():
    def steps(x, y):
        results = []
        for axis in (-1, 1):
            small, large = quantized(x, axis), quantized(y * 50, axis, tf.qint32)
            words, other = ranges(own=(axis, WORDS)), grid("output_", axis, SCALES[::-1])
            ends = {"min": large[0], "max": large[1]} if axis == 1 else {"min": large[0, 0]}
            ends.setdefault("max", large[0, 1])
            levels = [
                small,
                ops.UniformRequantize(
                    input=large,
                    **grid("input_", axis),
                    **other,
                    Tout=tf.qint8,
                    **ranges(input=(axis, WORDS), output=(axis, BYTES)),
                ),
                ops.UniformQuantizedAdd(
                    lhs=large,
                    rhs=quantized(x, axis, tf.qint32),
                    **grid("lhs_", axis) | grid("rhs_", axis) | other,
                    **ranges(lhs=(axis, WORDS), rhs=(axis, WORDS), output=(axis, WORDS)),
                ),
                ops.UniformQuantizedClipByValue(operand=large, **ends, **grid("", axis), **words),
            ]
            floats = ops.UniformDequantize(input=large, **grid("", axis), Tout="float32", **words)
            results += [*map(plain, levels), floats]
        return results

    x, y = noise((50, 4), (50, 4))
    y[:2] = [[-0.5], [0.5]]
    Pair(steps, x, y).assert_matches(x, y, tolerance=1e-6)


def both_forms(op, x, weights, channel, output_channel, **geometry):
    results = []
    for axis, output_axis in [(-1, -1), (channel, output_channel)]:
        given = {"rhs": quantized(weights, axis), **grid("rhs_", axis), **geometry}
        given |= ranges(rhs=(axis, BYTES))
        sums = getattr(ops, op)(
            lhs=quantized(x),
            **grid("lhs_", -1) | grid("output_", output_axis, SCALES / 7) | given,
            **ranges(lhs=(-1, BYTES), output=(output_axis, WORDS)),
            Tout=tf.qint32,
        )
        results += [plain(sums), getattr(ops, f"{op}Hybrid")(lhs=x, Tout="float32", **given)]
    return results


def test_products_give_tensorflows_levels():
    def products(x, weights, image, kernel):
        op, first = "UniformQuantizedConvolution", tf.transpose(image, (0, 3, 1, 2))
        same = {"padding": "SAME", "window_strides": [2, 1], "rhs_dilation": [1, 2]}
        spaced = {"padding": "EXPLICIT", "explicit_padding": [1, 0, 2, 1], "lhs_dilation": [2, 1]}
        grouped = tf.transpose(kernel[:, :, :4], (3, 2, 0, 1))
        return [
            *both_forms("UniformQuantizedDot", x, weights, 1, 1),
            *both_forms(op, image, kernel, 3, 3, dimension_numbers=CHANNELS_LAST, **same),
            *both_forms(op, first, grouped, 0, 1, feature_group_count=2, **spaced),
        ]

    arrays = noise((5, 40), (40, 4), (2, 6, 5, 8), (3, 2, 8, 4))
    arrays[0][1] = 0
    Pair(products, *arrays).assert_matches(*arrays, tolerance=1e-6)

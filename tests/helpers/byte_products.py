"""Every form of a product of bytes, on the values that would saturate a narrow sum."""

import numpy as np
from rewritten import traced

from ingot import hlo
from ingot.lib import quantisation


def extremes(dtype, *shape):
    """Mostly the ends of the range, with a first row of the lowest and a last of the highest."""
    limits, random = np.iinfo(dtype), np.random.default_rng(2)
    array = random.choice([limits.min, limits.max, 1, 77], shape).astype(dtype)
    array[0], array[-1] = limits.min, limits.max
    return array


def byte_products():
    """A computation and its arguments."""
    matrix, kernel = extremes(np.int8, 21, 203).T, extremes(np.int8, 20, 3, 3, 10).T

    def products(signed_rows, unsigned_rows, signed_image, unsigned_image, given):
        weights, taps = hlo.constant(matrix), hlo.transpose(hlo.constant(kernel), (1, 2, 0, 3))
        padding = [(1, 1), (0, 2)]
        return [
            *(hlo.matmul(x, weights, "s32") for x in (signed_rows, unsigned_rows)),
            hlo.matmul(unsigned_rows[:1], weights, "s32"),
            hlo.matmul(signed_rows, given, "s32"),
            hlo.dot(weights, unsigned_rows, ([0], [1]), dtype="s32"),
            hlo.convolution(unsigned_image, taps, [2, 1], padding, dtype="s32"),
            hlo.convolution(signed_image, taps, None, padding, [2, 1], dtype="s32"),
        ]

    shapes = (7, 203), (2, 5, 4, 10)
    arrays = [extremes(dtype, *shape) for shape in shapes for dtype in (np.int8, np.uint8)]
    arrays.append(np.ascontiguousarray(matrix))
    return traced(products, *arrays), arrays


def quantised_layers():
    """A computation that gives the bits of its floats, and its arguments."""
    shapes = (7, 203), (1, 6, 5, 11), (21, 203), (20, 3, 3, 11)
    rows, image, matrix, kernel = (extremes(np.int8, *x).astype(np.float32) for x in shapes)

    def layers(rows, image, given):
        taps = hlo.transpose(hlo.constant(kernel), (1, 2, 3, 0))
        window = hlo.convolution(image, taps, padding=[(1, 1), (1, 1)])
        grouped = hlo.convolution(abs(image[..., :8]), taps[:, :, :4], feature_groups=2)
        results = [
            quantisation.dot(rows @ hlo.constant(matrix.T), 1, quantisation.shifted),
            quantisation.dot(abs(rows) @ given, 1, quantisation.unsigned),
            quantisation.convolution(window, quantisation.signed),
            quantisation.convolution(grouped, quantisation.unsigned),
        ]
        return [hlo.bitcast(result, hlo.s32) for result in results]

    arrays = [rows, image, np.ascontiguousarray(matrix.T)]
    return traced(layers, *arrays), arrays

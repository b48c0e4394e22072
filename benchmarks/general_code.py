"""Times code for open sizes beside code for each exact shape.

python benchmarks/general_code.py [NAME ...]
"""

import functools
import sys

import numpy as np

import ingot
from ingot import hlo
from ingot.cli.timing import time_calls


def weights(*shape):
    values = np.random.default_rng(shape).normal(size=shape) / np.prod(shape[:-1]) ** 0.5
    return hlo.constant(values.astype(np.float32))


def dense(x, width):
    return x @ weights(x.shape[-1], width) + weights(width)


def perceptron(widths, x):
    for width in widths:
        x = hlo.maximum(dense(x, width), 0)
    return x


def softmax(x):
    powers = hlo.exp(x - hlo.reduce_max(x, -1, keepdims=True))
    return powers * (1 / hlo.reduce_sum(powers, -1, keepdims=True))


def normalised(x):
    centred = x - hlo.reduce_sum(x, -1, keepdims=True) / x.shape[-1]
    return centred * hlo.rsqrt(hlo.reduce_sum(centred * centred, -1, keepdims=True) + 1e-5)


def encoder(x):
    for _ in range(2):
        q, k, v = (dense(x + n, 384).reshape((*x.shape[:2], 12, 32)) for n in range(3))
        scores = softmax(hlo.dot(q, k, ([3], [3]), ([0, 2], [0, 2])) / 8)
        mixed = hlo.transpose(hlo.dot(scores, v, ([3], [1]), ([0, 1], [0, 2])), (0, 2, 1, 3))
        x = normalised(x + dense(mixed.reshape(x.shape), 384))
        x = normalised(x + dense(perceptron([1536], x), 384))
    return x


def convolutions(x):
    for width, stride in (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1):
        kernel = weights(3, 3, x.shape[-1], width)
        x = hlo.maximum(hlo.convolution(x, kernel, [stride] * 2, [(1, 1)] * 2), 0)
    return hlo.reduce_sum(x, (1, 2))


# Each has its function, its input's fixed sizes, and the open ones. The first shape is the typical.
PROGRAMS = {
    "small": (functools.partial(perceptron, [64, 64, 10]), (32,), [(7,), (1,), (4096,)]),
    "perceptron": (functools.partial(perceptron, [512, 256, 10]), (784,), [(16,), (1,), (2048,)]),
    "softmax": (softmax, (), [(64, 100), (1024, 1000), (4, 50000)]),
    "encoder": (encoder, (384,), [(2, 30), (1, 19), (17, 78), (1, 1000)]),
    "convolutions": (convolutions, (3,), [(2, 100, 120), (1, 224, 224), (8, 64, 64)]),
}


def compiled(function, shape):
    builder = hlo.Builder()
    return ingot.compile(builder.build(function(builder.parameter(hlo.f32, shape))))


def main():
    print(f"{'':32}{'general, us':>12}{'exact, us':>12}{'ratio':>7}")
    for name in sys.argv[1:] or PROGRAMS:
        function, fixed, shapes = PROGRAMS[name]
        symbols = [hlo.symbol(f"n{axis}", typical=size) for axis, size in enumerate(shapes[0])]
        general = compiled(function, (*symbols, *fixed))
        for shape in shapes:
            x = np.random.default_rng(0).normal(size=shape + fixed).astype(np.float32)
            calls = [functools.partial(f, x) for f in (general, compiled(function, x.shape))]
            for call in calls:
                call()
            rounds = [[min(time_calls(call, 0.02)) for call in calls] for _ in range(3)]
            a, b = 1e6 * np.min(rounds, 0)
            print(f"{name:14}{shape!s:18}{a:12.1f}{b:12.1f}{a / b:7.2f}", flush=True)


if __name__ == "__main__":
    main()

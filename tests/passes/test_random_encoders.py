"""Encoders in random layouts, whose sizes often coincide, and some with a slip in one axis."""

import numpy as np
import pytest
from encoders import MASKINGS, POOLINGS
from encoders import narrow_encoders_skip_padding as narrow_encoders_skip_padding
from guard_pages import Guarded
from rewritten import names

from ingot import hlo
from ingot.lib.einsum import einsum
from ingot.passes.pipeline import optimise
from ingot.runtime.options import Options

SHAPES = [(8, 8, 8, 8), (4, 16, 4, 16), (1, 48, 2, 4), (12, 4, 4, 4), (7, 7, 1, 7), (3, 20, 3, 1)]
"""The batch, the length, the heads, and the features of each."""


class RandomEncoder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.batch, self.length, self.heads, self.features = self.choose(SHAPES)
        self.width = self.heads * self.features
        self.slips = self.choose([0, 0, 0.04])

    def choose(self, options):
        return list(options)[self.random.integers(len(options))]

    def slip(self):
        return self.random.random() < self.slips

    def order(self, letters):
        return "".join(self.random.permutation(list(letters))) if self.choose([0, 1]) else letters

    def weights(self, *shape):
        return hlo.constant(self.random.normal(0, shape[0] ** -0.5, shape), "f32")

    def dense(self, x):
        rows = x.reshape((-1, self.width)) if self.choose([0, 1]) else x
        return (rows @ self.weights(self.width, self.width) + self.weights(self.width)).reshape(
            x.shape
        )

    def norm(self, x):
        axis = 1 if self.slip() else 2
        centred = x - hlo.reduce_sum(x, axis, keepdims=True) / x.shape[axis]
        squares = hlo.reduce_sum(centred * centred, axis, keepdims=True) / x.shape[axis]
        return centred * hlo.rsqrt(squares + 1e-2) * (self.weights(self.width) + 1)

    def part(self, x, letters):
        split = self.dense(x).reshape((self.batch, self.length, self.heads, self.features))
        if self.slip():
            split = split.reshape((self.batch, self.heads, self.length, self.features))
            split = hlo.transpose(split, (0, 2, 1, 3))
        order = self.order(letters)
        moved = hlo.transpose(split, map(letters.index, order))
        return order, moved * 0.5 if self.choose([0, 1]) else moved

    def attend(self, x, mask, masking):
        (qs, q), (ks, k), (vs, v) = (self.part(x, order) for order in ("bqhd", "bkhd", "bkhe"))
        scores = einsum(f"{qs},{ks}->{'bhkq' if self.slip() else 'bhqk'}", q, k)
        logits = masking(scores, hlo.reverse(mask, self.choose([0, 1])) if self.slip() else mask)
        order = self.order("bhqk")
        logits = hlo.transpose(logits, map("bhqk".index, order))
        first, second = (order.index("q" if self.slip() else "k") for _ in range(2))
        shares = hlo.exp(logits - hlo.reduce_max(logits, first, keepdims=True))
        total = hlo.reduce_sum(shares, second, keepdims=True)
        shares = shares / total if self.choose([0, 1]) else shares * (1 / total)
        order = order.translate({ord("q"): "k", ord("k"): "q"}) if self.slip() else order
        return einsum(f"{order},{vs}->bqhe", shares, v).reshape(x.shape)

    def __call__(self, x, mask):
        masking = self.choose(MASKINGS.values())
        x += self.weights(self.length, self.width)
        for _ in range(2):
            x += self.dense(self.attend(self.norm(x), mask, masking))
            x += self.dense(self.choose([hlo.tanh, hlo.logistic, abs])(self.dense(self.norm(x))))
        return [self.choose(POOLINGS.values())(x, mask) for _ in range(self.choose([1, 2]))]

    def arguments(self):
        lengths = self.random.integers(1, self.length + 1, (self.batch, 1))
        mask = np.arange(self.length) < lengths
        mask[:, 1:] &= self.random.random(mask[:, 1:].shape) > self.choose([0, 0, 0.1])
        x = self.random.normal(size=(self.batch, self.length, self.width))
        x[-1, -1, 0] = self.choose([0, 0, 0, 0, np.nan, 1e30])
        return x.astype("f4"), mask.astype("f4")


def program_and_arguments(seed):
    encoder = RandomEncoder(seed)
    arguments = encoder.arguments()
    return hlo.Program(hlo.trace(encoder, map(hlo.ArrayType.of, arguments))), arguments


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 40))]
)
def test_generated_code_agrees_with_the_interpreter(seed):
    program, arguments = program_and_arguments(seed)
    got = Guarded(program, Options(threads=1 + seed % 3))(*arguments)
    for one, other in zip(got, hlo.interpret(program.computation, *arguments), strict=True):
        np.testing.assert_allclose(one, other, 2e-3, 2e-3)


def test_many_of_them_skip_padding():
    with hlo.sizes.equal_only_if_proved():
        mains = [optimise(program_and_arguments(seed)[0]).main for seed in range(20)]
    assert sum("while" in names(main) for main in mains) >= 4

import numpy as np
import pytest
from rewritten import assert_keeps, assert_rewrites, noise, traced

from ingot import hlo
from ingot.passes.narrow import narrow
from ingot.passes.simplify import simplify

INPUTS = "x = f32[8,4] parameter(0); w = f32[4,5] parameter(1);"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def test_one_row_of_a_layer_needs_one_row_of_its_input():
    before = f"a = f32[8,5] dot(x, w), {DOT}; b = f32[8,5] tanh(a);"
    before += "ROOT c = f32[1,5] slice(b), slice={[2:3], [0:5]}"
    after = "s = f32[1,4] slice(x), slice={[2:3], [0:4]};"
    after += f"a = f32[1,5] dot(s, w), {DOT}; ROOT b = f32[1,5] tanh(a)"
    assert_rewrites(narrow, INPUTS + before, INPUTS + after)


def test_an_array_that_is_also_read_whole_is_kept():
    body = "a = f32[8,4] tanh(x); b = f32[1,4] slice(a), slice={[2:3], [0:4]};"
    assert_keeps(narrow, INPUTS + body + "ROOT c = (f32[8,4], f32[1,4]) tuple(a, b)")


def test_a_strided_pointwise_convolution_thins_the_block_before_it():
    def block(x, wide, point):
        y = hlo.tanh(x + hlo.convolution(x, wide, padding=[(1, 1)] * 2))
        return hlo.convolution(y, point, strides=[2, 2])

    result = narrow(traced(block, *noise((1, 8, 8, 3), (3, 3, 3, 3), (1, 1, 3, 2))))
    assert [op.shape[1] for op in result.ops if op.name in ("convolution", "tanh")] == [4, 4, 4]


@pytest.mark.parametrize("seed", range(150))
def test_slices_of_convolutions_keep_their_values(seed):
    random = np.random.default_rng(seed)

    def some(*options):
        return [int(random.choice(options))]

    def layer(x):
        kernel = hlo.constant(random.normal(size=(*some(1, 1, 2, 3), 2, 2)), "f32")
        padding = [some(0, 0, 1, 5) + some(0, 0, 2, 6)]
        return hlo.convolution(x, kernel, some(1, 2, 3), padding, some(1, 1, 1, 2), some(1, 2))

    def run(x):
        y = layer(hlo.tanh(layer(x)))
        starts = random.integers(y.shape[1], size=2)
        return [y[1:, start : start + some(1, 3, 99)[0] : some(1, 2, 4)[0]] for start in starts]

    (x,) = noise((3, 61, 2))
    computation = traced(run, x)
    for got, want in zip(*(hlo.interpret(c, x) for c in (narrow(computation), computation))):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_one_token_is_computed_through_a_layer_that_flattens_its_batch():
    def run(x, weights):
        return hlo.tanh((x.reshape((30, 8)) @ weights).reshape((3, 10, 4)))[:, :1]

    computation = narrow(simplify(traced(run, *noise((3, 10, 8), (8, 4)))))
    assert [op.size for op in computation.ops if op.name == "dot"] == [3 * 4]

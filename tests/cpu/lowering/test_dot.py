import platform
import re

import numpy as np
import pytest
from byte_products import byte_products, quantised_layers
from random_programs import assert_matches_interpreter
from rewritten import compiled_for, noise, traced, with_weights

from ingot import hlo

CPUS = [None, "haswell"] if platform.machine() == "x86_64" else [None]
OLD_CPUS = [pytest.param(x, marks=pytest.mark.slow) for x in ("x86-64", "sandybridge") if CPUS[1:]]
SHAPES = [(1, 64, 200), (13, 67, 45), (70, 300, 130), (9, 19, 1), (1, 5000, 3)]


def some_bytes(*shape):
    return np.random.default_rng(1).integers(-128, 128, shape, dtype=np.int8)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_a_product_of_bytes_is_exact(rows, depth, columns, cpu):
    def product(x, weights):
        return x.astype("s32") @ weights.astype("s32")

    x, weights = some_bytes(rows, depth), some_bytes(depth, columns)
    assert_matches_interpreter(with_weights(product, [x], [weights]), [x], cpu=cpu)
    assert_matches_interpreter(traced(product, x, weights), [x, weights], cpu=cpu)


@pytest.mark.parametrize(("cpu", "name"), [("znver4", "byte"), ("haswell", "short")])
def test_bytes_use_the_best_dot_instruction(cpu, name):
    x = some_bytes(64, 64)
    sites = compiled_for(traced(lambda x: hlo.matmul(x, x, "s32"), x), cpu).kernels
    assert any(f"{name}-products" in op for site in sites for op in site.ops)


@pytest.mark.parametrize("cpu", [*CPUS, *OLD_CPUS])
def test_extreme_bytes_do_not_saturate(cpu):
    assert_matches_interpreter(*byte_products(), cpu=cpu)


@pytest.mark.parametrize("cpu", [*CPUS, *OLD_CPUS])
def test_quantised_layers_have_the_interpreters_bits(cpu):
    assert_matches_interpreter(*quantised_layers(), cpu=cpu)


def test_avx2_multiplies_quantised_layers_a_pair_of_bytes_at_a_time():
    sites = compiled_for(quantised_layers()[0], "haswell").kernels
    products = {
        x for site in sites for op in site.ops for x in re.findall(r" (\S+)-products\(", op)
    }
    assert products == {"small-byte"}


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 64, 33), (37, 101, 70)])
def test_a_product_of_bf16_is_summed_in_f32(rows, depth, columns):
    def product(x, weights):
        return hlo.matmul(x, weights, "f32")

    x, weights = noise((rows, depth), (depth, columns), dtype=hlo.bf16.numpy)
    assert_matches_interpreter(with_weights(product, [x], [weights]), [x])
    assert_matches_interpreter(traced(product, x, weights), [x, weights])


def test_a_convolution_of_bf16_may_have_an_odd_number_of_channels():
    def layer(x, kernel):
        return hlo.convolution(x, kernel, strides=[2, 1], padding=[(1, 1), (0, 2)])

    x, kernel = noise((2, 7, 6, 35), (3, 2, 35, 20), dtype=hlo.bf16.numpy)
    assert_matches_interpreter(with_weights(layer, [x], [kernel]), [x])


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_dequantised_weights_are_prepared_as_bytes(rows, is_scaled):
    def layer(x, weights, scale):
        return x @ (weights.astype("f32") * scale if is_scaled else weights.astype("f32"))

    x, scale = noise((rows, 300), (200,))
    computation = with_weights(layer, [x], [some_bytes(300, 200), scale])
    kept = compiled_for(computation).prepare.root.type.elements
    assert sum(array.nbytes for array in kept) < 2 * 300 * 200
    assert_matches_interpreter(computation, [x])


@pytest.mark.parametrize("half", [hlo.f16, hlo.bf16], ids=str)
def test_weights_of_halves_are_widened_as_they_are_used(half):
    def layers(x, image, weights, kernel):
        return hlo.matmul(x, weights, "f32"), hlo.convolution(image, kernel, [2, 2], dtype="f32")

    arrays = noise((13, 70), (1, 9, 9, 20), (70, 90), (3, 3, 20, 40), dtype=half.numpy)
    computation = with_weights(layers, arrays[:2], arrays[2:])
    compiled = compiled_for(computation, "haswell")
    assert {x.dtype for x in compiled.prepare.root.type.elements} == {half}
    assert sum(" widening-product(" in op for site in compiled.kernels for op in site.ops) == 2
    assert_matches_interpreter(computation, arrays[:2], cpu=CPUS[-1])


def test_a_convolution_of_halves_may_take_winograds_form():
    def layer(x, kernel):
        return hlo.convolution(x, kernel, padding=[(1, 1), (1, 1)])

    x, kernel = noise((1, 24, 24, 48), (3, 3, 48, 48), dtype=np.float16)
    sites = compiled_for(with_weights(layer, [x], [kernel])).kernels
    assert any(" mix(" in op for site in sites for op in site.ops)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_few_rows_are_transposed_rather_than_a_large_matrix(cpu, batch):
    x, matrix = noise((*batch, 32, 150), (*batch, 203, 150))
    product = traced(lambda x, matrix: x @ hlo.move_axis(matrix, -1, -2), x, matrix)
    assert_matches_interpreter(product, [x, matrix], cpu=cpu)
    written = [type.size for site in compiled_for(product, cpu).kernels for type in site.outputs]
    assert max(written) < matrix.size / 2

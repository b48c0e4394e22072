import functools
import platform

import numpy as np
import pytest
from guard_pages import Guarded
from random_programs import assert_all_close, assert_matches_interpreter
from rewritten import compiled_for, kernel_kinds, noise, traced, with_weights

import ingot
from ingot import hlo
from ingot.cpu.compiler import compile_program
from ingot.runtime.options import Options

CPUS = [None, "haswell"] if platform.machine() == "x86_64" else [None]
SAME = [(1, 1), (1, 1)]


def softmax(x):
    powers = hlo.exp(x - hlo.reduce_max(x, -1, keepdims=True))
    return powers / hlo.reduce_sum(powers, -1, keepdims=True)


def attention(q, k, v):
    scores = hlo.dot(q, k, ([2], [2]), ([0], [0]))
    return softmax(scores / 8) @ v


def bottleneck(x, widen, depthwise, narrow, shift):
    wide = hlo.maximum(hlo.convolution(x, widen) + shift, 0)
    mixed = hlo.convolution(wide, depthwise, padding=SAME, feature_groups=wide.shape[-1])
    return x + hlo.convolution(hlo.maximum(mixed, 0), narrow)


def pooled(x, first, second):
    y = hlo.convolution(x, first, strides=[2, 2], padding=[(2, 2), (2, 2)]) - 9
    window = hlo.Window.of([1, 3, 3, 1], [1, 2, 2, 1], [(0, 0), *SAME, (0, 0)])
    return hlo.convolution(hlo.reduce_window(y, -np.inf, hlo.maximum, window), second)


REGIONS = {
    "softmax": (softmax, [(1031, 257)], []),
    "attention": (attention, [(5, 131, 40)] * 3, []),
    "layers": (lambda x, a, b: hlo.tanh(x @ a) @ b, [(4099, 20)], [(20, 70), (70, 3)]),
    "bottleneck": (
        bottleneck,
        [(1, 67, 61, 12)],
        [(1, 1, 12, 80), (3, 3, 1, 80), (1, 1, 80, 12), (80,)],
    ),
    "pooled": (pooled, [(1, 301, 203, 2)], [(5, 5, 2, 32), (1, 1, 32, 5)]),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", REGIONS)
def test_a_region_that_runs_by_bands_keeps_its_values(name, threads):
    function, inputs, weights = REGIONS[name]
    computation = with_weights(function, noise(*inputs), noise(*weights))
    assert "tiled" in kernel_kinds(computation, cpu=None, threads=threads)
    assert_matches_interpreter(computation, noise(*inputs), threads=threads)


@pytest.mark.parametrize(("layers", "is_banded"), [(1, True), (3, False)])
def test_threads_share_a_few_rows_only_if_each_can_keep_all_the_weights(layers, is_banded):
    def run(x, *weights):
        return functools.reduce(lambda x, w: hlo.tanh(x @ w), weights, x)

    weights = noise((40, 208), *[(208, 208)] * layers, (208, 12))
    kinds = kernel_kinds(with_weights(run, noise((16, 40)), weights), cpu="znver5")
    assert ("tiled" in kinds) == is_banded


def test_a_view_whose_rows_span_several_bands_stays_outside_the_region():
    def run(x, filters):
        batch = hlo.transpose(x, [2, 4, 0, 1, 3, 5]).reshape([152, 3, 3, 38])
        return hlo.convolution(batch, filters, padding=[(2, 2), (2, 2)])

    arrays = noise((38, 3, 2, 3, 2, 38), (3, 3, 38, 38))
    assert_matches_interpreter(traced(run, *arrays), arrays, threads=2)


def test_attention_never_stores_all_its_scores():
    computation = traced(attention, *noise(*[(8, 2048, 32)] * 3))
    assert compiled_for(computation).workspace_bytes < 2048 * 2048 * 4


def test_rows_that_depend_on_each_other_are_not_cut_apart():
    def run(x):
        return softmax(x - hlo.reduce_sum(x, 0, keepdims=True) / 100)

    assert_matches_interpreter(traced(run, *noise((600, 300))), noise((600, 300)))


@pytest.mark.parametrize(
    ("left", "right"), [((7, 50_021), (50_021, 9)), ((300, 9000), (9000, 200))]
)
def test_a_sum_too_long_for_the_cache_is_right_in_parts(left, right):
    arrays = noise(left, right)
    assert_matches_interpreter(traced(hlo.matmul, *arrays), arrays)


def test_a_long_float_sum_does_not_swamp_its_terms():
    ones = np.full((20_000_000, 2), 0.1, np.float32)
    (total,) = ingot.compile(traced(lambda x: hlo.reduce_sum(x, 0), ones))(ones)
    np.testing.assert_allclose(total, 2e6, rtol=1e-4)


@pytest.mark.parametrize("place", [0, 1023, 1024, 19_455, 19_456, 20_010])
def test_a_long_argmax_finds_the_first_of_equal_largest(place):
    x = np.zeros((2, 20_011), np.float32)
    x[0, place:], x[:, 5] = 1, np.nan
    (found,) = ingot.compile(traced(lambda x: hlo.argmax(x, 1), x))(x)
    assert found.tolist() == [place, 0]


def heads(q, k, v):
    """Attention under a causal mask, on arrays of [batch, position, head, feature]."""
    scores = hlo.dot(q, k, ([3], [3]), ([0, 2], [0, 2]))
    rows, columns = (hlo.iota(hlo.s32, scores.shape[2:], axis) for axis in (0, 1))
    weights = softmax(scores / 8 + (columns > rows).astype(hlo.f32) * -1e9)
    return hlo.transpose(hlo.dot(weights, v, ([3], [1]), ([0, 1], [0, 2])), (0, 2, 1, 3))


def general(function, inputs, weights):
    """A program for inputs of the given shapes, whose strings are symbols."""
    builder, typical = hlo.Builder(), {"b": 2, "h": 70, "w": 60, "t": 19, "s": 30}
    sizes = {name: hlo.symbol(name, typical=n) for name, n in typical.items()}
    arrays = [builder.parameter(hlo.f32, [sizes.get(n, n) for n in shape]) for shape in inputs]
    result = function(*arrays, *map(hlo.constant, noise(*weights)))
    return hlo.Program(builder.build(hlo.make_tuple([result])))


RAGGED = {
    "softmax": (softmax, [("b", "t", "s")], []),
    "attention": (attention, [(1, "t", 24), (1, "s", 24), (1, "s", 8)], []),
    "heads": (heads, [("b", "t", 3, 16), ("b", "s", 3, 16), ("b", "s", 3, 16)], []),
    "bottleneck": (bottleneck, [("b", "h", "w", 12)], REGIONS["bottleneck"][2]),
    "pooled": (pooled, [("b", "h", "w", 2)], REGIONS["pooled"][2]),
}
SIZES = [(1, 1, 1), (3, 2, 5), (1, 131, 40), (5, 43, 97), (14, 7, 3)]


@pytest.mark.parametrize(("name", "threads"), [*zip(RAGGED, [3, 2, 3, 2, 3]), ("heads", 1)])
def test_bands_follow_sizes_that_vary(name, threads):
    function, inputs, weights = RAGGED[name]
    program = general(function, inputs, weights)
    options = Options(threads, CPUS[threads % len(CPUS)], "")
    timed = compile_program(program, options.target, threads, is_timed=True)
    assert "tiled" in [kernel.kind for kernel in timed.kernels]
    guarded = Guarded(program, options)
    for batch, first, second in SIZES:
        sizes = {"b": batch, "t": first, "h": first, "s": second, "w": second}
        arrays = noise(*([sizes.get(n, n) for n in shape] for shape in inputs))
        assert_all_close(guarded(*arrays), hlo.interpret(program.computation, *arrays))


@pytest.mark.parametrize("is_projected", [False, True])
def test_attention_needs_memory_in_step_with_any_length(is_projected):
    def projected(q, k, v, weights):
        return softmax(hlo.dot(heads(q, k, v), weights, ([2, 3], [0, 1])))

    program = general(*RAGGED["heads"])
    if is_projected:
        program = general(projected, RAGGED["heads"][1], [(3, 16, 20)])
    workspace = compile_program(program, Options().target, 2).workspace_bytes
    sizes = {x: 4 if x.name == "b" else 10_000 for x in workspace.symbols}
    assert workspace.evaluate(sizes) < 10_000 * 3000


def test_work_behind_a_shared_view_is_done_once():
    def run(x, first, second):
        view = hlo.tanh(x @ first).reshape((4096, 70))
        return [view @ second, hlo.reduce_max(view, 0)]

    computation = with_weights(run, noise((2, 2048, 20)), noise((20, 70), (70, 3)))
    kernels = compiled_for(computation).kernels
    assert sum(any("tanh(" in line for line in kernel.ops) for kernel in kernels) == 1

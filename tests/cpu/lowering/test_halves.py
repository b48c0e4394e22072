import platform

import numpy as np
import pytest
from random_programs import assert_matches_interpreter
from rewritten import compiled_for, noise, with_weights

import ingot
from ingot import hlo

CPUS = [None, "haswell", "x86-64"] if platform.machine() == "x86_64" else [None]
SIZE = 400


def held_by(half):
    return (noise((SIZE, SIZE))[0] / 20).astype(half.numpy).astype(np.float32)


def layer(x, weights):
    return x @ weights


def transposed_layer(x, weights):
    return x @ hlo.transpose(weights, (1, 0))


def weights_first(x, weights):
    return weights @ hlo.transpose(x, (1, 0))


def recurrence(x, weights):
    return hlo.while_loop(
        lambda step, _: step < 40, lambda step, x: (step + 1, hlo.tanh(x @ weights)), (0, x)
    )[1]


def weight_bytes(function, rows, weights, cpu="znver4"):
    computation = with_weights(function, noise((rows, SIZE)), [weights])
    prepared = hlo.leaves(compiled_for(computation, cpu).prepare.root)
    return sum(value.array_type.nbytes for value in prepared)


@pytest.mark.parametrize("half", [hlo.bf16, hlo.f16])
@pytest.mark.parametrize("function", [layer, transposed_layer, weights_first, recurrence])
def test_a_few_rows_read_half_as_many_bytes(function, half):
    weights, inputs = held_by(half), noise((2, SIZE))
    assert weight_bytes(function, 2, weights) < 0.65 * weights.nbytes
    assert_matches_interpreter(with_weights(function, inputs, [weights]), inputs)


@pytest.mark.parametrize(
    ("function", "rows", "weights", "cpu"),
    [
        (layer, 64, held_by(hlo.bf16), "znver4"),
        (layer, 8, held_by(hlo.bf16), "haswell"),
        (layer, 1, held_by(hlo.f16), "sandybridge"),
        (layer, 1, held_by(hlo.f32), "znver4"),
        (lambda x, weights: x @ (weights * 1.1), 1, held_by(hlo.bf16), "znver4"),
    ],
)
def test_weights_stay_whole_where_halves_would_be_slower_or_lose_bits(function, rows, weights, cpu):
    assert weight_bytes(function, rows, weights, cpu) >= weights.nbytes


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("half", [hlo.bf16, hlo.f16])
def test_every_weight_comes_through_unchanged(half, cpu):
    weights = held_by(half)
    weights[7, :3] = 2.0**-24, -(2.0**-15), 2.0**15  # Two are subnormal in float16.
    pick = np.eye(SIZE, dtype=np.float32)[7:8]
    compiled = ingot.compile(with_weights(layer, [pick], [weights]), cpu=cpu)
    np.testing.assert_array_equal(compiled(pick)[0], weights[7:8])

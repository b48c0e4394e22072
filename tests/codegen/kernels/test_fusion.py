import numpy as np
import pytest
from random_programs import assert_matches_interpreter
from rewritten import compiled_for, kernel_kinds, noise, traced, with_weights

from ingot import hlo


def test_movement_fuses_into_one_loop():
    def run(x):
        padded = hlo.pad(hlo.transpose(x, [1, 0]), 0, [(1, 1), (0, 0)])
        return hlo.tanh(padded[2:] + hlo.reverse(padded[:-2], 0))

    assert kernel_kinds(traced(run, *noise((40, 50)))) == ["loop"]


def test_a_product_takes_its_bias_activation_and_residual_as_an_epilogue():
    def run(x, weights, bias):
        return x + hlo.tanh(x @ weights + bias)

    assert kernel_kinds(with_weights(run, noise((20, 64)), noise((64, 64), (64,)))) == [
        "contraction"
    ]


def test_costly_work_under_a_broadcast_is_done_once():
    assert (
        kernel_kinds(traced(lambda x, row: x * hlo.exp(row), *noise((40, 50), (50,))))
        == ["loop"] * 2
    )


def test_sums_over_one_array_share_a_pass():
    def run(x):
        return hlo.reduce_sum(x, 1), hlo.reduce_sum(x * x, 1)

    assert kernel_kinds(traced(run, *noise((10, 300)))) == ["reduction"]


def test_an_optimiser_is_the_epilogue_of_its_gradient_and_works_in_place():
    def step(x, error, weights, speed):
        speed = 0.9 * speed + hlo.dot(x, error, ([0], [0]))
        return weights - speed, speed

    computation = traced(step, *noise((16, 64), (16, 64), (64, 64), (64, 64)))
    compiled = compiled_for(computation, updates=(2, 3))
    assert [site.kind for site in compiled.kernels] == ["contraction"]
    assert compiled.workspace_bytes < 1024


def test_a_variable_is_written_in_place_only_once_no_check_can_follow():
    def workspace(checked):
        builder = hlo.Builder()
        x = builder.parameter("f32", [10_000])
        builder.check(hlo.reduce_sum(checked(x, new := hlo.exp(x))) > 0, "no")
        return compiled_for(builder.build([new]), updates=(0,)).workspace_bytes

    assert workspace(lambda old, new: old) < 1024
    assert workspace(lambda old, new: new) >= 40_000


def test_the_parts_of_a_concatenation_are_written_in_place():
    def run(x, weights):
        return hlo.concatenate([x @ weights, hlo.tanh(x)], 1)

    computation = with_weights(run, noise((20, 64)), noise((64, 48)))
    assert sorted(kernel_kinds(computation)) == ["contraction", "loop"]
    assert compiled_for(computation).workspace_bytes < 1024


def test_a_loop_that_writes_a_row_an_iteration_never_copies_the_array():
    def run(x):
        def step(i, rows):
            return hlo.dynamic_update_axis(rows, hlo.tanh(rows[i - 1])[None], 0, i)

        return hlo.for_loop(1, 500, step, [x])

    (x,) = noise((500, 100))
    assert compiled_for(traced(run, x)).workspace_bytes < 2048
    assert_matches_interpreter(traced(run, x), [x])


def test_a_very_long_chain_compiles():
    def run(x):
        for step in range(3000):
            x = hlo.maximum(x, step % 7) - 1
        return x

    x = np.arange(40, dtype=np.int32) * 100
    assert_matches_interpreter(traced(run, x), [x])


@pytest.mark.parametrize(("is_padded", "most_bytes"), [(False, 1024), (True, 8192)])
def test_a_loop_reads_rows_of_an_array_without_copying_more_than_those(is_padded, most_bytes):
    def run(x, start):
        rows = hlo.dynamic_slice_axis(hlo.pad_axis(x, 0, 0, is_padded, 0), 0, start, 10)
        return hlo.for_loop(0, 10, lambda i, total: hlo.tanh(total + rows[i]), [x[0]])

    arrays = [*noise((500, 100)), np.int32(77)]
    assert compiled_for(traced(run, *arrays)).workspace_bytes < most_bytes
    assert_matches_interpreter(traced(run, *arrays), arrays)


def test_a_stack_of_gathers_is_not_computed_whole_for_each_of_its_rows():
    def stacked(table, indices):
        return hlo.exp(hlo.stack([hlo.take(table * n, indices + n) + 1 for n in range(2, 6)]))

    arrays = [*noise((300,)), np.arange(200, dtype=np.int32)]
    computation = traced(stacked, *arrays)
    sites = compiled_for(computation).kernels
    assert not any(" concatenate(" in (text := str(x.ops)) and " gather(" in text for x in sites)
    assert_matches_interpreter(computation, arrays)

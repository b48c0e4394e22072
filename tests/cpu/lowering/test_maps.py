import numpy as np
import pytest
from running import assert_close, interpreted, normal, traced

import ingot
from ingot import hlo
from ingot.codegen.ops import Tiled
from ingot.cpu.lowering.maps import share_maps
from ingot.cpu.target import host_target
from ingot.lib.chunks import map_chunks
from ingot.passes.pipeline import optimise


def filling(band, height=4, iterations=8):
    """A loop whose iterations each write `band(iteration, rows of x, result so far)`."""

    def iteration(x, number, result):
        rows = hlo.dynamic_slice_axis(x, 0, number * height, height)
        return hlo.dynamic_update_axis(result, band(number, rows, result), 0, number * height)

    return lambda x: hlo.for_loop(
        0, iterations, lambda *state: iteration(x, *state), [hlo.full_like(x, 1)]
    )


def numbered(number, rows, _):
    return rows + number.astype("f32")


def in_chunks(x):
    return map_chunks(lambda rows: [hlo.tanh(rows), hlo.reduce_sum(rows, 1)], [x])


LOOPS = {
    "equal bands": (filling(numbered), 32, True),
    "chunks that overlap": (in_chunks, 131, True),
    "a last iteration that overwrites its neighbour": (filling(numbered), 30, False),
    "rows that no iteration writes": (filling(numbered), 36, False),
    "iterations that read earlier ones": (
        filling(lambda _, rows, done: rows + done[:4]),
        32,
        False,
    ),
}


@pytest.mark.parametrize(("function", "rows", "is_shared"), LOOPS.values(), ids=LOOPS)
def test_only_loops_with_independent_iterations_become_bands(function, rows, is_shared):
    x = normal((rows, 1000))
    computation = traced(function, x)
    lowered = share_maps(optimise(hlo.Program(computation)).main, 2, host_target().costs)
    assert any(isinstance(op, Tiled) for op in lowered.ops) == is_shared
    results = ingot.compile(computation, threads=2, cache_dir="")(x)
    for actual, expected in zip(results, interpreted(function, x), strict=True):
        assert_close(actual, expected)


def test_chunks_give_what_the_whole_would():
    x = normal((131, 1000))
    for actual, expected in zip(interpreted(in_chunks, x), (np.tanh(x), x.sum(1)), strict=True):
        assert_close(actual, expected)

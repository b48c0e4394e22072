import gc
import resource
from pathlib import Path

import numpy as np
import pytest
from runtime.programs import executable_of, ones

from ingot import hlo
from ingot.hlo import f32
from ingot.runtime import memory
from ingot.runtime.function import Function, Input
from ingot.runtime.variable import Variable

needs_linux = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("size", [0, 1, 5000, 3 << 20])
def test_memory_is_aligned_and_its_views_hold_the_block_itself(size):
    block = memory.allocate(size)
    assert len(block) == size and block[1:].reshape(1, -1).base is block
    assert size == 0 or memory.is_aligned(block)


def test_few_blocks_are_kept_however_many_results_are():
    executable = executable_of(lambda b, x: [x + 1], [ones(2000)])
    results = [executable(number * ones(2000))[0] for number in range(200)]
    assert [result[0] for result in results] == list(range(1, 201)) and len(memory.blocks) <= 64


def test_code_for_other_shapes_shares_packed_weights():
    kernel = Variable(ones(128, 128))
    first, second = (
        executable_of(lambda b, x, w: [x @ (w * 2)], [ones(rows, 128)], [kernel])
        for rows in (96, 192)
    )
    first.prepare(), second.prepare()
    assert first.weights.arrays[0] is second.weights.arrays[0]


@needs_linux
@pytest.mark.slow
def test_memory_is_flat_over_a_million_calls():
    def specialise(arrays, _):
        return executable_of(lambda b, x: [x + 1, x[:4]], arrays)

    function, x = Function([Input("x", f32, None)], ["large", "small"], specialise), ones(2000)
    function(x=x)
    before = resident_bytes()
    for _ in range(1_000_000):
        function(x=x)
    assert resident_bytes() - before < 1 << 20


@needs_linux
@pytest.mark.slow
def test_a_dropped_executable_gives_back_its_code_and_weights():
    def compile_and_call(count):
        for number in range(count):
            executable_of(lambda b, x, w, n=number: [x + w * n], [ones()], [Variable(ones(9000))])(
                1
            )
        return resident_bytes()

    before = compile_and_call(100)
    assert compile_and_call(500) - before < 500 * 4096  # Less than one page of code for each.


@pytest.mark.slow
def test_a_tensor_may_have_more_than_two_billion_elements():
    x = np.zeros(2**31 + 67, np.uint8)
    x[-1] = 9
    result, greatest = executable_of(lambda b, x: [x + 1, hlo.reduce_max(x)], [x])(x)
    assert (result[0], result[2**31], result[-1], greatest) == (1, 1, 10, 9)


@pytest.mark.slow
def test_indices_reach_past_two_billion_elements():
    x = np.zeros((2**21 + 9, 1024), np.uint8)
    x[-2, 5] = 9

    def build(builder, x):
        flat, rows = x.reshape([x.size]), hlo.argmax(x, 0).astype(hlo.s32)
        place = hlo.argmax(flat, 0, hlo.s64)
        return [place, hlo.take(flat, place, 0), hlo.take(x, rows, 0), hlo.transpose(x, [1, 0])]

    place, element, rows, transposed = executable_of(build, [x])(x)
    assert (place, element, rows[5, 5], transposed[5, -2]) == (x.size - 2043, 9, 9, 9)

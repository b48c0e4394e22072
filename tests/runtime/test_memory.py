import gc
import resource
from pathlib import Path

import numpy as np
import pytest
from api.graph_texts import load, node, variable
from runtime.programs import executable_of, ones

from ingot import hlo
from ingot.hlo import f32
from ingot.runtime import cache_files, memory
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


@needs_linux
def test_releasing_part_of_a_file_keeps_what_was_written_beside_it(tmp_path):
    (tmp_path / "file").write_bytes(bytes([1]) * (16 << 20))
    whole, own = cache_files.contents(tmp_path / "file"), memory.allocate(1 << 20)
    whole[99] = whole[-100] = own[:] = 2
    part = whole[100:-100]
    assert part.max() == 1
    before = resident_bytes()
    memory.release(part)
    memory.release(own)
    assert before - resident_bytes() > 8 << 20
    assert (whole[99], whole[-100], part.max(), own.min()) == (2, 2, 1, 2)


def layers_from_the_cache(folder, count, size):
    """A chain of products with variables, each of which doubles its input."""
    names = [f"w{number}" for number in range(count)]
    products = [*(f"p{number}" for number in range(count - 1)), "y"]
    nodes = [node(y, "MatMul", x, w) for x, w, y in zip(["x", *products], names, products)]
    values = {name: 2 * np.eye(size, dtype="f") + 1e-20 * n for n, name in enumerate(names, 1)}
    return load(*map(variable, names), *nodes, variables=values, cache_dir=folder)


@needs_linux
def test_a_process_that_compiles_keeps_only_the_packed_weights(tmp_path):
    layers_from_the_cache(tmp_path, 2, 64)(ones(1, 64))  # It imports the compiler.
    before = resident_bytes()
    function = layers_from_the_cache(tmp_path, 8, 2048)
    np.testing.assert_allclose(function(ones(1, 2048))[0], 2.0**8)
    assert resident_bytes() - before < 1.5 * 8 * 4 * 2048**2


def test_an_assignment_to_a_mapped_variable_outlasts_packing(tmp_path):
    function = layers_from_the_cache(tmp_path, 2, 1024)
    function.variables["w0"] = 3 * np.eye(1024)
    np.testing.assert_allclose(function(ones(1, 1024))[0], 6)
    assert [function.variables[name][500, 500] for name in ("w0", "w1")] == [3, 2]

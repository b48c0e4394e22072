from ctypes import CFUNCTYPE, addressof, c_int64, c_void_p, cast

import pytest
from rewritten import noise, traced

from ingot import hlo
from ingot.cpu.compiler import compile_program
from ingot.cpu.costs import COSTS
from ingot.cpu.plan.threads import task_count
from ingot.cpu.processors import PROCESSORS
from ingot.cpu.target import named_target
from ingot.runtime.options import Options
from ingot.runtime.profile import profile

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


def sites(function, shapes, triple, cpu, threads=1):
    program = hlo.Program(traced(function, *noise(*shapes)))
    return compile_program(program, named_target(triple, cpu), threads, is_timed=True).kernels


def test_every_row_of_costs_names_a_known_cpu():
    assert COSTS.keys() <= {name for names in PROCESSORS.values() for name in names}


@pytest.mark.parametrize(
    ("triple", "cpu", "loops"),
    [
        (X86, "znver3", "+4096/64v"),
        (ARM, "neoverse-n1", "+4096/32v"),
        (ARM, "neoverse-v2", "+4096/64v"),
    ],
)
def test_a_sum_keeps_as_many_vectors_in_flight_as_the_core_needs(triple, cpu, loops):
    (site,) = sites(hlo.reduce_sum, [(4096,)], triple, cpu)
    assert site.loops == loops


def test_a_vector_times_a_matrix_reads_whole_panels_with_sixteen_registers():
    (site,) = sites(hlo.matmul, [(1, 128), (128, 64)], X86, "znver3")
    assert site.loops.startswith("64/64v")


def test_small_work_gets_few_tasks_however_many_threads_there_are():
    costs = COSTS["znver5"]
    assert task_count(costs.worth_a_thread, 64, costs) == 1
    assert 1 < task_count(3 * costs.worth_a_thread, 64, costs) <= 6


def test_a_small_region_of_bands_leaves_most_of_many_threads_alone():
    def softmax(x):
        powers = hlo.exp(x - hlo.reduce_max(x, 1, keepdims=True))
        return powers / hlo.reduce_sum(powers, 1, keepdims=True)

    (region,) = (x for x in sites(softmax, [(256, 512)], X86, "znver5", 64) if x.kind == "tiled")
    assert 1 < region.tasks < 32


def test_a_small_read_of_an_array_does_not_hide_a_large_one():
    (site,) = sites(lambda x: x[:, 3] - hlo.reduce_sum(x, 1), [(400, 640)], X86, "znver5", 2)
    assert site.tasks == 2


def test_finely_cut_work_asks_the_pool_for_few_threads():
    asked = []

    @CFUNCTYPE(
        None, c_void_p, CFUNCTYPE(None, c_void_p, c_int64, c_int64), c_void_p, c_int64, c_int64
    )
    def run(_, task, context, tasks, threads):
        asked.append(threads)
        for number in range(tasks):
            task(context, number, 0)

    arrays, pool = noise((102, 32), (32, 512)), cast(run, c_void_p)
    profile(hlo.Program(traced(hlo.matmul, *arrays)), arrays, Options(64), 0, addressof(pool))
    assert 1 < max(asked) < 32

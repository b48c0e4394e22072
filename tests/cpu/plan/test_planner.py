import itertools

import numpy as np
from rewritten import compiled_for, noise, traced, with_weights

from ingot import hlo
from ingot.codegen.kernels.buffers import Destination, Storage, lay_out
from ingot.cpu.lowering.lower import lower
from ingot.cpu.plan.planner import Planner, Setting
from ingot.cpu.target import named_target
from ingot.passes.pipeline import optimise


def planned(computation, cpu="znver4", threads=2):
    target = named_target("x86_64-unknown-linux-gnu", cpu)
    main = lower(optimise(hlo.Program(computation)), target, threads).main
    return Planner(target, renames=True).plan(main, [Destination()], Setting(threads))


def layers(rows, count=4):
    def run(x, *weights):
        for matrix in weights:
            x = hlo.tanh(x @ matrix)
        return x

    return with_weights(run, noise((rows, 512)), noise(*[(512, 512)] * count))


def test_a_products_tile_fills_the_registers_of_its_target():
    for cpu, loops in ("znver4", "8 64/64v 24/6 +512"), ("haswell", "32 16/16v 24/6 +512"):
        (step,) = planned(layers(24, 1), cpu).steps.values()
        assert (step.shared.nest.kind, str(step.shared.nest)) == ("contraction", loops)


def test_like_layers_share_one_plan():
    middle = [*planned(layers(24, 5)).steps.values()][1:]
    assert len(middle) == 4 and len({step.shared for step in middle}) == 1


def test_a_layer_starts_to_fetch_the_next_ones_weights():
    *steps, last = planned(layers(24)).steps.values()
    assert last.next_weights is None
    for step, following in itertools.pairwise([*steps, last]):
        assert step.next_weights in following.kernel.reads


def test_threads_share_large_work_but_not_small():
    for size, is_shared in (1 << 20, True), (100, False):
        (step,) = planned(traced(hlo.exp, *noise((size,)))).steps.values()
        assert (step.shared.nest.tasks > 1) == is_shared


def test_arrays_share_memory_only_if_their_lives_do_not_overlap():
    rng = np.random.default_rng(0)
    lives = [sorted(rng.integers(0, 30, 2).tolist()) for _ in range(60)]
    storages = [Storage(64 * int(rng.integers(1, 9)), *life) for life in lives]
    offsets, total = lay_out(storages, is_shared=False)
    assert total < sum(x.size for x in storages)
    for a, b in itertools.combinations(storages, 2):
        if a.first <= b.last and b.first <= a.last:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]


def test_the_listing_shows_a_loops_body_inside_it():
    def run(x):
        return hlo.for_loop(0, 1000, lambda _, y: [hlo.sin(y)], [x])[0]

    lines = compiled_for(traced(run, *noise((24,)))).plan.splitlines()
    start = next(number for number, line in enumerate(lines) if "= while <-" in line)
    assert any(line.startswith("    ") and "f32[24] = loop [" in line for line in lines[start:])

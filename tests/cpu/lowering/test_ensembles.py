import signal
import threading

import numpy as np
import pytest
from rewritten import noise, traced
from running import assert_close, compiled

import ingot
from ingot import hlo
from ingot.codegen.ops import Tiled
from ingot.cpu.lowering.ensembles import band_ensembles
from ingot.cpu.target import named_target
from ingot.passes.pipeline import optimise

TARGET = named_target("x86_64-unknown-linux-gnu", "haswell")
MEMBERS, STEPS = 75, 9
(X,) = noise((MEMBERS, 3), dtype=np.float64)
WEIGHTS = np.arange(9.0).reshape(3, 3) / 9


def stepping(step):
    return lambda x: hlo.for_loop(0, STEPS, lambda _, y: step(y), [x])


def trajectories(x):
    def step(i, x, clock, stack):
        turned = hlo.concatenate([x[:, 1:], -x[:, :1]], 1) * hlo.reduce_max(x, 1, keepdims=True)
        x = hlo.tanh(turned @ WEIGHTS + hlo.iota(x.dtype, x.shape, 0) / 50 + clock + X)
        return x, clock * 1.5, hlo.dynamic_update_axis(stack, x[None], 0, i)

    blank = hlo.full((STEPS, *x.shape), 0, x.dtype)
    return hlo.for_loop(0, STEPS, step, [x, hlo.constant(0.1, x.dtype), blank])


def until_large(x, is_masked=lambda wishes: wishes):
    def wishes(x):
        return hlo.reduce_sum(abs(x), 1) < 20

    def step(x):
        return hlo.select(hlo.broadcast(is_masked(wishes(x)), x.shape, [0]), x * 2, x)

    return hlo.while_loop(lambda x: hlo.reduce_any(wishes(x), 0), step, [x])


def lookups(x):
    return hlo.take(hlo.constant(WEIGHTS), (x[:, 0] * 3).astype(hlo.s32), 0) - x


INDEPENDENT = {
    "trajectories": trajectories,
    "masked": until_large,
    "nested": stepping(lambda x: until_large(x)[0] / 7),
    "lookups": stepping(lookups),
}
COUPLED = {
    "mean": stepping(lambda x: x - hlo.reduce_sum(x, 0, keepdims=True) / 99),
    "neighbours": stepping(lambda x: x + hlo.concatenate([x[1:], x[:1]], 0)),
    "pairs": stepping(lambda x: hlo.reduce_max(x[:, None] * x[None], 1)),
    "all go on": lambda x: until_large(x, lambda wishes: wishes | (x[:, 0] > 0)),
}


def before_and_after(function):
    before = optimise(hlo.Program(traced(function, X))).main
    return before, band_ensembles(before, TARGET, 2)


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_members_run_in_bands(name):
    after = band_ensembles(traced(INDEPENDENT[name], X), TARGET, 2)
    assert any(isinstance(op, Tiled) for op in before_and_after(INDEPENDENT[name])[1].ops)
    for have, want in zip(hlo.interpret(after, X), hlo.interpret(traced(INDEPENDENT[name], X), X)):
        assert_close(have, want)


@pytest.mark.parametrize("name", COUPLED)
def test_members_that_affect_each_other_stay_together(name):
    before, after = before_and_after(COUPLED[name])
    assert after is before


@pytest.mark.slow
@pytest.mark.parametrize("name", INDEPENDENT)
def test_the_code_gives_the_interpreters_results(name):
    function = INDEPENDENT[name]
    for have, want in zip(compiled(function, X), hlo.interpret(traced(function, X), X)):
        assert_close(have, want)


@pytest.mark.slow
def test_ctrl_c_stops_a_member_that_never_finishes():
    function = ingot.compile(traced(until_large, X), cache_dir="")
    function(X)
    threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(X * (np.arange(MEMBERS) != 70)[:, None])

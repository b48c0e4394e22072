import numpy as np
import pytest
from rewritten import noise, traced
from running import assert_close, compiled

from ingot import hlo
from ingot.cpu.lowering.distribution import distribute
from ingot.cpu.target import named_target
from ingot.hlo import ops
from ingot.passes.pipeline import optimise

TARGET = named_target("x86_64-unknown-linux-gnu", "znver4")
STEPS = 400


def scan(step, is_reverse=False):
    """`step` takes the counter, two carried scalars and a row, and gives the next two and a row."""

    def function(rows):
        def body(i, a, b, stack):
            at = STEPS - 1 - i if is_reverse else i
            row = hlo.dynamic_slice_axis(rows, 0, at, 1).reshape([2])
            a, b, result = step(i, a, b, row)
            return a, b, hlo.dynamic_update_axis(stack, result.reshape([1, 2]), 0, at)

        one = hlo.constant(1.0, hlo.f64)
        return hlo.for_loop(0, STEPS, body, [one, one, hlo.full_like(rows, 7)])

    return function


def before_and_after(i, a, b, row):
    drive = hlo.exp(row) * hlo.sin(i.astype(hlo.f64))
    return a / 2 + drive[0], b, hlo.log(hlo.stack([a * a + 1, abs(drive[1])], 0) + 1)


def between(i, a, b, row):
    return a / 2 + row[0], b / 2 + hlo.tanh(hlo.sin(a)), hlo.stack([a, b], 0)


def delayed(i, a, b, row):
    return hlo.sin(row[0]), hlo.sin(hlo.exp(a)), hlo.stack([b, a], 0)


def no_recurrence(i, a, b, row):
    return a, b, hlo.exp(row) + a


def all_in_a_cycle(i, a, b, row):
    return hlo.tanh(b + row[0]), hlo.sin(a), hlo.stack([a, b], 0)


def loops_of(computation):
    return [op for op in computation.ops if isinstance(op, ops.While)]


def is_costly(op):
    return isinstance(op, ops.Exp | ops.Log | ops.Sin | ops.Tanh)


@pytest.mark.parametrize("is_reverse", [False, True])
@pytest.mark.parametrize(
    ("step", "loops"), [(before_and_after, 1), (between, 2), (delayed, 2), (no_recurrence, 0)]
)
def test_only_recurrences_stay_in_loops(step, loops, is_reverse):
    (rows,) = noise((STEPS, 2), dtype=np.float64)
    before = optimise(hlo.Program(traced(scan(step, is_reverse), rows))).main
    after = distribute(before, TARGET)
    assert len(loops_of(after)) == loops
    assert not any(is_costly(op) for loop in loops_of(after) for op in loop.body.ops)
    for have, want in zip(hlo.interpret(after, rows), hlo.interpret(before, rows), strict=True):
        assert_close(have, want)


def test_a_loop_that_is_all_one_recurrence_stays_whole():
    before = traced(scan(all_in_a_cycle), *noise((STEPS, 2), dtype=np.float64))
    before = optimise(hlo.Program(before)).main
    assert distribute(before, TARGET) is before


def test_a_long_loop_that_streams_nothing_gets_no_large_arrays():
    def function(x):
        return hlo.for_loop(0, 10**8, lambda i, x: x + hlo.sin(i.astype(hlo.f32)), [x])

    before = optimise(hlo.Program(traced(function, np.float32(0)))).main
    assert distribute(before, TARGET) is before


@pytest.mark.slow
def test_the_code_gives_the_interpreters_results():
    (rows,) = noise((STEPS, 2), dtype=np.float64)
    function = scan(before_and_after, is_reverse=True)
    for have, want in zip(compiled(function, rows), hlo.interpret(traced(function, rows), rows)):
        assert_close(have, want)

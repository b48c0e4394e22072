import numpy as np
import pytest
from rewritten import assert_rewrites, names, noise, traced

from ingot import Error, hlo
from ingot.passes.hoist import hoist
from ingot.passes.inline import inline
from ingot.passes.loop_results import solve_loop_results
from ingot.passes.loop_state import trim_loop_state
from ingot.passes.loops import most_iterations
from ingot.passes.ranges import decide_comparisons
from ingot.passes.recurrence import batch_projections
from ingot.passes.simplify import simplify
from ingot.passes.sink_messages import sink_messages


def loop_in(computation):
    (loop,) = (op for op in computation.ops if isinstance(op, hlo.ops.While))
    return loop


def after(run, function, *arrays):
    """Apply a pass, and check that it keeps the meaning."""
    before = simplify(traced(function, *arrays))
    result = run(before)
    hlo.verify(result)
    np.testing.assert_allclose(
        hlo.interpret(result, *arrays), hlo.interpret(before, *arrays), atol=1e-5
    )
    return result


def test_a_call_is_inlined():
    callee = "f { a = f32[3] parameter(0); ROOT b = f32[3] negate(a) }"
    before = "x = f32[3] parameter(0); ROOT y = f32[3] call(x), to_apply=f"
    assert_rewrites(inline, before, "x = f32[3] parameter(0); ROOT y = f32[3] negate(x)", callee)


def test_a_choice_between_scalars_becomes_a_select_but_one_between_arrays_does_not():
    def choose(flag, x):
        return hlo.cond(flag > 0, lambda: x + 1, lambda: -x)[0]

    assert "conditional" not in names(after(inline, choose, *noise((), ())))
    assert "conditional" in names(after(inline, choose, *noise((), (100,))))


def test_invariant_work_leaves_a_loop_but_a_broadcast_stays():
    def run(x, row):
        return hlo.for_loop(0, 3, lambda i, y: y * hlo.tanh(row), [x])[0]

    result = after(hoist, run, *noise((50, 200), (200,)))
    assert "tanh" in names(result) and "tanh" not in names(loop_in(result).body)
    assert "broadcast" in names(loop_in(result).body)


def test_work_on_inputs_stays_in_its_branch():
    def run(flag, x):
        return hlo.cond(flag > 0, lambda: hlo.tanh(x), lambda: x)[0]

    assert "tanh" not in names(after(hoist, run, *noise((), (100,))))


def test_dead_and_unchanging_state_is_not_carried():
    def run(x):
        return hlo.for_loop(0, 3, lambda i, a, same, dead: (a + same, same, dead * a), [x, x, x])[0]

    loop = loop_in(after(trim_loop_state, run, *noise((4,))))
    assert [x.shape for x in loop.state] == [(), (4,)]


@pytest.mark.parametrize(
    ("start", "condition", "step", "iterations"),
    [
        (0, lambda i: i < 10, 3, 4),
        (0, lambda i: i <= 9, 3, 4),
        (10, lambda i: i > 0, -4, 3),
        (5, lambda i: i < 2, 1, 0),
        (0, lambda i: i > -1, 1, None),
        (0, lambda i: i <= 2**31 - 1, 1, None),
    ],
)
def test_the_trip_count_is_known_unless_the_counter_could_wrap(start, condition, step, iterations):
    computation = hlo.trace(lambda: hlo.while_loop(condition, lambda i: i + step, [start]), [])
    assert most_iterations(loop_in(simplify(computation))) == iterations


@pytest.mark.parametrize(("limit", "checks"), [(8, 0), (7, 1)])
def test_a_check_on_a_counter_is_dropped_only_if_it_always_holds(limit, checks):
    builder = hlo.Builder()

    def body(i, total):
        builder.check((i >= 0) & (i * 2 + 1 < limit), "out of range")
        return total + i

    computation = simplify(builder.build(builder.for_loop(0, 4, body, [0])))
    assert len(loop_in(simplify(decide_comparisons(computation))).body.effects) == checks


def test_a_sum_that_may_wrap_decides_nothing():
    result = after(decide_comparisons, lambda x: hlo.maximum(x, 0) + 1 > 0, np.int32(2**31 - 1))
    assert "compare" in names(result)


def test_the_search_for_an_offending_value_runs_only_on_failure():
    builder = hlo.Builder()
    x = builder.parameter("f32", [100])
    builder.check(hlo.reduce_max(x) < 1, "too large at ", hlo.argmax(x, 0))
    result = sink_messages(builder.build([]))
    hlo.verify(result)
    assert "iota" not in names(result)
    with pytest.raises(Error, match="too large at 7"):
        hlo.interpret(result, np.eye(100, dtype=np.float32)[7])


def test_a_recurrence_projects_all_its_inputs_at_once():
    def run(steps, inward, onward):
        def step(i, h):
            return hlo.tanh(hlo.dynamic_slice_axis(steps, 0, i, 1)[0] @ inward + h @ onward)

        return hlo.for_loop(0, 6, step, [hlo.full((1, 8), 0.0)])[0]

    result = after(lambda x: hoist(batch_projections(x)), run, *noise((6, 1, 5), (5, 8), (8, 8)))
    assert names(result).count("dot") == names(loop_in(result).body).count("dot") == 1


@pytest.mark.parametrize(("iterations", "is_solved"), [(5, True), (4, False)])
def test_a_list_that_a_loop_fills_with_one_array_is_a_broadcast(iterations, is_solved):
    def run(row, rows):
        return hlo.for_loop(
            0, iterations, lambda i, x: hlo.dynamic_update_axis(x, row, 0, i), [rows]
        )[0]

    result = after(solve_loop_results, run, *noise((1, 3), (5, 3)))
    assert ("while" not in names(result)) == is_solved

import numpy as np
import pytest

from ingot import hlo
from ingot.hlo import ops
from ingot.passes.simplify import simplify
from ingot.passes.unroll import unroll

SQUARE = hlo.ArrayType(hlo.s32, (3, 3))


def loop_of(iterations, step):
    def function(x):
        return hlo.for_loop(0, iterations, lambda at, y: step(at, y, x), [x])

    return simplify(hlo.trace(function, [SQUARE]))


def has_loop(computation):
    return any(isinstance(op, ops.While) for op in computation.ops)


@pytest.mark.parametrize("iterations", [0, 1, 5])
def test_a_short_loop_of_light_ops_is_unrolled(iterations):
    rolled, x = loop_of(iterations, lambda at, y, x: (y << at) ^ x), np.eye(3, dtype="int32")
    assert not has_loop(unroll(rolled))
    np.testing.assert_array_equal(hlo.interpret(unroll(rolled), x), hlo.interpret(rolled, x))


def test_a_long_loop_and_a_loop_of_products_stay():
    assert has_loop(unroll(loop_of(100, lambda _, y, x: y + x)))
    assert has_loop(unroll(loop_of(2, lambda _, y, x: y @ x)))


def test_a_loop_with_a_check_stays():
    builder = hlo.Builder()
    x = builder.parameter(hlo.s32)
    results = builder.for_loop(0, 2, lambda at, y: builder.check(y > at, "low") or y + 1, [x])
    assert has_loop(unroll(simplify(builder.build(results))))


@pytest.mark.parametrize("starts", [(0, 1), (1, 0)])
def test_stages_whose_first_is_optional_are_unrolled_inside_a_loop(starts):
    def function(x):
        def stage(at, count, y):
            return at + 1, count + 1, hlo.dynamic_update_axis(y, y[at][None] @ x + at, 0, at)

        def step(number, y):
            first = hlo.select(hlo.equal(number, 3), *starts)
            return hlo.while_loop(lambda at, n, _: (at < 3) & (n < 3), stage, [first, 0, y])[2]

        return hlo.for_loop(0, 20, step, [x])

    rolled, x = simplify(hlo.trace(function, [SQUARE])), np.arange(9, dtype="int32").reshape(3, 3)
    (outer,) = (op for op in unroll(rolled).ops if isinstance(op, ops.While))
    assert not has_loop(outer.body)
    np.testing.assert_array_equal(hlo.interpret(unroll(rolled), x), hlo.interpret(rolled, x))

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

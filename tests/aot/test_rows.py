import numpy as np
import pytest

from ingot import hlo
from ingot.aot.rows import are_independent
from ingot.hlo import f32, s32
from ingot.hlo.sizes import Guards, exact_quotient

ROWS = hlo.symbol("rows")


def build(function):
    builder = hlo.Builder()
    x, weights = builder.parameter(f32, (ROWS, 4, 6)), builder.parameter(f32, (6, 6))
    with Guards({ROWS.symbol: 6}).recording():
        return builder.build([function(builder, x, weights)])


def arguments(rows, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in ((rows, 4, 6), (6, 6))]


def recurrent(builder, x, weights):
    steps = hlo.transpose(x, [1, 0, 2])

    def step(time, state):
        return hlo.tanh(state @ weights + steps[time])

    return builder.for_loop(0, 4, step, [hlo.full((ROWS, 6), 0, f32)])[0]


def checked(builder, x, _):
    builder.check((hlo.reduce_max(x) < 9) & (hlo.reduce_min(x) > -9), "found ", hlo.reduce_sum(x))
    return x


def checked_together(builder, x, _):
    builder.check(hlo.reduce_max(x) - hlo.reduce_min(x) < 9, "too wide")
    return x


def indices(x):
    return hlo.clamp(0, (x * 3).astype(s32), 5)


APART = {
    "dense layer": lambda b, x, w: hlo.maximum(x @ w + w[0], 0),
    "merged with the next axis": lambda b, x, w: (x.reshape([-1, 6]) @ w).reshape([-1, 24]),
    "several results for a row": lambda b, x, w: x.reshape([-1, 3]),
    "softmax": lambda b, x, w: hlo.exp(x) / hlo.reduce_sum(hlo.exp(x), -1, keepdims=True),
    "attention": lambda b, x, w: (x @ hlo.transpose(x, [0, 2, 1])) @ x,
    "embedding": lambda b, x, w: hlo.take(w, indices(x)),
    "gather within rows": lambda b, x, w: hlo.take(x, indices(x[:, 0]), 2, batch_dims=1),
    "slice, pad, join": lambda b, x, w: hlo.concatenate([x[:, 1:], hlo.reverse(x, [2])], 1),
    "argmax": lambda b, x, w: hlo.argmax(x, 2, s32),
    "top k": lambda b, x, w: hlo.top_k(x, 2)[0],
    "running sum": lambda b, x, w: hlo.cumulative(x, hlo.constant(0, f32), hlo.add, 1),
    "recurrence": recurrent,
    "branch on a weight": lambda b, x, w: b.cond(w[0, 0] > 0, lambda: x + 1, lambda: x * 2)[0],
    "checks of extremes": checked,
}

MIXED = {
    "batch statistics": lambda b, x, w: x - hlo.reduce_sum(x, 0, keepdims=True),
    "scaled by the greatest": lambda b, x, w: x / hlo.reduce_max(x),
    "pairs of rows": lambda b, x, w: x[:, 0] @ hlo.transpose(x[:, 0], [1, 0]),
    "reversed": lambda b, x, w: hlo.reverse(x, [0]),
    "rolled": lambda b, x, w: hlo.concatenate([x[1:], x[:1]], 0),
    "numbered": lambda b, x, w: x + hlo.iota(f32, x.shape, 0),
    "divided by their count": lambda b, x, w: x / ROWS,
    "a sum of as many ones": lambda b, x, w: x + hlo.reduce_sum(hlo.full([ROWS], 1, f32)),
    "shifted by their count": lambda b, x, w: hlo.pad_axis(x, 0, 2, ROWS, -ROWS),
    "cut at their count": lambda b, x, w: hlo.slice_axis(x, 2, ROWS % 3, ROWS % 3 + 2),
    "checked by their count": lambda b, x, w: b.check(x[0, 0, 0] < ROWS) or x,
    "some must be large": lambda b, x, w: b.check(hlo.reduce_max(x) > 0) or x,
    "reshaped across rows": lambda b, x, w: x.reshape([4, ROWS, 6]),
    "rows in pairs": lambda b, x, w: x.reshape([3, ROWS * 8]),
    "rows not first": lambda b, x, w: hlo.transpose(x, [1, 0, 2]),
    "gather across rows": lambda b, x, w: hlo.take(x, indices(x[:, 0, 0])),
    "running sum": lambda b, x, w: hlo.cumulative(x, hlo.constant(0, f32), hlo.add, 0),
    "loop until all agree": lambda b, x, w: b.while_loop(
        lambda y: hlo.reduce_max(y) < 9, lambda y: y + 1, [x]
    )[0],
    "branch on all rows": lambda b, x, w: b.cond(hlo.reduce_any(x > 2), lambda: x, lambda: -x)[0],
    "a check of two extremes together": checked_together,
}


@pytest.mark.parametrize("name", APART)
def test_a_computation_that_keeps_rows_apart_is_proven(name):
    assert are_independent(build(APART[name]), ROWS)


@pytest.mark.parametrize("name", MIXED)
def test_a_computation_that_mixes_rows_is_not_proven(name):
    assert not are_independent(build(MIXED[name]), ROWS)


def test_a_result_may_have_no_rows():
    assert are_independent(build(lambda b, x, w: w + 1), ROWS)


def random_step(random, x):
    axis = int(random.integers(x.rank))
    match random.integers(8):
        case 0:
            return hlo.transpose(x, random.permutation(x.rank))
        case 1:
            sizes = [n * k for n in range(1, 25) for k in (1, ROWS)]
            divisors = [n for n in sizes if exact_quotient(x.size, n) is not None]
            return x.reshape([divisors[random.integers(len(divisors))], -1])
        case 2:
            return x + hlo.reduce_max(x, axis, keepdims=True)
        case 3:
            return hlo.reverse(x, [axis])
        case 4:
            return hlo.concatenate([x, x * 2], axis)
        case 5:
            return hlo.slice_axis(x, axis, 0, (x.shape[axis] + 1) // 2)
        case 6:
            return x + hlo.iota(f32, x.shape, axis)
    return hlo.stack([x, -x], axis)


def test_whatever_is_proven_gives_the_same_results_in_parts():
    proven = 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        computation = build(
            lambda b, x, w, r=random: random_step(r, random_step(r, random_step(r, x)))
        )
        if are_independent(computation, ROWS) and computation.root.symbols:
            proven += 1
            x, weights = arguments(6, seed)
            parts = [hlo.interpret(computation, part, weights)[0] for part in np.split(x, [2, 3])]
            (whole,) = hlo.interpret(computation, x, weights)
            np.testing.assert_array_equal(np.concatenate(parts), whole, f"seed {seed}")
    assert 20 < proven < 180

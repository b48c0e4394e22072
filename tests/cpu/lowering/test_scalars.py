import numpy as np
import pytest
from rewritten import noise, traced
from running import assert_close, compiled

from ingot import hlo
from ingot.cpu.lowering.scalars import scalarise
from ingot.cpu.target import named_target
from ingot.hlo import ops
from ingot.passes.simplify import simplify

TARGETS = [named_target("x86_64-unknown-linux-gnu", cpu) for cpu in ("znver4", "x86-64")]


def product(x):
    return x @ hlo.transpose(x, (1, 0)) / 8


def moves(x):
    turned = hlo.concatenate([hlo.reverse(x[1:], [1]), -x[:1]], 0)
    padded = hlo.pad(turned[:, ::2], 7, [(-1, 1), (0, 0, 1)]) + hlo.iota(x.dtype, x.shape, 1)
    return hlo.dynamic_update_slice(padded, x[:1, :2], [5, 1]) + hlo.take(
        x, hlo.constant([2, 0, 9]), 0
    )


def reductions(x):
    total = hlo.reduce(x, 3, hlo.add, [0]) + hlo.argmax(x, 1).astype(x.dtype)
    return hlo.dot(x, x[::-1], ([], []), ([0, 1], [0, 1])) / 9 - total / hlo.reduce_max(abs(x))


def branches(x):
    return hlo.cond(x[0, 0] > 0, lambda: -product(x), lambda: x)[0]


def nested(x):
    return hlo.for_loop(0, 2, lambda _, y: product(y) + x, [x])[0]


def in_a_loop(step):
    return lambda x: hlo.for_loop(0, 9, lambda _, y: step(y), [x])


def carried(computation):
    loop = next(op for op in computation.ops if isinstance(op, ops.While))
    return [x.shape for x in loop.state[1:]]


@pytest.mark.parametrize("step", [product, moves, reductions, branches, nested])
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.cpu)
def test_a_tiny_matrix_is_carried_as_scalars(step, target):
    (x,) = noise((3, 3), dtype=np.float64)
    before = simplify(traced(in_a_loop(step), x))
    after = scalarise(before, target)
    assert carried(after) == [()] * 9
    assert_close(hlo.interpret(after, x)[0], hlo.interpret(before, x)[0], ulps=1e4)


@pytest.mark.slow
@pytest.mark.parametrize("step", [moves, reductions, branches, nested])
def test_the_code_gives_the_interpreters_results(step):
    (x,) = noise((3, 3), dtype=np.float64)
    function = in_a_loop(step)
    assert_close(compiled(function, x)[0], hlo.interpret(traced(function, x), x)[0], ulps=1e4)


@pytest.mark.parametrize(
    ("step", "shape"), [(lambda x: (x * x + 1) * x - 2, (16,)), (product, (5, 5))]
)
def test_elementwise_work_and_larger_matrices_keep_their_vectors(step, shape):
    before = simplify(traced(in_a_loop(step), *noise(shape)))
    assert carried(scalarise(before, TARGETS[0])) == [shape]


@pytest.mark.parametrize("at", [-3, 1, 2, 7])
def test_scalars_are_looked_up_by_selects(at):
    def function(x, at):
        def step(i, x):
            y = product(x)
            rows = hlo.take(y, hlo.stack([at, i, at - 1], 0), 0)
            return rows + hlo.dynamic_slice_axis(y, 1, at, 1)

        return hlo.for_loop(0, 9, step, [x])

    arguments = *noise((3, 3), dtype=np.float64), np.int32(at)
    before = simplify(traced(function, *arguments))
    after = scalarise(before, TARGETS[0])
    (loop,) = (op for op in after.ops if isinstance(op, ops.While))
    assert not any(isinstance(op, ops.Gather | ops.DynamicSlice) for op in loop.body.ops)
    assert_close(*(hlo.interpret(x, *arguments)[0] for x in (after, before)), ulps=1e4)

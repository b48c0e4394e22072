import numpy as np
import pytest
from rewritten import names, noise, traced

from ingot import hlo
from ingot.passes.pipeline import optimise


def optimised(function, inputs, weights):
    arrays = [*inputs, *weights]
    computation = traced(function, *arrays)
    split = optimise(hlo.Program(computation, frozenset(range(len(inputs), len(arrays)))))
    prepare, sources = split.preparation()
    prepared = hlo.interpret(prepare, *(arrays[number] for number in sources))
    (got,) = hlo.interpret(split.main, *arrays, *prepared)
    np.testing.assert_allclose(got, hlo.interpret(computation, *arrays), rtol=1e-4, atol=1e-4)
    return split


def test_work_on_weights_alone_is_prepared():
    split = optimised(lambda x, w: x * hlo.exp(w), noise((3, 8)), noise((8,)))
    assert "exponential" not in names(split.main)
    assert [weight.shape for weight in split.weights] == [(8,)]


def test_narrow_weights_are_not_widened_ahead_of_the_call():
    table = np.ones((300, 300), np.int8)
    split = optimised(lambda x, w: x + w.astype("f32"), noise((300, 300)), [table])
    assert [weight.dtype for weight in split.weights] == [hlo.s8]


def test_a_variable_that_the_program_updates_is_not_a_weight():
    computation = traced(lambda w: (hlo.exp(w), w + 1), *noise((8,)))
    assert not optimise(hlo.Program(computation, frozenset([0]), (0,))).weights


def test_weights_are_prepared_for_a_branch_too():
    def run(flag, x, w):
        return hlo.cond(flag > 0, lambda: x * hlo.exp(w), lambda: x)[0]

    split = optimised(run, noise((), (8,)), noise((8,)))
    assert "exponential" in names(split.preparation()[0])


def test_the_steps_after_a_product_stay_as_they_are_written():
    def run(x, kernel, mean, scale):
        return (x @ kernel - mean) * scale

    result = optimised(run, noise((3, 4)), noise((4, 5), (5,), (5,))).main.root[0]
    assert (result.name, result.lhs.name, result.lhs.lhs.name) == ("multiply", "subtract", "dot")


@pytest.mark.parametrize(("size", "is_prepared"), [(300, True), (3000, False)])
def test_an_approximated_table_and_its_maximum_are_made_on_the_same_side(size, is_prepared):
    def run(x, w):
        table = hlo.exp(w[:, None] * w)
        return x * table - hlo.reduce_max(table, 0)

    split = optimised(run, noise(()), [noise((size,))[0] / 4])
    sides = {"exponential", "reduce"} & set(names(split.preparation()[0]))
    assert sides == ({"exponential", "reduce"} if is_prepared else set())
    assert ("exponential" in names(split.main)) != is_prepared

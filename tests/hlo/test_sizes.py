import itertools
import operator
import pickle
import random

import pytest

import ingot
from ingot.hlo.sizes import (
    Guards,
    Undecided,
    at_most,
    bound_of,
    equal_only_if_proved,
    exact_quotient,
    greatest,
    least,
    same,
    substitute,
    symbol,
)

M, N = symbol("m", 0), symbol("n", 1)
POINTS = [
    {M.symbol: m, N.symbol: n} for m, n in itertools.product((0, 1, 2, 7, 64), (1, 2, 3, 17, 96))
]


def expression(rng, depth):
    """A function that takes integers and sizes alike."""
    if not depth:
        number = rng.randint(-5, 9)
        return rng.choice([lambda m, n: m, lambda m, n: n, lambda m, n: number])
    left, right = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    op = rng.choice(
        [operator.add, operator.sub, operator.mul, least, greatest, operator.floordiv, operator.mod]
    )
    if op in (operator.floordiv, operator.mod):
        divisor = rng.choice([2, 3, 4, 6, 16, None])
        return lambda m, n: op(left(m, n), divisor or n)
    return lambda m, n: op(left(m, n), right(m, n))


def test_the_normal_form_keeps_every_value():
    rng = random.Random(0)
    for _ in range(300):
        function = expression(rng, 3)
        size = function(M, N)
        for point in POINTS:
            assert substitute(size, point) == function(*point.values()), size


def test_whatever_is_proved_holds():
    rng, proofs = random.Random(1), 0
    for _ in range(600):
        a, b = expression(rng, 2)(M, N), expression(rng, 2)(M, N)
        if at_most(a, b):
            proofs += 1
            assert all(substitute(b - a, point) >= 0 for point in POINTS), (a, b)
    assert proofs > 100


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((N + 1) // 2 // 2, (N + 1) // 4),
        (6 * M * N // (2 * N), 3 * M),
        (N // 4 * 4 + N % 4, N),
        (least(N, N + M), N),
    ],
)
def test_equal_sizes_have_one_form(a, b):
    assert same(a, b)


def test_an_exact_quotient_is_found_only_where_there_is_one():
    assert same(exact_quotient(M * N + N, M + 1), N)
    assert exact_quotient(M * N + 1, N) is None


def test_a_size_that_data_decides_has_a_bound_in_the_arguments():
    found = symbol("found", 0, most=N)
    assert same(bound_of(3 * found + M, frozenset([M.symbol, N.symbol])), 3 * N + M)


def test_a_question_is_answered_from_the_example_and_becomes_a_guard():
    with Guards({N.symbol: 12}).recording() as guards:
        assert N > 0 and not guards.conditions
        assert N > 4 and N % 3 == 0
    served = [n for n in range(1, 13) if all(x.holds({N.symbol: n}) for x in guards.conditions)]
    assert served == [6, 9, 12]


def test_an_optimisation_does_not_tie_sizes_that_merely_coincide():
    with Guards({M.symbol: 3, N.symbol: 3}).recording() as guards, equal_only_if_proved():
        assert M != N
    assert not guards.conditions


def test_a_question_with_no_example_is_an_error():
    with pytest.raises(Undecided, match="known only at run time"):
        int(N)


def test_a_size_survives_pickling():
    size = least((N + 3) // 4, M) * N
    assert same(pickle.loads(pickle.dumps(size)), size)


def test_a_name_must_be_an_identifier():
    with pytest.raises(ingot.Error, match="identifier"):
        symbol("a b")


def test_one_minimum_is_proved_to_be_below_another():
    n = symbol("n")
    assert at_most(least(n, 29), least(n, 100)) and at_most(greatest(n, 100), greatest(n, 290))

import itertools

import numpy as np
import pytest

from ingot.codegen.index import (
    Division,
    Index,
    InductionVariable,
    Quotient,
    dense_strides,
    offset_of,
    reshaped,
)


def value(index, given):
    def of(atom):
        if isinstance(atom, Division):
            return divmod(value(atom.dividend, given), atom.divisor)[not isinstance(atom, Quotient)]
        return given[atom]

    return index.constant + sum(factor * of(atom) for atom, factor in index.terms.items())


@pytest.mark.parametrize("seed", range(60))
def test_division_is_exact_and_stays_in_its_range(seed):
    random = np.random.default_rng(seed)
    variables = [InductionVariable(0, int(high)) for high in random.integers(1, 6, 3)]
    factors = random.choice([-6, -1, 1, 2, 3, 4, 8, 12], 3).tolist()
    index = Index(dict(zip(variables, factors)), int(random.integers(-9, 9)))
    divisor = int(random.choice([2, 3, 4, 6, 8, 24]))
    parts = divmod(index, divisor)
    for numbers in itertools.product(*(range(x.high + 1) for x in variables)):
        given = dict(zip(variables, numbers))
        got = tuple(value(part, given) for part in parts)
        assert got == divmod(value(index, given), divisor)
        assert all(part.low <= number <= part.high for part, number in zip(parts, got))


def test_a_reshape_leaves_no_division_in_a_dense_offset():
    rows, columns = InductionVariable(0, 14), InductionVariable(0, 13)
    position = reshaped((Index.of(rows), Index.of(columns)), (15, 14), (2, 3, 5, 7))
    assert offset_of(position, dense_strides((2, 3, 5, 7))) == Index({rows: 14, columns: 1})

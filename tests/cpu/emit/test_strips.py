import numpy as np
import pytest
from random_programs import assert_matches_interpreter

from ingot import hlo


@pytest.mark.parametrize("shape", [(515,), (40_001,), (3, 1100)])
def test_a_long_chain_keeps_its_values_when_it_runs_in_segments(shape):
    def chain(x, row):
        early, is_large = hlo.exp(x), x > 0.5
        late = hlo.tanh(hlo.log1p(hlo.erf(early) / hlo.cosh(row)))
        return early, hlo.select(is_large, hlo.sin(late), early)

    random = np.random.default_rng(0)
    arrays = [random.normal(size=size).astype(np.float32) for size in (shape, shape[-1:])]
    computation = hlo.trace(chain, map(hlo.ArrayType.of, arrays))
    assert_matches_interpreter(computation, arrays, threads=2)

import numpy as np
import pytest
from rewritten import names, noise, traced
from running import compiled

from ingot import hlo
from ingot.cpu.lowering.blanks import leave_blank
from ingot.passes.simplify import simplify

ROWS = 20
CASES = {
    "forwards": (ROWS, lambda at: at, False, True),
    "backwards": (ROWS, lambda at: ROWS - at - 1, False, True),
    "too few iterations": (ROWS - 1, lambda at: at, False, False),
    "a row too late": (ROWS, lambda at: at + 1, False, False),
    "read meanwhile": (ROWS, lambda at: at, True, False),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_only_an_array_that_is_overwritten_unread_is_left_blank(case):
    iterations, place, is_read, is_blank = case

    def stack(x):
        def step(at, total, rows):
            added = rows[-1] if is_read else x
            return total + added, hlo.dynamic_update_axis(rows, total[None], 0, place(at))

        return hlo.for_loop(0, iterations, step, [x, hlo.full([ROWS, 30], 7, x.dtype)])

    (x,) = noise((30,))
    computation = simplify(traced(stack, x))
    assert ("blank" in names(leave_blank(computation))) == is_blank
    np.testing.assert_array_equal(compiled(stack, x)[1], hlo.interpret(computation, x)[1])

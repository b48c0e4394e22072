import itertools

import numpy as np
import pytest
from rewritten import noise

from ingot import hlo
from ingot.passes.widening import can_widen, widened

RUNS = 5
X, Y = noise((3, 4, RUNS), (4, 3, RUNS))
AT = np.array([0, 2, -1, 9, 1], "int32")
CASES = {
    "elementwise": (lambda x, y: x * y, [X, X + 1]),
    "broadcast": (lambda x: hlo.broadcast(x, (3, 2, 4), (0, 2)), [X]),
    "reshape": (lambda x: x.reshape([2, 6]), [X]),
    "transpose": (lambda x: hlo.transpose(x, (1, 0)), [X]),
    "reverse": (lambda x: hlo.reverse(x, [1]), [X]),
    "slice": (lambda x: hlo.slice(x, (1, 0), (3, 4), (1, 2)), [X]),
    "pad": (lambda x: hlo.pad(x, 7, [(1, -1, 0), (0, 2, 1)]), [X]),
    "concatenate": (lambda x, y: hlo.concatenate([x, y], 1), [X, -X]),
    "reduce": (lambda x: hlo.reduce_max(x, 1), [X]),
    "dot": (lambda x, y: hlo.dot(x, y, ([0], [1])), [X, Y]),
    "batched dot": (lambda x, y: hlo.dot(x, y, ([1], [0]), ([0], [1])), [X, Y]),
    "outer product": (lambda x, y: hlo.dot(x, y, ([], [])), [X, Y]),
    "gather": (lambda x, at: hlo.take(x, at, 1), [X, np.stack([AT, AT[::-1]])]),
    "dynamic slice": (lambda x, i, j: hlo.dynamic_slice(x, [i, j], (2, 1)), [X, AT, AT[::-1]]),
    "update": (lambda x, y: hlo.dynamic_update_slice(x, y, [1, 5]), [X, Y[:2, :2]]),
}


@pytest.mark.parametrize("name", CASES)
def test_each_lane_holds_one_run_whichever_operands_vary(name):
    function, arrays = CASES[name]
    for varies in list(itertools.product([False, True], repeat=len(arrays)))[1:]:
        runs = [
            function(*(hlo.constant(x[..., run * own]) for x, own in zip(arrays, varies)))
            for run in range(RUNS)
        ]
        operands = [hlo.constant(x if own else x[..., 0]) for x, own in zip(arrays, varies)]
        assert can_widen(runs[0], lambda x: False)
        result = widened(runs[0], [*operands, *runs[0].operands[len(operands) :]], RUNS)
        expected = np.stack([hlo.evaluate(run) for run in runs], -1)
        np.testing.assert_allclose(hlo.evaluate(result), expected, rtol=1e-5, atol=1e-6)

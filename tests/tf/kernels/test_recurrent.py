import numpy as np
import pytest
from op_tables import call, floats, raw_op, table
from oracle import assert_matches

STATE = floats(2, 4) * 3, floats(4, 2).T.copy()
WEIGHTS = floats(7, 16), *floats(3, 4), floats(16)


@table(
    call("LSTMBlockCell", floats(2, 3), *STATE, *WEIGHTS),
    call("LSTMBlockCell", floats(2, 3), *STATE, *WEIGHTS, 0.5, -1.0, True),
    call("GRUBlockCell", floats(2, 3), STATE[0], floats(7, 8), floats(7, 4), floats(8), floats(4)),
)
def test_cells_match_tensorflow(row):
    row.assert_matches()


@pytest.mark.slow
@pytest.mark.parametrize("op", ["BlockLSTM", "BlockLSTMV2"])
def test_a_sequence_stops_at_its_length(op):
    def run(*inputs):
        results = raw_op(op, *inputs, use_peephole=True)
        return results.cs, results.h, [each[:3] for each in results]  # The rest is undefined.

    assert_matches(run, np.array(3), floats(5, 2, 3), *STATE, *WEIGHTS)

import numpy as np
import pytest
from op_tables import call, floats, raw_op, table
from oracle import assert_matches

STATE = floats(2, 4) * 3, floats(4, 2).T.copy()
WEIGHTS = floats(7, 16), *floats(3, 4), floats(16)
GRU = floats(2, 3), STATE[0], floats(7, 8), floats(7, 4), floats(8), floats(4)


@table(
    call("LSTMBlockCellGrad", floats(2, 3), *STATE, *WEIGHTS, *floats(8, 2, 4), False),
    call("LSTMBlockCellGrad", floats(2, 3), *STATE, *WEIGHTS, *floats(8, 2, 4), True),
    call("GRUBlockCellGrad", *GRU, *floats(4, 2, 4)),
)
def test_cells_match_tensorflow(row):
    row.assert_matches()


@pytest.mark.slow
@pytest.mark.parametrize(("op", "peeps"), [("BlockLSTMGrad", True), ("BlockLSTMGradV2", False)])
def test_what_lies_past_a_sequences_length_is_ignored(op, peeps):
    x, histories = floats(5, 2, 3).copy(), floats(9, 5, 2, 4) / 2
    x[3:] = histories[:, 3:] = np.nan
    inputs = np.array(3), x, *STATE, *WEIGHTS, *histories
    assert_matches(lambda *inputs: raw_op(op, *inputs, use_peephole=peeps), *inputs)

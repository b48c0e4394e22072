import numpy as np
from running import compiled, normal

from ingot import hlo


def test_lanes_whose_indices_are_all_one_scalar_read_one_element():
    table, index = normal((40,)), np.int32(38)
    (result,) = compiled(lambda x, at: hlo.take(x, hlo.full([20], at), 0), table, index)
    np.testing.assert_array_equal(result, np.full(20, table[38]))

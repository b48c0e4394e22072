import numpy as np
import pytest
from running import compiled, normal

from ingot import hlo


def test_lanes_whose_indices_are_all_one_scalar_read_one_element():
    table, index = normal((40,)), np.int32(38)
    (result,) = compiled(lambda x, at: hlo.take(x, hlo.full([20], at), 0), table, index)
    np.testing.assert_array_equal(result, np.full(20, table[38]))


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float64", (12,)), ("float32", (17,)), ("int32", (5, 3)), ("int64", (2,))]
)
def test_a_table_that_fits_in_registers_gives_clamped_rows(dtype, shape):
    table, indices = (normal(shape) * 99).astype(dtype), np.arange(-4, 33, dtype="int32")
    (result,) = compiled(lambda x, at: hlo.take(x, at, 0), table, indices)
    np.testing.assert_array_equal(result, table.take(indices, 0, mode="clip"))

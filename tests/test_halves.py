import ml_dtypes
import numpy as np
import pytest
from rewritten import noise

from ingot.halves import exact_half


def rounded(dtype):
    return noise((400, 400))[0].astype(dtype).astype(np.float32)


@pytest.mark.parametrize(("dtype", "half"), [(ml_dtypes.bfloat16, "bf16"), (np.float16, "f16")])
def test_every_number_of_a_type_is_held_by_it(dtype, half):
    numbers = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
    matrix = np.tile(numbers[np.isfinite(numbers)], (3, 1))
    assert exact_half(matrix) == exact_half(matrix.T) == half


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("place", [0, 1, 77_777, -1])
def test_one_finer_number_anywhere_is_noticed(dtype, place):
    matrix = rounded(dtype)
    matrix.flat[place] = 1 + 2.0**-11
    assert exact_half(matrix) is None


@pytest.mark.parametrize("number", [2.0**16, -(2.0**16), 2.0**-25, 1.5 * 2.0**-24, np.nan])
def test_few_digits_are_not_enough_outside_the_range_of_float16(number):
    matrix = rounded(np.float16)
    matrix[-1, -1] = number
    assert exact_half(matrix) is None


def test_small_matrices_vectors_and_fresh_state_are_left_alone():
    matrix = rounded(np.float16)
    others = matrix[:100], matrix.ravel(), matrix.astype(np.float64), np.zeros_like(matrix)
    assert [exact_half(x) for x in others] == [None] * 4

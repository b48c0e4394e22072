"""Finds float32 weights that 16 bits hold exactly, as those of a model trained in halves do."""

from __future__ import annotations

from typing import Literal

import numpy as np

Half = Literal["bf16", "f16"]

_LEAST_BYTES = 512 << 10
"""A smaller matrix is read from a cache, and would gain little."""
_SAMPLES, _CHUNK = 256, 1 << 16
_BELOW_BF16, _BELOW_F16 = 0xFFFF, 0x1FFF
"""The bits of a float32 that each type lacks."""
_F16 = np.finfo(np.float16)


def exact_half(array: np.ndarray) -> Half | None:
    """The 16-bit type that holds every element of a large matrix, if there is one.

    One value throughout does not count, since that is how state starts, such as an optimiser's.
    """
    if array.dtype != np.float32 or array.ndim < 2 or array.nbytes < _LEAST_BYTES:
        return None
    sample = array.flat[:: array.size // _SAMPLES + 1].view(np.uint32)
    if np.any(sample & _BELOW_F16) or np.all(sample == sample[0]):
        return None
    numbers = array.ravel("K")
    used = np.bitwise_or.reduce(numbers.view(np.uint32))
    if not used & _BELOW_BF16:
        return "bf16"
    chunks = (numbers[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))
    return "f16" if not used & _BELOW_F16 and all(map(_is_in_range_of_f16, chunks)) else None


def _is_in_range_of_f16(numbers: np.ndarray) -> bool:
    """This is several times as quick as NumPy's conversion."""
    if not -_F16.max <= numbers.min() <= numbers.max() <= _F16.max:
        return False
    steps = numbers / np.float32(_F16.smallest_subnormal)
    return np.array_equal(np.rint(steps), steps)

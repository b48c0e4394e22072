"""Random numbers: streams of bits, and the distributions drawn from them."""

from ingot.lib.random.distributions import (
    categorical,
    full_integers,
    gamma,
    integers,
    normal,
    normal_between,
    permutation,
    truncated_normal,
    uniform,
)
from ingot.lib.random.streams import Stream, generate_bits

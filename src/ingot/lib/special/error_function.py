"""The complement and the inverses of the error function, with no loops or branches."""

import math

import numpy as np

from ingot import hlo
from ingot.hlo import Value, ops
from ingot.lib.precision import halves_in_f32
from ingot.lib.special.polynomials import approximate

_CENTRAL_DEPTH = 6.25


def erfc(x: Value) -> Value:
    return ops.Erfc(x)


def _central_ratio(depth: float) -> float:
    """erfinv(x) / x, where `depth` is -log(1 - x²)."""
    from statistics import NormalDist  # Slow to import, and few programs need it.

    x = math.sqrt(-math.expm1(-depth))
    return -NormalDist().inv_cdf(math.exp(-depth) / (2 + 2 * x)) / (math.sqrt(2) * x)


def _tail_ratio(log_depth: float) -> float:
    return _central_ratio(math.exp(log_depth)) * math.exp(-log_depth / 2)


def _inverse(x: Value, complement: Value) -> Value:
    """erfinv(x), given 1 - x² to full precision."""
    depth = -hlo.log(complement)
    central = approximate(_central_ratio, depth, 0, _CENTRAL_DEPTH)
    deepest = -math.log(np.finfo(x.dtype.numpy).smallest_normal)
    span = math.log(_CENTRAL_DEPTH), math.log(deepest)
    tail = approximate(_tail_ratio, hlo.minimum(hlo.log(depth), span[1]), *span) * hlo.sqrt(depth)
    return x * hlo.select(depth < _CENTRAL_DEPTH, central, tail)


@halves_in_f32
def erfinv(x: Value) -> Value:
    return _inverse(x, (1 - x) * (1 + x))


@halves_in_f32
def ndtri(p: Value) -> Value:
    """The quantile function of the standard normal distribution."""
    return _inverse(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2)

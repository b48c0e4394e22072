"""Decides at run time whether Winograd's error is small against each output's own terms.

The weights are bounded as `|w[tap, c, o]| <= scale[o] * ceiling[c]`. An output's error is then
about a rounding of `scale[o]` times the largest pixel in its tile, weighted by `ceiling`.

A weight is *weak* if it is far below `scale[o] * gain[c]`. The others give a lower bound on the
magnitudes of an output's terms: the window's 1-norm, weighted by `gain`, less the most that could
meet weak weights. By Cauchy and Schwarz, that is its 2-norm times the root of their number.

So outliers, pruned or masked kernels, isolated inputs, infinities and NaN all fail one inequality.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value, Window

_WEAK = 2.0**-13
_FEWEST_TERMS = 2
"""Counted as weak in any kernel, so that no output rests on one weight that is nearly so."""
_WIDEST_RANGE = 256
"""How far an image's largest pixel may exceed the mean of any window that is not blank."""
_COARSE_BITS = 10
_LEAST_GAIN, _MOST_GAIN, _LEAST_SQUARE = 1e-15, 1e30, 1e-30
"""Between these, no transform overflows unless a square does, and no lost square matters."""


class _Kernel(NamedTuple):
    gain: Value
    """For each input channel, the sum of its weights' magnitudes."""
    ceiling: Value
    """The same, raised for dead channels, whose noise would otherwise set a dead output's scale."""
    weak: Value
    """The most weak weights that any output has, or infinity if the kernel is ruled out."""


def inspect_windows(image: Value, kernel: Value, window: Window) -> tuple[Value, Value]:
    """Whether all windows that are not blank come out accurately, and which ones are blank.

    Both arrays have their channels last. A blank window's terms are all zero, and the caller must
    write that zero itself.
    """
    gain, ceiling, weak = _summarised(kernel)
    norms = hlo.reduce_sum(hlo.abs(image * gain), -1)
    raised = image * ceiling
    squares = hlo.reduce_sum(raised * raised, -1)
    norm, square = (_window_sums(x, window) for x in (norms, squares))
    largest = hlo.reduce_max(squares, range(1, squares.rank)) + _LEAST_SQUARE
    error = hlo.sqrt(largest * (math.prod(kernel.shape[:-1]) * math.prod(window.size)))
    surplus = norm - hlo.broadcast(error / _WIDEST_RANGE, norm.shape, [0])
    is_blank = hlo.equal(norm, 0)
    is_accurate = (surplus > 0) & (surplus * surplus > square * weak)
    return hlo.reduce_all(is_blank | is_accurate), is_blank


def _window_sums(pixels: Value, window: Window) -> Value:
    over_images = Window.of(
        [1, *window.size], pad=[(0, 0), *window.pad], rhs_dilate=[1, *window.rhs_dilate]
    )
    return hlo.reduce_window(pixels, 0, hlo.add, over_images)


def _summarised(kernel: Value) -> _Kernel:
    sizes = hlo.abs(kernel).reshape((-1, *kernel.shape[-2:]))
    gain = hlo.reduce_sum(sizes, [0, 2])
    ceiling = gain + (hlo.reduce_sum(gain) / (16 * gain.size) + _LEAST_GAIN)
    pairs = hlo.reduce_max(sizes, 0)
    scale = hlo.reduce_max(pairs / ceiling[:, None], 0)
    is_weak = sizes < gain[:, None] * (scale * _WEAK)
    weak = hlo.reduce_max(hlo.reduce_sum(is_weak.astype(hlo.f32), [0, 1])) + _FEWEST_TERMS
    is_fit = ~_has_coarse_output(sizes, hlo.reduce_max(pairs, 0))
    is_fit &= hlo.reduce_max(gain) < _MOST_GAIN
    return _Kernel(gain, ceiling, hlo.select(is_fit, weak, math.inf))


def _has_coarse_output(sizes: Value, largest: Value) -> Value:
    """Whether some output's weights are all integers or short fractions, whose sums are exact."""
    # Adding this rounds to the grid, which is never wider than one.
    shifter = hlo.minimum(largest * 2.0**-_COARSE_BITS, 1) * 2.0**sizes.dtype.mantissa_bits
    is_on_grid = hlo.reduce_all(hlo.equal(sizes + shifter - shifter, sizes), [0, 1])
    return hlo.reduce_any(is_on_grid & (largest > 0))

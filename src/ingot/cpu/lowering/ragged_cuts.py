"""Cuts a region whose sizes vary, so that a band holds about the same bytes at every size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ingot.cpu.abi import round_up
from ingot.cpu.ops import Cut
from ingot.hlo import Shape
from ingot.hlo.sizes import Size, Symbol, Symbolic, greatest, least, substitute, symbols_in

ROWS_OF_A_PRODUCT = 42
"""Enough to repay reading the other operand, and whole register tiles of 6, 7 or 14 rows."""

_FAR = 1 << 24


def degree(size: Size) -> int:
    """The power with which a size grows, when all its symbols grow together."""
    near, far = (
        max(abs(substitute(size, dict.fromkeys(symbols_in([size]), value))), 1)
        for value in (_FAR, 2 * _FAR)
    )
    return round(math.log2(far / near))


def cuts_of(shape: Shape, axes: Sequence[int], rows: Size, multiple: int) -> list[Cut]:
    """Bands of up to `rows` rows of the last of `axes`, which span the others if it has fewer."""
    *outer, last = axes
    cuts = [Cut(last, shape[last], least(shape[last], round_up(rows, multiple)), multiple)]
    for axis in reversed(outer):
        rows = greatest(rows // cuts[0].rows, 1)
        cuts.insert(0, Cut(axis, shape[axis], least(shape[axis], rows)))
    return cuts


def heights_of(cuts: Sequence[Cut], depth: int) -> list[Symbolic]:
    """Symbols for the rows of a band. Like regions get the same ones, and so share their code."""
    return [
        Symbol(f"band.{depth}.{number}", 1, _typical(cut), cut.height).size
        for number, cut in enumerate(cuts)
    ]


def _typical(cut: Cut) -> int:
    rows, height = (x.hint if isinstance(x, Symbolic) else x for x in (cut.rows, cut.height))
    return max(min(round_up(-(-rows // -(-rows // height)), cut.multiple), height), 1)

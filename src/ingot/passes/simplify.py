"""Folds constants, shares equal ops, and applies the identities in `rules/`."""

from ingot.hlo import Computation
from ingot.passes.rewriting import Rewriter, rewrites_in
from ingot.passes.rules import algebra, constants, dequantised, scatters, shapes, sizes

_REWRITER = Rewriter(rewrites_in(constants, sizes, algebra, dequantised, shapes, scatters))


def simplify(computation: Computation) -> Computation:
    return _REWRITER.run(computation)

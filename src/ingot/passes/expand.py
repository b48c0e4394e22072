"""Replaces the ops that no back end implements by their algorithms from `lib`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ingot.hlo import Computation, Value, ops, precise_products
from ingot.lib import linalg
from ingot.lib.custom_calls import built_in
from ingot.lib.fft import fft
from ingot.lib.random import generate_bits
from ingot.passes.rewriting import inherit_origin

EXPANSIONS: dict[type[Value], Callable[[Any], Value]] = {
    ops.Cholesky: lambda op: linalg.cholesky(op.operand, op.lower),
    ops.CustomCall: built_in,
    ops.Fft: lambda op: fft(op.operand, op.fft_type, op.fft_length),
    ops.RngBitGenerator: generate_bits,
    ops.TriangularSolve: lambda op: linalg.triangular_solve(op.a, op.b, **op.attributes),
}
"""What stands for each such op. It must be made only of ops that need no expansion."""


def expand(computation: Computation) -> Computation:
    @functools.cache
    def expanded(inner: Computation) -> Computation:
        return inner.transform(replace)

    def replace(_: Value, op: Value) -> Value:
        expansion = EXPANSIONS.get(type(op))
        return inherit_origin(expansion(op), op) if expansion else op.with_computations(expanded)

    with precise_products():
        return expanded(computation)

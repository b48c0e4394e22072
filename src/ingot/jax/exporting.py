"""Gives a JAX function as a computation, for a build ahead of time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from ingot.errors import UnsupportedError
from ingot.hlo import Computation
from ingot.hlo.text.jaxlib_modules import read_module
from ingot.jax import internals


def computation_of(function: Any, arguments: Sequence[Any]) -> Computation:
    """Its parameters are all the arrays in `arguments`, and what it closes over is constant."""
    jitted = function if hasattr(function, "trace") else jax.jit(function)
    traced = jitted.trace(*arguments).jaxpr
    flat = jax.jit(jaxpr_as_fun(traced), keep_unused=True)
    try:
        exported = jax.export.export(flat, platforms=["cpu"])(*traced.in_avals)
    except (NotImplementedError, ValueError) as error:
        raise UnsupportedError(
            f"JAX cannot export the function: {error}\n"
            "hint: an object cannot call Python; for Equinox's errors, set EQX_ON_ERROR=nan"
        ) from None
    return read_module(internals.as_xla_computation(exported.mlir_module_serialized))

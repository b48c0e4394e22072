"""Runs JAX programs as ingot's code, behind JAX's own tracing, caches and dispatch.

A module that JAX hands to XLA is compiled by ingot, and XLA gets a stub with the same signature
whose one op calls that code.
"""

try:
    import jax as _
except ImportError:
    from ingot.errors import UnsupportedError

    raise UnsupportedError("ingot.jax needs JAX; run `pip install 'ingot[jax]'`") from None

from ingot.jax.functions import jit
from ingot.jax.routing import Decision, FallbackWarning, decisions, disable, enable

__all__ = ["Decision", "FallbackWarning", "decisions", "disable", "enable", "jit"]

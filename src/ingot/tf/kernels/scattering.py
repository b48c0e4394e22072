"""Ops that write to an array or a variable at indices."""

from __future__ import annotations

from ingot import hlo
from ingot.errors import Error
from ingot.hlo import Value, pred
from ingot.lib import indexing
from ingot.lib.indexing import Combiner
from ingot.tf.context import Context
from ingot.tf.kernels.index_checks import (
    check_coordinates,
    check_each,
    check_range,
    ignores_bad_indices,
)
from ingot.tf.kernels.operands import as_sizes, require_least_rank, require_shape
from ingot.tf.registry import Sizes, Variable, kernel


def _add(old: Value, new: Value) -> Value:
    return old | new if old.dtype is pred else old + new


def _subtract(old: Value, new: Value) -> Value:
    return old ^ new if old.dtype is pred else old - new


_ND_COMBINERS: dict[str, Combiner] = {
    "Update": indexing.overwrite,
    "Add": _add,
    "Sub": _subtract,
    "Min": hlo.minimum,
    "Max": hlo.maximum,
}
_COMBINERS: dict[str, Combiner] = {**_ND_COMBINERS, "Mul": hlo.multiply, "Div": hlo.divide}


def _combiner(op: str) -> Combiner:
    """The last word of an op's name says how it combines."""
    return next(combiner for word, combiner in _COMBINERS.items() if op.endswith(word))


@kernel("ScatterNd")
def scatter_nd(
    context: Context, indices: Value, updates: Value, shape: Sizes, *, bad_indices_policy: str = ""
) -> Value:
    zeros = hlo.full(as_sizes(shape, "shape"), 0, updates.dtype)
    return _scatter_nd(context, zeros, indices, updates, _add, bad_indices_policy)


@kernel(*(f"TensorScatter{word}" for word in _ND_COMBINERS))
def tensor_scatter(
    context: Context, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    return _scatter_nd(context, x, indices, updates, _combiner(context.op), bad_indices_policy)


@kernel(*(f"{kind}ScatterNd{word}" for kind in ("Resource", "") for word in _ND_COMBINERS))
def variable_scatter_nd(
    context: Context,
    variable: Variable,
    indices: Value,
    updates: Value,
    *,
    bad_indices_policy: str = "",
) -> Variable | None:
    x = variable.read()
    if indices.rank == 1 and updates.rank == x.rank:  # Here a vector may be a list of rows.
        indices = indices[:, None]
    combiner = _combiner(context.op)
    variable.write(_scatter_nd(context, x, indices, updates, combiner, bad_indices_policy))
    return variable if variable.is_reference else None


@kernel(*(f"{kind}Scatter{word}" for kind in ("Resource", "") for word in _COMBINERS))
def variable_scatter(
    context: Context, variable: Variable, indices: Value, updates: Value
) -> Variable | None:
    x, combiner = variable.read(), _combiner(context.op)
    require_least_rank(x, 1, "the variable")
    if updates.rank:
        require_shape(updates, indices.shape + x.shape[1:], "unless it is a scalar, updates")
    check_range(context, indices, x.shape[0], "indices")
    if combiner is hlo.divide and x.dtype.is_integer and not hlo.is_empty(indices):
        check_each(context, hlo.not_equal(updates, 0), updates, "updates", "is not a divisor")
    variable.write(indexing.scatter_rows(x, indices, updates, combiner))
    return variable if variable.is_reference else None


def _scatter_nd(
    context: Context, x: Value, indices: Value, updates: Value, combiner: Combiner, policy: str
) -> Value:
    require_least_rank(indices, 1, "indices")
    if hlo.is_empty(indices) and hlo.is_empty(updates):
        return x
    if hlo.is_empty(x) and indices.size:
        raise Error(f"there is nowhere to put updates in the empty {x.type}")
    depth = indices.shape[-1]
    require_least_rank(x, depth, "for these indices, the output")
    require_shape(updates, indices.shape[:-1] + x.shape[depth:], "updates")
    if not ignores_bad_indices(policy):
        check_coordinates(context, indices, x.shape, "indices")
    return indexing.scatter_nd(x, indexing.as_indices(indices), updates, combiner)

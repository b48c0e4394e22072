"""Bounds the scores of real queries, tightly enough to be outweighed by a mask of -10000."""

from __future__ import annotations

import math
from typing import NamedTuple

from ingot import hlo
from ingot.hlo import Value, ops
from ingot.passes.padding.magnitudes import SLACK, Magnitudes
from ingot.passes.padding.norms import Ellipsoid

_MOST_ROUNDINGS = 1 << 16
"""Their sum is well within the slack."""


class _Image(NamedTuple):
    """Each row is `z @ matrix`, for a `z` whose 2-norm is at most 1, give or take `shift`."""

    matrix: Value
    shift: Value


def key_norms(keys: Value, bounds: Magnitudes) -> Value:
    """For each head, a bound on the 2-norm of any token's key, be it padding or not."""
    *_, heads, features = keys.shape
    image = _image(keys, bounds)
    if image is None or image.matrix.shape[0] * math.sqrt(features) > _MOST_ROUNDINGS:
        return hlo.full([heads], bounds[keys] * (math.sqrt(features) * SLACK))
    # The largest singular value is at most the root of the Gram matrix's Frobenius norm.
    matrix = image.matrix.reshape((-1, heads, features))
    with hlo.precise_products():
        gram = hlo.dot(matrix, matrix, ([0], [0]), ([1], [1]))
    reach = hlo.sqrt(_norms(gram.reshape((heads, -1))))
    return (reach + _norms(image.shift.reshape((heads, features))) + 1) * SLACK


def largest_norm(rows: Value) -> Value:
    """The same for rows that were computed. The last term covers squares that underflow."""
    return hlo.sqrt(hlo.reduce_max(hlo.reduce_sum(rows * rows, 1))) * SLACK + 1e-9


def score_bound(queries: Value, keys: Value) -> Value:
    """From the norms of each head, by Cauchy and Schwarz."""
    return hlo.reduce_max(queries * keys) * SLACK


def _norms(x: Value) -> Value:
    return hlo.sqrt(hlo.reduce_sum(x * x, -1))


def _image(x: Value, bounds: Magnitudes) -> _Image | None:
    """Where `x` lies, if it is part of a layer on normalised rows."""
    tokens, norms = bounds.tokens, bounds.norms
    if x not in bounds.skipping:
        return None
    match x:
        case ops.Dot(lhs) as op if ellipsoid := norms.ellipsoid(lhs):
            if op.lhs_contracting_dims == tuple(range(tokens.rank_in(lhs), lhs.rank)):
                return _through_layer(ellipsoid, op, tokens.features_of(op))
        case ops.Add(lhs, bias) if tokens.is_uniform(bias) and (inner := _image(lhs, bounds)):
            return inner._replace(shift=inner.shift + norms.magnitudes_in(bias))
        case ops.Multiply(lhs, gain) if tokens.is_uniform(gain) and (inner := _image(lhs, bounds)):
            assert isinstance(gain, ops.Broadcast)
            if not gain.dimensions:
                return _Image(*(part * abs(gain.operand) for part in inner))
        case ops.Reshape(operand) if inner := _image(operand, bounds):
            row = tokens.features_of(x)
            return _Image(inner.matrix.reshape((-1, *row)), inner.shift.reshape(row))
        case ops.Slice(operand) if inner := _image(operand, bounds):
            edges = x.starts, x.limits, x.strides
            part = tuple(map(slice, *(edge[tokens.rank_in(x) :] for edge in edges)))
            return _Image(inner.matrix[:, *part], inner.shift[part])
    return None


def _through_layer(ellipsoid: Ellipsoid, op: ops.Dot, row: hlo.Shape) -> _Image:
    weights = hlo.transpose(op.rhs, (*op.rhs_contracting_dims, *op.rhs_free_dims))
    radii, shift = (x.reshape((-1, 1)) for x in ellipsoid)
    weights = weights.reshape((radii.size, -1))
    matrix, shift = radii * weights, hlo.reduce_sum(abs(shift * weights), 0)
    return _Image(matrix.reshape((-1, *row)), shift.reshape(row))

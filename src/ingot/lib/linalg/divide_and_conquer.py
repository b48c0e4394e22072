"""Eigenvectors of real symmetric tridiagonal matrices, by Cuppen's method.

Two solved halves, and the coupling between them, make a diagonal matrix plus one of rank one. Its
eigenvalues are the roots of `1 + sum(weights / (poles - x))`. As Gu and Eisenstat showed, vectors
come out orthogonal if they are made from the weights for which the computed roots are exact.

Shapes are static, so nothing is deflated. Instead the poles are spread and the weights are raised,
each by less than a rounding of the matrix, which leaves a root strictly between every two poles.
"""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import DType, Kind, Value
from ingot.lib.linalg import matrices, qr_iteration

_LEAF = 32
_MOST_LEVELS = 4
"""Each level has code of its own. Past this the leaves grow, but stay a small part of the work."""


def eigenvectors(diagonal: Value, couplings: Value) -> Value:
    """As rows, in the order of their rising values, for a stack."""
    batch, size = diagonal.shape
    levels = min(max(math.ceil(math.log2(size / _LEAF)), 1), _MOST_LEVELS)
    leaf = -(-size // (1 << levels))
    whole = leaf << levels
    couplings = hlo.pad_axis(couplings, 0, -1, 0, 1)
    reach = abs(diagonal) + abs(couplings) + hlo.pad_axis(abs(couplings), 0, -1, 1, -1)
    bound = hlo.reduce_max(reach, -1, keepdims=True)
    scale = 1 / hlo.select(bound > 0, bound, 1)
    # Every value is now within 1, so those of the padding come last.
    diagonal = hlo.pad_axis(diagonal * scale, 1.5, -1, 0, whole - size)
    couplings = hlo.pad_axis(couplings * scale, 0, -1, 0, whole - size)
    torn = hlo.select(hlo.equal(matrices.column_numbers(couplings) % leaf, leaf - 1), couplings, 0)
    diagonal -= abs(torn) + hlo.pad_axis(abs(torn), 0, -1, 1, -1)
    diagonal, couplings = (x.reshape([batch * 2**levels, leaf]) for x in (diagonal, couplings))
    identity = matrices.identity((*diagonal.shape, leaf), diagonal.dtype)
    values, vectors = qr_iteration.diagonalise(diagonal, couplings[:, :-1], identity)
    joints = couplings[:, -1]
    for _ in range(levels):
        values, vectors = _merge(values, vectors, joints[::2, None])
        joints = joints[1::2]
    return vectors[:, :size, :size]


def _merge(values: Value, vectors: Value, joints: Value) -> tuple[Value, Value]:
    """Solve each pair of neighbours in a stack, given the coupling that joins them."""
    count, half, dtype = joints.shape[0], values.shape[-1], values.dtype
    vectors, poles = vectors.reshape([count, 2, half, half]), values.reshape([count, 2 * half])
    ends = vectors[:, 0, :, -1], vectors[:, 1, :, 0] * matrices.phase(joints)
    z = hlo.concatenate(ends, -1)
    weights = hlo.maximum(abs(joints) * z * z, dtype.epsilon**2 / (64 * poles.shape[-1]))
    roots, mixtures = _diagonalise_rank_one(poles, weights)
    mixtures = (mixtures * matrices.phase(z)[:, None]).reshape([count, 2 * half, 2, half])
    parts = hlo.dot(mixtures, vectors, ([3], [2]), ([0, 2], [0, 1]))
    return roots, hlo.move_axis(parts, 1, 2).reshape([count, 2 * half, 2 * half])


def _diagonalise_rank_one(poles: Value, weights: Value) -> tuple[Value, Value]:
    """The rising values of `diag(poles) + outer(z, z)` for `z = sqrt(weights)`, and its vectors.

    In each square array a row is a root, and a column is a pole. The poles stay in their order.
    """
    size, dtype = poles.shape[-1], poles.dtype
    spacing = dtype.epsilon / (8 * size)
    places, own = matrices.column_numbers(poles), poles[:, None]
    is_tied = hlo.equal(own, poles[..., None]) & (places[..., None] < places[:, None])
    ranks = hlo.reduce_sum(((poles[..., None] < own) | is_tied).astype(hlo.s32), 1)[:, None]
    is_own = hlo.equal(ranks, places[..., None])
    below = hlo.reduce_sum(hlo.select(is_own, own, 0), -1)
    above, is_last = hlo.pad_axis(below, 0, -1, -1, 1), hlo.equal(places, size - 1)

    def distances(pole: Value, rank: Value) -> Value:
        """To the spread poles. The two terms have one sign, so the least is as exact as any."""
        return own - pole[..., None] + (ranks - rank[..., None]).astype(dtype) * spacing

    def secular(distances: Value, offset: Value) -> Value:
        return 1 + hlo.reduce_sum(weights[:, None] / (distances - offset[..., None]), -1)

    # A root is held as its offset from the nearer pole, which may be far less than a rounding.
    gaps, total = distances(below, places), hlo.reduce_sum(weights, -1, keepdims=True)
    middle = hlo.select(is_last, 2 * total, (above - below + spacing) / 2)
    is_high = (secular(gaps, middle) < 0) & ~is_last
    origins = hlo.select(is_high, above, below)
    from_origins = distances(origins, places + is_high.astype(hlo.s32))
    direction = hlo.select(is_high, hlo.full_like(poles, -1), 1)

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        between = low + ((high - low) >> 1)
        is_past = direction * secular(from_origins, direction * hlo.bitcast(between, dtype)) >= 0
        return [hlo.select(is_past, low, between), hlo.select(is_past, between, high)]

    bounds = [
        hlo.bitcast(x, DType.sized(Kind.SIGNED, dtype.bits))
        for x in (hlo.full_like(middle, dtype.tiny), middle)
    ]
    offsets = direction * hlo.bitcast(hlo.for_loop(1, dtype.bits, halve, bounds)[1], dtype)
    from_roots = from_origins - offsets[..., None]
    exact_weights = abs(hlo.reduce_product(from_roots / hlo.select(is_own, 1, gaps), 1, True))
    vectors = hlo.sqrt(exact_weights) * (offsets[..., None] / from_roots)
    return origins + offsets, matrices.unit_rows(vectors)

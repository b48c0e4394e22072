"""Rewrites a model's layers in the narrow precision that the user asked for.

Which layers change depends on their weights' shapes, and not on how many rows they are given, so
an example gets the same answer alone as in a batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

from ingot import hlo
from ingot.hlo import Computation, Value, bf16, f32, ops, pick
from ingot.hlo.sizes import Size, at_most, is_static
from ingot.lib import quantisation
from ingot.passes.affine import Affine
from ingot.passes.invariance import Invariants, captured, fixed_parameters, has_captures
from ingot.passes.rewriting import inherit_origin
from ingot.passes.signs import non_negative_ops
from ingot.precision import Precision, TrainingError

_FEWEST_WEIGHTS = 4096
_LEAST_REUSE = 16
"""Of products for each number that must be converted, on its way in or out of a layer."""
_LEAST_SIDE = 64
"""Of a product with no weights, both of whose operands are converted on every call."""
_SMALLEST_TABLE, _SHORTEST_ROW = 1 << 16, 16


class _Roles(NamedTuple):
    """What the ops of a computation are made from."""

    computation: Computation
    weights: Invariants
    variables: Invariants
    """Weights, and the variables that the program writes."""
    steady: Invariants
    """Weights, and what an enclosing loop only reads."""

    @staticmethod
    def of(
        computation: Computation,
        weights: Collection[Value],
        written: Collection[Value],
        steady: Collection[Value],
    ) -> _Roles:
        groups = weights, [*weights, *written], steady
        return _Roles(computation, *(Invariants(computation, group) for group in groups))

    def inside(self, op: Value, inner: Computation) -> _Roles:
        pairs = captured(op, inner).items()
        weights, variables = (
            [parameter for parameter, capture in pairs if capture in group]
            for group in (self.weights, self.variables)
        )
        return _Roles.of(inner, weights, variables, fixed_parameters(op, inner, self.steady))


class Layer(NamedTuple):
    op: Value
    weight_side: int
    """The number of the operand that takes the part of the weights."""
    is_input_non_negative: bool
    readers: tuple[ops.Dot, ...]
    """If its input's channels are to be balanced, all the layers that read that input."""


@dataclass(frozen=True)
class Narrowing:
    precision: Precision
    is_worthwhile: Callable[[Value], bool] = lambda _: True
    """The back end may have a way to compute an op in float32 that narrow numbers cannot beat."""

    def run(
        self, computation: Computation, weights: Collection[Value], written: Collection[Value]
    ) -> Computation:
        """`weights` are the parameters that stay as they are, and `written` the other variables."""
        return self._within(_Roles.of(computation, weights, written, weights))

    def _within(self, roles: _Roles) -> Computation:
        non_negative, users = non_negative_ops(roles.computation), roles.computation.users
        scaled: dict[Value, Affine] = {}

        def change(old: Value, op: Value) -> Value:
            if has_captures(op):
                return op.with_computations(lambda inner: self._within(roles.inside(old, inner)))
            source = old.operands[0] if isinstance(old, ops.Binary) else None
            if source in scaled and (merged := scaled[source].followed_by(old, roles.weights)):
                return noted(old, merged.value, merged)
            if not _is_layer(op) or old in roles.weights or self.precision.keeps(op.origin):
                return op
            side = self._weight_side(old, roles)
            if side is None or not (_is_large(op, side) and self.is_worthwhile(op)):
                return op
            is_non_negative = old.operands[1 - side] in non_negative
            readers = () if is_non_negative else _readers_to_balance(old, roles)
            narrow = self.narrowed(Layer(op, side, is_non_negative, readers))
            return noted(old, narrow, None if isinstance(op, ops.Gather) else Affine.of(narrow))

        def noted(old: Value, new: Value, affine: Affine | None) -> Value:
            if affine and len(users[old]) == 1:
                scaled[old] = affine
            return inherit_origin(new, old)

        return roles.computation.transform(change)

    def _weight_side(self, op: Value, roles: _Roles) -> int | None:
        if (side := _side_among(op, roles.weights)) is not None:
            return side
        side = 1 if _has_gradient(op, roles.computation) else _side_among(op, roles.variables)
        if side is not None and _is_large(op, side):
            raise TrainingError(
                f"precision={self.precision.name!r} is for inference, but this function changes"
                f" the weights of {op.origin or op.name}\n"
                "hint: train in float32, or name the layers that are trained in keep_float32"
            )
        if isinstance(op, ops.Gather) or (isinstance(op, ops.Dot) and op.lhs_batch_dims):
            return None  # Attention's products are too shallow to repay converting both sides.
        return 1 if op.operands[1] in roles.steady or _repays_converting_both(op) else None

    def narrowed(self, layer: Layer) -> Value:
        return _in_bfloat16(layer.op) if self.precision.name == "bfloat16" else _in_int8(layer)


def _is_layer(op: Value) -> bool:
    match op:
        case ops.Dot() | ops.Convolution():
            return op.dtype is op.lhs.dtype is op.rhs.dtype is f32 and not op.is_precise
        case ops.Gather():
            return op.dtype is f32
    return False


def _side_among(op: Value, weights: Invariants) -> int | None:
    sides = (0,) if isinstance(op, ops.Gather) else (1, 0) if isinstance(op, ops.Dot) else (1,)
    return next((side for side in sides if op.operands[side] in weights), None)


def _has_gradient(op: Value, computation: Computation) -> bool:
    """Whether the right side is an argument whose gradient is found, which is how JAX trains."""
    if not isinstance(op, ops.Dot) or not isinstance(op.rhs, ops.Parameter) or op.lhs_batch_dims:
        return False
    products = (x for x in computation.users[op.lhs] if isinstance(x, ops.Dot))
    return any(
        (x.lhs_contracting_dims if x.lhs is op.lhs else x.rhs_contracting_dims) == op.lhs_free_dims
        for x in products
        if x.lhs is not x.rhs and x.size == op.rhs.size and x is not op
    )


def _is_large(op: Value, weight_side: int) -> bool:
    weights = op.operands[weight_side]
    match op:
        case ops.Gather():
            row = pick(weights.shape, op.windows.spanned)
            is_whole = row == pick(op.slice_sizes, op.windows.spanned) and is_static(weights.size)
            return is_whole and math.prod(row) >= _SHORTEST_ROW and weights.size >= _SMALLEST_TABLE
        case ops.Dot():
            summed = (op.lhs_contracting_dims, op.rhs_contracting_dims)[weight_side]
            free = (op.lhs_free_dims, op.rhs_free_dims)[weight_side]
            return _is_large_matrix(*(math.prod(pick(weights.shape, x)) for x in (summed, free)))
        case ops.Convolution() if op.batch_group_count == 1 and is_static(weights.size):
            *taps, inputs, outputs = pick(weights.shape, op.orders[1])
            groups = op.feature_group_count
            outputs //= groups
            is_reused = weights.size // groups >= _LEAST_REUSE * (inputs + outputs)
            has_channels = inputs >= 3 if groups == 1 else inputs % 4 == 0
            return (
                is_reused and has_channels and math.prod(taps) * inputs <= quantisation.LONGEST_SUM
            )
    return False


def _is_large_matrix(depth: Size, width: Size) -> bool:
    if not is_static(depth, width) or depth > quantisation.LONGEST_SUM:
        return False
    return depth * width >= max(_FEWEST_WEIGHTS, _LEAST_REUSE * (depth + width))


def _repays_converting_both(op: Value) -> bool:
    """A count of rows that varies is taken to be large."""
    if isinstance(op, ops.Convolution):
        rows = math.prod(pick(op.shape, op.orders[2][:-1]))
    else:
        assert isinstance(op, ops.Dot)
        rows = math.prod(pick(op.lhs.shape, op.lhs_free_dims))
        if not at_most(_LEAST_SIDE, math.prod(pick(op.rhs.shape, op.rhs_free_dims))):
            return False
    return not at_most(rows, _LEAST_SIDE - 1)


def _readers_to_balance(op: Value, roles: _Roles) -> tuple[ops.Dot, ...]:
    """A layer that narrows its rows reads a hidden layer, whose huge numbers meet large weights."""

    def is_like(x: Value) -> TypeGuard[ops.Dot]:
        if not isinstance(x, ops.Dot) or not isinstance(op, ops.Dot) or x.lhs is not op.lhs:
            return False
        summed = x.rhs_contracting_dims
        is_plain = len(summed) == 1 and x.lhs_contracting_dims == op.lhs_contracting_dims
        if not (is_plain and _is_layer(x) and x.rhs in roles.weights and is_static(x.rhs.size)):
            return False
        return x.rhs.shape[summed[0]] ** 2 <= x.rhs.size

    return tuple(filter(is_like, roles.computation.users[op.operands[0]])) if is_like(op) else ()


def _in_bfloat16(op: Value) -> Value:
    if isinstance(op, ops.Gather):
        return op.replace(operand=op.operand.astype(bf16)).astype(f32)
    return op.with_operands([x.astype(bf16) for x in op.operands])


def _in_int8(layer: Layer) -> Value:
    op, weight_side, is_input_non_negative, readers = layer
    match op:
        case ops.Gather():
            return quantisation.look_up(op)
        case ops.Convolution() if not _is_pointwise(op):
            quantiser = quantisation.unsigned if is_input_non_negative else quantisation.signed
            return quantisation.convolution(op, quantiser)
    quantiser = quantisation.unsigned if is_input_non_negative else quantisation.shifted
    if isinstance(op, ops.Dot):
        parts = [quantisation.balanced(op, readers)] if readers else quantisation.groups(op)
        first, *rest = (quantisation.dot(part, weight_side, quantiser) for part in parts)
        return sum(rest, first)
    assert isinstance(op, ops.Convolution)
    image, kernel, result = op.orders
    pixels = hlo.transpose(op.lhs, image)
    pixels = hlo.slice(pixels, [0] * op.rank, pixels.shape, (1, *op.window.stride, 1))
    matrix = hlo.transpose(op.rhs, kernel).reshape(pick(op.rhs.shape, kernel[-2:]))
    product = ops.Dot(pixels, matrix, (op.rank - 1,), (0,), (), (), f32)
    product.origin = op.origin
    return hlo.transpose(quantisation.dot(product, 1, quantiser), map(result.index, range(op.rank)))


def _is_pointwise(op: ops.Convolution) -> bool:
    """Whether it is a matrix product of pixels, each of which can then have its own step."""
    window = op.window
    is_plain = window == hlo.Window.of(window.size, window.stride)
    return is_plain and math.prod(window.size) == op.feature_group_count == 1

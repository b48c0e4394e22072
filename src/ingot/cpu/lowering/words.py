"""Packs neighbouring narrow numbers into the 32-bit words that dot-product instructions take."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.codegen.ops import ByteProducts, PairProducts, ShortProducts, SmallByteProducts, Words
from ingot.cpu.lowering.contraction import Product, contract
from ingot.cpu.lowering.factor import Factor, Label
from ingot.cpu.target import Target
from ingot.hlo import DType, Kind, Value, bf16, f32, ops, s8, s16, s32, u8
from ingot.lib.quantisation import SmallPairs

WORTH_PAIRING = 32
"""How long a sum of bf16 must be, and how often an element used, to repay packing."""

_SIGN_BITS = -0x7F7F7F80
"""The top bit of each byte of an s32."""


@dataclass(frozen=True)
class DotInstruction:
    """One that multiplies the parts of a word of inputs by as many weights, and adds all that."""

    product: Product
    input_dtype: DType
    """What the parts of the inputs' words must be."""
    weight_word: DType
    speedup: int = 2
    """About how many times as many products it makes in a cycle as float32's multiply-add."""
    is_offset: bool = False
    """Whether the inputs' bytes have the wrong signedness, and are moved by 128 to suit it."""

    @property
    def dtype(self) -> DType:
        """Of the sums, and of the inputs' words."""
        return f32 if self.input_dtype.is_float else s32

    @property
    def parts(self) -> int:
        return self.dtype.itemsize // self.input_dtype.itemsize

    @property
    def zero(self) -> int:
        """The word that stands for inputs of zero."""
        return _SIGN_BITS if self.is_offset else 0

    def pack(self, inputs: Factor, weights: Factor, label: Label) -> tuple[Factor, Factor]:
        """Both factors with their neighbours along a contracted label in words."""
        return (
            _in_words(inputs, label, self.dtype, self._as_taken),
            _in_words(weights, label, self.weight_word, lambda value: value),
        )

    def _as_taken(self, inputs: Value) -> Value:
        return (inputs.astype(u8) ^ 128 if self.is_offset else inputs).astype(self.input_dtype)

    def contract(
        self, inputs: Factor, weights: Factor, parallel: Sequence[Label], target: Target
    ) -> Value:
        result = contract(inputs, weights, parallel, self.dtype, target, self.product)
        if not self.is_offset:
            return result
        contracted = [axis for axis, label in enumerate(weights.labels) if label not in parallel]
        offsets = self.product(hlo.full_like(weights.value, self.zero), weights.value)
        axes = [parallel.index(label) for label in weights.labels if label in parallel]
        return result - hlo.broadcast(hlo.reduce_sum(offsets, contracted), result.shape, axes)


def dot_instruction(
    inputs: DType, weights: DType, result: DType, target: Target, has_small_pairs: bool
) -> DotInstruction | None:
    """The target's best for operands of these types, if it has any."""
    if inputs is weights is bf16 and result in (bf16, f32):
        return DotInstruction(PairProducts, bf16, f32) if target.has_pair_dot else None
    if inputs not in (s8, u8) or weights is not s8 or result is not s32:
        return None
    if kinds := target.byte_dot_inputs:
        is_unsigned = "unsigned" in kinds and (inputs is u8 or "signed" not in kinds)
        product = functools.partial(ByteProducts, is_left_unsigned=is_unsigned)
        taken = u8 if is_unsigned else s8
        return DotInstruction(product, taken, s32, 4, is_offset=taken is not inputs)
    if has_small_pairs and target.architecture == "x86_64":  # Larger pairs would saturate.
        in_pairs = functools.partial(SmallByteProducts, is_left_unsigned=True)
        return DotInstruction(in_pairs, u8, s32, is_offset=inputs is s8)
    return DotInstruction(ShortProducts, s16, s16) if target.has_short_dot else None


def instruction_for(op: ops.Dot | ops.Convolution, target: Target) -> DotInstruction | None:
    return dot_instruction(op.lhs.dtype, op.rhs.dtype, op.dtype, target, isinstance(op, SmallPairs))


def _in_words(
    factor: Factor, label: Label, word: DType, convert: Callable[[Value], Value]
) -> Factor:
    axis = factor.labels.index(label)
    is_dense = factor.is_fixed or factor.stride(label) == 1
    along = factor.value.rank - 1 if is_dense else axis
    value = convert(hlo.move_axis(factor.value, axis, along))
    parts = word.itemsize // value.dtype.itemsize
    value = hlo.pad_axis(value, 0, along, 0, -value.shape[along] % parts)
    if is_dense:
        return replace(factor, value=hlo.move_axis(Words(value, word), -1, axis), is_derived=False)
    # The parts lie in different rows, so whole vectors of them can be shifted into place.
    narrow, wide = (DType.sized(Kind.UNSIGNED, x.bits) for x in (value.dtype, word))
    bits, length = hlo.bitcast(value, narrow), value.shape[axis]
    rows = (hlo.slice_axis(bits, axis, part, length, parts) for part in range(parts))
    shifted = (row.astype(wide) << part * narrow.bits for part, row in enumerate(rows))
    words = hlo.bitcast(functools.reduce(operator.or_, shifted), word)
    return replace(factor, value=words, is_derived=True)

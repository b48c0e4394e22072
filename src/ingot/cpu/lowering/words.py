"""Packs neighbouring narrow numbers into the 32-bit words that dot-product instructions take."""

from __future__ import annotations

from dataclasses import replace

from ingot import hlo
from ingot.cpu.lowering.bitcast import lower_bitcast
from ingot.cpu.lowering.factor import Factor, Label
from ingot.hlo import ops
from ingot.passes.invariance import Stored

WORD = 4
WORTH_PAIRING = 32
"""How long a sum of bf16 must be, and how often an element used, to repay packing."""


def in_words(factor: Factor, label: Label, dtype: hlo.DType) -> Factor:
    axis, count = factor.labels.index(label), WORD // factor.value.dtype.itemsize
    value = hlo.move_axis(factor.value, axis, -1)
    value = hlo.pad_axis(value, 0, -1, 0, -value.shape[-1] % count)
    grouped = value.reshape((*value.shape[:-1], value.shape[-1] // count, count))
    words = ops.BitcastConvert(grouped if factor.is_fixed else Stored(grouped), dtype)
    words_in_place = hlo.move_axis(words if factor.is_fixed else lower_bitcast(words), -1, axis)
    return replace(factor, value=words_in_place, is_derived=False)

"""Finds equal elements by hashing. As under `==`, the zeros are equal and NaN equals nothing."""

from __future__ import annotations

import math

from ingot import hlo
from ingot.hlo import DType, Kind, Value, pred, u64
from ingot.hlo.sizes import at_most
from ingot.lib.indexing import positions, scatter_rows, take_rows
from ingot.lib.searching import SHORT_LIST, sort_key

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SLOTS_PER_ROW = 3


def first_occurrences(x: Value) -> Value:
    """For each slice along the first axis, the position of the first slice that equals it."""
    count = x.shape[0]
    rows, places = x.reshape([count, math.prod(x.shape[1:])]), positions(count)
    if at_most(count, SHORT_LIST):  # With no loop, this also folds where `x` is constant.
        are_equal = hlo.reduce_all(hlo.equal(rows[:, None], rows), 2)
        return hlo.reduce_min(hlo.select(are_equal, places, places[:, None]), 1)
    slot_count = _SLOTS_PER_ROW * count

    def settle(attempt: Value, firsts: Value) -> tuple[Value, Value]:
        """The earliest open row in each slot of a table settles those that equal it.

        Equal rows always share a slot. The table is mostly empty and each attempt hashes
        anew, so the share of rows left open shrinks quadratically.
        """
        is_open = firsts < 0
        slots = ((_hash_rows(rows, attempt) >> 32) * slot_count >> 32).astype(hlo.s64)
        table = hlo.full([slot_count], count, places.dtype)
        table = scatter_rows(table, hlo.select(is_open, slots, -1), places, hlo.minimum)
        earliest = take_rows(table, slots)
        is_match = hlo.reduce_all(hlo.equal(rows, take_rows(rows, earliest)), 1)
        return attempt + 1, hlo.select(is_open & is_match, earliest, firsts)

    has_nan = hlo.reduce_any(hlo.is_nan(rows), 1)
    start = hlo.constant(0, u64), hlo.select(has_nan, places, -1)
    return hlo.while_loop(lambda _, firsts: hlo.reduce_any(firsts < 0), settle, start)[1]


def is_member(values: Value, members: Value) -> Value:
    """Whether each element of one vector is in another."""
    if at_most(members.size, SHORT_LIST):
        return hlo.reduce_any(hlo.equal(values[:, None], members), 1)
    return first_occurrences(hlo.concatenate([members, values]))[members.size :] < members.size


def _hash_rows(rows: Value, seed: Value) -> Value:
    """A u64 for each row, whose high bits depend on all of it."""
    if rows.dtype is not pred:
        rows = hlo.bitcast(sort_key(rows), DType.sized(Kind.UNSIGNED, rows.dtype.bits))
    salts = (seed * rows.shape[1] + hlo.iota(u64, rows.shape[1:]) + 1) * _GOLDEN_RATIO
    mixed = rows.astype(u64) ^ salts
    for _ in range(2):
        mixed = (mixed ^ mixed >> 32) * _GOLDEN_RATIO
    return hlo.reduce_sum(mixed, 1)

"""Finds the arrays that have a row for each token, and the ops that treat those rows one by one."""

from __future__ import annotations

import itertools
import operator
from typing import NamedTuple

from ingot.hlo import ArrayType, Shape, Value, ops, same_shape
from ingot.hlo.sizes import Size, same
from ingot.passes.axis_labels import axis_labels
from ingot.passes.padding.attention import Attention
from ingot.passes.padding.named_axes import long_axes


class Tokens(NamedTuple):
    """A batch of sequences, padded to one length. Arrays number its tokens in row-major order."""

    batch: Size
    length: Size

    @property
    def total(self) -> Size:
        return self.batch * self.length

    def rank_in(self, x: Value) -> int:
        """How many leading axes of `x` number the tokens, or 0 if none do."""
        sizes = itertools.accumulate(x.shape if isinstance(x.type, ArrayType) else (), operator.mul)
        return next((rank for rank, size in enumerate(sizes, 1) if same(size, self.total)), 0)

    def features_of(self, x: Value) -> Shape:
        return x.shape[self.rank_in(x) :]

    def are_laid_out_in(self, x: Value) -> bool:
        """Whether an axis of `x` runs along the sequences, and only sequences come before it."""
        return (rank := self.rank_in(x)) > 0 and same(x.shape[rank - 1], self.length)

    def is_uniform(self, x: Value) -> bool:
        """Whether `x` is a broadcast that gives every token the same row."""
        rank = self.rank_in(x)
        return isinstance(x, ops.Broadcast) and rank > 0 and min(x.dimensions, default=rank) >= rank

    def row_operands(self, op: Value) -> list[bool] | None:
        """For each operand, whether a row of `op` reads just the same row of it, or else all of it.

        The answer is None if `op` mixes its rows, or has none.
        """
        if not self.rank_in(op):
            return None
        if isinstance(op, ops.Reshape):
            return [True] if self.rank_in(op.operand) else None
        if isinstance(op, Attention):
            is_ours = all(same_shape(x.shape[:2], self) for x in (op.queries, op.keys))
            return [True] * 3 + [False] * len(op.masks) if is_ours else None
        if (labels := axis_labels(op)) is None:
            return None
        own = [labels[1][axis] for axis in long_axes(op) if axis < self.rank_in(op)]
        answers = []
        for x, theirs in zip(op.operands, labels[0]):
            answers.append([theirs[a] for a in long_axes(x) if a < self.rank_in(x)] == own)
            if None in own or (not answers[-1] and any(label in own for label in theirs)):
                return None
        is_looked_into = isinstance(op, ops.Gather) and answers[0]  # Its attributes have sizes.
        return answers if any(answers) and not is_looked_into else None

"""Finds the ops that may skip padding, because no result reads it through them.

Padding is whatever follows the last token of a sequence that some *sink* needs. A sink is an op
that reads an array with a row for each token, but is sure not to use all the rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ingot import hlo
from ingot.hlo import Computation, Value, ops, s32
from ingot.hlo.sizes import same
from ingot.lib.indexing import positions, scatter_rows
from ingot.passes.invariance import Invariants
from ingot.passes.padding.attention import Attention, is_reduction_by
from ingot.passes.padding.magnitudes import has_bound
from ingot.passes.padding.masks import open_keys
from ingot.passes.padding.named_axes import beneath_views
from ingot.passes.padding.tokens import Tokens

_Need = Callable[[], Value]
"""Builds a pred array with a row for each token, which is all false if the token is not needed."""


class Liveness:
    def __init__(self, computation: Computation, tokens: Tokens, weights: Invariants) -> None:
        self.computation, self.tokens = computation, tokens
        self.skipping: dict[Value, list[bool]] = {}
        """The ops that skip padding, each with the answer of `Tokens.row_operands`."""
        self.sinks: dict[Value, list[_Need]] = {}
        self._deep = _from_products(computation, weights)
        for op in reversed(computation.ops):
            if isinstance(op, Attention):
                self.sinks[op] = [functools.partial(open_keys, op)]
            rows = tokens.row_operands(op) if has_bound(op, weights) else None
            users = computation.users[op]
            if rows and all(self._spares_padding(user, op) for user in users):
                self.skipping[op] = rows
                for user in users:
                    if need := self._need_of(user, op):
                        self.sinks.setdefault(user, []).append(need)

    def lengths(self) -> Value:
        """For each sequence, how many tokens the sinks need. It is at least 1."""
        shape = self.tokens.batch, self.tokens.length
        needs = (need() for own in self.sinks.values() for need in own)
        rows = (hlo.reduce_any(x, range(self.tokens.rank_in(x), x.rank)) for x in needs)
        is_needed = functools.reduce(hlo.or_, (x.reshape(shape) for x in rows))
        return hlo.reduce_max(hlo.select(is_needed, hlo.iota(s32, shape, 1), 0), 1) + 1

    def _spares_padding(self, user: Value, x: Value) -> bool:
        if user in self.skipping:
            return all(is_row for y, is_row in zip(user.operands, self.skipping[user]) if y is x)
        if isinstance(user, Attention):
            return x not in (user.queries, *user.masks)
        return self._need_of(user, x) is not None

    def _need_of(self, user: Value, x: Value) -> _Need | None:
        """The tokens that `user` needs of `x`, if it is a sink other than attention."""
        tokens, rank = self.tokens, self.tokens.rank_in(x)
        if user in self.skipping or x not in self._deep:
            return None
        match user:
            case ops.Slice(_, _, limits) if tokens.are_laid_out_in(x):
                if not same(limit := limits[rank - 1], tokens.length):
                    return lambda: hlo.iota(s32, (tokens.batch, tokens.length), 1) < limit
            case ops.Gather(_, indices) if indices not in self._deep:
                return lambda: self._gathered(user, x)
            case ops.Select(condition, on_true, on_false) if condition not in self._deep:
                if on_true is not on_false:
                    return lambda: self._compact(condition if x is on_true else ~condition)
            case ops.Multiply(lhs, rhs) if (mask := rhs if x is lhs else lhs) not in self._deep:
                # The sign of a zero product would tell of `x`, anywhere but in a sum.
                if all(is_reduction_by(y, ops.Add) for y in self.computation.users[user]):
                    return lambda: hlo.not_equal(self._compact(mask), 0)
        return None

    def _gathered(self, gather: Value, x: Value) -> Value:
        total, rank = self.tokens.total, self.tokens.rank_in(x)
        numbers = hlo.broadcast(positions(total).reshape(x.shape[:rank]), x.shape, range(rank))
        taken = gather.with_operands([numbers, gather.operands[1]])
        return scatter_rows(hlo.full([total], False), taken, hlo.constant(True))

    def _compact(self, x: Value) -> Value:
        """`x`, with one number for each token if it only repeats those."""
        while self.tokens.row_operands(x) == [True] and beneath_views(x) is not x:
            x = x.operands[0]
        return x


def _from_products(computation: Computation, weights: Invariants) -> set[Value]:
    """The ops that depend on a layer. The others, such as masks, are known before any runs."""
    found: set[Value] = set()
    for op in computation.ops:
        if (isinstance(op, ops.Dot) and op not in weights) or not found.isdisjoint(op.operands):
            found.add(op)
    return found

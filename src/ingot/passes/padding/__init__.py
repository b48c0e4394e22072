"""Computes a transformer for the real tokens of a padded batch alone.

The masks stay in the arithmetic, so the code is right for any lengths that cover the tokens which
matter, and the whole length always does. Shorter ones are used where it is proved that the padding
would have been finite, and that attention would have given it shares of exactly zero.

That last proof needs the real queries. So the network sits in a loop, which runs it a second time,
on every token, if they turn out too large.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ingot import hlo
from ingot.hlo import ArrayType, Builder, Computation, Value, ops, post_order
from ingot.hlo.sizes import at_most, hint, is_static, same
from ingot.passes.invariance import Invariants, copied
from ingot.passes.padding import masks
from ingot.passes.padding.attention import Attention, with_attention
from ingot.passes.padding.liveness import Liveness
from ingot.passes.padding.magnitudes import Magnitudes, Unbounded
from ingot.passes.padding.masks import Scores
from ingot.passes.padding.packing import Packing
from ingot.passes.padding.scores import key_norms, score_bound
from ingot.passes.padding.tokens import Tokens
from ingot.passes.rewriting import inherit_origin
from ingot.passes.simplify import simplify

_FEWEST_TOKENS = 48
"""With fewer, a layer's time goes on reading its weights."""
_FEWEST_PRODUCTS = 1 << 17
"""For each token and attention. With fewer, packing costs over a tenth of what the layers do."""
_USUAL_QUERY = 2
"""A guess at a query's mean magnitude. Where that would fail the proof, nothing is skipped."""


def skip_padding(computation: Computation, weights: Collection[Value]) -> Computation:
    if not any(isinstance(op, ops.Exp) for op in computation.ops):
        return computation
    varying = _descendants(computation, set(computation.parameters) - set(weights))
    if (marked := with_attention(computation, varying)) is computation:
        return computation
    attentions = (op for op in marked.ops if isinstance(op, Attention))
    shapes = {Tokens(*op.keys.shape[:2]) for op in attentions}
    if len(shapes) != 1 or not _may_be_padded(tokens := shapes.pop()):
        return computation
    marked = simplify(marked)
    try:
        skipped = _Network(Liveness(marked, tokens, Invariants(marked, weights))).rewritten()
    except Unbounded:
        return computation
    return computation if skipped is None else simplify(skipped)


def _may_be_padded(tokens: Tokens) -> bool:
    """Nobody pads a lone sequence whose length is free."""
    if same(tokens.batch, 1) and not is_static(tokens.length):
        return False
    is_indexable = at_most(1, tokens.total)
    return is_indexable and (not is_static(tokens.total) or hint(tokens.total) >= _FEWEST_TOKENS)


def _descendants(computation: Computation, sources: Iterable[Value]) -> set[Value]:
    found = set(sources)
    for op in computation.ops:
        if not found.isdisjoint(op.operands):
            found.add(op)
    return found


class _Network:
    """The ops from the first that skips padding to the last sink."""

    def __init__(self, liveness: Liveness) -> None:
        self._liveness, self._skipping = liveness, liveness.skipping
        self._tokens, self._computation = liveness.tokens, liveness.computation
        self._later = _descendants(self._computation, [*self._skipping, *liveness.sinks])
        sums = [y for x in liveness.sinks for y in self._computation.users[x] if _is_sum_of(y, x)]
        earlier = set(post_order([*liveness.sinks, *sums]))
        self._ops = [op for op in self._computation.ops if op in earlier and op in self._later]
        self._attentions = [op for op in self._ops if isinstance(op, Attention)]

    def rewritten(self) -> Computation | None:
        """None if it would gain little, or if the lengths cannot be known before it runs."""
        is_movable = all(isinstance(x.type, ArrayType) and not x.has_effect for x in self._ops)
        if not is_movable or not self._repays_packing():
            return None
        ordered = [op for op in self._ops if op in self._skipping]
        bounds = Magnitudes(ordered, self._tokens)
        self._key_norms = {op: key_norms(op.keys, bounds) for op in self._attentions}
        lengths = self._first_lengths(bounds)
        if not self._later.isdisjoint(post_order([lengths])):
            return None
        inside, users = set(self._ops), self._computation.users
        results = [op for op in self._ops if not inside.issuperset(users[op])]
        builder = Builder()

        def attempt(number: Value, *_: Value) -> list[Value]:
            own = hlo.select(hlo.equal(number, 0), lengths, self._tokens.length)
            new, is_proved = self._packed(Packing(builder, self._tokens, own), own)
            return [number + 1, is_proved, *(new[op] for op in results)]

        state: list[hlo.Operand] = [0, False, *(hlo.full_like(op, 0) for op in results)]
        _, _, *values = builder.while_loop(lambda n, ok, *_: (n < 2) & ~ok, attempt, state)
        loop = values[0].operands[0]
        outer = [*self._computation.effects, self._computation.root]
        *effects, root = copied(outer, dict(zip(results, values)))
        ordered_effects = (x for x in post_order([*effects, root]) if x is loop or x in effects)
        return replace(self._computation, root=root, effects=tuple(ordered_effects))

    def _repays_packing(self) -> bool:
        products = sum(op.rhs.size for op in self._skipping if isinstance(op, ops.Dot))
        is_heavy = products >= _FEWEST_PRODUCTS * len(self._attentions)
        return is_heavy and any(op in self._skipping for op in self._attentions)

    def _first_lengths(self, bounds: Magnitudes) -> Value:
        """The needed tokens, or all where the weights and masks already rule out a proof."""
        lengths = self._liveness.lengths()
        read = [x for op in self._liveness.sinks for x in op.operands if x in self._skipping]
        read += [x for op in self._attentions for x in (op.keys, op.values, *op.factors)]
        guesses = (
            score_bound(hlo.constant(_USUAL_QUERY * math.sqrt(op.keys.shape[3])), norms)
            for op, norms in self._key_norms.items()
        )
        is_likely = self._ignore_padding([Scores(x, x) for x in guesses], lengths)
        is_finite = bounds.are_finite([x for x in read if x.dtype.is_float])
        return hlo.select(is_likely & is_finite, lengths, self._tokens.length)

    def _ignore_padding(self, scores: Iterable[Scores], lengths: Value) -> Value:
        """One bound serves all layers, so that those with the same masks share the work."""
        bound = Scores(*(functools.reduce(hlo.maximum, x) for x in zip(*scores)))
        holds = (
            masks.ignores_padding(op, bound, lengths, op in self._skipping)
            for op in self._attentions
        )
        return functools.reduce(hlo.and_, holds)

    def _packed(self, packing: Packing, lengths: Value) -> tuple[dict[Value, Value], Value]:
        """What stands for each op, and whether the padding is proved not to matter."""
        new: dict[Value, Value] = {}
        scores = []

        def operand(x: Value, is_packed: bool) -> Value:
            if x in self._skipping:
                return new[x] if is_packed else packing.unpack(new[x], x)
            return packing.pack(new.get(x, x)) if is_packed else new.get(x, x)

        for op in self._ops:
            rows: Sequence[bool] = self._skipping.get(op) or [False] * len(op.operands)
            if isinstance(op, Attention):
                operands = [*map(operand, op.operands, [rows[0], True, True, *rows[3:]])]
                context, queries, keys = packing.attend(op, operands, rows[0])
                new[op], padding = inherit_origin(context, op), self._key_norms[op]
                scores.append(Scores(score_bound(queries, keys), score_bound(queries, padding)))
            elif op in self._skipping:
                new[op] = packing.row_wise(op, [*map(operand, op.operands, rows)])
            else:
                new[op] = op.with_operands(map(operand, op.operands, rows))
        return new, hlo.reduce_all(self._ignore_padding(scores, lengths))


def _is_sum_of(user: Value, sink: Value) -> bool:
    return isinstance(sink, ops.Multiply | ops.Select) and isinstance(user, ops.Reduce)

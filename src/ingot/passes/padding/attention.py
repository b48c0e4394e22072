"""Recognises masked attention, and writes it as one op whose axes have a fixed order.

The letters are `b` for the sequences, `h` for the heads, `q` and `k` for the positions of the
queries and the keys, and `d` and `e` for the features of the keys and the values.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple, TypeGuard

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Type, Value, f32, ops
from ingot.hlo.sizes import is_static
from ingot.passes.padding.named_axes import Named
from ingot.passes.rewriting import inherit_origin
from ingot.passes.rules.algebra import number_in

_MONOTONIC = ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Select
_MOST_STEPS = 8


class Step(NamedTuple):
    """An elementwise op that is monotonic in its operand `position`. The others are masks."""

    kind: type[Value]
    position: int

    def applied(self, x: Value, masks: Iterator[Value]) -> Value:
        operands = [next(masks) for _ in range(len(self.kind.operand_fields) - 1)]
        operands.insert(self.position, x)
        return self.kind(*hlo.broadcast_together(self.kind.name, *operands))


class Attention(Value):
    """From `bqhd`, `bkhd` and `bkhe` to `bqhe`. It exists only within this pass.

    The masks, a word that here covers scales and biases too, are `bhqk` with any sizes 1.
    """

    name = "attention"
    queries: Value
    keys: Value
    values: Value
    masks: tuple[Value, ...]
    """Those of the steps, and then of the gates."""
    steps: tuple[Step, ...]
    """From the scores to the softmax's input."""
    gates: tuple[Step, ...]
    """What follows the softmax. They leave zeros as they are."""
    has_reciprocal: bool
    """Whether the softmax multiplies by the reciprocal of its sum, rather than dividing."""

    def infer(self) -> Type:
        return ArrayType(f32, (*self.queries.shape[:3], self.values.shape[3]))

    @property
    def factors(self) -> list[Value]:
        """The float masks of the gates."""
        first = sum(len(step.kind.operand_fields) - 1 for step in self.steps)
        return [x for x in self.masks[first:] if x.dtype is f32]

    def logits(self, scores: Value, masks: Iterator[Value]) -> Value:
        for step in self.steps:
            scores = step.applied(scores, masks)
        return scores

    @hlo.precise_products()
    def of_one_head(
        self, queries: Value, keys: Value, values: Value, masks: Iterator[Value]
    ) -> Value:
        """The same arithmetic, on matrices."""
        logits = self.logits(hlo.dot(queries, keys, ([1], [1])), masks)
        shares = hlo.exp(logits - hlo.reduce_max(logits, 1, keepdims=True))
        total = hlo.reduce_sum(shares, 1, keepdims=True)
        shares = shares * (1 / total) if self.has_reciprocal else shares / total
        for gate in self.gates:
            shares = gate.applied(shares, masks)
        return shares @ values


def with_attention(computation: Computation, varying: Container[Value]) -> Computation:
    """Replace each attention whose keys are masked by one of the `varying` ops."""
    new: dict[Value, Value] = {}

    def change(old: Value, op: Value) -> Value:
        match = _match(old)
        if match and match.is_masked_by(varying) and match.has_fixed_heads:
            op = inherit_origin(match.written(new), op)
        new[old] = op
        return op

    return computation.transform(change)


class _Chain(NamedTuple):
    """An array, and the steps that follow it."""

    start: Named
    steps: tuple[Step, ...] = ()
    masks: tuple[Named, ...] = ()


class _Match(NamedTuple):
    parts: tuple[Named, Named, Named]
    logits: _Chain
    shares: _Chain
    has_reciprocal: bool
    result: Named
    batch_names: dict[str, str]
    """The products' batch axes are numbered at first, and this says which is `b` and which `h`."""

    def is_masked_by(self, varying: Container[Value]) -> bool:
        return any("k" in x.names and x.value in varying for x in self.logits.masks)

    @property
    def has_fixed_heads(self) -> bool:
        keys = self.parts[1].renamed(self.batch_names)
        return is_static(*(keys.value.shape[at] for at, name in keys.axes.items() if name in "hd"))

    def written(self, new: dict[Value, Value]) -> Value:
        def current(x: Named) -> Named:
            return x._replace(value=new[x.value]).renamed(self.batch_names)

        # Scales and rotations are often applied after the heads have been moved to the front.
        orders = "bqhd", "bkhd", "bkhe"
        parts = [current(x).recomputed(order, _MOST_STEPS) for x, order in zip(self.parts, orders)]
        batch, _, heads, _ = parts[0].shape
        queries, keys, values = (
            hlo.broadcast_to(x, (batch, x.shape[1], heads, x.shape[3])) for x in parts
        )
        masks = tuple(current(x).arranged("bhqk") for x in (*self.logits.masks, *self.shares.masks))
        op = Attention(
            queries, keys, values, masks, self.logits.steps, self.shares.steps, self.has_reciprocal
        )
        axes = self.result.renamed(self.batch_names).axes
        order = "".join(axes.get(axis, "_") for axis in range(self.result.value.rank))
        return Named.of(op, dict(enumerate("bqhe"))).arranged(order)


def _match(op: Value) -> _Match | None:
    if not _is_plain(op):
        return None
    batch = {axis: str(axis) for axis in range(len(op.lhs_batch_dims))}
    for free in "qe", "eq":
        names = [*batch.values(), *free[0] * len(op.lhs_free_dims)]
        result = Named.of(op, dict(enumerate(names + [free[1]] * len(op.rhs_free_dims))))
        shares, values = _factors_of(result, "k")[:: 1 if free == "qe" else -1]
        gated = _gate(shares) or _Chain(shares)
        softmax = _softmax(gated.start)
        if not softmax or not (logits := _chain(softmax[0], _MOST_STEPS)):
            continue
        queries, keys = sorted(_factors_of(logits.start, "d"), key=lambda x: "k" in x.names)
        sequences = values.names.partition("k")[0][:1]
        heads = set(result.names) - {*sequences, "q", "e"}
        renaming = dict.fromkeys(sequences, "b") | dict.fromkeys(heads, "h")
        named = [x.renamed(renaming).names for x in (queries, keys, values, result)]
        is_known = all(map(_is_among, named, ["bqhd", "bkhd", "bkhe", "bqhe"]))
        is_whole = {*named[3]} - {"e"} <= {*named[0]} and "e" in named[2] and "k" in named[2]
        if is_known and is_whole and "d" in named[0] and {*"kd"} <= {*named[1]}:
            parts = queries, keys, values
            return _Match(parts, logits, gated, softmax[1], result, renaming)
    return None


def _is_plain(op: Value) -> TypeGuard[ops.Dot]:
    is_simple = isinstance(op, ops.Dot) and len(op.lhs_contracting_dims) == 1
    return is_simple and all(x.dtype is f32 and not hlo.is_empty(x) for x in (op, *op.operands))


def _is_among(names: str, allowed: str) -> bool:
    return len(set(names)) == len(names) and set(names) <= set(allowed)


def _factors_of(product: Named, summed: str) -> list[Named]:
    """The operands of a dot, beneath their views."""
    op, axes, factors = product.value, product.axes, []
    assert isinstance(op, ops.Dot)
    first = len(op.lhs_batch_dims)
    for x, batch, free, (contracted,) in (
        (op.lhs, op.lhs_batch_dims, op.lhs_free_dims, op.lhs_contracting_dims),
        (op.rhs, op.rhs_batch_dims, op.rhs_free_dims, op.rhs_contracting_dims),
    ):
        places = [*enumerate(batch), *enumerate(free, first)]
        names = {axis: axes.get(place, "?") for place, axis in places} | {contracted: summed}
        factors.append(Named.of(x, names).source())
        first += len(free)
    return factors


def _gate(x: Named) -> _Chain | None:
    """If `x` is a softmax that is masked once more, as Keras's is."""
    is_zeroing = isinstance(x.value, ops.Select) and number_in(x.value.on_false) == 0
    if not is_zeroing and not isinstance(x.value, ops.Multiply):
        return None
    masks, position = x.operands(), int(is_zeroing)
    shares = masks.pop(position)
    step = Step(type(x.value), position)
    return _Chain(shares, (step,), tuple(masks)) if _softmax(shares) else None


def _softmax(x: Named) -> tuple[Named, bool] | None:
    """If `x` is a softmax over the keys: its input, and whether it multiplies by a reciprocal."""
    if not isinstance(x.value, ops.Multiply | ops.Divide):
        return None
    shares, total = x.operands()
    if has_reciprocal := isinstance(x.value, ops.Multiply):
        if not isinstance(total.value, ops.Divide) or number_in(total.value.lhs) != 1:
            return None
        total = total.operands()[1]
    if not isinstance(shares.value, ops.Exp) or not _reduces_keys(total, ops.Add, shares):
        return None
    (shifted,) = shares.operands()
    if not isinstance(shifted.value, ops.Subtract):
        return None
    logits, largest = shifted.operands()
    return (logits, has_reciprocal) if _reduces_keys(largest, ops.Maximum, logits) else None


def _reduces_keys(x: Named, kind: type[Value], source: Named) -> bool:
    if not is_reduction_by(op := x.value, kind) or "k" not in source.names:
        return False
    kept = hlo.other_axes(op.inputs[0].rank, op.dimensions)
    names = {kept[axis]: name for axis, name in x.axes.items()} | dict.fromkeys(op.dimensions, "k")
    return Named.of(op.inputs[0], names).source() == source


def is_reduction_by(op: Value, kind: type[Value]) -> TypeGuard[ops.Reduce]:
    """Whether `op` is a plain sum, given `Add`, or a plain maximum, given `Maximum`."""
    if not isinstance(op, ops.Reduce) or len(op.inputs) != 1:
        return False
    root, identity = op.to_apply.root, 0 if kind is ops.Add else -float("inf")
    is_plain = isinstance(root, kind) and set(root.operands) == set(op.to_apply.parameters)
    return is_plain and number_in(op.initial[0]) == identity


def _chain(x: Named, most_steps: int) -> _Chain | None:
    """The steps that lead to `x` from a product of queries and keys."""
    if _is_plain(x.value):
        return _Chain(x) if "k" in x.names else None
    if not isinstance(x.value, _MONOTONIC) or not most_steps:
        return None
    operands = x.operands()
    for position, operand in enumerate(operands):
        is_divisor = isinstance(x.value, ops.Divide) and position
        is_whole = len(operand.names) == len(x.names) and operand.value.dtype is f32
        if is_whole and not is_divisor and (chain := _chain(operand, most_steps - 1)):
            masks = (*chain.masks, *operands[:position], *operands[position + 1 :])
            return _Chain(chain.start, (*chain.steps, Step(type(x.value), position)), masks)
    return None

"""Shares a loop among threads where each iteration only writes its own band of the results."""

from __future__ import annotations

from ingot import hlo
from ingot.codegen.ops import Cut, Tiled
from ingot.cpu.costs import Costs
from ingot.cpu.plan.threads import busy_threads
from ingot.hlo import ArrayType, Computation, Value, ops
from ingot.hlo.sizes import Size, at_most, bound_of, hint, is_static, same
from ingot.passes.invariance import copied, has_captures
from ingot.passes.loops import Counter, can_fail, counters, trip_bound, trip_count
from ingot.passes.rewriting import inherit_origin
from ingot.passes.rules.algebra import number_in
from ingot.passes.rules.sizes import fits

_ELEMENTS_PER_CYCLE = 16
_ITERATIONS_TO_EVEN_OUT = 4
"""With fewer iterations for each thread, uneven shares lose more than sharing each op does."""
_OPS = 8
"""About how many kernels an iteration has."""


def share_maps(computation: Computation, threads: int, costs: Costs) -> Computation:
    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.While) and (results := _as_bands(op, threads, costs)) is not None:
            return inherit_origin(results, op)
        if has_captures(op):
            return op.with_computations(lambda inner: share_maps(inner, threads, costs))
        return op

    return computation.transform(change)


def _as_bands(loop: ops.While, threads: int, costs: Costs) -> Value | None:
    """What stands for the loop, if its state is a plain counter and then arrays that it fills."""
    body, iterations, order = loop.body, trip_count(loop), counters(loop).get(0)
    if iterations is None or same(iterations, 0) or order is None:
        return None
    if order not in (Counter(0, 1), Counter(iterations - 1, -1)):
        return None
    if not isinstance(loop.condition.root, ops.Compare) or _calls_out(loop):
        return None
    if loop.condition.effects or any(map(can_fail, body.ops)):
        return None
    cycles = _elements(loop) // _ELEMENTS_PER_CYCLE
    if not _repays_sharing(hint(iterations), hint(cycles), threads, costs):
        return None
    (counter, *arrays), (_, *writes) = body.parameters[: len(loop.state)], body.root.operands
    cuts = {_cut(*pair, body) for pair in zip(arrays, writes)}
    if len(cuts) != 1 or (cut := cuts.pop()) is None or not is_static(cut.height):
        return None
    is_ragged = body.defined_symbols or not is_static(cut.rows)
    if is_ragged and not (cut.height == 1 and same(cut.rows, iterations)):
        return None
    # Where the last band overlaps its neighbour, `Tiled` keeps the neighbour's rows.
    overlap, (first, step) = iterations * cut.height - cut.rows, order
    if not 0 <= overlap < (cut.height if step < 0 else 1) or not fits(cut.rows, counter.dtype):
        return None

    first_row, count = (ops.Parameter(number, ArrayType(hlo.s64)) for number in range(2))
    captures = [ops.Parameter(at, x.type) for at, x in enumerate(loop.captures, 2)]
    arguments: dict[Value, Value] = dict(zip(body.parameters[len(loop.state) :], captures))
    arguments[counter] = ((first_row + overlap) / cut.height).astype(counter.dtype)
    bands = hlo.make_tuple(write.operands[1] for write in writes)
    *effects, root = copied([*body.effects, bands], arguments)
    banded = Computation(body.name, (first_row, count, *captures), root, tuple(effects))
    tiled = Tiled(loop.captures, share_maps(banded, 1, costs), (cut,), cycles)
    return hlo.make_tuple([hlo.constant(first + iterations * step, counter.dtype), *tiled])


def _repays_sharing(iterations: int, cycles: int, threads: int, costs: Costs) -> bool:
    """Whether threads do better to share the iterations than to share each op."""
    is_even = iterations % threads == 0 or iterations >= _ITERATIONS_TO_EVEN_OUT * threads
    return (
        is_even
        or busy_threads(cycles / iterations / _OPS, threads, costs) < min(iterations, threads) / 2
    )


def _cut(array: Value, write: Value, body: Computation) -> Cut | None:
    """How `array` is cut, if an iteration writes the counter's band, and reads none."""
    if not isinstance(write, ops.DynamicUpdateSlice) or write.operand is not array:
        return None
    if body.users[array] != [write] or body.users[write] != [body.root]:
        return None
    axes = [axis for axis, size in enumerate(write.update.shape) if size != array.shape[axis]]
    if len(axes) != 1 or not all(at_most(1, size) for size in write.update.shape):
        return None
    cut = Cut(axes[0], array.shape[axes[0]], write.update.shape[axes[0]])
    match write.starts[cut.axis]:
        case ops.Multiply(number, factor):
            step = number_in(factor)
        case number:
            step = 1
    return cut if number is body.parameters[0] and step == cut.height else None


def _calls_out(op: Value) -> bool:
    """A user's function may not bear being called from two threads at once."""
    inner = (x for callee in op.computations for x in callee.ops)
    return isinstance(op, ops.CustomCall) or any(map(_calls_out, inner))


def _elements(op: Value) -> Size:
    """About how many elements an op computes or combines."""
    match op:
        case ops.While():
            each = bound_of(sum(map(_elements, op.body.ops)), op.body.free_symbols)
            return 0 if (count := trip_bound(op)) is None else count * each
        case ops.Dot() | ops.Convolution():
            return op.size + op.lhs.size + op.rhs.size
        case ops.Elementwise():
            return op.size
        case ops.Reduce() | ops.ReduceWindow() | ops.Sort():
            return op.inputs[0].size
    return 0

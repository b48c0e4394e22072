"""Applies the lowerings, and then moves the packing of weights out of the program."""

from __future__ import annotations

from collections.abc import Iterable

from ingot import hlo
from ingot.codegen.ops import Tiled
from ingot.cpu.lowering.bitcast import lower_bitcast
from ingot.cpu.lowering.blanks import leave_blank
from ingot.cpu.lowering.convolution import lower_convolution
from ingot.cpu.lowering.distribution import distribute
from ingot.cpu.lowering.dot import lower_dot
from ingot.cpu.lowering.ensembles import band_ensembles
from ingot.cpu.lowering.halves import stream_halves
from ingot.cpu.lowering.layout import absorb_transposes
from ingot.cpu.lowering.maps import share_maps
from ingot.cpu.lowering.precision import widen_halves
from ingot.cpu.lowering.reduction import lower_reduce, lower_reduce_window
from ingot.cpu.lowering.scalars import scalarise
from ingot.cpu.lowering.selection import lower_select_and_scatter
from ingot.cpu.lowering.tiling import tile
from ingot.cpu.lowering.top_k import lower_top_k
from ingot.cpu.lowering.winograd import apply_winograd
from ingot.cpu.target import Target
from ingot.hlo import Computation, DType, Value, ops
from ingot.hlo.sizes import greatest
from ingot.passes.hoist import hoist
from ingot.passes.invariance import Invariants, fixed_parameters
from ingot.passes.rewriting import inherit_origin
from ingot.passes.simplify import simplify
from ingot.passes.weights import Split, split_again


def lower(
    split: Split, target: Target, threads: int, halves: Iterable[tuple[int, DType]] = ()
) -> Split:
    if (main := stream_halves(split, dict(halves), target)) is not split.main:
        split = split_again(split, hoist(main, split.weight_parameters))
    fixed = split.weight_parameters
    main = share_maps(widen_halves(split.main, target), threads, target.costs)
    main = _tidied(band_ensembles(main, target, threads), main, fixed)
    main = tile(main, fixed, target, threads)
    main = apply_winograd(main, fixed, target)
    main = simplify(hoist(scalarise(main, target), fixed))
    main = _tidied(distribute(main, target), main, fixed)
    main = absorb_transposes(simplify(_lowered(main, fixed, target)))
    split = split_again(split, simplify(hoist(main, fixed)))
    return Split(leave_blank(split.main), split.weights)


def _tidied(after: Computation, before: Computation, fixed: Iterable[Value]) -> Computation:
    """Clean up after a pass that builds new loops, if it has."""
    return before if after is before else simplify(hoist(simplify(after), fixed))


def _with_something_to_gather(op: ops.Gather) -> Value:
    """An operand that may be empty gets zeros, since a clamped index must land somewhere."""
    windows, operand = op.windows, op.operand
    for axis in hlo.other_axes(operand.rank, windows.spanned, op.operand_batching_dims):
        if (size := operand.shape[axis]) not in op.shape:  # Or else nothing would be read.
            operand = hlo.pad_axis(operand, 0, axis, 0, greatest(1 - size, 0))
    return op.with_operands([operand, op.indices])


def _lowered(computation: Computation, fixed: Iterable[Value], target: Target) -> Computation:
    invariants = Invariants(computation, fixed)

    def lowered(old: Value, op: Value) -> Value:
        is_fixed = [x in invariants for x in old.operands]
        match op:
            case ops.Dot():
                is_compact = [invariants.is_compact(x) for x in old.operands]
                return lower_dot(op, is_fixed, is_compact, target)
            case ops.Convolution():
                return lower_convolution(op, is_fixed, target)
            case ops.Reduce():
                return lower_reduce(op)
            case ops.ReduceWindow():
                return lower_reduce_window(op)
            case ops.SelectAndScatter():
                return lower_select_and_scatter(op)
            case ops.Gather():
                return _with_something_to_gather(op)
            case ops.TopK():
                return lower_top_k(op)
            case ops.BitcastConvert():
                return lower_bitcast(op)
            case ops.While() | ops.Conditional() | Tiled():
                return op.with_computations(
                    lambda inner: _lowered(inner, fixed_parameters(old, inner, invariants), target)
                )
        return op

    return computation.transform(lambda old, op: inherit_origin(lowered(old, op), op))

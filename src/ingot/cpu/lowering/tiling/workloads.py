"""Estimates the work of each op that will be a kernel of its own."""

from __future__ import annotations

import math
import operator

from ingot.cpu.lowering.tiling.bands import Band
from ingot.cpu.lowering.tiling.costs import Workload
from ingot.cpu.lowering.tiling.graph import Graph, Needs, depth_of
from ingot.cpu.lowering.winograd.forms import winograd_form
from ingot.cpu.lowering.words import instruction_for
from ingot.hlo import Value, ops
from ingot.hlo.sizes import (
    hint,
)


def workload_of(graph: Graph, op: Value, band: Band, needs: Needs) -> Workload:
    lanes, rows = graph.target.lanes(op.dtype), hint(op.shape[band.axis])
    sizes = [0 if x in graph.virtual else hint(x.array_type.nbytes) for x in op.operands]
    read = sum(size for size, part in zip(sizes, needs) if part is not None)
    first, part = next(((x, part) for x, part in zip(op.operands, needs) if part), (op, band))
    run = hint(math.prod(first.shape[part.axis + 1 :])) * first.dtype.itemsize
    cycles = max(hint(op.size), hint(op.operands[0].size)) / lanes
    kernel = Workload(band, rows, cycles, read, hint(op.array_type.nbytes), run * float(part.scale))
    if not isinstance(op, ops.Dot | ops.Convolution):
        return kernel
    instruction = instruction_for(op, graph.target)
    depth = depth_of(op) / (instruction.speedup if instruction else 1)
    products, weights = hint(op.size) * depth, sum(sizes) - read
    reuse = products / max(weights / op.dtype.itemsize, 1)
    if isinstance(op, ops.Dot) or not (
        form := winograd_form(op, op.rhs in graph.invariants, graph.target)
    ):
        cycles = products / lanes / graph.target.costs.multiply_adds
        return kernel._replace(cycles=cycles, weights=weights, reuse=reuse)
    groups = map(operator.mul, form.outputs, op.window.rhs_dilate)
    return kernel._replace(
        cycles=form.cycles,
        weights=weights * form.growth,
        reuse=reuse / math.prod(form.outputs),
        inner=form.expansion * kernel.held,
        multiple=dict(zip(op.orders[2][1:], groups)).get(band.axis, 1),
    )

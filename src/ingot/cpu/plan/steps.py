"""The plan for one computation: fuse, merge, schedule, and assign memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.cpu.index import dense_strides
from ingot.cpu.plan.buffers import Buffers, Destination, assign_buffers
from ingot.cpu.plan.fusion import can_write_strided, fuse
from ingot.cpu.plan.kernel import Kernel
from ingot.cpu.plan.lookahead import chain_weights
from ingot.cpu.plan.merging import merge_kernels
from ingot.cpu.plan.schedule import schedule
from ingot.hlo import Computation, Value, ops
from ingot.passes.invariance import Stored
from ingot.passes.loops import can_fail


@dataclass
class Plan:
    kernels: list[Kernel]
    buffers: Buffers
    results: dict[int, Value]


def plan_computation(
    computation: Computation, destinations: Sequence[Destination], is_atomic: bool = False
) -> Plan:
    """If `is_atomic`, no parameter is overwritten while the computation could still fail."""
    parameters = computation.parameters
    results = _results_to_write(computation, destinations)
    fused = fuse(replace(computation, root=hlo.make_tuple(results.values())))
    replaces = {
        result: parameters[overwritten]
        for number, result in results.items()
        if (overwritten := destinations[number].parameter) is not None
    }
    kernels = schedule(merge_kernels(fused.kernels, results.values()), replaces)
    chain_weights(kernels)
    failing = [at for at, kernel in enumerate(kernels) if is_atomic and can_fail(kernel.op)]
    last_failing = max(failing, default=-1)
    buffers = assign_buffers(
        kernels, fused.placements, parameters, results, destinations, last_failing
    )
    return Plan(kernels, buffers, results)


def _can_be_made_in(result: Value, destination: Destination, computation: Computation) -> bool:
    if destination.strides in (None, dense_strides(result.shape)):
        return not isinstance(result, ops.Parameter | ops.Constant)
    is_branching = isinstance(result, ops.GetTupleElement) and isinstance(
        result.operand, ops.Conditional
    )
    return (is_branching or can_write_strided(result)) and len(computation.users[result]) == 1


def _results_to_write(
    computation: Computation, destinations: Sequence[Destination]
) -> dict[int, Value]:
    """The results that need writing, by number. Each is an array that some kernel makes anew."""
    results: dict[int, Value] = {}
    taken: set[Value] = set()
    for number, result in enumerate(hlo.leaves(computation.root)):
        is_unchanged = (
            isinstance(result, ops.Parameter) and result.number == destinations[number].parameter
        )
        if result.size and not is_unchanged:
            needs_copy = result in taken or not _can_be_made_in(
                result, destinations[number], computation
            )
            results[number] = Stored(result) if needs_copy else result
            taken.add(result)
    return results

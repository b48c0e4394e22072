"""Writes a planned computation: finds memory for its arrays, and emits its kernels in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from ingot import progress
from ingot.codegen.index import dense_strides
from ingot.codegen.kernels.assembly import is_assembled
from ingot.codegen.kernels.buffers import Storage, lay_out
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.ops import Blank, Tiled, Words
from ingot.cpu.emit.bands import emit_tiled
from ingot.cpu.emit.calls import emit_check, emit_custom_call
from ingot.cpu.emit.control import emit_conditional, emit_while
from ingot.cpu.emit.frame import Frame, Pointer
from ingot.cpu.emit.launch import copy, launch_nest
from ingot.cpu.emit.report import timed
from ingot.cpu.emit.scan import emit_scan
from ingot.cpu.emit.scatter import emit_scatter
from ingot.cpu.emit.sizes import emit_define_size
from ingot.cpu.emit.sorting.sort import emit_sort
from ingot.cpu.emit.sorting.top_k import emit_top_k
from ingot.cpu.plan.steps import Step
from ingot.hlo import Value, ops


def emit_computation(
    frame: Frame,
    parameters: Sequence[Pointer],
    destinations: Sequence[Pointer],
    spares: Mapping[int, Pointer],
) -> None:
    """Results that have a buffer in `spares` are left there, and all others in `destinations`."""
    plan, buffers = frame.plan, frame.plan.buffers
    frame.pointers = dict(zip(buffers.destinations, destinations))
    frame.pointers.update(zip(buffers.parameters, parameters))
    with frame.arena.released_after():
        for number, shadow in buffers.shadows.items():
            frame.pointers[shadow] = spares.get(number) or frame.reserve(shadow.size)
        _place_temporaries(frame, buffers.temporaries)
        for kernel, step in plan.steps.items():
            progress.tick()
            with timed(frame, kernel) if frame.unit.is_timed else nullcontext():
                is_alike = step.threads == frame.threads
                _emit_step(frame if is_alike else replace(frame, threads=step.threads), step)
        for number in sorted(buffers.shadows.keys() - spares.keys()):
            result = frame.array(plan.results[number])
            copy(frame, result, replace(result, pointer=destinations[number]()))


def _place_temporaries(frame: Frame, temporaries: Sequence[Storage]) -> None:
    large = []
    for storage in temporaries:
        if frame.has_registers_for(storage.size):
            frame.pointers[storage] = frame.reserve(storage.size)
        else:
            large.append(storage)
    bounded = {replace(x, size=frame.arena.bound(x.size)): x for x in large}
    offsets, size = lay_out(list(bounded), is_shared=frame.threads > 1)
    base = frame.arena.take(size)

    def address(offset: int) -> Pointer:
        return lambda: frame.code.offset(base(), offset)

    frame.pointers.update(
        {bounded[storage]: address(offset) for storage, offset in offsets.items()}
    )


def _emit_step(frame: Frame, step: Step) -> None:
    kernel = step.kernel
    for output, operand in kernel.starts_from.items():
        place = frame.views[output]
        if isinstance(output, Words):
            place = place._replace(strides=dense_strides(operand.shape))
        if frame.views.get(operand) != place:
            target = replace(frame.array(output), type=operand.array_type, strides=place.strides)
            copy(frame, frame.array(operand), target)
    if step.shared:
        launch_nest(frame, step, frame.arrays_of(kernel))
    elif not kernel.is_nest and not is_assembled(kernel.op):
        _EMITTERS[type(kernel.op)](frame, kernel)


_EMITTERS: dict[type[Value], Callable[[Frame, Kernel], None]] = {
    Blank: lambda *_: None,
    ops.Check: emit_check,
    ops.Conditional: partial(emit_conditional, emit_computation),
    ops.CustomCall: emit_custom_call,
    ops.DefineSize: emit_define_size,
    ops.ReduceWindow: emit_scan,
    ops.Scatter: emit_scatter,
    ops.Sort: emit_sort,
    ops.TopK: emit_top_k,
    ops.While: partial(emit_while, emit_computation),
    Tiled: partial(emit_tiled, emit_computation),
    Words: lambda *_: None,
}

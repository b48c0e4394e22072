"""The back end from end to end: optimise, lower, plan, emit, and assemble."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext

from ingot import progress
from ingot.background import Background
from ingot.codegen.kernels.buffers import Destination
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.machine import assembler, object_code
from ingot.codegen.llvm.parts import PartedModule
from ingot.codegen.llvm.register import Register
from ingot.cpu import abi
from ingot.cpu.emit.computation import emit_computation
from ingot.cpu.emit.frame import Arena, Frame, Pointer, Unit
from ingot.cpu.emit.report import counting_ticks
from ingot.cpu.emit.sizes import (
    dimensions,
    export_measure,
    given_symbols,
    read_symbols,
    write_sizes,
)
from ingot.cpu.float_mode import flush_denormals, restore_float_mode
from ingot.cpu.lowering.lower import lower
from ingot.cpu.lowering.precision import narrowing_for
from ingot.cpu.plan.listing import listing
from ingot.cpu.plan.planner import Planner, Setting
from ingot.cpu.plan.steps import Plan
from ingot.cpu.target import SharedLayout, Target
from ingot.hlo import Computation, Program, Size, s32, s64
from ingot.hlo.sizes import Guards, Symbol, equal_only_if_proved, hint
from ingot.passes.pipeline import optimise
from ingot.precision import FLOAT32, Precision

_MOST_ASSEMBLERS = 3
"""The emitters cannot keep more threads than this busy."""


def compile_program(
    program: Program,
    target: Target,
    threads: int,
    entry: str = "ingot_entry",
    is_timed: bool = False,
    assemble: Callable[[Module], bytes] = object_code,
    example: Mapping[Symbol, int] | None = None,
    precision: Precision = FLOAT32,
    layout: SharedLayout | None = None,
    meanwhile: Callable[[Computation, tuple[int, ...]], None] | None = None,
) -> abi.Compiled:
    """Compile for at most `threads` threads. A build that `is_timed` counts each kernel's ticks.

    The code serves at least the sizes in `example`, which are by default the symbols' hints.

    Given `meanwhile`, other threads assemble the code in parts as it is written. While they
    finish, `meanwhile` gets the result's `prepare` and `prepared_from`.
    """
    given = frozenset(given_symbols(program))
    guards = Guards({x: example[x] if example else x.hint for x in given}, program.guards)
    parts = Background(assembler(target), min(max(threads - 1, 1), _MOST_ASSEMBLERS))
    module = PartedModule(target, lambda text: parts.add([text])) if meanwhile else Module(target)
    planner = Planner(target, renames=not is_timed)
    unit = Unit(module, planner, threads, is_timed, given)
    with progress.phase("optimising"), parts, guards.recording(), equal_only_if_proved():
        split = optimise(program, narrowing_for(precision, target))
        with progress.phase("lowering"):
            split = lower(split, target.sharing(layout), threads, program.halves)
        with progress.phase("planning"):
            results = [Destination()] * len(program.result_types)
            destinations = results + [Destination(number) for number in program.updates]
            plan = planner.plan(split.main, destinations, Setting(threads), is_atomic=True)
        with progress.phase("emitting"):
            workspace_bytes = _emit_program(unit, program, plan, len(split.weights), entry)
        plan_listing = listing(plan) if is_timed else ""
        is_general = given or program.has_result_sizes
        measure = f"{entry}_measure" if is_general else ""
        if measure:
            export_measure(
                unit.module, measure, program, [*guards.conditions], workspace_bytes, unit.cycles
            )
        prepare, prepared_from = split.preparation()
        if meanwhile:
            parts.add([str(module)])
            meanwhile(prepare, prepared_from)
        with progress.phase("assembling"):
            *earlier, last = parts.results() if meanwhile else [assemble(module)]
    return abi.Compiled(
        object_code=last,
        entry=entry,
        workspace_bytes=workspace_bytes,
        prepare=prepare,
        prepared_from=prepared_from,
        checks=tuple(unit.checks),
        symbols=tuple(unit.symbols),
        is_threaded=unit.is_threaded,
        is_cancellable=unit.is_cancellable,
        cycles=hint(unit.cycles),
        kernels=tuple(unit.kernels.values()),
        measure=measure,
        guards=tuple(guards.conditions),
        parts=tuple(earlier),
        plan=plan_listing,
    )


def _emit_program(unit: Unit, program: Program, plan: Plan, weight_count: int, entry: str) -> Size:
    """Return the size of the workspace."""
    code = Code(unit.module, [None] * 7 + [s64], "i32")
    arguments, results, weights, workspace, pool, status, areas, pitch = code.parameters
    _take_sizes(code, program)

    def table(base: Register, count: int) -> list[Pointer]:
        def entry_at(slot: int) -> Pointer:
            return lambda: code.load(code.offset(base, slot, None), None)

        return [entry_at(slot) for slot in range(count)]

    count = len(program.result_types)
    parameters = table(arguments, len(program.parameter_types)) + table(weights, weight_count)
    arena = Arena(code, lambda: workspace, unit.given)
    frame = Frame(unit, code, arena, pool, status, unit.threads, plan, (areas, pitch))
    outputs = table(results, count) + [parameters[number] for number in program.updates]
    timing = counting_ticks(code, status, lambda: len(unit.kernels))
    with timing if unit.is_timed else nullcontext():
        emit_computation(frame, parameters, outputs, {})
    if program.has_result_sizes:
        write_sizes(code, table(results, count + 1)[-1](), dimensions(program.result_types))
    code.return_(code.constant(0, s32))
    first_area, area_bytes = unit.place_thread_areas(arena.size)
    _export_entry(unit.module, program, code.finish("program"), entry, first_area, area_bytes)
    return first_area + unit.threads * area_bytes


def _take_sizes(code: Code, program: Program) -> None:
    if given_symbols(program):
        with code.in_preamble():
            slot = code.offset(code.parameters[0], len(program.parameter_types), None)
            read_symbols(code, program, code.load(slot, None))


def _export_entry(
    module: Module, program: Program, body: Register, name: str, first_area: Size, pitch: Size
) -> None:
    code = Code(module, [None] * 6, "i32")
    _take_sizes(code, program)
    areas = code.offset(code.parameters[3], first_area), code.constant(pitch, s64)
    saved = flush_denormals(code)
    outcome = code.call(body, s32, *code.parameters, *areas)
    restore_float_mode(code, saved)
    code.return_(outcome)
    code.finish(name, is_exported=True)

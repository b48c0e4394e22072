"""Times each kernel of a program, in a build of it that reads the cycle counter."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingot import hlo
from ingot.codegen.llvm import machine
from ingot.codegen.llvm.code import Code, Module
from ingot.cpu import abi
from ingot.cpu.abi import round_up
from ingot.cpu.compiler import compile_program
from ingot.cpu.emit.report import read_ticks
from ingot.cpu.sites import KernelSite
from ingot.errors import Error
from ingot.hlo.sizes import bind_symbols, bound_of, substitute
from ingot.runtime import custom_calls, locks, memory
from ingot.runtime.deferred import Deferred
from ingot.runtime.linker import link
from ingot.runtime.loader import Library
from ingot.runtime.options import Options
from ingot.runtime.pool import shared_pool
from ingot.runtime.variable import Variable
from ingot.runtime.weights import Weights

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 6)


@dataclass(frozen=True)
class Profile:
    seconds: float
    """For one call, with the cost of reading the counter."""
    kernels: list[tuple[KernelSite, float]]
    """Each kernel in program order, with its seconds in one call. A count is at its bound."""
    workspace_bytes: int
    module: Module
    plan: str


def profile(
    program: hlo.Program,
    arrays: Sequence[np.ndarray],
    options: Options,
    seconds: float = 0.5,
    pool: int | None = None,
) -> Profile:
    """Run for about `seconds` on copies of `arrays`, which has every parameter, variables too.

    `pool` is the address of a thread pool to use in place of the shared one.
    """
    modules: list[Module] = []

    def assemble(module: Module) -> bytes:
        modules.append(module)
        return machine.object_code(module)

    example = bind_symbols((x.shape, y.shape) for x, y in zip(program.parameter_types, arrays))

    def most(size: int) -> int:
        return substitute(bound_of(size, frozenset(example)), example)

    with locks.compiling:
        compiled = compile_program(
            program,
            options.target,
            options.threads,
            is_timed=True,
            assemble=assemble,
            example=example,
            precision=options.precision,
        )
    imports = {name: custom_calls.address_of(name) for name in compiled.symbols}
    library = Library(link(compiled.object_code), imports)
    sources = [Variable(arrays[at]) for at in compiled.prepared_from]
    weights = Weights(Deferred(compiled.prepare), sources)
    weights.refresh()
    results = [np.empty([*map(most, x.shape)], x.dtype.numpy) for x in program.result_types]
    sizes = [np.array([n for x in group for n in x.shape], np.int64) for group in (arrays, results)]
    slab = memory.Slab(sum(round_up(x.nbytes) for x in (*arrays, *results)))
    groups = [[*map(slab.add, group), own] for group, own in zip((arrays, results), sizes)]
    groups.append(weights.arrays)
    tables = [(ctypes.c_void_p * len(group))(*map(memory.address_of, group)) for group in groups]
    workspace = memory.allocate(most(compiled.workspace_bytes), is_hot=True)
    status = np.zeros(abi.STATUS_BYTES // 8 + abi.COUNTERS * (len(compiled.kernels) + 1), np.int64)
    rest = (
        memory.address_of(workspace),
        pool or shared_pool(options.cache).address,
        memory.address_of(status),
    )
    entry, counters = _Entry(library.addresses[compiled.entry]), status[abi.STATUS_BYTES // 8 :]

    runs: list[np.ndarray] = []
    deadline = time.perf_counter() + seconds
    while len(runs) < 3 or (time.perf_counter() < deadline and len(runs) < 2000):
        counters[:] = 0
        if outcome := entry(*tables, *rest):
            raise Error(
                "a check failed on these inputs: " + "...".join(compiled.checks[outcome - 1].texts)
            )
        runs.append(counters.copy())
    *counted, (whole, *_) = np.median(runs, axis=0).reshape(-1, abi.COUNTERS)
    tick = _seconds_per_tick(options)

    def sized(types: Sequence[hlo.ArrayType]) -> tuple[hlo.ArrayType, ...]:
        return tuple(replace(x, shape=tuple(map(most, x.shape))) for x in types)

    sites = [replace(x, inputs=sized(x.inputs), outputs=sized(x.outputs)) for x in compiled.kernels]
    kernels = []
    for site, (ticks, count, *work) in zip(sites, counted):
        flops, traffic = (int(x / max(count, 1)) for x in work)
        site = replace(site, runs=float(count), flops=flops, traffic=traffic)
        kernels.append((site, float(ticks * tick)))
    return Profile(float(whole * tick), kernels, len(workspace), modules[0], compiled.plan)


def _seconds_per_tick(options: Options) -> float:
    code = Code(Module(options.target), [], "i64")
    code.return_(read_ticks(code))
    code.finish("ticks", is_exported=True)
    with locks.compiling:
        library = Library(link(machine.object_code(code.module)))
    ticks = ctypes.CFUNCTYPE(ctypes.c_int64)(library.addresses["ticks"])
    first, start = ticks(), time.perf_counter()
    time.sleep(0.02)
    return float((time.perf_counter() - start) / (ticks() - first))

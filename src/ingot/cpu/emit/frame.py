"""The state of the function being written: where its arrays are, and how it starts a kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ingot.codegen.kernels.buffers import Storage, View
from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.register import Register
from ingot.cpu.abi import MOST_THREADS, CheckSite, round_up
from ingot.cpu.emit.expression import Expression, constant_array
from ingot.cpu.emit.memory import REGISTER_SIZED, Array
from ingot.cpu.plan.planner import Planner
from ingot.cpu.plan.steps import Plan
from ingot.cpu.sites import KernelSite
from ingot.hlo import DType, Value, ops, s64
from ingot.hlo.sizes import Size, Symbol, bound_of, greatest, hint, is_static, least

Pointer = Callable[[], Register]
"""Emits an address where it is needed, so that no register has to hold it in between."""

_LONGEST_INLINED = 1500
"""In cycles. A shorter kernel would notice the call, and gains from keeping arrays in registers."""
_LONG_PROGRAM, _LONGEST_INLINED_ONCE = 1_000_000, 40
"""A long program notices no call that it makes once, and like kernels can share a function."""
_LARGEST_FUNCTION = 6000
_MOST_STACK_SLOTS = 256
_ALLOWANCE_FOR_SCALARS = 12
"""Both limits spare LLVM, but the scalars of a loop gain most from registers and cost least."""
_GAP = 8192
_SCRATCH, _PITCH, _STATUS = "scratch", "pitch", "status"

Passed = Value | Symbol | str
"""What a task's context can hold: an array's address, a size, or one of the three above."""


class Outlined(NamedTuple):
    """A kernel as a function. Its context holds the arrays, and then the `extras`."""

    function: Register
    scratch_bytes: Size
    extras: tuple[Symbol | str, ...]


@dataclass
class Unit:
    """What all the functions of one program share."""

    module: Module
    planner: Planner
    """It also plans the copies that emitters turn out to need."""
    threads: int
    is_timed: bool = False
    given: frozenset[Symbol] = frozenset()
    """The symbols that are known when the program is entered."""
    checks: list[CheckSite] = field(default_factory=list)
    kernels: dict[Kernel, KernelSite] = field(default_factory=dict)
    makers: dict[Value, frozenset[int]] = field(default_factory=dict)
    """In a timed build, the numbers of the kernels that each array so far has come from."""
    owners: dict[frozenset[str], str] = field(default_factory=dict)
    """In a timed build, by the origins inside a body, that of the first op to have such a body."""
    symbols: dict[str, None] = field(default_factory=dict)
    outlined: dict[Hashable, Outlined] = field(default_factory=dict)
    is_threaded: bool = False
    is_cancellable: bool = False
    cycles: Size = 0
    thread_bytes: int = 0
    """Each thread has one scratch area for all its tasks, so its lines never move between cores."""

    def place_thread_areas(self, main_bytes: Size) -> tuple[Size, Size]:
        """Where the first thread's area starts, after the main arena, and the step to the next.

        A core prefetches past the end of what it reads, so a gap keeps it out of the next area.
        """
        gap = _GAP * (self.thread_bytes != 0)
        return main_bytes + gap, self.thread_bytes + gap


class Arena:
    """Scratch memory, handed out as a stack at compile time."""

    def __init__(self, code: Code, base: Pointer, given: frozenset[Symbol]) -> None:
        self.code, self.base, self.given, self.top, self.size = code, base, given, 0, 0

    def bound(self, size: Size) -> Size:
        """Memory is laid out on entry, so a size that depends on data counts as its most."""
        return bound_of(size, self.given)

    def take(self, size: Size) -> Pointer:
        offset, self.top = self.top, self.top + round_up(self.bound(size))
        self.size = greatest(self.size, self.top)
        return lambda: self.code.offset(self.base(), offset)

    @contextmanager
    def released_after(self) -> Iterator[None]:
        top = self.top
        yield
        self.top = top


@dataclass
class Task:
    """What an emitter writes a kernel with."""

    code: Code
    values: Expression
    number: Register | None
    """Which of the kernel's tasks this is, if it has several."""
    arena: Arena
    """Scratch memory that no other running task shares."""
    status: Pointer


@dataclass
class Frame:
    """One computation, as it is written into one function."""

    unit: Unit
    code: Code
    arena: Arena
    pool: Register
    status: Register
    threads: int
    plan: Plan
    thread_areas: tuple[Register, Register] | None = None
    """The first thread's scratch area, and the bytes from one to the next. None inside a task."""
    pointers: dict[Storage, Pointer] = field(default_factory=dict)

    @property
    def views(self) -> dict[Value, View]:
        return self.plan.buffers.views

    @property
    def repeats(self) -> float:
        return self.plan.repeats

    def callees(self, kernel: Kernel) -> list[Frame]:
        """Frames, in this function, for the computations that a kernel calls."""
        return [replace(self, plan=x, pointers={}) for x in self.plan.steps[kernel].callees]

    def has_registers_for(self, size: int) -> bool:
        is_small = is_static(size) and size <= REGISTER_SIZED
        is_hot_scalar = is_small and size <= 8 and self.repeats > 1
        most = _MOST_STACK_SLOTS * (_ALLOWANCE_FOR_SCALARS if is_hot_scalar else 1)
        return is_small and self.code.stack_slots < most

    def reserve(self, size: int) -> Pointer:
        """Memory on the stack, whence it can move to registers, or else in the arena."""
        if self.has_registers_for(size):
            return pointers_to([self.code.allocate(size)])[0]
        return self.arena.take(size)

    def array(self, value: Value) -> Array:
        if isinstance(value, ops.Constant):
            return constant_array(self.code, value)
        storage, strides, start = self.views[value]
        return Array(self.code.offset(self.pointers[storage](), start), value.array_type, strides)

    def starts_of(self, kernel: Kernel, arrays: Iterable[Value]) -> list[Register]:
        """The addresses of some of the dense arrays that a kernel passes on."""
        values = Expression(self.code, kernel.members, self.arrays_of(kernel))
        with self.code.region():
            starts = [values.start_of(array) for array in arrays]
        return [self.code.register(start.text, None) for start in starts]

    def launch(
        self, kernel: Kernel, write: Callable[[Task], None], cycles: float, tasks: int = 1
    ) -> None:
        """Have `write` emit one task of a kernel, and run all its tasks here."""
        self.run_tasks(self.arrays_of(kernel), kernel, write, cycles, tasks)

    def arrays_of(self, kernel: Kernel) -> dict[Value, Array]:
        return {array: self.array(array) for array in kernel.arrays}

    def run_tasks(
        self,
        arrays: dict[Value, Array],
        kernel: Kernel,
        write: Callable[[Task], None],
        cycles: float,
        tasks: int,
        key: Hashable = None,
        most_threads: Size = MOST_THREADS,
    ) -> None:
        """Kernels that give the same `key` have the same code."""
        code, outlined = self.code, self.unit.outlined
        cycles = int(cycles) if isinstance(cycles, float) else cycles
        self.unit.cycles += self.arena.bound(cycles) * math.ceil(self.repeats)
        with self.arena.released_after():
            is_hot_scalar = self.repeats > 1 and not any(x.rank for x in kernel.outputs)
            most = _LARGEST_FUNCTION * (_ALLOWANCE_FOR_SCALARS if is_hot_scalar else 1)
            is_incidental = self.repeats <= 1 and hint(self.unit.cycles) > _LONG_PROGRAM
            longest = _LONGEST_INLINED_ONCE if is_incidental and key else _LONGEST_INLINED
            if tasks == 1 and hint(cycles) <= longest and code.size < most:
                with code.region():
                    values = Expression(code, kernel.members, arrays)
                    write(Task(code, values, None, self.arena, lambda: self.status))
                return
            if (key := key or object()) not in outlined:
                outlined[key] = self._outline(arrays, kernel, write, tasks != 1)
            function, scratch, extras = outlined[key]
            if site := self.unit.kernels.get(kernel):
                site.symbol, site.tasks = function.text[1:], hint(tasks)
            passed = [array.pointer for array in arrays.values()]
            passed += [self._extra(extra, scratch, tasks != 1) for extra in extras]
            context = self.arena.take(8 * len(passed))()
            for slot, word in enumerate(passed):
                code.store(code.offset(context, 8 * slot), word)
            if tasks == 1:
                code.run(function, context, code.constant(0, s64), code.constant(0, s64))
            else:
                self.unit.is_threaded = True
                count = code.constant(tasks, s64)
                threads = code.constant(least(most_threads, self.threads), s64)
                counts = count, code.minimum(count, threads)
                code.run(_run_in_parallel(self.unit.module), self.pool, function, context, *counts)

    def _extra(self, extra: Symbol | str, scratch: Size, is_shared: bool) -> Register:
        if isinstance(extra, Symbol):
            return self.code.constant(extra.size, s64)
        if extra == _STATUS:
            return self.status
        if not is_shared:
            return self.arena.take(scratch)()
        assert self.thread_areas is not None, "tasks do not start other tasks"
        self.unit.thread_bytes = greatest(self.unit.thread_bytes, scratch)
        return self.thread_areas[extra == _PITCH]

    def _outline(
        self,
        arrays: dict[Value, Array],
        kernel: Kernel,
        write: Callable[[Task], None],
        is_shared: bool,
    ) -> Outlined:
        code = Code(self.unit.module, [None, s64, s64])
        context, number, thread = code.parameters
        slots: dict[Passed, int] = {array: slot for slot, array in enumerate(arrays)}
        extras: list[Symbol | str] = []

        def passed(what: Passed, dtype: DType | None = None) -> Register:
            if not isinstance(what, Value) and what not in slots:
                slots[what] = len(slots)
                extras.append(what)
            return code.load(code.offset(context, 8 * slots[what]), dtype, is_pure=True)

        def scratch() -> Register:
            start = passed(_SCRATCH)
            return code.offset(start, thread * passed(_PITCH, s64)) if is_shared else start

        code.sizes.load = lambda symbol: passed(symbol, s64)
        inside = {x: replace(array, pointer=passed(x)) for x, array in arrays.items()}
        values = Expression(code, kernel.members, inside)
        arena = Arena(code, scratch, self.unit.given)
        write(Task(code, values, number if is_shared else None, arena, lambda: passed(_STATUS)))
        return Outlined(code.finish("kernel"), arena.size, tuple(extras))


def pointers_to(registers: Sequence[Register]) -> list[Pointer]:
    return [functools.partial(_itself, register) for register in registers]


def _itself(register: Register) -> Register:
    return register


def _run_in_parallel(module: Module) -> Register:
    """The function that hands tasks to the pool, or runs them itself if there is none."""
    code = Code(module, [None, None, None, s64, s64])
    pool, task, context, tasks, threads = code.parameters
    with code.when(code.cast("ptrtoint", pool, s64).ne(0) & (tasks > 1)):
        code.run(code.load(pool, None), pool, task, context, tasks, threads)
        code.return_()
    with code.loop(tasks) as (number, _):
        code.run(task, context, number, code.constant(0, s64))
    return code.finish("parallel")

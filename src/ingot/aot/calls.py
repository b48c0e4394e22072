"""Emits the two functions behind each signature, which pick a routine for the CPU and the sizes.

    int32 measure(const int64* shapes, int64* sizes);
    int32 run(const int64* shapes, void** arguments, void** results, int64* sizes,
              void* workspace, Pool*, Status*);

`shapes` holds the inputs' dimensions end to end, of which only the open ones are read. The
arguments are the inputs and then the kept variables. `sizes` receives the bytes of workspace, and
for each output its count of elements, its rank and its `shape_slots`. `run` takes null for it, and
for the status, which `sdk/include/ingot/status.h` describes.
"""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ingot.aot.compiling import Routine
from ingot.aot.dispatch import chosen_variant
from ingot.aot.model import Signature
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.record import Record
from ingot.codegen.llvm.register import Register
from ingot.cpu import abi
from ingot.cpu.emit.sizes import dimensions
from ingot.cpu.target import Target
from ingot.hlo import ArrayType, Kind, bf16, pred, s32, s64
from ingot.hlo.sizes import is_static, substitute

WRONG_CPU, WRONG_SIZES = -2, -3
FIRST_CODE = WRONG_SIZES
_FIXED_MESSAGES = (
    "the model does not take inputs of these sizes",
    "this CPU lacks instructions that the model was built for",
    "the call was cancelled",
    "",
)
_LETTERS = {Kind.PRED: "p", Kind.SIGNED: "s", Kind.UNSIGNED: "u", Kind.FLOAT: "f"}


class Status(ctypes.Structure):
    _fields_ = (
        ("cancel", ctypes.c_int32),
        ("code", ctypes.c_int32),
        ("values", ctypes.c_char * (abi.STATUS_BYTES - abi.STATUS_VALUES_OFFSET)),
        ("first_row", ctypes.c_int64),
    )


class Messages:
    """Gives each failed check the object's own number, which is the same in every routine."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    def code(self, check: abi.CheckSite) -> int:
        return self._codes.setdefault(_template(check), len(self._codes) + 1)

    @property
    def texts(self) -> list[str]:
        """One for each code, from `FIRST_CODE` up."""
        return [*_FIXED_MESSAGES, *self._codes]


class Calls:
    def __init__(
        self,
        module: Module,
        signature: Signature,
        routines: Sequence[tuple[Target, Sequence[Routine]]],
        variable_count: int,
        messages: Messages,
    ) -> None:
        self._module, self._signature, self._routines = module, signature, routines
        self._argument_count = len(signature.inputs) + variable_count
        self._messages = messages

    def measure(self) -> Register:
        code = Code(self._module, [None, None], "i32")
        shapes, sizes = code.parameters

        def answer(routine: Routine, result_sizes: Register, needs: Register) -> None:
            self._write_sizes(code, routine, sizes, result_sizes, needs)
            code.return_(code.constant(0, s32))

        self._choose(code, shapes, answer, lambda x: code.return_(code.constant(x, s32)))
        return code.finish("measure")

    def run(self) -> Register:
        code = Code(self._module, [None] * 7, "i32")
        shapes, arguments, results, sizes, unaligned, pool, given = code.parameters
        padding = -code.cast("ptrtoint", unaligned, s64) & (abi.ALIGNMENT - 1)
        own = code.allocate(ctypes.sizeof(Status))
        status = Record(code, Status, code.select(given.eq(code.null), own, given))
        status["cancel"] = status["first_row"] = 0
        rest = code.offset(unaligned, padding), pool, status.address

        def end(outcome: Register | int) -> None:
            status["code"] = outcome
            code.return_(code.operand(outcome, s32))

        def call(routine: Routine, result_sizes: Register, needs: Register) -> None:
            tables = shapes, arguments, results, result_sizes
            if routine.band:
                outcome = code.call(self._in_bands(routine), s32, *tables, *rest)
            else:
                outcome = self._call(code, routine, *tables, *rest)
            with code.when(sizes.ne(code.null) & outcome.eq(0)):
                self._write_sizes(code, routine, sizes, result_sizes, needs)
            end(outcome)

        self._choose(code, shapes, call, end)
        return code.finish("run")

    def _choose(
        self,
        code: Code,
        shapes: Register,
        use: Callable[[Routine, Register, Register], None],
        refuse: Callable[[int], None],
    ) -> None:
        """Both functions must return. `use` gets the tables that the routine's measure fills."""
        chosen = chosen_variant(code, [target for target, _ in self._routines])
        result_sizes = code.allocate(8 * max(sum(self._signature.shape_slots), 1))
        needs = code.allocate(16)
        for number, (_, routines) in enumerate(self._routines):
            with code.when(chosen.eq(number)):
                for routine in routines:
                    pairs = zip(self._signature.dimensions, dimensions(routine.region.types))
                    tests = [
                        read(code, shapes, at).eq(own)
                        for at, (stated, own) in enumerate(pairs)
                        if is_static(own) and not is_static(stated)
                    ]
                    if measure := routine.compiled.measure:
                        tests.append(code.call(measure, s32, shapes, result_sizes, needs).ne(0))
                    with code.when(all_of(code, tests)):
                        use(routine, result_sizes, needs)
                refuse(WRONG_SIZES)
        refuse(WRONG_CPU)

    def _write_sizes(
        self, code: Code, routine: Routine, sizes: Register, result_sizes: Register, needs: Register
    ) -> None:
        def known(size: int, table: Register, at: int) -> Register:
            return code.constant(size, s64) if is_static(size) else read(code, table, at)

        numbers: list[Register | int] = [known(routine.workspace_bytes, needs, 0) + abi.ALIGNMENT]
        first = 0
        for type, slots in zip(routine.version.program.result_types, self._signature.shape_slots):
            shape = [known(size, result_sizes, at) for at, size in enumerate(type.shape, first)]
            parts = code.constant(1 + type.dtype.is_complex, s64)
            numbers += [functools.reduce(operator.mul, shape, parts), type.rank, *shape]
            numbers += [1] * (slots - type.rank)
            first += type.rank
        for at, number in enumerate(numbers):
            code.store(code.offset(sizes, at, s64), code.operand(number, s64))

    def _in_bands(self, routine: Routine) -> Register:
        """As `_call`, on a few rows at a time. No band but a lone one is under half the size."""
        code = Code(self._module, [None] * 7, "i32")
        shapes, arguments, results, result_sizes, workspace, pool, status = code.parameters
        sizes, band = dimensions(routine.region.types), routine.band
        rows = read(code, shapes, next(at for at, x in enumerate(sizes) if not is_static(x)))
        one_row = dict.fromkeys(routine.region.example, 1)
        program = routine.version.program

        def from_row(table: Register, types: Sequence[ArrayType], row: Register) -> Register:
            steps = [0 if is_static(*x.shape) else substitute(x.nbytes, one_row) for x in types]
            starts = addresses(code, table, len(types))
            return table_of(code, [code.offset(x, row * step) for x, step in zip(starts, steps)])

        with code.repeat([code.constant(0, s64)]) as loop:
            first = loop[0]
            left = rows - first
            count = code.select(left <= band, left, code.minimum(left - band // 2, band))
            own = [code.constant(x, s64) if is_static(x) else count for x in sizes]
            outcome = self._call(
                code,
                routine,
                table_of(code, own),
                from_row(arguments, program.parameter_types[: self._argument_count], first),
                from_row(results, program.result_types, first),
                *(result_sizes, workspace, pool, status),
            )
            with code.when(outcome.ne(0), is_rare=True):
                Record(code, Status, status)["first_row"] = first
                code.return_(outcome)
            loop.update([first + count])
            loop.repeat_if(first + count < rows)
        code.return_(code.constant(0, s32))
        return code.finish("bands")

    def _call(
        self,
        code: Code,
        routine: Routine,
        shapes: Register,
        arguments: Register,
        results: Register,
        result_sizes: Register,
        *rest: Register,
    ) -> Register:
        program, compiled = routine.version.program, routine.compiled
        if compiled.measure:  # The tables of sizes follow all the parameters, and all the results.
            given = addresses(code, arguments, self._argument_count)
            arguments = table_of(code, given, len(program.parameter_types) + 1)
            code.store(code.offset(arguments, len(program.parameter_types), None), shapes)
            given = addresses(code, results, len(program.result_types))
            results = table_of(code, [*given, result_sizes])
        weights = constant_table(code, routine.weights)
        outcome = code.call(compiled.entry, s32, arguments, results, weights, *rest)
        if not compiled.checks:
            return outcome
        codes = [abi.CANCELLED, 0, *map(self._messages.code, compiled.checks)]
        table = code.literal(self._module.data(np.array(codes, "<i4").tobytes(), 4), None)
        return code.load(code.offset(table, code.convert(outcome, s64) - abi.CANCELLED, s32), s32)


def read(code: Code, sizes: Register, at: int) -> Register:
    return code.load(code.offset(sizes, at, s64), s64)


def all_of(code: Code, tests: Iterable[Register]) -> Register:
    return functools.reduce(operator.and_, tests, code.constant(True, pred))


def addresses(code: Code, table: Register, count: int) -> list[Register]:
    return [code.load(code.offset(table, slot, None), None) for slot in range(count)]


def table_of(code: Code, entries: Sequence[Register], capacity: int = 0) -> Register:
    """An array on the stack, of addresses or of sizes."""
    table = code.allocate(8 * max(len(entries), capacity))
    for slot, entry in enumerate(entries):
        code.store(code.offset(table, slot, entry.element), entry)
    return table


def constant_table(code: Code, addresses: Sequence[str]) -> Register:
    body = f"[{len(addresses)} x ptr] [{', '.join(f'ptr {x}' for x in addresses)}]"
    return code.literal(code.module.share("table", "{} = internal constant ", body), None)


def _template(check: abi.CheckSite) -> str:
    """A message as `ingot_format` reads it."""
    texts = [text.replace("%", "%%").replace("\0", "\\0") for text in check.texts]
    marks = [f"%{'b' if x is bf16 else _LETTERS[x.kind]}{x.itemsize}" for x in check.dtypes]
    return "".join(text + mark for text, mark in zip(texts, [*marks, ""]))

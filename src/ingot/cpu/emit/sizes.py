"""Writes the code through which sizes enter and leave a program. `abi.py` has the contract."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from ingot.codegen.kernels.kernel import Kernel
from ingot.codegen.llvm.code import Code, Module
from ingot.codegen.llvm.register import Register
from ingot.codegen.llvm.sizes import CheckedSizes
from ingot.cpu.emit.expression import Expression
from ingot.cpu.emit.frame import Frame
from ingot.errors import Error
from ingot.hlo import ArrayType, Program, ops, s32, s64
from ingot.hlo.sizes import Condition, Size, Symbol, Symbolic, bound_of

_MOST_BYTES = 1 << 60


def dimensions(types: Iterable[ArrayType]) -> list[Size]:
    return [size for type in types for size in type.shape]


def given_symbols(program: Program) -> dict[Symbol, int]:
    """For each symbol that the arguments give, the first of their dimensions that holds it."""
    places: dict[Symbol, int] = {}
    for place, size in enumerate(dimensions(program.parameter_types)):
        if isinstance(size, Symbolic) and size.symbol:
            places.setdefault(size.symbol, place)
    for symbol in program.computation.free_symbols - places.keys():
        raise Error(f"the size {symbol} must be a whole dimension of some parameter")
    return places


def read_symbols(code: Code, program: Program, table: Register) -> None:
    """Have a function take its symbols from a table of the arguments' dimensions."""
    places = given_symbols(program)
    code.sizes.load = lambda symbol: code.load(code.offset(table, places[symbol], s64), s64)


def write_sizes(code: Code, table: Register, sizes: Iterable[Size]) -> None:
    for place, size in enumerate(sizes):
        code.store(code.offset(table, place, s64), code.constant(size, s64))


def emit_define_size(frame: Frame, kernel: Kernel) -> None:
    op, code = kernel.op, frame.code
    assert isinstance(op, ops.DefineSize)
    values, symbol = Expression(code, kernel.members, frame.arrays_of(kernel)), op.defines
    with code.region():
        count = code.convert(values.element(op.count, ()), s64)
        size = code.minimum(code.maximum(count, symbol.low), symbol.bound)
        values.store(op, [((), size)])
    code.sizes.defined[symbol] = code.register(size.text, s64)


def export_measure(
    module: Module,
    name: str,
    program: Program,
    guards: Sequence[Condition],
    workspace_bytes: Size,
    cycles: Size,
) -> None:
    code = Code(module, [None] * 3, "i32")
    argument_sizes, result_sizes, needs = code.parameters
    checked = code.sizes = CheckedSizes(code)
    read_symbols(code, program, argument_sizes)
    given = frozenset(given_symbols(program))
    tests = []
    for symbol in sorted(given, key=str):
        value = code.constant(symbol.size, s64)
        tests += [value >= symbol.low, value <= symbol.high]
        if isinstance(symbol.bound, Symbolic) and symbol.bound.symbols <= given:
            tests.append(value <= symbol.bound)
    for place, size in enumerate(dimensions(program.parameter_types)):
        if isinstance(size, Symbolic):
            tests.append(code.load(code.offset(argument_sizes, place, s64), s64).eq(size))
    for size, relation in guards:
        value = code.constant(size, s64)
        tests.append({">=": value.__ge__, "==": value.eq, "!=": value.ne}[relation](0))
    results = [bound_of(x.nbytes, given) for x in program.result_types]
    tests += [code.constant(size, s64) < _MOST_BYTES for size in (workspace_bytes, *results)]
    write_sizes(code, result_sizes, (bound_of(x, given) for x in dimensions(program.result_types)))
    write_sizes(code, needs, (workspace_bytes, bound_of(cycles, given)))
    holds = functools.reduce(operator.and_, tests, ~checked.has_overflowed())
    code.return_(code.convert(holds, s32))
    code.finish(name, is_exported=True)

"""Plain loops over positions, for the emitters whose work along one axis is sequential."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ingot.codegen.index import ZERO, Index, InductionVariable, Lane, Position, reshaped
from ingot.codegen.llvm.code import Code
from ingot.codegen.llvm.register import Register
from ingot.cpu.emit.frame import Task
from ingot.cpu.emit.indices import divided
from ingot.cpu.plan.tile import power_of_two
from ingot.hlo import Shape, Value, f32, with_item
from ingot.hlo.sizes import is_static


def index_of(register: Register, size: int) -> Index:
    """An s64 register that is known to be in [0, size)."""
    return Index.of(InductionVariable(0, size - 1, register))


@contextmanager
def each_row(task: Task, shape: Shape, axis: int, tasks: int = 1) -> Iterator[Position]:
    """Loop over this task's share of the positions along every axis but one, where they are 0."""
    others = with_item(shape, axis, 1)
    rows = math.prod(others)
    if rows == 1:
        yield (ZERO,) * len(shape)
        return
    first: Register | int = 0
    stop: Register | int = rows
    if task.number is not None:
        first, stop = (divided(x * rows, tasks)[0] for x in (task.number, task.number + 1))
    with task.code.loop(stop, start=first) as (row, _):
        yield reshaped((index_of(row, rows),), (rows,), others)


def in_vectors(
    code: Code,
    length: int,
    width: int,
    body: Callable[..., Sequence[Register] | None],
    carry: Sequence[Register] = (),
) -> None:
    """Call `body(start, lane, *carry)` for whole vectors in a loop, and then for what is left.

    It returns the next `carry`, if there is any.
    """
    whole, rest = divmod(length, width)
    if not is_static(length):

        def whole_vector(number: Register, carried: list[Register]) -> Sequence[Register]:
            return body(index_of(number, whole) * width, Lane(width, width), *carried) or ()

        carry = code.fold(0, whole, carry, whole_vector)
        if rest:
            with code.unless_empty(rest):
                body(Index.of(whole * width), Lane.within(Index.of(rest), width), *carry)
        return
    if whole:
        with code.loop(whole, carry) as (iteration, carried):
            carried.update(
                body(index_of(iteration, whole) * width, Lane(width, width), *carried) or ()
            )
        carry = carried.values
    if rest:
        body(Index.of(whole * width), Lane(rest, power_of_two(rest)), *carry)


def widest_lanes(code: Code, arrays: Iterable[Value]) -> int:
    """The lanes of a vector of the arrays' widest type, or of f32 if all are narrower."""
    return min(code.target.lanes(dtype) for dtype in (f32, *(x.dtype for x in arrays)))

"""Runs computations in NumPy, to fold constants, prepare weights and check the back end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo.computation import Computation
from ingot.hlo.sizes import Symbol, bind_symbols, substitute
from ingot.hlo.types import ArrayType
from ingot.hlo.value import Value, map_sizes, post_order

_sizes: ContextVar[dict[Symbol, int]] = ContextVar("sizes")
"""The values of the symbols, while a computation that has any is interpreted."""


def interpret(computation: Computation, *arguments: Any) -> Any:
    """Return the root's value: an array or a tuple. Results may be views of the arguments."""
    known = dict(zip(computation.parameters, arguments, strict=True))
    if not computation.free_symbols and not computation.effects:
        return _run(computation.ops, known, computation.root)
    arrays = [(x.shape, np.shape(known[x])) for x in known if isinstance(x.type, ArrayType)]
    token = _sizes.set(bind_symbols(arrays) | _sizes.get({}))
    try:
        return _run(computation.ops, known, computation.root)
    finally:
        _sizes.reset(token)


def value_of_size(size: int) -> int:
    """For an op's `evaluate`, the value that a size has now."""
    return substitute(size, _sizes.get({}))


def set_size(symbol: Symbol, value: int) -> None:
    _sizes.get()[symbol] = value


def evaluate(value: Value, known: Mapping[Value, Any] | None = None) -> Any:
    """Compute just what `value` needs, given the values of any parameters among that."""
    given = known or {}
    ops = post_order([value], given.__contains__)
    return _run(ops, {op: given[op] for op in ops if op in given}, value)


def evaluate_op(op: Value, operands: Sequence[Any]) -> Any:
    if _sizes.get(None) and not op.passes_on_sizes:
        op = _with_present_sizes(op)
    with np.errstate(all="ignore"):
        result = op.evaluate(*operands)
        return np.asarray(result, op.type.dtype.numpy) if isinstance(op.type, ArrayType) else result


def _with_present_sizes(op: Value) -> Value:
    if not op.symbols and not any(x.symbols for x in op.operands):
        return op
    operands = [hlo.ops.Parameter(0, map_sizes(value_of_size, x.type)) for x in op.operands]
    return op.with_sizes(value_of_size, operands)


def _run(ops: Sequence[Value], values: dict[Value, Any], root: Value) -> Any:
    pending = [op for op in ops if op not in values]
    uses = Counter(operand for op in pending for operand in op.operands)
    for op in pending:
        try:
            values[op] = evaluate_op(op, [values[operand] for operand in op.operands])
        except MemoryError:
            raise Error(f"there is not enough memory for {op.type}") from None
        for operand in op.operands:
            uses[operand] -= 1
            if not uses[operand] and operand is not root:
                del values[operand]
    return values[root]


def interpret_elementwise(computation: Computation, *arrays: np.ndarray) -> list[np.ndarray]:
    """Apply a computation on scalars to every element of arrays, and list its results."""
    arrays = np.broadcast_arrays(*arrays)
    shape = arrays[0].shape

    def results(*arguments: np.ndarray) -> tuple[np.ndarray, ...]:
        result = interpret(computation, *arguments)
        return result if isinstance(result, tuple) else (result,)

    if all(getattr(op, "maps_over_arrays", False) for op in computation.ops):
        return [np.broadcast_to(result, shape) for result in results(*arrays)]
    rows = [results(*(array[at] for array in arrays)) for at in np.ndindex(shape)]
    columns = (
        zip(*rows)
        if rows
        else [np.empty(0, a.dtype) for a in results(*(np.zeros((), a.dtype) for a in arrays))]
    )
    return [np.array(column).reshape(shape) for column in columns]

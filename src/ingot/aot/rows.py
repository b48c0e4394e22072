"""Proves that a computation treats the rows of a batch apart, however many there are.

Such a computation can take a few rows at a time, so a workspace of fixed size serves any batch.

Axes that run together are joined into classes. The rows are independent if the class of the batch
has no axis that some op mixes, no array has two of its axes, and nothing else depends on the count.
An axis in that class may be a multiple of the batch, as after a reshape. Each row then owns an
equal stretch of it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from ingot.hlo import ArrayType, Computation, Kind, Size, TupleType, Value, ops
from ingot.hlo.sizes import equal_only_if_proved, exact_quotient, is_static, same, symbols_in
from ingot.hlo.types import leaf_types
from ingot.passes.axis_classes import MIXED, AxisClasses
from ingot.passes.axis_labels import axis_labels

_BATCH = "batch"
_RISES, _FALLS, _UNKNOWN = "rises", "falls", "unknown"
"""How a scalar can change when it is computed on a part of the batch. True is above false."""

_Array = list[Hashable]
"""The axes of one array."""


def are_independent(computation: Computation, rows: Size) -> bool:
    """Whether bands of rows give the results of the whole, and fail just where it does.

    Each parameter and each result must have its rows along axis 0, or have none.
    """
    with equal_only_if_proved():
        classes = _Classes(_without_messages(computation), rows)
        return classes.keep_rows_apart() and classes.parts_pass_if_the_whole_does()


class _Classes(AxisClasses):
    def __init__(self, computation: Computation, rows: Size) -> None:
        super().__init__()
        self._main, self._rows = computation, rows
        self._computations = list(_nested(computation))
        for inner in self._computations:
            for op in inner.ops:
                self._relate(op)
        for parameter in computation.parameters:
            for axis, (node, size) in enumerate(zip(*_arrays(parameter), parameter.shape)):
                self.join(node, _BATCH if axis == 0 and same(size, rows) else MIXED)

    def keep_rows_apart(self) -> bool:
        return (
            self.find(_BATCH) != self.find(MIXED)
            and all(map(self._keeps_rows_apart, self._computations))
            and all(self._batch_axes(array) in ([], [0]) for array in _arrays(self._main.root))
        )

    def parts_pass_if_the_whole_does(self) -> bool:
        """Whether each check on an extreme of the batch only bounds it, as in `max(x) < limit`."""
        for computation in self._computations:
            bounds: dict[Value, str] = {}
            for op in computation.ops:
                if _picks_one_element(op) and self._batch_axes(_arrays(op.operands[0])[0]):
                    is_greatest = isinstance(op.computations[0].root, ops.Maximum | ops.Or)
                    bounds[op] = _FALLS if is_greatest else _RISES
                elif any(x in bounds for x in op.operands):
                    bounds[op] = _in_a_part(op, [bounds.get(x) for x in op.operands])
                    if isinstance(op, ops.Check) and bounds[op] != _RISES:
                        return False
        return True

    def _join_arrays(self, first: Sequence[_Array], second: Sequence[_Array]) -> None:
        for one, other in zip(first, second, strict=True):
            for pair in zip(one, other, strict=True):
                self.join(*pair)

    def _relate(self, op: Value) -> None:
        results, operands = _arrays(op), _arrays(*op.operands)
        match op:
            case ops.Parameter() | ops.Constant() | ops.Check():
                pass
            case ops.Reduce() if _picks_one_element(op):
                pass
            case ops.Tuple():
                self._join_arrays(results, operands)
            case ops.GetTupleElement():
                assert isinstance(op.operand.type, TupleType)
                skipped = len(leaf_types(TupleType(op.operand.type.elements[: op.index])))
                self._join_arrays(results, operands[skipped : skipped + len(results)])
            case ops.While() | ops.Conditional() | ops.Call():
                passed = _arrays(*op.captures) if isinstance(op, ops.Conditional) else operands
                for inner in op.computations:
                    self._join_arrays(_arrays(*inner.parameters), passed)
                    if not isinstance(op, ops.While) or inner is op.body:
                        self._join_arrays(_arrays(inner.root), results)
                if isinstance(op, ops.While):
                    self._join_arrays(results, operands[: len(results)])
            case _:
                self._relate_by_labels(op, operands, results)

    def _relate_by_labels(self, op: Value, operands: list[_Array], results: list[_Array]) -> None:
        arrays, found = [*operands, *results], axis_labels(op)
        labelled = (
            [*found[0], *[found[1]] * len(results)] if found else [[None] * len(x) for x in arrays]
        )
        self.join_labelled(
            pair
            for array, labels in zip(arrays, labelled, strict=True)
            for pair in zip(array, labels, strict=True)
        )

    def _batch_axes(self, array: _Array) -> list[int]:
        batch = self.find(_BATCH)
        return [axis for axis, node in enumerate(array) if self.find(node) == batch]

    def _keeps_rows_apart(self, computation: Computation) -> bool:
        for op in computation.ops:
            if (isinstance(op, ops.CustomCall) and op.has_effect) or _reads_a_size(op):
                return False
            for array, type in zip(_arrays(op), leaf_types(op.type)):
                axes = self._batch_axes(array)
                varying = [axis for axis, size in enumerate(type.shape) if not is_static(size)]
                shares = [exact_quotient(type.shape[axis], self._rows) for axis in axes]
                if len(axes) > 1 or axes != varying:
                    return False
                if any(share is None or not is_static(share) for share in shares):
                    return False
        return self._only_checks_see_all_rows(computation)

    def _only_checks_see_all_rows(self, computation: Computation) -> bool:
        """An extreme over all rows is that of one part, so a test of it can be made part by part.

        That holds for a function of one such extreme, and for a conjunction of those functions.
        """
        extremes: dict[Value, set[Value]] = {}
        for op in computation.ops:
            seen = [extremes[x] for x in op.operands if x in extremes]
            if seen and not isinstance(op, ops.Check):
                extremes[op] = set().union(*seen)
                is_conjunction = isinstance(op, ops.And) and op.dtype.kind is Kind.PRED
                is_function_of_one = isinstance(op, ops.Elementwise) and len(extremes[op]) == 1
                if not (is_conjunction or is_function_of_one) or op.rank:
                    return False
            elif _picks_one_element(op) and self._batch_axes(_arrays(op.operands[0])[0]):
                extremes[op] = {op}
        return computation.root not in extremes


def _reads_a_size(op: Value) -> bool:
    """Whether it uses a size that varies for more than stating a shape."""
    match op:
        case ops.Slice():
            return not is_static(*op.starts, *op.strides)
        case ops.Pad():
            return any(symbols_in(amounts) for amounts in op.padding)
        case ops.Convolution() | ops.ReduceWindow() | ops.SelectAndScatter():
            window = op.window
            steps = window.size + window.stride + window.rhs_dilate
            return any(map(symbols_in, (steps, *window.padding)))
        case ops.Fft():
            return not is_static(*op.fft_length)
    return isinstance(op, ops.SizeValue | ops.DefineSize)


def _arrays(*values: Value) -> list[_Array]:
    return [
        [(value, leaf, axis) for axis in range(type.rank)]
        for value in values
        for leaf, type in enumerate(leaf_types(value.type))
    ]


def _nested(
    computation: Computation, seen: set[Computation] | None = None
) -> Iterator[Computation]:
    """A computation, after each one that it calls."""
    seen = set() if seen is None else seen
    for op in computation.ops:
        for inner in op.computations:
            if inner not in seen:
                seen.add(inner)
                yield from _nested(inner, seen)
    yield computation


def _picks_one_element(op: Value) -> bool:
    """Whether it is the greatest or the least of a whole array."""
    if not (isinstance(op, ops.Reduce) and isinstance(op.type, ArrayType) and op.rank == 0):
        return False
    root = op.to_apply.root
    is_on_truths = isinstance(root, ops.And | ops.Or) and op.dtype.kind is Kind.PRED
    picks = is_on_truths or isinstance(root, ops.Maximum | ops.Minimum)
    return picks and set(root.operands) == set(op.to_apply.parameters)


def _in_a_part(op: Value, changes: Sequence[str | None]) -> str:
    """How `op` can change, given how its operands can. None stands for no change."""
    opposite: dict[str | None, str] = {_RISES: _FALLS, _FALLS: _RISES, _UNKNOWN: _UNKNOWN}
    match op:
        case ops.Compare(direction="LT" | "LE"):
            changes = [opposite.get(changes[0]), changes[1]]
        case ops.Compare(direction="GT" | "GE"):
            changes = [changes[0], opposite.get(changes[1])]
        case ops.Not():
            changes = [opposite.get(changes[0])]
        case ops.And() | ops.Or() if op.dtype.kind is Kind.PRED:
            pass
        case ops.Check():
            pass
        case _:
            return _UNKNOWN
    distinct = {change for change in changes if change}
    return distinct.pop() if len(distinct) == 1 else _UNKNOWN


def _without_messages(computation: Computation) -> Computation:
    def change(_: Value, op: Value) -> Value:
        if isinstance(op, ops.Check):
            return op.replace(values=(), texts=("",))
        return op.with_computations(_without_messages) if op.has_effect else op

    return computation.transform(change)

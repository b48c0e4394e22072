"""Makes a program in which each layer's precision is chosen at run time, to see what each costs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ingot import hlo
from ingot.hlo import ArrayType, Computation, Program, Value, ops
from ingot.passes.invariance import captures_of, has_captures
from ingot.passes.pipeline import narrowed, simplified
from ingot.passes.precision import Layer, Narrowing

_CHOICE = ArrayType(hlo.s32)


@dataclass(frozen=True)
class _Switched(Narrowing):
    choice: Value = field(default_factory=lambda: ops.Parameter(0, _CHOICE))
    numbers: dict[str, int] = field(default_factory=dict)

    def narrowed(self, layer: Layer) -> Value:
        number = self.numbers.setdefault(layer.op.origin, len(self.numbers))
        return hlo.select(hlo.equal(self.choice, number), super().narrowed(layer), layer.op)


def with_switches(program: Program, narrowing: Narrowing) -> tuple[Program, list[str]]:
    """The program with one more parameter, last, and with its updates as results; and its layers.

    The parameter is the number of the one layer that is narrow.
    """
    switched = _Switched(narrowing.precision, narrowing.is_worthwhile)
    computation = _passing_on(narrowed(program, simplified(program), switched), switched.choice)
    weights = program.weights - set(program.updates)
    return Program(computation, weights, guards=program.guards), list(switched.numbers)


def _passing_on(computation: Computation, placeholder: Value) -> Computation:
    """Make a value a last parameter of a computation, and of all its loops and branches."""
    parameter = ops.Parameter(len(computation.parameters), placeholder.type)

    def change(old: Value, op: Value) -> Value:
        if has_captures(op):
            captures = (*captures_of(op), parameter)
            return op.with_computations(lambda x: _passing_on(x, placeholder), captures=captures)
        return parameter if old is placeholder else op

    new = computation.transform(change)
    return Computation(new.name, (*new.parameters, parameter), new.root, new.effects)

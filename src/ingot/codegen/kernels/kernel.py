"""A kernel: one step of a computation, with all that is fused into it."""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from ingot.hlo import Value, ops, pick, post_order
from ingot.hlo.sizes import is_static
from ingot.passes.rewriting import key_of


class Level(enum.Enum):
    """How a kernel's loops visit an array."""

    OUTER = enum.auto()
    """In step with its results: element i for element i, in row-major order."""
    INNER = enum.auto()
    """In step with the inputs of its reductions."""
    OTHER = enum.auto()


@dataclass(eq=False)
class Kernel:
    op: Value
    """The op that decides the emitter and the shape of the loops."""
    is_nest: bool = False
    """Whether the loop nest emitter writes it."""
    roots: dict[Value, Level] = field(default_factory=dict)
    """The arrays that it computes in full."""
    members: dict[Value, None] = field(default_factory=dict)
    """The ops that it computes rather than loads."""
    reads: dict[Value, set[Level]] = field(default_factory=dict)
    """The stored arrays that its expressions load."""
    starts_from: dict[Value, Value] = field(default_factory=dict)
    """Results that begin as a copy of an operand, which is free if they can take its memory."""
    outputs: list[Value] = field(default_factory=list)
    """The roots that it stores."""

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys([*self.reads, *self.starts_from.values()]))

    @property
    def arrays(self) -> list[Value]:
        """Those whose addresses its code needs."""
        used = dict.fromkeys([*self.reads, *self.outputs])
        return [x for x in used if not isinstance(x, ops.Constant)]

    @property
    def reductions(self) -> list[ops.Reduce]:
        """The reductions that run in its inner loops. They all have one shape."""
        found = (reduction_behind(root) for root in self.roots)
        return list(dict.fromkeys(op for op in found if op is not None))

    def structure(self, arrays: Iterable[Value]) -> Hashable:
        """Equal for nests that compute alike, when each is given its arrays in this order."""
        given = {array: number for number, array in enumerate(arrays)}
        order = post_order(self.outputs, lambda op: op not in self.members and op is not self.op)
        numbers = {op: number for number, op in enumerate(order)}
        return tuple(
            (
                given.get(op),
                self.roots.get(op),
                key_of(op, tuple(numbers.get(x) for x in op.operands)),
            )
            if op in self.members or op is self.op or isinstance(op, ops.Constant)
            else (given.get(op), op.type)
            for op in order
        )

    def may_overwrite(self, operand: Value, output: Value) -> bool:
        """Whether `output` can be written over `operand` while the kernel still needs that."""
        copies = [result for result, source in self.starts_from.items() if source is operand]
        if copies or not self.is_nest:
            return copies == [output] and operand not in self.reads
        is_in_step = self.roots[output] is not Level.OTHER and self.reads[operand] == {
            self.roots[output]
        }
        return is_in_step and operand.array_type.nbytes == output.array_type.nbytes


def reduction_behind(root: Value) -> ops.Reduce | None:
    """The reduction of which `root` is a result, if it needs loops of its own."""
    op = root.operand if isinstance(root, ops.GetTupleElement) else root
    return op if isinstance(op, ops.Reduce) and not is_short_reduction(op) else None


def is_short_reduction(op: Value) -> bool:
    """Whether `op` is a reduction so short that it is unrolled like any other expression."""
    if not isinstance(op, ops.Reduce) or len(op.inputs) > 1:
        return False
    terms = math.prod(pick(op.inputs[0].shape, op.dimensions))
    return is_static(terms) and terms <= 4

"""What is known at compile time about integers that are computed at run time.

`x[i, 2:5]` reaches a kernel as vectors packed from `i` and constants, and `x[i : i + 3]` as two
scalars a fixed distance apart. Seeing this lets one program serve every `i`.
"""

from __future__ import annotations

from collections import defaultdict

from ingot.hlo import Value, ops
from ingot.tf.context import Context

Offset = int | Value
"""A size, which may be symbolic, or an integer scalar that depends on data."""

_MOST_STEPS = 64
"""How many ops `distance` looks through before it gives up."""


def components(context: Context, vector: Value) -> list[Offset]:
    """The elements of a vector, each as an integer where it is known."""
    return context.translator.folder.elements(vector)


def distance(context: Context, start: Offset, stop: Offset) -> int | None:
    """`stop - start`, if the parts that vary cancel out."""
    total = 0
    unknowns: dict[Value, int] = defaultdict(int)
    terms: list[tuple[Offset, int]] = [(stop, 1), (start, -1)]
    for _ in range(_MOST_STEPS):
        if not terms:
            return None if any(unknowns.values()) else total
        term, factor = terms.pop()
        if not isinstance(term, Value):
            total += factor * term
        elif (parts := _as_sum(context, term)) is None:
            unknowns[term] += factor
        else:
            terms += [(part, factor * scale) for part, scale in parts]
    return None


def _as_sum(context: Context, scalar: Value) -> list[tuple[Offset, int]] | None:
    """A scalar as a sum of multiples of simpler ones."""
    if (known := context.translator.folder.size(scalar)) is not None:
        return [(known, 1)]
    match scalar:
        case ops.Add() | ops.Subtract():
            left, right = scalar.operands
            return [(left, 1), (right, 1 if isinstance(scalar, ops.Add) else -1)]
        case ops.Multiply():
            for varying, other in (scalar.operands, scalar.operands[::-1]):
                if (scale := context.maybe_constant(other)) is not None:
                    return [(varying, int(scale))]
        case ops.Convert(operand=narrow) if _is_widening(scalar):
            return [(narrow, 1)]
    return None


def _is_widening(conversion: Value) -> bool:
    source = conversion.operands[0].dtype
    return source.is_signed and source.bits < conversion.dtype.bits

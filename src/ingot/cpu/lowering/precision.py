"""Says which layers gain from a narrow precision on a target."""

from __future__ import annotations

from ingot.cpu.target import Target
from ingot.hlo import Value
from ingot.passes.precision import Narrowing
from ingot.precision import Precision


def narrowing_for(precision: Precision, target: Target) -> Narrowing | None:
    if not precision.is_narrow:
        return None

    def is_worthwhile(op: Value) -> bool:
        return True

    return Narrowing(precision, is_worthwhile)

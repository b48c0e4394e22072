"""Our ops that XLA lacks. Each is written as a named call of a formula in XLA's ops."""

from __future__ import annotations

import math
import re
from collections.abc import Callable

from ingot import hlo
from ingot.hlo import ops
from ingot.hlo.computation import Computation
from ingot.hlo.value import Value

_NAME = re.compile(r'composite\.name="ingot\.(\w+)"')


def _erfc(x: Value) -> Value:
    """Beyond 1, by Laplace's continued fraction."""
    fraction = x
    for level in range(math.ceil(math.log(x.dtype.epsilon) ** 2 / 7), 0, -1):
        fraction = x + level / 2 / fraction
    return hlo.select(x > 1, hlo.exp(-x * x) / (fraction * math.sqrt(math.pi)), 1 - hlo.erf(x))


FORMULAS: dict[type[Value], Callable[..., Value]] = {
    ops.Erfc: _erfc,
    ops.Fma: lambda x, y, addend: x * y + addend,
}


def as_call(op: Value) -> tuple[Computation, dict[str, str]]:
    """What to call in place of `op`, and the attributes that name it."""
    formula = hlo.trace(FORMULAS[type(op)], [x.type for x in op.operands])
    named = f'{{composite.name="ingot.{op.name}",composite.version="1"}}'
    return formula, {"is_composite": "true", "frontend_attributes": named}


def op_named_by(frontend_attributes: str) -> type[Value] | None:
    found = _NAME.search(frontend_attributes)
    return next((op for op in FORMULAS if found and op.name == found[1]), None)

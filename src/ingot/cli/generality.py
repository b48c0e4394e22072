"""Finds out which of a function's open sizes stay general, and which node fixes each other one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ingot.api.functions import GraphFunction
from ingot.api.generalising import Signature
from ingot.api.open_sizes import Opening
from ingot.hlo.sizes import Condition, Size, is_static, symbols_in
from ingot.runtime.function import Place

_ORDINARY_SIZES = (2, 1024)
"""A bound that holds for both is not worth mentioning, such as that a count fits in 32 bits."""


def describe_open_sizes(
    function: GraphFunction, arrays: Sequence[np.ndarray]
) -> dict[str, Any] | None:
    """None if there are no open sizes. The arrays are an example that the function accepts."""
    ports = function.inputs
    sizes = {
        (position, axis): size
        for position, (port, array) in enumerate(zip(ports, arrays))
        for axis, size in enumerate(array.shape)
        if size and (port.shape is None or port.shape[axis] is None)
    }
    if not sizes:
        return None
    for opening in Opening(sizes, sizes, sizes).examples():
        given = Signature.of(arrays, [port.name for port in ports], opening)
        trials = list(function.entry.trials(given))
        if not (last := trials[-1]).failure:
            break
    origins: dict[Condition, str] = {}
    for trial in trials:
        origins = trial.guards.conditions | origins

    def describe(place: Place) -> dict[str, Any]:
        before, after = (x.types[place[0]].shape[place[1]] for x in (given, last.staged.signature))
        found = {"input": ports[place[0]].name, "axis": place[1], "name": str(before)}
        if is_static(after):
            return found | {"size": None, "fixed_by": _fixer_of(before, origins)}
        return found | {"size": str(after), "fixed_by": None}

    described = [describe(place) for place in sizes]
    left = [x for x in last.guards.conditions if _is_notable(x, last.staged.signature)]
    is_general = not (last.failure or any(x["size"] is None for x in described))
    return {
        "general": is_general and (last.translation is not None or None),
        "sizes": described,
        "conditions": [{"condition": str(x), "node": origins[x]} for x in left],
        "failure": last.failure and str(last.failure),
    }


def _fixer_of(size: Size, origins: Mapping[Condition, str]) -> str:
    """The node that needed a number for this size, or for another that must equal it."""
    equalities = [
        ({symbol.name for symbol in condition.size.symbols}, origin)
        for condition, origin in origins.items()
        if condition.relation == "=="
    ]
    linked = [symbol.name for symbol in symbols_in([size])]
    for name in linked:
        for names, origin in equalities:
            if names == {name}:
                return origin
            linked += sorted(names.difference(linked)) if name in names else ()
    return next(origin for names, origin in equalities if names.intersection(linked))


def _is_notable(condition: Condition, signature: Signature) -> bool:
    symbols = condition.size.symbols
    if not symbols <= signature.example.keys():
        return False
    examples = ({x: max(size, x.low) for x in symbols} for size in _ORDINARY_SIZES)
    return condition.relation == "==" or not all(map(condition.holds, examples))

"""Tells whether two programs are the same, without comparing them op by op."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from ingot.hlo.computation import Computation
from ingot.hlo.program import Program


def fingerprint(program: Program) -> bytes:
    """A digest of all that affects what the program does."""
    roles = sorted(program.weights), program.updates, sorted(map(str, program.guards))
    return _digest((roles, program.halves, describe(program.computation)))


def _digest(description: object) -> bytes:
    return hashlib.sha256(repr(description).encode()).digest()


def describe(thing: Any) -> object:
    """Something whose `repr` tells one attribute or computation from another."""
    if isinstance(thing, Computation):
        numbers = {op: number for number, op in enumerate(thing.ops)}
        listed = [
            (op.name, [numbers[x] for x in op.operands], [*map(describe, op.attributes.values())])
            for op in thing.ops
        ]
        symbols = {symbol for op in thing.ops for symbol in op.symbols}
        ranges = sorted((x.name, x.low, x.hint, str(x.bound)) for x in symbols)
        return _digest((listed, ranges, numbers[thing.root], [numbers[op] for op in thing.effects]))
    if isinstance(thing, np.ndarray):
        return thing.dtype.name, thing.shape, hashlib.sha256(thing.ravel().view("u1").data).digest()
    return tuple(map(describe, thing)) if type(thing) is tuple else thing

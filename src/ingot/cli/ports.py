"""Finds the input that a command's argument names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ingot.errors import Error

if TYPE_CHECKING:
    from ingot.runtime.inputs import Input


def port_named(ports: Sequence[Input], name: str | None) -> Input:
    if name is None and len(ports) == 1:
        return ports[0]
    for wanted in (name, f"{name}:0"):
        for port in ports:
            if port.name == wanted:
                return port
    names = ", ".join(repr(port.name) for port in ports)
    known = f"the inputs are {names}" if ports else "the model takes none"
    problem = f"there is no input {name!r}" if name else "say which input is meant, with NAME="
    raise Error(f"{problem}; {known}")

"""Compiles a program with symbols so that its guards hold for the arguments at hand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ingot.errors import Error
from ingot.runtime.executable import Executable
from ingot.runtime.options import Options
from ingot.runtime.variable import Variable

if TYPE_CHECKING:
    from ingot.hlo import Program


def executable_for(
    program: Program, variables: Sequence[Variable], options: Options, arrays: Sequence[np.ndarray]
) -> Executable:
    """Code that serves these arguments, and any others that it can."""
    from ingot.hlo.sizes import bind_symbols, is_static, substitute

    pairs = [(type.shape, array.shape) for type, array in zip(program.parameter_types, arrays)]
    example = bind_symbols(pairs)
    for position, (stated, actual) in enumerate(pairs):
        if tuple(substitute(size, example) for size in stated) != actual:
            given = ", ".join(f"{symbol} = {value}" for symbol, value in example.items())
            raise Error(
                f"argument {position} must be {list(stated)} with {given}, not {list(actual)}"
            )
    for symbol, value in example.items():
        most = substitute(symbol.bound, example)
        most = most if is_static(most) else symbol.high
        if not symbol.low <= value <= most:
            raise Error(f"the size {symbol} must be in [{symbol.low}, {most}], not {value}")
    # The cache may have code for this program whose guards came from other sizes.
    for is_keyed in (False, True):
        executable = Executable(program, variables, options, example, is_keyed)
        if executable.serves(arrays):
            return executable
    raise Error("there is not enough memory for arrays of these sizes")

"""Compiles computations that were made with the builder or written as HLO text."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence

import numpy as np

from ingot import hlo
from ingot.errors import Error
from ingot.hlo.sizes import bind_symbols, substitute
from ingot.hlo.text.tuples import with_flat_signature
from ingot.runtime.executable import Executable
from ingot.runtime.function import Function, Input
from ingot.runtime.options import Options
from ingot.runtime.variants import executable_for


def compile(
    computation: hlo.Computation,
    *,
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Function:
    """Compile now. The function takes and returns arrays, with any tuples flattened."""
    if not isinstance(computation, hlo.Computation):
        raise Error(f"expected a computation from Builder.build, not {computation!r}")
    program = hlo.Program(with_flat_signature(computation))
    inputs = [
        Input(f"arg{at}", x.dtype, tuple(n if isinstance(n, int) else None for n in x.shape))
        for at, x in enumerate(program.parameter_types)
    ]
    options = Options(threads, cpu, cache_dir)
    function = Function(inputs, None, functools.partial(_executable, program, options))
    given = bind_symbols((x.shape, x.shape) for x in program.parameter_types)
    for symbol in sorted(program.computation.free_symbols - given.keys(), key=str):
        raise Error(f"the size {symbol} must be a whole dimension of some parameter")
    typical = {symbol: symbol.hint for symbol in given}
    function.compile_for(
        *(tuple(substitute(n, typical) for n in x.shape) for x in program.parameter_types)
    )
    return function


def load_hlo(
    text: str,
    *,
    threads: int | None = None,
    cpu: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Function:
    """Compile a module of XLA's HLO text."""
    if not isinstance(text, str):
        raise Error(f"expected HLO text as a str, not {type(text).__name__}")
    return compile(hlo.parse(text), threads=threads, cpu=cpu, cache_dir=cache_dir)


def _executable(
    program: hlo.Program, options: Options, arrays: Sequence[np.ndarray], _: object
) -> Executable:
    return executable_for(program, (), options, arrays)

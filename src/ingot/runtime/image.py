"""A compiled program as plain data, which can be unpickled and run without importing the IR."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ingot.runtime import locks
from ingot.runtime.deferred import Deferred
from ingot.runtime.options import Options
from ingot.runtime.pool import shared_pool
from ingot.runtime.recent import with_latest
from ingot.stack import with_room_for_frames

if TYPE_CHECKING:
    from ingot.hlo import ArrayType, Computation, Program, Value
    from ingot.hlo.sizes import Symbol
    from ingot.precision import Precision
    from ingot.runtime.loader import Linked

_MOST_COUNTERS = 16
_counters: dict[tuple[bytes, str], Image] = {}


VARIES = -1
"""In a layout, a size that each call settles."""


class ArraySpec(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]


class Message(NamedTuple):
    """A check's texts, and the types of the values between them."""

    texts: tuple[str, ...]
    dtypes: tuple[np.dtype, ...]
    tag: str


class Image(NamedTuple):
    """See `Compiled` for most fields. Positions count the variables, not all the parameters."""

    code: Linked
    entry: str
    measure: str
    has_result_sizes: bool
    symbols: tuple[str, ...]
    arguments: tuple[ArraySpec, ...]
    results: tuple[ArraySpec, ...]
    used: tuple[int, ...]
    written: tuple[int, ...]
    prepared_from: tuple[int, ...]
    prepare: Deferred[Computation]
    messages: tuple[Message, ...]
    workspace_bytes: int
    is_threaded: bool
    is_cancellable: bool
    cycles: float
    sequel: Image | None
    """What advances the program's counters, once it has succeeded."""


Meanwhile = Callable[[Deferred["Computation"], tuple[int, ...]], None]
"""Work to do while LLVM is busy. It gets the image's `prepare` and `prepared_from`."""


def image_of(
    program: Program,
    variable_count: int,
    options: Options,
    example: Mapping[Symbol, int] | None = None,
    is_keyed_by_example: bool = False,
    meanwhile: Meanwhile = lambda *_: None,
) -> Image:
    """Compile a program whose last parameters are variables, unless the disk cache has it."""
    from ingot.hlo.fingerprint import fingerprint
    from ingot.passes.counters import split_counters

    first = len(program.parameter_types) - variable_count
    assert all(position >= first for position in program.updates), "inputs are never written"
    weights = frozenset(position for position in program.weights if position >= first)
    program = dataclasses.replace(program, weights=weights)
    key = f"image {fingerprint(program).hex()} {first} {options.key}" if options.cache_dir else ""
    if key and is_keyed_by_example:
        key += f" {example}"
    if key and options.precision.keep_float32:  # The fingerprint knows no names.
        key += f" {_kept_ops(program.computation, options.precision)}"
    image: Image | None = options.cache.get(key)
    if image is None:
        # Most code needs the pool, which costs little to build while Python imports and plans.
        pool = shared_pool.loading(options.cache) if options.threads > 1 else nullcontext()
        with locks.compiling, pool:
            rest, counting = split_counters(program)
            sequel = counter_image(counting, first, options) if counting else None
            image = _compile(rest, first, options, sequel, example, meanwhile)
        options.cache.put(key, image)
    return image


def _kept_ops(computation: Computation, precision: Precision) -> list[object]:
    return [
        [precision.keeps(op.origin), *(_kept_ops(inner, precision) for inner in op.computations)]
        for op in computation.ops
    ]


def counter_image(counting: Program, first: int, options: Options) -> Image:
    """Code that advances counters. It takes no arguments, so it serves calls of every shape."""
    from ingot import hlo
    from ingot.hlo.fingerprint import fingerprint

    global _counters

    def count(*variables: Value) -> Value:
        return computation.inline([*computation.parameters[:first], *variables])[0]

    computation, options = counting.computation, options.on_one_thread
    updates = tuple(position - first for position in counting.updates)
    program = hlo.Program(hlo.trace(count, counting.parameter_types[first:]), updates=updates)
    key = fingerprint(program), options.key
    with locks.compiling:
        image = _counters.get(key) or _compile(program, 0, options)
        _counters = with_latest(_counters, key, image, _MOST_COUNTERS)
    return image


@with_room_for_frames
def _compile(
    program: Program,
    first: int,
    options: Options,
    sequel: Image | None = None,
    example: Mapping[Symbol, int] | None = None,
    meanwhile: Meanwhile = lambda *_: None,
) -> Image:
    from ingot.cpu.compiler import compile_program
    from ingot.runtime.linker import link

    compiled = compile_program(
        program,
        options.target,
        options.threads,
        example=example,
        precision=options.precision,
        meanwhile=lambda prepare, sources: meanwhile(
            Deferred(prepare), tuple(position - first for position in sources)
        ),
    )
    computation = program.computation
    used = {at for at, x in enumerate(computation.parameters) if computation.users[x]}
    return Image(
        link(*compiled.parts, compiled.object_code),
        compiled.entry,
        compiled.measure,
        program.has_result_sizes,
        compiled.symbols,
        layouts(program.parameter_types[:first]),
        layouts(program.result_types),
        tuple(
            at - first
            for at in sorted({*used, *program.updates, *compiled.prepared_from})
            if at >= first
        ),
        tuple(position - first for position in program.updates),
        tuple(position - first for position in compiled.prepared_from),
        Deferred(compiled.prepare),
        tuple(
            Message(x.texts, tuple(dtype.numpy for dtype in x.dtypes), x.tag)
            for x in compiled.checks
        ),
        0 if compiled.measure else compiled.workspace_bytes,
        compiled.is_threaded,
        compiled.is_cancellable,
        compiled.cycles,
        sequel,
    )


def layouts(types: Iterable[ArrayType]) -> tuple[ArraySpec, ...]:
    return tuple(
        ArraySpec(x.dtype.numpy, tuple(n if isinstance(n, int) else VARIES for n in x.shape))
        for x in types
    )

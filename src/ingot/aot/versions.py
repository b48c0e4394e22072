"""Decides which sizes a signature takes at run time, and which programs it has for them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ingot import hlo
from ingot.aot.coverage import Attempt, Search, Translate
from ingot.aot.model import ROWS, BuiltTensor
from ingot.aot.regions import Region
from ingot.aot.rows import are_independent
from ingot.aot.shapes import flags_to_fix
from ingot.api.functions import GraphFunction
from ingot.api.programs import to_program
from ingot.errors import Error
from ingot.hlo import ArrayType, Program, Size
from ingot.hlo.sizes import Symbol, Symbolic, is_static, substitute, symbol, symbols_in
from ingot.hlo.types import leaf_types
from ingot.hlo.value import map_sizes
from ingot.passes.counters import split_counters

_MOST_BAND_ROWS, _BAND_ELEMENTS = 64, 1 << 18
"""A band has enough rows to share the reading of weights, but few enough to stay in a cache."""


@dataclass(frozen=True)
class Draft:
    """A `Version` whose program's last parameters are still the variables with these keys."""

    program: Program
    variables: tuple[str, ...]
    region: Region
    band: int = 0


def draft_versions(
    function: GraphFunction, ports: Sequence[BuiltTensor], is_for_c: bool
) -> tuple[tuple[BuiltTensor, ...], list[ArrayType], list[Draft]]:
    """The inputs with their sizes tied as the model needs, the results' types, and the programs.

    From C, a model that treats rows apart takes one count of them, and a workspace of fixed size.
    From Python each input brings its own shape, so a size of 1 may also be broadcast.
    """
    translate = functools.partial(to_program, function)
    types = [port.type for port in ports]
    try:
        banded = _banded(translate, types) if is_for_c else None
        general = banded or _general(translate, types)
    except Error as error:
        if not (flags := flags_to_fix(ports)):
            raise
        raise type(error)(f"{error}\nhint: the open sizes can be fixed, as in {flags}") from None

    search, region = Search(translate), general.region
    first = []
    if (rows := _rows_of(region.types)) is not None:  # One row is common enough for its own code.
        first.append(search.at(region.types, {**region.example, rows: 1}))
    empty = [_without_rows(general)] if banded else []
    attempts = [*first, general, *search.around(general, [*first, *empty], not is_for_c), *empty]
    drafts = [_draft(x, bool(banded)) for x in attempts if not isinstance(x.outcome, Error)]
    inputs = tuple(replace(port, type=type) for port, type in zip(ports, region.types))
    return inputs, _result_types(general, drafts), drafts


def _general(translate: Translate, types: Sequence[ArrayType]) -> Attempt:
    general = Search(translate).general(types)
    region = general.region
    if (rows := _rows_of(region.types)) is None:
        return general
    typical = _band_rows(general) if len(region.example) == 1 else rows.hint
    return _with_rows(translate, region.types, [rows], typical)


def _banded(translate: Translate, types: Sequence[ArrayType]) -> Attempt | None:
    """The program for one count of rows that all inputs share, if it treats the rows apart."""
    firsts = symbols_in(size for type in types for size in type.shape[:1])
    if firsts and all(is_static(*type.shape[1:]) for type in types):
        with suppress(Error):
            attempt = _with_rows(translate, types, list(firsts), _MOST_BAND_ROWS)
            if _draft(attempt, True).band:
                band = _band_rows(attempt)
                is_planned = band == _MOST_BAND_ROWS
                return attempt if is_planned else _with_rows(translate, types, list(firsts), band)
    return None


def _with_rows(
    translate: Translate, types: Sequence[ArrayType], firsts: Sequence[Symbol], typical: int
) -> Attempt:
    """Translate with one symbol, called `ROWS`, for all of `firsts`."""
    symbols = symbols_in(size for type in types for size in type.shape)
    sizes: dict[Symbol, Size] = {x: symbol(x.name, typical=x.hint) for x in symbols}
    sizes |= dict.fromkeys(firsts, symbol(ROWS, typical=typical))
    return Search(translate).general([_resized(type, sizes) for type in types])


def _resized(type: ArrayType, sizes: dict[Symbol, Size]) -> ArrayType:
    resized: ArrayType = map_sizes(lambda size: substitute(size, sizes), type)
    return resized


def _rows_of(types: Sequence[ArrayType]) -> Symbol | None:
    """The symbol that every open first dimension is, if there is one."""
    firsts = {x.symbol for type in types for x in type.shape[:1] if isinstance(x, Symbolic)}
    return firsts.pop() if len(firsts) == 1 else None


def _band_rows(attempt: Attempt) -> int:
    one_row = dict.fromkeys(attempt.region.example, 1)
    types = (type for op in attempt.whole.program.computation.ops for type in leaf_types(op.type))
    sizes = (substitute(x.size, one_row) for x in types if not is_static(x.size))
    rows = _BAND_ELEMENTS // max([1, *filter(is_static, sizes)])
    return min(1 << max(rows.bit_length() - 1, 1), _MOST_BAND_ROWS)


def _draft(attempt: Attempt, may_band: bool) -> Draft:
    whole, region, band = attempt.whole, attempt.region, 0
    if may_band and region.example:
        (rows,) = region.example
        rest, _ = split_counters(whole.program)
        if not rest.updates and are_independent(rest.computation, rows.size):
            band = max(_band_rows(attempt), 2 * rows.low)
    return Draft(whole.program, tuple(whole.variables), region, band)


def _without_rows(general: Attempt) -> Attempt:
    """Where every result has rows, no rows give empty results, whatever a reshape makes of that."""
    no_rows = dict.fromkeys(general.region.example, 0)
    inputs = tuple(_resized(type, no_rows) for type in general.region.types)
    results, region = general.whole.program.result_types, Region(inputs, (), {})
    if any(is_static(type.size) for type in results):
        return Attempt(region, {}, Error("a result with no rows needs some row"))
    builder = hlo.Builder()
    for type in inputs:
        builder.parameter(type)
    arrays = [hlo.full(_resized(type, no_rows).shape, 0, type.dtype) for type in results]
    whole = replace(general.whole, program=Program(builder.build(arrays)), variables={})
    return Attempt(region, {}, whole)


def _result_types(general: Attempt, drafts: Sequence[Draft]) -> list[ArrayType]:
    """Those of the most general program, in the symbols of the inputs.

    The search may have started from sizes that are too small to show in the results.
    """
    given = {x.name: x.size for x in general.region.example}
    alike = [x for x in drafts if str(x.region.types) == str(general.region.types)]
    programs = [general.whole.program, *(x.program for x in alike)]
    best = max(programs, key=lambda x: sum(not is_static(y.size) for y in x.result_types))
    own = symbols_in(size for type in best.parameter_types for size in type.shape)
    return [_resized(type, {x: given[x.name] for x in own}) for type in best.result_types]
